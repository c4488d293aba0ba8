"""Hundreds of trajectories that ask at once, and whose resident processes are killed, on Linux.

python benchmarks/sharc_crowd.py [--trajectories 200]

Every answer is compared with that of a twin trajectory, which is served without a resident process.
"""

import argparse
import os
import signal
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from sharc_runs import resident_of, vibrating

from ase_excited import load
from ase_excited.io.qm_in import QMIn, write_qm_in
from ase_excited.io.qm_out import read_blocks
from ase_excited.sharc.files import answer_file
from ase_excited.sharc.settings import Settings
from ase_excited.sharc.setup import point_at_model

STEPS, KILLED_IN = 3, 2


def one_step(model, pairs, step, path):
    """The number of trajectories that got their twin's answer."""
    tasks = {"h", "dm", "grad", "nacdr"} | ({"overlap"} if step else set())
    for pair in pairs:
        request = QMIn(model.numbers, next(path), model.states, tasks, step=step)
        for folder in pair:
            write_qm_in(folder / "QM" / "QM.in", request)
    victims = {int(resident_of(run).name) for run, _ in pairs} if step == KILLED_IN else ()
    for victim in victims:  # so that the kill finds the requests waiting
        os.kill(victim, signal.SIGSTOP)
    shells = [subprocess.Popen(["sh", "QM/runQM.sh"], cwd=run) for run, _ in pairs]
    for victim in victims:
        os.kill(victim, signal.SIGKILL)
    right = 0
    for shell, pair in zip(shells, pairs, strict=True):
        answer_file(pair[1] / "QM" / "QM.in")
        if shell.wait() == 0:
            ours, twins = (
                read_blocks(folder / "QM" / "QM.out", model.states, len(model.numbers))
                for folder in pair
            )
            right += all(np.array_equal(ours[name], twins[name]) for name in tasks)
    return right


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trajectories", type=int, default=200)
    count, model = parser.parse_args().trajectories, load("ch2nh2")
    with tempfile.TemporaryDirectory() as root:
        os.environ["TMPDIR"] = root  # resident processes of its own, as it kills them
        pairs = [(Path(root, f"run {k}"), Path(root, f"twin {k}")) for k in range(count)]
        for folder in (folder for pair in pairs for folder in pair):
            folder.mkdir()
            point_at_model(folder, Settings(["ch2nh2"]))
        path = vibrating(model.example())
        for step in range(STEPS):
            right = one_step(model, pairs, step, path)
            processes = sorted({resident_of(run).name for run, _ in pairs})
            print(f"step {step}: {right} of {count} right, from processes {' '.join(processes)}")


if __name__ == "__main__":
    main()
