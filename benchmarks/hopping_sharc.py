"""SO2 with three singlets and three triplets: our ensemble beside one from sharc.x.

python benchmarks/hopping_sharc.py LVC.template

Both start from the same Wigner conditions, and we run each of them many times over.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from hopping_runs import analyzed
from sharc_runs import SO2, prepare, recorded, run_sharc, starts

from ase_excited import load

TIME_FS, TIMES_FS, REPEATS = 100, (10, 25, 50, 100), 10


def sharc_trajectory(folder, template, atoms, seed):
    """Per step, the spin-free state with the largest share in the active level; and the drift."""
    states = load(template).states
    lines = "coupling overlap", "notrack_phase"
    run_sharc(prepare(folder, template, atoms, TIME_FS, *lines, seed=seed))
    mixing = recorded(folder, "2 U matrix").view(complex).reshape(-1, *[states.n_sublevels] * 2)
    active = recorded(folder, "8 states")[:, 0].astype(int) - 1
    weights = np.abs(mixing[np.arange(len(active)), :, active]) ** 2
    totals = np.loadtxt(folder / "output.lis")[:, 6]
    state = (weights @ np.eye(len(states))[states.sublevel_states]).argmax(1)
    return state, np.abs(totals - totals[0]).max()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("template", help="SHARC's SO2 template")
    parser.add_argument("--trajectories", type=int, default=100)
    options = parser.parse_args()
    samples = starts(options.template, SO2, options.trajectories)
    for atoms in samples:  # out of the template's frame, so that both treat rotation alike
        atoms.translate([1, 0, 0])
    with TemporaryDirectory() as scratch:
        runs = [
            sharc_trajectory(Path(scratch, str(seed)), options.template, atoms, seed)
            for seed, atoms in enumerate(samples, 1)
        ]
    theirs, drifts = map(np.array, zip(*runs, strict=True))
    settings = {"rescaling": "velocity", "gradient_correction": False}
    ours = analyzed(options.template, samples * REPEATS, state="S2", time_fs=TIME_FS, **settings)
    print("   fs  state  sharc.x   ours  difference in standard errors")
    for time_fs in TIMES_FS:
        for name, states in {"S0": [0], "S1": [1], "S2": [2], "T1-3": [3, 4, 5]}.items():
            other = np.isin(theirs[:, 2 * time_fs], states).mean()
            own = ours.populations[2 * time_fs, states].sum()
            error = np.sqrt(own * (1 - own) * (1 + 1 / REPEATS) / len(samples))
            distance = (other - own) / max(error, 1 / len(samples))
            print(f"{time_fs:5}  {name:5} {other:8.3f} {own:6.3f} {distance:6.1f}")
    print(
        f"median drift: sharc.x {1000 * np.median(drifts):.0f} meV, "
        f"ours {1000 * np.median(ours.worst_drift):.0f} meV"
    )


if __name__ == "__main__":
    main()
