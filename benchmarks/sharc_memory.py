"""The memory and open files of the resident process over a long trajectory of ch2nh2, on Linux.

python benchmarks/sharc_memory.py [--steps 100000]

After the first step this script speaks through the pipes as runQM.sh does, to spare the shells.
"""

import argparse
import subprocess
import tempfile
from itertools import islice
from pathlib import Path

from sharc_runs import pipes_of, resident_of, vibrating

from ase_excited import load
from ase_excited.io.qm_in import QMIn, write_qm_in
from ase_excited.sharc.settings import Settings
from ase_excited.sharc.setup import point_at_model
from ase_excited.sharc.steps import FILE_NAME


def show(step, folder):
    resident = resident_of(folder)
    status = dict(line.split(":", 1) for line in (resident / "status").read_text().splitlines())
    memory, files = int(status["VmRSS"].split()[0]) / 1024, len(list((resident / "fd").iterdir()))
    saved = (folder / "restart" / FILE_NAME).stat().st_size / 1024
    print(f"{step:8} {resident.name:>8} {memory:8.1f} {files:8} {saved:10.0f}", flush=True)


def run(folder, steps):
    model = load("ch2nh2")
    point_at_model(folder, Settings(["ch2nh2"]))
    path, tasks = vibrating(model.example()), {"soc", "dm", "grad", "nacdr"}
    request = QMIn(model.numbers, next(path), model.states, tasks, step=0, savedir="../restart")
    write_qm_in(folder / "QM" / "QM.in", request)
    subprocess.run(["sh", "QM/runQM.sh"], cwd=folder, check=True)
    tasks.add("overlap")
    stem = pipes_of(folder)
    print("    step  process      MiB    files  saved KiB")
    with Path(f"{stem}.in").open("wb", buffering=0) as asks, Path(f"{stem}.out").open() as replies:
        for step, positions in enumerate(islice(path, steps), 1):
            request.step, request.positions = step, positions
            write_qm_in(folder / "QM" / "QM.in", request)
            asks.write(b"1\n")
            reply = replies.readline()
            assert reply.split()[:2] == ["1", "0"], reply
            if step == 1000 or step % (steps // 5) == 0:
                show(step, folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100_000)
    with tempfile.TemporaryDirectory() as folder:
        run(Path(folder), parser.parse_args().steps)


if __name__ == "__main__":
    main()
