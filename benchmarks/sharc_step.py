"""The cost of a step of sharc.x through runQM.sh, beside that of replaying its recorded answers.

python benchmarks/sharc_step.py [--so2 LVC.template]
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
from sharc_runs import CH2NH2, SO2, prepare, run_sharc, starts

REPEATS = 7
COUNT = "read n < QM/count; echo $((n + 1)) > QM/count\n"
RECORD = f"{COUNT}sh QM/model.sh && cp QM/QM.out QM/answer$n\n"
REPLAY = f"{COUNT}exec cp QM/answer$n QM/QM.out\n"


def seconds(folder):
    (folder / "QM" / "count").write_text("0\n")
    start = time.perf_counter()
    run_sharc(folder)
    return time.perf_counter() - start


def compare(folder, model, atoms, time_fs, *lines):
    """Median milliseconds per step of the replay and of the model, and their median ratio."""
    ours = prepare(folder / "ours", model, starts(model, atoms, 1)[0], "S2", time_fs, *lines)
    replay = Path(shutil.copytree(ours, folder / "replay"))
    script = replay / "QM" / "runQM.sh"
    script.rename(script.with_name("model.sh"))
    script.write_text(RECORD)
    seconds(replay)
    script.write_text(REPLAY)
    times = np.array([(seconds(replay), seconds(ours)) for _ in range(REPEATS)])
    assert (ours / "output.xyz").read_bytes() == (replay / "output.xyz").read_bytes()
    return *np.median(times, 0) * 1000 / (2 * time_fs + 1), np.median(times[:, 1] / times[:, 0])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--so2", help="SHARC's SO2 template with 3 singlets and 3 triplets")
    so2 = parser.parse_args().so2
    cases = {
        "ch2nh2, overlap": ("ch2nh2", CH2NH2, 100, "coupling overlap"),
        "ch2nh2, nacdr": ("ch2nh2", CH2NH2, 100, "coupling nacdr"),
    }
    if so2:
        cases["SO2, overlap"] = (so2, SO2, 20, "coupling overlap")
        cases["SO2, overlap, notrack_phase"] = (so2, SO2, 50, "coupling overlap", "notrack_phase")
    print(f"{'ms per step':30}{'replay':>8}{'model':>8}{'ratio':>8}")
    for name, case in cases.items():
        with tempfile.TemporaryDirectory() as folder:
            print(f"{name:30}" + "".join(f"{value:8.2f}" for value in compare(Path(folder), *case)))


if __name__ == "__main__":
    main()
