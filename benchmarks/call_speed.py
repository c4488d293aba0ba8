"""One full committee call, and a cold start, beside SPaiNN's, on one core.

    python benchmarks/call_speed.py --spainn CHECKOUT

A full call gives all energies, gradients, NACs and dipoles of four members, and their spread.
The contenders take turns on the same geometries, each new to them, and the median CPU time of a
turn counts. A cold start is a new process, up to its first result.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import spainn_peer
from ase import Atoms

from ase_excited import ExcitedStateCalculator, load

OURS_COLD = """
from ase import Atoms
from ase_excited import ExcitedStateCalculator
ExcitedStateCalculator({name!r}).predict(Atoms({numbers}, {positions}))
"""
PEER_COLD = """
import numpy, spainn_peer
spainn_peer.committee_call({checkout!r}, {numbers}, {n_states}, {paths})(numpy.array({positions}))
"""


def fulvenes(count):
    one, side = load("fulvene").example(), int(np.ceil(count ** (1 / 3)))
    one.positions -= one.positions.mean(0)
    one.positions = one.positions @ np.linalg.svd(one.positions)[2].T
    places = np.array(list(np.ndindex(side, side, side)))[:count] * [7.5, 6.5, 5.0]
    return Atoms(np.tile(one.numbers, count), (places[:, None] + one.positions).reshape(-1, 3))


def median_seconds(calls, start, rounds=15, turn_seconds=0.1):
    """Per name, the CPU time of one call of a function of positions."""
    random, times = np.random.default_rng(0), {name: [] for name in calls}
    for _ in range(rounds + 1):
        frames = start + random.normal(0, 0.03, (1000, *start.shape))
        for name, call in calls.items():
            began, count = time.process_time(), 0
            while count < 2 or time.process_time() - began < turn_seconds:
                call(frames[count % len(frames)])
                count += 1
            times[name].append((time.process_time() - began) / count)
    return {name: float(np.median(values[1:])) for name, values in times.items()}


def cold_start(script):
    """The least CPU seconds of three new processes, and their peak memory in MB."""
    # The kernel's own count of a child's memory starts from its parent's.
    script += "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    runs = []
    for _ in range(3):
        before = os.times()
        printed = subprocess.check_output(
            [sys.executable, "-W", "ignore", "-c", script], cwd=Path(__file__).parent
        )
        runs.append((sum(os.times()[2:4]) - sum(before[2:4]), int(printed.split()[-1]) / 1024))
    return min(runs)


def compare(name, checkout, folder):
    model = load(name)
    atoms, n_states = model.example(), len(model.states)
    paths = spainn_peer.save_members(checkout, n_states, folder)
    calculator = ExcitedStateCalculator(model, "S1", on_untrusted="ignore")

    def at(positions):
        atoms.positions[:] = positions
        return atoms

    start = atoms.positions.copy()
    calls = {
        "SPaiNN": spainn_peer.committee_call(checkout, atoms.numbers, n_states, paths),
        "predict": lambda positions: model.predict(at(positions)),
        "calculator.predict": lambda positions: calculator.predict(at(positions)),
        "calculator, forces only": lambda positions: calculator.get_forces(at(positions)),
    }
    seconds = median_seconds(calls, start)
    print(name)
    for label, value in seconds.items():
        print(f"  {label:24} {1000 * value:8.3f} ms {seconds['SPaiNN'] / value:6.1f}x")
    fields = {"numbers": atoms.numbers.tolist(), "positions": start.tolist()}
    ours = cold_start(OURS_COLD.format(name=name, **fields))
    peer = cold_start(
        PEER_COLD.format(checkout=str(checkout), n_states=n_states, paths=paths, **fields)
    )
    print(f"  cold start {ours[0]:.2f} s against {peer[0]:.2f} s, {peer[0] / ours[0]:.1f}x")
    print(f"  memory {ours[1]:.0f} MB against {peer[1]:.0f} MB, {peer[1] / ours[1]:.1f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spainn", type=Path, required=True, help="a checkout")
    with tempfile.TemporaryDirectory() as scratch:
        for bundled in ("ch2nh2", "fulvene"):
            compare(bundled, parser.parse_args().spainn.resolve(), scratch)
