"""Tully's three models: our outcomes beside tabulated ones, and beside mudslide's.

python benchmarks/hopping_tully.py

mudslide runs its own implementation of the models, from our momenta and with our random numbers.
Its hop probability is of first order in the time step, so there both programs take short steps.
"""

from tempfile import TemporaryDirectory

import mudslide
import numpy as np
from ase import units

from ase_excited import run_ensemble
from ase_excited.dynamics.draws import Draws
from ase_excited.runtime.tully import particle, tully

TRAJECTORIES, SHARED = 2000, 200
SHORT_STEP, SHORT_STEPS = 0.05, 600  # bohr at the initial speed, and their number
# Per model and momentum: lower and upper transmitted, then lower and upper reflected, from 6,000
# fewest-switches runs of an independent program, without and with decoherence.
TABULATED = {
    (1, 10): ([0.84, 0.16, 0, 0], [0.81, 0.19, 0, 0]),
    (1, 20): ([0.51, 0.49, 0, 0], [0.46, 0.54, 0, 0]),
    (1, 30): ([0.29, 0.71, 0, 0], [0.28, 0.72, 0, 0]),
    (2, 16): ([0.89, 0.11, 0, 0], [0.80, 0.20, 0, 0]),
    (2, 30): ([0.36, 0.64, 0, 0], [0.59, 0.41, 0, 0]),
    (3, 10): ([0.71, 0, 0.12, 0.17], [0.71, 0, 0.09, 0.20]),
}
# With the ends, in bohr, of the stretch in which the states couple.
PEER_MODELS = {
    1: (mudslide.models.TullySimpleAvoidedCrossing, -4.0, 4.0),
    2: (mudslide.models.TullyDualAvoidedCrossing, -8.0, 8.0),
    3: (mudslide.models.TullyExtendedCouplingReflection, -10.0, 2.0),
}


def our_outcomes(number, momenta, start, **options):
    """Per trajectory, its state, plus 2 if it was reflected."""
    with TemporaryDirectory() as folder:
        run = run_ensemble(
            tully(number),
            [particle(momentum, start) for momentum in momenta],
            folder,
            state=0,
            workers=1,
            batch_size=len(momenta),
            **options,
        )
        swarm = run.segments[0][-1].swarm()
    assert len(swarm) == len(momenta)
    return swarm.state + 2 * (swarm.velocities[:, 0, 0] < 0)


def both_outcomes(number, momenta):
    """Ours and mudslide's, without decoherence."""
    model, start, end = PEER_MODELS[number]
    timestep = SHORT_STEP * 2000 / momenta.mean()
    timestep_fs = timestep * units.AUT / units.fs
    clock = {"timestep_fs": timestep_fs, "time_fs": SHORT_STEPS * timestep_fs}
    draws, index, theirs = Draws(0), np.arange(len(momenta)), []
    numbers = np.array([draws.at(step, index) for step in range(1, SHORT_STEPS + 1)])
    for momentum, own in zip(momenta, numbers.T, strict=True):
        trajectory = mudslide.SurfaceHoppingMD(
            model(),
            [start],
            [momentum / 2000],
            0,
            dt=timestep,
            max_steps=SHORT_STEPS,
            bounds=[start, end],
            trace_every=SHORT_STEPS,
            hopping_method="instantaneous",
            zeta_list=own.tolist(),
        )
        trajectory.simulate()
        theirs.append(trajectory.state + 2 * (trajectory.velocity[0] < 0))
    return our_outcomes(number, momenta, start, decoherence=False, **clock), np.array(theirs)


def shares(outcomes):
    return np.bincount(outcomes, minlength=4) / len(outcomes)


def compare(name, ours, theirs):
    distance = np.abs(ours - theirs).max()
    print(
        f"  {name:24}",
        *(" ".join(f"{x:.3f}" for x in row) + " |" for row in (ours, theirs)),
        f"{distance:.3f}",
    )


def main():
    print("lower and upper transmitted, lower and upper reflected: ours | theirs | largest gap")
    for (number, centre), tables in TABULATED.items():
        print(f"model {number}, momentum {centre}")
        momenta = np.random.default_rng(0).normal(centre, centre / 20, TRAJECTORIES)
        for decoherence, table in zip((False, True), tables, strict=True):
            ours = our_outcomes(
                number, momenta, -10, time_fs=1500 / centre, decoherence=decoherence
            )
            compare("table" + ", decoherence" * decoherence, shares(ours), table)
        ours, theirs = both_outcomes(number, momenta[:SHARED])
        compare(f"mudslide, {np.mean(ours == theirs):.1%} alike", shares(ours), shares(theirs))


if __name__ == "__main__":
    main()
