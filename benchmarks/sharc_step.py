"""The cost of a step of sharc.x through runQM.sh, beside that of replaying its recorded answers.

python benchmarks/sharc_step.py [--so2 LVC.template]

CPU time counts sharc.x, all that it starts, and the resident process. That process is already
running, as for every trajectory on a core but the first.
"""

import argparse
import resource
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
from sharc_runs import CH2NH2, SO2, prepare, resident_of, run_sharc, starts

COUNT = "read n < QM/count; echo $((n + 1)) 1<> QM/count\n"
RECORD = f"{COUNT}sh QM/model.sh && cp QM/QM.out answers/$n\n"
REPLAY = f"{COUNT}exec cp answers/$n QM/QM.out\n"


def cpu_seconds(resident):
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    nanoseconds = int((resident / "schedstat").read_text().split()[0])
    return children.ru_utime + children.ru_stime + nanoseconds * 1e-9


def fresh_copy(original, run, script=None):
    """The same trajectory, never run, always at one path so that one process serves it."""
    shutil.rmtree(run, ignore_errors=True)
    shutil.copytree(original, run, symlinks=True)
    if script:
        (run / "QM" / "runQM.sh").rename(run / "QM" / "model.sh")
        (run / "QM" / "runQM.sh").write_text(script)
        (run / "QM" / "count").write_text("0\n")
    return run


def measure(run, resident):
    """Wall and CPU seconds, and the geometries."""
    start = np.array([time.perf_counter(), cpu_seconds(resident)])
    run_sharc(run)
    return [time.perf_counter(), cpu_seconds(resident)] - start, (run / "output.xyz").read_bytes()


def compare(folder, repeats, model, atoms, time_fs, *lines):
    """For wall and CPU time: the median ms per step of the replay and the model, and the ratio."""
    original = prepare(folder / "start", model, starts(model, atoms, 1)[0], time_fs, *lines)
    (folder / "answers").mkdir()
    (original / "answers").symlink_to(folder / "answers")
    run = fresh_copy(original, folder / "run", RECORD)
    run_sharc(run)
    resident, pairs = resident_of(run), []
    for _ in range(repeats):
        replay, replayed = measure(fresh_copy(original, run, REPLAY), resident)
        ours, geometries = measure(fresh_copy(original, run), resident)
        assert geometries == replayed and resident_of(run) == resident
        pairs.append([replay, ours])
    times = np.array(pairs) * 1000 / (2 * time_fs + 1)
    return np.vstack([np.median(times, 0), np.median(times[:, 1] / times[:, 0], 0)]).T.ravel()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--so2", help="SHARC's SO2 template with 3 singlets and 3 triplets")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    cases = {
        "ch2nh2, overlap": ("ch2nh2", CH2NH2, 100, "coupling overlap"),
        "ch2nh2, nacdr": ("ch2nh2", CH2NH2, 100, "coupling nacdr"),
    }
    if so2 := options.so2:
        cases["SO2, overlap"] = (so2, SO2, 20, "coupling overlap")
        cases["SO2, overlap, notrack_phase"] = (so2, SO2, 50, "coupling overlap", "notrack_phase")
    print(f"{'':30}{'wall':>24}{'CPU':>24}\n{'ms per step':30}" + "  replay   model   ratio" * 2)
    for name, case in cases.items():
        with tempfile.TemporaryDirectory() as folder:
            figures = compare(Path(folder), options.repeats, *case)
        print(f"{name:30}" + "".join(f"{value:8.2f}" for value in figures), flush=True)


if __name__ == "__main__":
    main()
