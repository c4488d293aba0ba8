"""The wall time of one ensemble on one core and on two. It needs an idle machine.

python benchmarks/dynamics_scaling.py [TRAJECTORIES]

The time includes relaxing the geometry, sampling, starting the workers and writing the run.
"""

import sys
import time
from tempfile import TemporaryDirectory

from ase_excited import load, run_ensemble

trajectories, model, seconds = int(sys.argv[1]) if sys.argv[1:] else 1000, load("ch2nh2"), []
for workers in (1, 2):
    with TemporaryDirectory() as folder:
        began = time.perf_counter()
        options = {"state": "S2", "trajectories": trajectories, "time_fs": 100}
        run_ensemble(model, model.example(), folder, workers=workers, **options)
        seconds.append(time.perf_counter() - began)
    print(f"{trajectories} trajectories of 100 fs, {workers} worker(s): {seconds[-1]:.1f} s")
print(f"speed-up {seconds[0] / seconds[1]:.2f}")
