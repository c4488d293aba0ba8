"""Populations on a committee trained on an analytic conical intersection, and on the exact model.

python benchmarks/hopping_cone.py
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from hopping_runs import analyzed, health

from ase_excited.sampling.wigner import ground_state_modes, wigner

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from analytic import cone, cone_molecule
from hopping_models import beside_the_cone, trained_on_the_cone

TRAJECTORIES, TIME_FS, TRAINING_STEPS = 2000, 60, 5000
WAYS = {
    "overlaps": {},
    "overlaps, on members": {"members": True},
    "nacs": {"hopping": "nacs"},
    "landau-zener": {"hopping": "landau-zener"},
}


def main():
    with TemporaryDirectory() as folder:
        committee = trained_on_the_cone(Path(folder, "cone.aex"), steps=TRAINING_STEPS)
    gaps = np.diff(committee.predict(cone_molecule()).stacked.energies).ravel()
    print("the members' gaps at the intersection, in meV:", *(f"{1000 * gap:.1f}" for gap in gaps))
    starts = wigner(ground_state_modes(cone(), beside_the_cone()), TRAJECTORIES)
    for name, settings in WAYS.items():
        options = {"state": "S1", "time_fs": TIME_FS, **settings}
        exact = analyzed(cone(), starts, **options | {"members": False})
        learned = analyzed(committee, starts, **options)
        print(f"{name}: {health(learned)}")
        for label, analysis in (("exact", exact), ("committee", learned)):
            upper = analysis.populations[20::20, 1]
            print(f"  {label:10} S1 every 10 fs:", *(f"{share:.3f}" for share in upper))
        print(f"  largest difference {np.abs(learned.populations - exact.populations).max():.3f}")


if __name__ == "__main__":
    main()
