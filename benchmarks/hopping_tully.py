"""Tully's three models: our outcomes beside tabulated ones, and beside mudslide's.

python benchmarks/hopping_tully.py

mudslide runs its own implementation of the models, from our momenta and with our random numbers.
"""

from tempfile import TemporaryDirectory

import mudslide
import numpy as np
from ase import units

from ase_excited import run_ensemble
from ase_excited.dynamics.draws import Draws
from ase_excited.runtime.tully import particle, tully

TRAJECTORIES, SHARED, TIMESTEP_FS = 2000, 200, 0.5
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
PEER_MODELS = {
    1: mudslide.models.TullySimpleAvoidedCrossing,
    2: mudslide.models.TullyDualAvoidedCrossing,
    3: mudslide.models.TullyExtendedCouplingReflection,
}


def our_outcomes(number, momenta, steps, decoherence):
    """Per trajectory, its state, plus 2 if it was reflected."""
    with TemporaryDirectory() as folder:
        run = run_ensemble(
            tully(number),
            [particle(momentum) for momentum in momenta],
            folder,
            state=0,
            time_fs=steps * TIMESTEP_FS,
            timestep_fs=TIMESTEP_FS,
            decoherence=decoherence,
            workers=1,
            batch_size=len(momenta),
        )
        swarm = run.segments[0][-1].swarm()
    assert len(swarm) == len(momenta)
    return swarm.state + 2 * (swarm.velocities[:, 0, 0] < 0)


def peer_outcomes(number, momenta, steps):
    draws, index, outcomes = Draws(0), np.arange(len(momenta)), []
    numbers = np.array([draws.at(step, index) for step in range(1, steps + 2)])
    for momentum, own in zip(momenta, numbers.T, strict=True):
        trajectory = mudslide.SurfaceHoppingMD(
            PEER_MODELS[number](),
            [-10.0],
            [momentum / 2000],
            0,
            dt=TIMESTEP_FS * units.fs / units.AUT,
            max_steps=steps,
            bounds=[-10.1, 8],
            trace_every=steps,
            hopping_method="instantaneous",
            zeta_list=own.tolist(),
        )
        trajectory.simulate()
        outcomes.append(trajectory.state + 2 * (trajectory.velocity[0] < 0))
    return np.array(outcomes)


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
        steps = 3000 // centre
        coherent, decohered = (our_outcomes(number, momenta, steps, on) for on in (False, True))
        compare("table, no decoherence", shares(coherent), tables[0])
        compare("table, decoherence", shares(decohered), tables[1])
        peer = peer_outcomes(number, momenta[:SHARED], steps)
        compare(f"mudslide, first {SHARED}", shares(coherent[:SHARED]), shares(peer))
        print(f"  {np.mean(peer == coherent[:SHARED]):.1%} of those end alike")


if __name__ == "__main__":
    main()
