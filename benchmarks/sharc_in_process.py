"""The cost of one call of SHARC_ASE_EXCITED, as driver.py makes it, beside SPaiNN's.

python benchmarks/sharc_in_process.py SPAINN_CHECKOUT

SHARC's lib folder must be on PYTHONPATH. Ours includes the log of the spread and the saved step.
Reading the request is the work of SHARC's base class, the same for any interface, and is apart.
"""

import argparse
import logging
import tempfile
import time
from pathlib import Path

import numpy as np
from ase import units
from sharc_runs import vibrating
from spainn_peer import committee_call, save_members

from ase_excited import load
from ase_excited.sharc.driver import SHARC_ASE_EXCITED
from ase_excited.sharc.settings import TEMPLATE

ROUNDS, OUR_CALLS, THEIR_CALLS = 5, 100, 4


def interface_in(folder, name, model):
    (folder / TEMPLATE).write_text(f"model {name}\n")
    interface = SHARC_ASE_EXCITED(persistent=True, loglevel=logging.ERROR)
    molecule = {"NAtoms": len(model.numbers), "IAn": model.numbers.tolist(), "retain": "retain 1"}
    states = {"states": str(len(model.states)), "charge": str(model.charge)}
    interface.setup_mol(molecule | states | {"savedir": str(folder)})
    interface.read_resources()
    interface.read_template(str(folder / TEMPLATE))
    interface.setup_interface()
    return interface


def our_round(interface, path):
    """CPU seconds per call: to answer, and to read the request."""
    spent = np.zeros(2)
    for _ in range(OUR_CALLS):
        step, positions = next(path)
        start = time.process_time()
        interface.read_requests({"tasks": f"step {step} H DM", "grad": "all", "nacdr": "all"})
        interface.set_coords(positions / units.Bohr)
        asked = time.process_time()
        interface.run()
        interface.write_step_file()
        answer = interface.getQMout()
        spent += time.process_time() - asked, asked - start
        assert answer["nacdr"].any() and answer["grad"].any()
    return spent / OUR_CALLS


def their_round(call, path):
    start = time.process_time()
    for _ in range(THEIR_CALLS):
        call(next(path))
    return (time.process_time() - start) / THEIR_CALLS


def compare(checkout, name, folder):
    model = load(name)
    interface, count = interface_in(folder, name, model), len(model.states)
    members = save_members(checkout, count, folder, model.n_members)
    peers = [committee_call(checkout, model.numbers, count, m) for m in (members, members[:1])]
    ours, theirs = enumerate(vibrating(model.example())), vibrating(model.example())
    rounds = [
        [*our_round(interface, ours), *(their_round(peer, theirs) for peer in peers)]
        for _ in range(ROUNDS)
    ]
    times = np.array(rounds) * 1000
    return [*np.median(times, 0), *np.median(times[:, 2:] / times[:, :1], 0)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", help="of CompPhotoChem/SPaiNN")
    checkout = parser.parse_args().checkout
    columns = "ours", "request", "SPaiNN x4", "SPaiNN x1", "ratio x4", "ratio x1"
    print(f"{'CPU ms':10}" + "".join(f"{column:>11}" for column in columns))
    for name in ("ch2nh2", "fulvene"):
        with tempfile.TemporaryDirectory() as folder:
            figures = compare(checkout, name, Path(folder))
        print(f"{name:10}" + "".join(f"{value:11.2f}" for value in figures), flush=True)


if __name__ == "__main__":
    main()
