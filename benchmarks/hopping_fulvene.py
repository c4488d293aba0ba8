"""Fulvene's decay from S1 on the bundled committee, beside published CASSCF surface hopping.

python benchmarks/hopping_fulvene.py [WAY...]
"""

import sys

import numpy as np
from hopping_runs import analyzed, health

from ase_excited import load
from ase_excited.sampling.wigner import ground_state_modes

TRAJECTORIES = 1000
# Trajectories in S1 by time in fs, at steps of 0.1 fs (Martinka et al., arXiv:2505.23344).
PUBLISHED, PUBLISHED_TRAJECTORIES = {20: 53, 40: 20}, 199
WAYS = {
    "defaults": {},
    "nacs at 0.1 fs": {"hopping": "nacs", "timestep_fs": 0.1},
    "members": {"members": True},
    "frustrated reverse": {"frustrated": "reverse"},
    "rescaling velocity": {"rescaling": "velocity"},
    "no decoherence": {"decoherence": False},
}


def main():
    model = load("fulvene")
    modes = ground_state_modes(model, model.example())
    for name in sys.argv[1:] or WAYS:
        options = {"state": "S1", "trajectories": TRAJECTORIES, "time_fs": max(PUBLISHED)}
        analysis = analyzed(model, modes, **options, **WAYS[name])
        print(f"{name}: {health(analysis)}")
        for time_fs, count in PUBLISHED.items():
            row = np.abs(analysis.time_fs - time_fs).argmin()
            published = count / PUBLISHED_TRAJECTORIES
            their_error = np.sqrt(published * (1 - published) / PUBLISHED_TRAJECTORIES)
            share, error = analysis.populations[row, 1], analysis.standard_errors[row, 1]
            distance = (share - published) / np.hypot(error, their_error)
            print(
                f"  {time_fs} fs: {share:.3f} ± {error:.3f}, published {published:.3f}; "
                f"{distance:+.2f} standard errors of the difference"
            )


if __name__ == "__main__":
    main()
