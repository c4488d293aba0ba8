"""Labels that the adaptive loop needs, beside random picks, with `ch2nh2` as the reference.

python benchmarks/learning_stand_in.py DIR     resumable; about half an hour on one core

The loop is judged on trajectories that it has not seen, against those of the reference itself.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
from learning_real import show_round

from ase_excited import analyze, learn, load, run_ensemble
from ase_excited.sampling.wigner import ground_state_modes

DYNAMICS = {"state": "S2", "time_fs": 100}


def fresh_run(model, folder, trajectories):
    """The share of trajectories that stay trusted to the end, and the populations."""
    start = ground_state_modes(load(model), load("ch2nh2").example())
    run = run_ensemble(model, start, folder, trajectories=trajectories, seed=2**40, **DYNAMICS)
    found = analyze(run)
    whole = (found.untrusted_steps == 0) & (found.total_steps == len(found.steps))
    return whole.mean(), found.populations


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--picks", nargs="+", default=["adaptive", "random"])
    parser.add_argument("--labels", type=int, default=1000, help="twice as many for random picks")
    parser.add_argument("--trajectories", type=int, default=1000, help="to judge by")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    study = {"geometry": load("ch2nh2").example(), "reference": {"model": "ch2nh2"}} | DYNAMICS
    for picks in options.picks:
        print(picks)
        budget = options.labels * (2 if picks == "random" else 1)
        own = study | {"picks": picks, "max_labels": budget}
        learned = learn(own, options.folder / picks, on_round=show_round, workers=1)
        labels = learned.rounds[-1].calculations
        run = options.folder / f"{picks}-{labels}"
        trusted, populations = fresh_run(learned.folder / "model.aex", run, options.trajectories)
        _, exact = fresh_run("ch2nh2", options.folder / "reference", options.trajectories)
        print(
            f"{picks}: {labels} labels, {'; '.join(learned.shortfalls) or 'converged'}. Of "
            f"{options.trajectories} new trajectories {trusted:.1%} stay trusted, and populations "
            f"differ by at most {np.abs(populations - exact).max():.3f}."
        )


if __name__ == "__main__":
    main()
