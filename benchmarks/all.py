"""Time each feature through each interface, on small, usual and tenfold inputs. Needs Linux.

    python benchmarks/all.py [--spainn CHECKOUT] [--only PATTERN] [--keep FOLDER]

Every row is a new process. A command's CPU time is that of the whole process; a call's is the
median over calls at new geometries, after the imports. Memory is the peak of the process.
"""

import argparse
import os
import re
import resource
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

# This process imports nothing large, since the kernel counts a child's memory from its parent's.
JOBS = Path(__file__).with_name("jobs.py")


class Row(NamedTuple):
    """`job` is a command, or else a function of jobs.py with its arguments; so is `peer`.

    A word that starts with @ is a file that inputs.py makes.
    """

    feature: str
    interface: str
    size: str
    job: str
    peer: str = ""


MODELS = {
    "3 atoms, 2 states": "@ozone-2.aex",
    "6 atoms, 3 states": "ch2nh2",
    "10 atoms, 30 states": "@butadiene-30.aex",
    "96 atoms, PaiNN": "@painn.aex 8",
    "1,008 atoms, PaiNN": "@painn.aex 84",
}
FRAMES = (100, 10_000, 100_000)
HOP = "--state S2 --time 10 --workers 1 -o out"


def commands(feature, unit, sizes, command):
    return [Row(feature, "command", f"{n:,} {unit}", command.format(n=n)) for n in sizes]


def rows():
    table = [
        Row("help", "command", "all commands", "--help"),
        Row("help", "command", "one command", "run --help"),
        Row("one geometry", "command", "6 atoms, 3 states", "predict ch2nh2 @start.xyz"),
    ]
    for size, model in MODELS.items():
        peer = "" if size.startswith("1,008") else f"spainn {model}"
        table += [
            Row("one geometry", "Python", size, f"predict {model}", peer),
            Row("one geometry", "ASE forces", size, f"forces {model}"),
            Row("one geometry", "SHARC files", size, f"sharc {model}"),
        ]
    table += [Row("predict", "Python", f"{n:,} frames", f"predict_many {n}") for n in FRAMES]
    for feature, command in {
        "predict": "predict ch2nh2 @geometries-{n}.xyz --json",
        "import xyz": "import @labels-{n}.xyz -o out.npz --split",
        "export xyz": "export @labels-{n}.npz -o out.xyz",
        "select 50": "select @labels-{n}.npz -n 50 -o out.npz",
        "evaluate": "evaluate ch2nh2 @labels-{n}.npz",
        "train 100 steps": "train @labels-{n}.npz -o out.aex --steps 100",
        "sample wigner": "sample wigner ch2nh2 @start.xyz -n {n} -o out.xyz",
    }.items():
        table += commands(feature, "frames", FRAMES, command)
    spectrum = "spectrum uv ch2nh2 @start.xyz -n {n} -o out.csv"
    hop = "run ch2nh2 @start.xyz --trajectories {n} " + HOP
    spins = f"run @butadiene-15-0-15.template @butadiene.xyz --trajectories 100 {HOP}"
    pushed = "sample metadynamics ch2nh2 @start.xyz -n {n} -o out.xyz"
    label = "label @stand-in.yaml @geometries-{n}.xyz --folder kept --workers 1 -o out.npz"
    screen = "predict water @waters-{n}.xyz -o out.csv"
    levels = "spectrum photoemission water @waters-{n}.xyz -o out.csv"
    return [
        *table,
        *commands("spectrum uv", "frames", (2000, 20_000), spectrum),
        Row(
            "optimize", "command", "6 atoms", "optimize ch2nh2 @start.xyz --crossing 0 1 -o out.xyz"
        ),
        Row("vibronic", "command", "6 atoms", "vibronic ch2nh2 @start.xyz -o out.template"),
        *commands("run 10 fs", "trajectories", (1, 1000, 10_000), hop),
        Row("run 10 fs", "command", "100, 30 states with SOCs", spins),
        Row("hopping step", "ASE", "1 trajectory", "hop_alone", "spainn ch2nh2"),
        Row("hopping step", "Python", "1 of 128 trajectories", "hop_together", "spainn ch2nh2"),
        *commands("metadynamics", "frames", (10, 100), pushed),
        *commands("label by a model", "frames", (100, 1000), label),
        Row("learn by a model", "command", "60 labels", "learn @study.yaml --workers 1 -o out"),
        *commands("screen levels", "molecules", FRAMES, screen),
        *commands("photoemission", "frames", (1, 2000, 20_000), levels),
    ]


def measure(job, is_command, inputs, options):
    """CPU seconds and peak MB; or else the last line of the error."""
    words = [made(word, inputs) if word[0] == "@" else word for word in shlex.split(job)]
    program = ["-m", "ase_excited"] if is_command else [JOBS]

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (options.gigabytes << 30,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (options.seconds,) * 2)

    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            [sys.executable, *program, *words], cwd=folder, stdout=log, stderr=log, preexec_fn=cap
        )
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        log.seek(max(0, log.tell() - 1000))
        last = b"".join(log.read().splitlines()[-1:]).decode(errors="replace")
    if process.returncode:
        return f"FAILED with {process.returncode}: {last}"
    return usage.ru_utime + usage.ru_stime if is_command else float(last), usage.ru_maxrss / 1024


def made(word, inputs):
    if not (path := inputs / word[1:]).exists():
        subprocess.run([sys.executable, JOBS.with_name("inputs.py"), path], check=True)
    return path


def described(result):
    if isinstance(result, str):
        return result
    seconds, megabytes = result
    time = f"{seconds:.3g} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"
    return f"{time:>9}{megabytes:7.0f} MB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spainn", type=Path, help="a checkout, for the peer's times")
    parser.add_argument("--only", default="", help="a pattern for 'feature, interface, size'")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the inputs between runs")
    parser.add_argument("--gigabytes", type=int, default=4, help="a row fails past this memory")
    parser.add_argument("--seconds", type=int, default=300, help="and past this CPU time")
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    if options.spainn:
        os.environ["SPAINN"] = str(options.spainn.resolve())
    failed = False
    with tempfile.TemporaryDirectory() as scratch:
        inputs = (options.keep or Path(scratch)).resolve()
        inputs.mkdir(exist_ok=True)
        for row in rows():
            if not re.search(options.only, ", ".join(row[:3])):
                continue
            ours = measure(row.job, row.interface == "command", inputs, options)
            failed |= isinstance(ours, str)
            line = f"{row.feature:17}{row.interface:13}{row.size:26}{described(ours)}"
            if row.peer and options.spainn:
                line += f"   SPaiNN{described(measure(row.peer, False, inputs, options))}"
            print(line, flush=True)
    return failed


if __name__ == "__main__":
    sys.exit(main())
