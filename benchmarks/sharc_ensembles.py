"""Populations from sharc.x for two ways to run the same initial conditions.

python benchmarks/sharc_ensembles.py DIR                     ch2nh2: overlap against nacdr coupling
python benchmarks/sharc_ensembles.py DIR --so2 LVC.template  the template against a fit to it
"""

import argparse
from pathlib import Path

import numpy as np
from ase import Atoms
from sharc_runs import CH2NH2, SO2, prepare, recorded, run_sharc, starts

from ase_excited import Dataset, load, train

POINTS = 1000
WINDOW = 6.0  # eV; trajectories from S2 have about 4.7


def fit_to_template(template, output, minutes):
    """Train on random geometries at which T1, the lowest excited state, is within reach."""
    rng, count = np.random.default_rng(0), 20 * POINTS
    half_angle = np.radians(rng.uniform(35, 80, (count, 1))) * [-1, 1]
    oxygens = np.stack([0 * half_angle, np.sin(half_angle), np.cos(half_angle)], -1)
    oxygens *= rng.uniform(1.25, 1.95, (count, 2, 1))
    positions = np.concatenate([np.zeros((count, 1, 3)), oxygens], 1)
    labels = load(template).predict([Atoms("SO2", frame) for frame in positions]).mean
    kept = np.flatnonzero(labels.energies[:, 3] < WINDOW)[:POINTS]
    train(
        Dataset(SO2.numbers, positions[kept], labels[kept], 0), output, minutes=minutes, workers=1
    )


def ensemble(folder, model, samples, time_fs, *lines):
    """Per trajectory: populations (steps, S), total energies in eV, and the verdicts."""
    states, populations, energies, trusted = load(model).states, [], [], []
    for index, atoms in enumerate(samples):
        run = folder / f"TRAJ_{index:05d}"
        run_sharc(prepare(run, model, atoms, "S2", time_fs, *lines, seed=index + 1))
        mixing = recorded(run, "2 U matrix").view(complex).reshape(-1, *[states.n_sublevels] * 2)
        active = recorded(run, "8 states")[:, 0].astype(int) - 1
        weights = np.abs(mixing[np.arange(len(active)), :, active]) ** 2
        populations.append(weights @ np.eye(len(states))[states.sublevel_states])
        energies.append(np.loadtxt(run / "output.lis")[:, 6])
        trusted.append(np.loadtxt(run / "QM" / "ASE_EXCITED.log")[:, 1].mean())
    return np.array(populations), np.array(energies), np.array(trusted)


def show(name, states, populations, energies, trusted):
    drift = np.abs(energies - energies[:, :1]).max(1) * 1000
    print(
        f"\n{name}: {trusted.mean():.0%} of steps trusted; largest change of the total energy per "
        f"trajectory: median {np.median(drift):.0f} meV, worst {drift.max():.0f} meV"
    )
    print("   fs" + "".join(f"{label:>14}" for label in [*states, "triplets"]))
    table = np.dstack([populations, populations[..., states.multiplicities == 3].sum(-1)])
    means, errors = table.mean(0), table.std(0, ddof=1) / np.sqrt(len(table))
    for step in (np.array([0.1, 0.25, 0.5, 1]) * (table.shape[1] - 1)).round().astype(int):
        cells = map("   {:.2f} ± {:.2f}".format, means[step], errors[step])
        print(f"{step / 2:5.0f}" + "".join(cells))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new folder for the runs")
    parser.add_argument("--so2", help="SHARC's SO2 template with 3 singlets and 3 triplets")
    parser.add_argument("--trajectories", type=int, default=20)
    parser.add_argument("--minutes", type=float, default=3, help="for the fit to the template")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    if options.so2:
        fitted = options.folder / "so2.aex"
        if not fitted.exists():
            fit_to_template(options.so2, fitted, options.minutes)
        samples = starts(options.so2, SO2, options.trajectories)
        for atoms in samples:  # out of the template's frame, so that it too treats rotation
            atoms.translate([1, 0, 0])
        common = 200, "coupling overlap", "notrack_phase"
        ways = {"template": (options.so2, *common), "committee": (fitted, *common)}
    else:
        samples = starts("ch2nh2", CH2NH2, options.trajectories)
        ways = {name: ("ch2nh2", 100, f"coupling {name}") for name in ("overlap", "nacdr")}
    for name, (model, *settings) in ways.items():
        show(name, load(model).states, *ensemble(options.folder / name, model, samples, *settings))


if __name__ == "__main__":
    main()
