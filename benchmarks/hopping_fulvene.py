"""Fulvene's decay from S1 on the bundled committee, beside published CASSCF surface hopping.

python benchmarks/hopping_fulvene.py
"""

import numpy as np
from hopping_runs import analyzed, health

from ase_excited import load
from ase_excited.sampling.wigner import ground_state_modes

TRAJECTORIES = 1000
# S1 by time in fs, with the half width of its 95% interval (Martinka et al., arXiv:2505.23344).
PUBLISHED = {20: (0.266, 0.061), 40: (0.101, 0.042)}
WAYS = {
    "defaults": {},
    "members": {"members": True},
    "frustrated reverse": {"frustrated": "reverse"},
    "rescaling velocity": {"rescaling": "velocity"},
    "no decoherence": {"decoherence": False},
}


def main():
    model = load("fulvene")
    modes = ground_state_modes(model, model.example())
    for name, settings in WAYS.items():
        options = {"state": "S1", "trajectories": TRAJECTORIES, "time_fs": max(PUBLISHED)}
        analysis = analyzed(model, modes, **options, **settings)
        print(f"{name}: {health(analysis)}")
        for time_fs, (published, half_width) in PUBLISHED.items():
            row = analysis.time_fs.searchsorted(time_fs)
            share, error = analysis.populations[row, 1], analysis.standard_errors[row, 1]
            distance = (share - published) / np.hypot(error, half_width / 1.96)
            print(
                f"  {time_fs} fs: {share:.3f} ± {error:.3f}, published {published}; "
                f"{distance:+.1f} standard errors of the difference"
            )


if __name__ == "__main__":
    main()
