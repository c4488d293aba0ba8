"""The calls that all.py times: `python benchmarks/jobs.py JOB ARGUMENT...` prints CPU seconds."""

import os
import sys
import time
from itertools import count
from pathlib import Path

import numpy as np
import spainn_peer
from call_speed import fulvenes, median_seconds
from dynamics_speed import BATCH, BATCH_STEPS, ase_object, ensemble, milliseconds

from ase_excited import ExcitedStateCalculator, load
from ase_excited.io.qm_in import QMIn, write_qm_in
from ase_excited.sampling.wigner import ground_state_modes, wigner
from ase_excited.sharc.files import answer_file


def opened(name, copies=None):
    model = load(name)
    return model, fulvenes(int(copies)) if copies else model.example()


def per_call(call, atoms):
    """Of a function of the atoms, which are moved before each call."""

    def moved(positions):
        atoms.positions[:] = positions
        call(atoms)

    rounds = 7 if len(atoms) < 50 else 1
    return median_seconds({"": moved}, atoms.positions.copy(), rounds)[""]


def predict(*system):
    model, atoms = opened(*system)
    return per_call(model.predict, atoms)


def forces(*system):
    model, atoms = opened(*system)
    return per_call(ExcitedStateCalculator(model, 1, on_untrusted="ignore").get_forces, atoms)


def sharc(*system):
    """Writing QM.in and answering it, as the resident process does, with overlaps."""
    (model, atoms), steps = opened(*system), count()

    def step(atoms):
        number = next(steps)
        tasks = {"h", "dm", "grad", "overlap"} if number else {"h"}
        write_qm_in("QM.in", QMIn(atoms.numbers, atoms.positions, model.states, tasks, step=number))
        answer_file("QM.in", [system[0]])

    return per_call(step, atoms)


def spainn(*system):
    (model, atoms), checkout = opened(*system), os.environ["SPAINN"]
    paths = spainn_peer.save_members(checkout, len(model.states), Path(), model.n_members)
    call = spainn_peer.committee_call(checkout, atoms.numbers, len(model.states), paths)
    return per_call(lambda atoms: call(atoms.positions), atoms)


def starts(count):
    model = load("ch2nh2")
    return model, wigner(ground_state_modes(model, model.example()), count)


def predict_many(count):
    (model, frames), began = starts(int(count)), time.process_time()
    assert np.isfinite(model.predict(frames).mean.nacs).all()
    return time.process_time() - began


def hop_alone():
    model, (start,) = starts(1)
    return milliseconds(lambda: ase_object(model, start)) / 1000


def hop_together():
    model, frames = starts(BATCH)
    return milliseconds(lambda: ensemble(model, frames, BATCH_STEPS, "overlaps")) / 1000


if __name__ == "__main__":
    print(globals()[sys.argv[1]](*sys.argv[2:]))
