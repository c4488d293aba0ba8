"""Grow `ch2s` or `so2` with OpenMolcas, run it here and through sharc.x, and check those runs.

python benchmarks/learning_real.py DIR so2 [grow] [run]     `run` needs $SHARC

`grow` leaves the committee in DIR/so2/model.aex; `run` takes the bundled one.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import psutil
from ase import Atoms, units
from sharc_ensembles import ensemble, show
from sharc_runs import recorded, starts

from ase_excited import analyze, evaluate, label, learn, load, run_ensemble
from ase_excited.learning.study import open_study
from ase_excited.learning.visits import gather_visits
from ase_excited.qm.store import LabelStore

STUDIES = Path(__file__).parents[1] / "examples" / "studies"
FRESH_POINTS = 10  # from each program's trajectories


def cpu_seconds():
    """Of this process and all that it started, ended or not."""
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(sum(process.cpu_times()[:4]) for process in processes)


def grow(file, folder):
    """Labels that the folder already holds count at the time that they took."""
    store = LabelStore(folder / "labels", open_study(file).reference)
    before = store.seconds(store.geometries())
    learned = learn(file, folder, workers=1, on_round=show_round)
    reference = learned.rounds[-1].reference_seconds
    total = cpu_seconds() + before
    print("; ".join(learned.shortfalls) or "converged", *learned.model.notes)
    print(f"{total:.0f} CPU s, {reference / total:.0%} of them in the reference")


def show_round(one):
    errors = ", ".join(f"{name} {1000 * error:.3g}" for name, error in one.errors.items())
    print(
        f"{one.calculations:5} labels, {one.trusted:4.0%} trusted, median survival "
        f"{np.median(one.survival_fs):5.1f} fs; 1000 x fresh MAE: {errors}",
        flush=True,
    )


def run(file, folder, options):
    study, model, random = open_study(file), load(options.name), np.random.default_rng(0)
    atoms, states = model.example(), model.states
    samples = starts(options.name, atoms, options.trajectories)
    settings = {"state": study.state, "time_fs": study.time_fs, "rescaling": "velocity"}
    own = run_ensemble(model, samples, folder / "own", workers=1, **settings)
    found, visits = analyze(own), gather_visits(own, model.thresholds)
    print(f"own: {np.mean(found.untrusted_steps == 0):.1%} of the trajectories stay trusted")
    print(
        f"median of their largest change in energy: {1000 * np.median(found.worst_drift):.1f} meV"
    )
    show("own", states, np.eye(len(states))[found.state.T], 0.5)
    triplets = found.amplitudes[:, states.blocks[3]].sum(1)
    print(f"squared triplet amplitudes: {triplets.mean():.2g} on average, {triplets[-1]:.2g} last")
    lines = "coupling overlap", "notrack_phase"
    few, time_fs = samples[: options.sharc], study.time_fs
    shares = ensemble(folder / "sharc", options.name, few, time_fs, 0.5, *lines, state=study.state)
    show("sharc.x", states, shares, 0.5)
    paths = [recorded(one, "11 Geometry") for one in sorted((folder / "sharc").glob("TRAJ_*"))]
    visited = {
        "own": visits.positions,
        "sharc.x": np.concatenate(paths).reshape(-1, len(atoms), 3) * units.Bohr,
    }
    for name, positions in visited.items():
        frames = [Atoms(atoms.numbers, p) for p in random.choice(positions, FRESH_POINTS, False)]
        data = label(file, frames, folder.with_name(options.name) / "labels", workers=1)
        for quantity, errors in evaluate(model, data).summary["errors"].items():
            print(f"{name}, {quantity}: MAE {errors['mae']:.2g}, at most {errors['max']:.2g}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("name", choices=["ch2s", "so2"])
    parser.add_argument("tasks", nargs="*", default=["grow", "run"])
    parser.add_argument("--trajectories", type=int, default=500)
    parser.add_argument("--sharc", type=int, default=20, help="of those, through sharc.x")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    file = STUDIES / f"{options.name}.yaml"
    if "grow" in options.tasks:
        grow(file, options.folder / options.name)
    if "run" in options.tasks:
        run(file, options.folder / f"{options.name}-runs", options)


if __name__ == "__main__":
    main()
