"""Kill each long command at random moments, and start it twice at once. Needs Linux.

    python benchmarks/kills.py [COMMAND...] [--kills 4] [--seed 0]

Either way, the same command must then end with the very numbers of an unbroken run.
"""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from inputs import make

from ase_excited import analyze, load, read_dataset

HOP = "--state S2 --trajectories 64 --time 100 --batch-size 8 --workers 2"
SMALL = "members: 2\nwidths: [32, 32]\nworkers: 1\nsearch_share: 0\nsteps: 500\n"


def labels(folder):
    return read_dataset(folder / "out.npz").labels.gradients


def forces(folder):
    return load(folder / "out.aex").predict(load("ch2nh2").example()).mean.gradients


JOBS = {
    "run": (f"ch2nh2 ../start.xyz {HOP} -o out", lambda folder: analyze(folder / "out").state),
    "import": ("../labels-2000.xyz --append -o out.npz", labels),
    "label": (
        "../stand-in.yaml ../geometries-200.xyz --folder kept --workers 2 -o out.npz",
        labels,
    ),
    "train": ("../labels-100.npz --config ../small.yaml -o out.aex", forces),
}


def start(name, folder):
    folder.mkdir(exist_ok=True)
    words = [sys.executable, "-m", "ase_excited", name, *JOBS[name][0].split()]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    return subprocess.Popen(words, cwd=folder, text=True, start_new_session=True, **pipes)


def outcome(process):
    errors = process.communicate()[1]
    assert "Traceback" not in errors, errors
    return errors.splitlines()[-1] if process.returncode else "done"


def try_faults(name, root, kills):
    def finish(folder):
        assert (message := outcome(start(name, root / folder))) == "done", message
        return JOBS[name][1](root / folder)

    began = time.monotonic()
    unbroken, seconds, hits = finish(name), time.monotonic() - began, 0
    for _ in range(kills):
        process = start(name, root / f"{name}-killed")
        try:
            process.communicate(timeout=random.uniform(0.2, 0.7) * seconds)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            hits += process.wait() == -signal.SIGKILL
    np.testing.assert_array_equal(finish(f"{name}-killed"), unbroken)
    both = [outcome(one) for one in [start(name, root / f"{name}-twice") for _ in range(2)]]
    np.testing.assert_array_equal(JOBS[name][1](root / f"{name}-twice"), unbroken)
    print(f"{name}: the same after {hits} kills, and with two at once ({'; '.join(both)})")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commands", nargs="*", default=list(JOBS), help=", ".join(JOBS))
    parser.add_argument("--kills", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    random.seed(options.seed)
    with tempfile.TemporaryDirectory() as scratch:
        (root := Path(scratch)).joinpath("small.yaml").write_text(SMALL)
        for name in options.commands:
            for word in JOBS[name][0].split():
                if word.startswith("../") and not (path := root / word[3:]).exists():
                    make(path)
            try_faults(name, root, options.kills)


if __name__ == "__main__":
    main()
