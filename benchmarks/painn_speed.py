"""One PaiNN of SPaiNN's size, served by us and by SPaiNN, and our cost up to 1,000 atoms.

    python benchmarks/painn_speed.py --spainn CHECKOUT [--keep FOLDER]

SPaiNN's own network is converted, so both run the same weights: energies, gradients and NACs of
three states. Larger systems are copies of fulvene on a grid, 5 Å apart.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import spainn_peer
from ase import Atoms
from call_speed import fulvenes, median_seconds

from ase_excited import convert_spainn, load

PROPERTIES = ["energy", "forces", "smooth_nacs"]
ALONE = """
import sys, time, ase.io, ase_excited
model, atoms = ase_excited.load(sys.argv[1]), ase.io.read(sys.argv[2])
def peak(): return int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]) / 1024
before, times = peak(), []
for _ in range(3):
    began = time.process_time()
    model.predict(atoms)
    times.append(time.process_time() - began)
print(f"{len(atoms):5} atoms {1000 * min(times):8.0f} ms {peak() - before:6.0f} MB")
"""


def main(checkout, folder):
    import torch

    theirs, converted, cation = folder / "spainn.pt", folder / "painn.aex", load("ch2nh2").example()
    if not converted.exists():
        torch.save(spainn_peer.build_model(checkout, 3, PROPERTIES), theirs)
        convert_spainn(theirs, converted, cation, length_unit="bohr", energy_unit="hartree")
    model = load(converted)
    for atoms in (cation, fulvenes(1), fulvenes(6)):
        calls = {
            "SPaiNN": spainn_peer.committee_call(
                checkout, atoms.numbers, 3, [str(theirs)], PROPERTIES
            ),
            "ours": lambda positions, z=atoms.numbers: model.predict(Atoms(z, positions)),
        }
        peer, ours = median_seconds(calls, atoms.positions, rounds=7).values()
        print(
            f"{len(atoms):5} atoms {1e3 * ours:8.2f} ms, peer {1e3 * peer:.2f}, {peer / ours:.1f}x"
        )
    for count in (8, 27, 48, 84):
        fulvenes(count).write(folder / "large.xyz")
        subprocess.run([sys.executable, "-c", ALONE, converted, folder / "large.xyz"], check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spainn", type=Path, required=True, help="a checkout")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the converted model")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(arguments.spainn, arguments.keep or Path(scratch))
