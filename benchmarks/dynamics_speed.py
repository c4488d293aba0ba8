"""The CPU time of a trajectory step on one core, beside one call of a SPaiNN committee of four.

python benchmarks/dynamics_speed.py SPAINN_CHECKOUT

An ensemble's time includes writing it to disk. Each ratio is the median of interleaved rounds.
"""

import argparse
import time
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np
from sharc_runs import vibrating
from spainn_peer import committee_call, save_members

from ase_excited import ExcitedStateCalculator, SurfaceHopping, load, run_ensemble
from ase_excited.sampling.wigner import ground_state_modes, wigner

ROUNDS, PEER_CALLS, BATCH, BATCH_STEPS, SINGLE_STEPS = 3, 5, 128, 50, 400
SCHEMES = ("overlaps", "nacs", "landau-zener", "zhu-nakamura")


def peer_calls(call, path):
    """At new positions each time, since SPaiNN keeps its last result."""
    for _ in range(PEER_CALLS):
        call(next(path))
    return PEER_CALLS


def ensemble(model, starts, steps, hopping):
    options = {"state": model.states[-1], "time_fs": steps / 2, "hopping": hopping}
    with TemporaryDirectory() as folder:
        run = run_ensemble(model, starts, folder, workers=1, **options)
        assert sum(len(files[-1].swarm()) for files in run.segments.values()) == len(starts)
    return len(starts) * steps


def ase_object(model, start):
    atoms = start.copy()
    atoms.calc = ExcitedStateCalculator(model, model.states[-1], on_untrusted="ignore")
    SurfaceHopping(atoms, seed=0).run(SINGLE_STEPS)
    return SINGLE_STEPS


def milliseconds(job):
    """Per unit of work, which the job counts."""
    began = time.process_time()
    count = job()
    return 1000 * (time.process_time() - began) / count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", help="of CompPhotoChem/SPaiNN")
    checkout = parser.parse_args().checkout
    for name in ("ch2nh2", "fulvene"):
        model = load(name)
        starts = wigner(ground_state_modes(model, model.example()), BATCH)
        with TemporaryDirectory() as folder:
            paths = save_members(checkout, len(model.states), folder)
            call = committee_call(checkout, starts[0].numbers, len(model.states), paths)
        peer = partial(peer_calls, call, vibrating(starts[0]))
        peer()
        jobs = {
            f"{BATCH} together, {hopping}": partial(ensemble, model, starts, BATCH_STEPS, hopping)
            for hopping in SCHEMES
        }
        jobs["alone, stored"] = partial(ensemble, model, starts[:1], SINGLE_STEPS, "overlaps")
        jobs["alone, SurfaceHopping"] = partial(ase_object, model, starts[0])
        print(f"{name:30}{'ms a step':>10}{'SPaiNN':>8}{'ratio':>8}")
        for label, job in jobs.items():
            times = np.array([(milliseconds(job), milliseconds(peer)) for _ in range(ROUNDS)])
            ours, theirs = np.median(times, 0)
            ratio = f"1/{np.median(times[:, 1] / times[:, 0]):.0f}"
            print(f"  {label:28}{ours:10.3f}{theirs:8.1f}{ratio:>8}")


if __name__ == "__main__":
    main()
