"""Populations from sharc.x for two ways to run the same initial conditions.

python benchmarks/sharc_ensembles.py DIR                     ch2nh2: overlap against nacdr coupling
python benchmarks/sharc_ensembles.py DIR --so2 LVC.template  the template against a fit to it
"""

import argparse
import subprocess
import sys
from pathlib import Path

import numpy as np
import yaml
from ase import Atoms
from sharc_runs import CH2NH2, SO2, prepare, recorded, run_sharc, starts

from ase_excited import Dataset, load
from ase_excited.io.dataset_file import write_dataset_file

POINTS = 1000
WINDOW = 6.0  # eV; trajectories from S2 have about 4.7


def fit_to_template(template, output, steps):
    """Train on random geometries at which T1, the lowest excited state, is within reach."""
    rng, count = np.random.default_rng(0), 20 * POINTS
    half_angle = np.radians(rng.uniform(35, 80, (count, 1))) * [-1, 1]
    oxygens = np.stack([0 * half_angle, np.sin(half_angle), np.cos(half_angle)], -1)
    oxygens *= rng.uniform(1.25, 1.95, (count, 2, 1))
    positions = np.concatenate([np.zeros((count, 1, 3)), oxygens], 1)
    labels = load(template).predict([Atoms("SO2", frame) for frame in positions]).mean
    kept = np.flatnonzero(labels.energies[:, 3] < WINDOW)[:POINTS]
    data, config = output.with_suffix(".npz"), output.with_suffix(".yaml")
    write_dataset_file(data, [Dataset(SO2.numbers, positions[kept], labels[kept], 0)])
    settings = {"steps": steps, "spare_states": 0, "widths": [64] * 3}
    config.write_text(yaml.safe_dump(settings | {"workers": 1}))
    command = ["train", data, "-o", output, "--config", config]
    subprocess.run([sys.executable, "-m", "ase_excited", *command], check=True)


def ensemble(folder, model, samples, time_fs, step_fs, *lines, state="S2"):
    """The share of each spin-free state in the active one, (trajectories, steps, S)."""
    states, populations, energies, trusted = load(model).states, [], [], []
    for index, atoms in enumerate(samples):
        run = folder / f"TRAJ_{index:05d}"
        own = {"step_fs": step_fs, "seed": index + 1, "state": state}
        run_sharc(prepare(run, model, atoms, time_fs, *lines, **own))
        mixing = recorded(run, "2 U matrix").view(complex).reshape(-1, *[states.n_sublevels] * 2)
        active = recorded(run, "8 states")[:, 0].astype(int) - 1
        weights = np.abs(mixing[np.arange(len(active)), :, active]) ** 2
        populations.append(weights @ np.eye(len(states))[states.sublevel_states])
        energies.append(np.loadtxt(run / "output.lis")[:, 6])
        trusted.append(np.loadtxt(run / "output.spread")[:, 1].mean())
    drift = np.array([np.abs(total - total[0]).max() for total in energies]) * 1000
    print(
        f"{folder.name}: {np.mean(trusted):.0%} of steps trusted; largest change of a trajectory's "
        f"total energy: median {np.median(drift):.0f} meV, worst {drift.max():.0f} meV"
    )
    return np.array(populations)


def show(name, states, populations, step_fs):
    """Means and their standard errors."""
    columns = {label: populations[..., k] for k, label in enumerate(states)}
    if 3 in states.blocks:
        columns["triplets"] = populations[..., states.blocks[3]].sum(-1)
    table = np.stack(list(columns.values()), -1)
    means, errors = table.mean(0), table.std(0, ddof=1) / np.sqrt(len(table))
    print(f"\n{name}\n   fs" + "".join(f"{label:>15}" for label in columns))
    for step in (np.array([0.1, 0.25, 0.5, 1]) * (table.shape[1] - 1)).round().astype(int):
        cells = map("   {:5.2f} ± {:.2f}".format, means[step], errors[step])
        print(f"{step * step_fs:5.0f}" + "".join(cells))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new folder for the runs")
    parser.add_argument("--so2", help="SHARC's SO2 template with 3 singlets and 3 triplets")
    parser.add_argument("--trajectories", type=int, default=20)
    parser.add_argument("--step", type=float, default=0.5, help="in fs")
    parser.add_argument("--training-steps", type=int, default=2000, help="for the fit to SO2")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    if options.so2:
        fitted = options.folder / "so2.aex"
        if not fitted.exists():
            fit_to_template(options.so2, fitted, options.training_steps)
        samples, time_fs = starts(options.so2, SO2, options.trajectories), 200
        for atoms in samples:  # out of the template's frame, so that it too treats rotation
            atoms.translate([1, 0, 0])
        lines = "coupling overlap", "notrack_phase"
        ways = {"template": (options.so2, *lines), "committee": (fitted, *lines)}
    else:
        samples, time_fs = starts("ch2nh2", CH2NH2, options.trajectories), 100
        ways = {name: ("ch2nh2", f"coupling {name}") for name in ("overlap", "nacdr")}
    found = {
        name: ensemble(options.folder / name, model, samples, time_fs, options.step, *lines)
        for name, (model, *lines) in ways.items()
    }
    first, second = found
    found[f"{second} - {first}, trajectory by trajectory"] = found[second] - found[first]
    for name, populations in found.items():
        show(name, load(ways[first][0]).states, populations, options.step)


if __name__ == "__main__":
    main()
