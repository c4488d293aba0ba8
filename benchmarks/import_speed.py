"""CPU time and memory of reading SHARC's output.dat, beside shnitsel-tools on the same files.

python benchmarks/import_speed.py OUTPUT_DAT [--frames 25000 100000] [--shnitsel PYTHON]

The steps of one real run are repeated, each time a little displaced, to make a tree of runs and
one long run. PYTHON is that of an environment with shnitsel-tools. Each figure comes from a fresh
process on Linux, and counts from after its imports.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from itertools import count, islice
from pathlib import Path

import numpy as np
from ase.symbols import Symbols
from ase.units import Bohr

from ase_excited.io.output_dat import read_header
from ase_excited.io.text import read_text

STEP = "! 0 Step\n"
GEOMETRY = re.compile(r"(Geometry in a\.u\.\n)([^!]*)")
MEASURE = """
import re, sys, time
def megabytes(name):
    return int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024e-6
source, output = sys.argv[1:]
{imports}
start, resident = time.process_time(), megabytes("VmRSS")
{work}
cost = time.process_time() - start, megabytes("VmHWM") - resident
print(*cost, {frames}, {size} * 1e-6)
"""
OURS = {
    "imports": "import scipy.spatial, scipy.sparse.csgraph, ase_excited.data.reading as ours",
    "work": "data = ours.read_dataset(source)",
    "frames": "len(data)",
    "size": "sum(values.nbytes for values in data.arrays().values())",
}
COMMAND = {
    "imports": OURS["imports"] + ", ase_excited.cli.import_data, ase_excited.cli.main as cli, "
    "matplotlib.figure, matplotlib.backends.backend_agg",
    "work": "assert cli.main(['import', source, '-o', output, '--overwrite']) == 0",
    "frames": "len(data := ours.read_dataset(output))",
    "size": OURS["size"],
}
SHNITSEL = {
    "imports": "import shnitsel.io",
    "work": "data = shnitsel.io.read(source, 'sharc', concat_method='list', parallel=False)\n"
    "runs = [run.dataset for run in (data if isinstance(data, list) else [data])]",
    "frames": "sum(run.sizes['time'] for run in runs)",
    "size": "sum(run.nbytes for run in runs)",
}


def repeated_steps(sample):
    """For each step without end: its text after its number, and its frame of output.xyz."""
    symbols = Symbols(read_header(sample).numbers)
    rows = "% .13E % .13E % .13E\n" * len(symbols)
    frame = f"{len(symbols):12}\n  t=\n" + "".join(f"{s} %16.9f %16.9f %16.9f\n" for s in symbols)
    steps = [GEOMETRY.split(step.partition("\n")[2]) for step in read_text(sample).split(STEP)[1:]]
    for copy in count():
        for before, title, geometry, after in steps:
            values = np.array(geometry.split(), float) + 1e-3 * copy
            table = (rows % tuple(values.tolist())).replace("E+", "E+0").replace("E-", "E-0")
            yield before + title + table + after, frame % tuple((values * Bohr).tolist())


def write_runs(sample, folder, n_frames, run_length):
    """shnitsel-tools takes the geometries from output.xyz and times from output.lis."""
    header, *own = read_text(sample).split(STEP)
    run_length, steps = run_length or len(own), repeated_steps(sample)
    for number, start in enumerate(range(0, n_frames, run_length)):
        run, length = folder / f"TRAJ_{number:05}", min(run_length, n_frames - start)
        run.mkdir()
        for path in (*sample.parent.glob("input"), *sample.parent.glob("*.template")):
            shutil.copy(path, run)
        listing = (f"{step} {step / 2} 1 1 0 0\n" for step in range(length))
        (run / "output.lis").write_text("".join(listing))
        with (run / "output.dat").open("w") as dat, (run / "output.xyz").open("w") as xyz:
            dat.write(re.sub(r"nsteps +\d+", f"nsteps {length - 1}", header))
            for step, (text, frame) in enumerate(islice(steps, length)):
                dat.write(f"{STEP}{step:12}\n{text}")
                xyz.write(frame)
    return run if number == 0 else folder


def measure(python, job, source, output):
    """CPU seconds, peak MB, frames, and MB of the arrays."""
    command = [python, "-c", MEASURE.format(**job), source, output]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr[-2000:])
    return map(float, done.stdout.splitlines()[-1].split())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sample", type=Path, metavar="OUTPUT_DAT")
    parser.add_argument("--frames", type=int, nargs="+", default=[25_000, 100_000])
    parser.add_argument("--shnitsel", metavar="PYTHON")
    options = parser.parse_args()
    jobs = {"read_dataset": (sys.executable, OURS), "import": (sys.executable, COMMAND)}
    if options.shnitsel:
        jobs["shnitsel-tools"] = (options.shnitsel, SHNITSEL)
    print(f"{'':25}  frames   CPU s  µs/frame  peak MB  arrays MB  peak/arrays")
    for n_frames in options.frames:
        for layout, run_length in (("tree", None), ("one run", n_frames)):
            with tempfile.TemporaryDirectory() as name:
                source = write_runs(options.sample, Path(name), n_frames, run_length)
                for reader, job in jobs.items():
                    seconds, peak, frames, size = measure(*job, source, Path(name, "data.npz"))
                    print(
                        f"{layout:9}{reader:16}{frames:8.0f}{seconds:8.2f}"
                        f"{1e6 * seconds / frames:10.0f}{peak:9.0f}{size:11.0f}{peak / size:13.2f}",
                        flush=True,
                    )


if __name__ == "__main__":
    main()
