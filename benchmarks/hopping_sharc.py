"""SO2 with three singlets and three triplets: our ensemble beside one from sharc.x.

python benchmarks/hopping_sharc.py LVC.template

Both start from the same Wigner conditions. We run each once with the random numbers of sharc.x,
to compare hop by hop, and many times over with our own, to compare populations.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from ase import units
from hopping_runs import analyzed
from sharc_runs import SO2, prepare, recorded, run_sharc, starts

from ase_excited import load
from ase_excited.dynamics.rescaling import kinetic_energies
from ase_excited.dynamics.schemes import make_engine
from ase_excited.dynamics.settings import Settings

TIME_FS, TIMES_FS, REPEATS = 100, (10, 25, 50, 100), 10
AS_SHARC = {"rescaling": "velocity", "gradient_correction": False}


def sharc_trajectory(folder, template, atoms, seed):
    """Per step the active level, its main spin-free state, the draw and geometry; the drift."""
    states = load(template).states
    lines = "coupling overlap", "notrack_phase"
    run_sharc(prepare(folder, template, atoms, TIME_FS, *lines, seed=seed))
    mixing = recorded(folder, "2 U matrix").view(complex).reshape(-1, *[states.n_sublevels] * 2)
    active = recorded(folder, "8 states")[:, 0].astype(int) - 1
    weights = np.abs(mixing[np.arange(len(active)), :, active]) ** 2
    totals = np.loadtxt(folder / "output.lis")[:, 6]
    state = (weights @ np.eye(len(states))[states.sublevel_states]).argmax(1)
    draws, positions = recorded(folder, "9 Random")[:, 0], recorded(folder, "11 Geometry")
    return active, state, draws, positions * units.Bohr, np.abs(totals - totals[0]).max()


def replayed(template, samples, draws, restore_energy):
    """Our active levels, (F, T), and positions, (F, T, 3N), from the random numbers `draws`.

    With `restore_energy` a hop goes back to the previous step's total energy, as in SHARC.
    """
    engine = make_engine(load(template), samples[0], Settings(**AS_SHARC))
    positions = np.array([atoms.positions for atoms in samples])
    velocities = np.array([atoms.get_velocities() for atoms in samples])
    steps = [engine.start(np.arange(len(samples)), positions, velocities, np.full(len(samples), 2))]
    engine.draws.at = lambda step, index: draws[:, step]
    for _ in range(draws.shape[1] - 1):
        before, swarm = steps[-1], engine.step(steps[-1])
        if restore_energy:
            excess = (engine.drift(swarm) - engine.drift(before)) * (swarm.active != before.active)
            share = 1 - excess / kinetic_energies(engine.masses, swarm.velocities)
            swarm.velocities *= np.sqrt(share.clip(0))[:, None, None]
        steps.append(swarm)
    path = np.stack([swarm.positions.reshape(len(samples), -1) for swarm in steps], 1)
    return np.stack([swarm.active for swarm in steps], 1), path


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
    active, theirs, draws, positions, drifts = map(np.array, zip(*runs, strict=True))
    print(f"sharc.x changed level {np.count_nonzero(np.diff(active))} times")
    for restore_energy in (False, True):
        levels, path = replayed(options.template, samples, draws, restore_energy)
        alike = np.logical_and.accumulate(levels == active, 1)
        print(
            f"replayed, {restore_energy=}: {alike[:, -1].sum()} of {len(samples)} alike to the "
            f"end, all for {alike.sum(1).min() - 1} steps, "
            f"within {np.abs(path - positions)[alike].max():.1e} Å"
        )
    ours = analyzed(options.template, samples * REPEATS, state="S2", time_fs=TIME_FS, **AS_SHARC)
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
