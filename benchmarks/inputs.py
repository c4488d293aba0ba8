"""The files that all.py works on: `python benchmarks/inputs.py PATH` makes the one of that name.

start.xyz, MOLECULE.xyz     CH2NH2+, or a molecule of ASE's
geometries-N.xyz            N Wigner samples of CH2NH2+
labels-N.npz, labels-N.xyz  those with the bundled committee's labels
MOLECULE-STATES.template    a random vibronic model, with STATES as in 15-0-15
MOLECULE-STATES.aex         the default committee, barely trained on that: it costs the same to call
waters-N.xyz                N shaken water molecules
stand-in.yaml, study.yaml   the bundled committee as a reference method, and a short study with it
painn.aex                   a PaiNN committee, barely trained on fulvene
"""

import sys
import warnings
from pathlib import Path

import ase.io
import numpy as np
import yaml
from ase import Atoms
from ase.build import molecule

import ase_excited
from ase_excited import Dataset, States, load
from ase_excited.core.properties import Properties
from ase_excited.core.spin import socs_from_vectors
from ase_excited.io.dataset_file import write_dataset_file
from ase_excited.io.extxyz import write_extxyz
from ase_excited.io.lvc_writer import write_template
from ase_excited.sampling.modes import modes_from_hessian
from ase_excited.sampling.vibronic import fit_vibronic
from ase_excited.sampling.wigner import ground_state_modes, wigner

STUDY = {"state": "S0", "time_fs": 20, "trajectories": 40, "max_labels": 60}


def geometry(name):
    return (
        load("ch2nh2").example() if name == "start" else molecule({"ozone": "O3"}.get(name, name))
    )


def samples(count):
    model = load("ch2nh2")
    return wigner(ground_state_modes(model, model.example()), count)


def labelled(model, frames):
    parts = [model.predict(frames[k : k + 1000]).mean.arrays() for k in range(0, len(frames), 1000)]
    labels = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    positions = np.array([atoms.positions for atoms in frames])
    return Dataset(model.numbers, positions, Properties(model.states, **labels), model.charge)


def barely_train(model, atoms, path, **settings):
    shifts = np.random.default_rng(0).normal(0, 0.03, (40, len(atoms), 3))
    data = labelled(model, [Atoms(atoms.numbers, atoms.positions + shift) for shift in shifts])
    with warnings.catch_warnings(action="ignore"):  # of all that it has not learnt
        ase_excited.train(data, path, steps=2, search_share=0, progress=False, **settings)


def vibronic(path):
    name, *counts = path.stem.split("-")
    atoms, states, random = geometry(name), States(map(int, counts)), np.random.default_rng(0)
    size, same_spin = len(states), states.same_spin[..., None]
    slopes, vectors = (
        random.normal(0, 0.1, (size, size, 3 * len(atoms))),
        random.normal(size=(size, size, 3)),
    )
    slopes = ((slopes + slopes.swapaxes(0, 1)) * same_spin).reshape(size, size, -1, 3)
    slopes[0, 0] = 0
    labels = Properties(
        states,
        np.r_[0, 4 + 0.1 * np.arange(size - 1)],
        gradients=slopes[np.diag_indices(size)],
        scaled_nacs=slopes,
        dipoles=(vectors + vectors.swapaxes(0, 1)) * same_spin / 10,
    )
    if counts[1:]:
        labels.socs = socs_from_vectors(states, (vectors - vectors.swapaxes(0, 1)) / 1000)
    data = Dataset(atoms.numbers, atoms.positions[None], labels[None], 0)
    write_template(path, fit_vibronic(data, modes_from_hessian(atoms, 30 * np.eye(3 * len(atoms)))))
    return load(path), atoms


def make(path):
    kind, _, count = path.stem.partition("-")
    if kind == "labels":
        write = write_extxyz if path.suffix == ".xyz" else write_dataset_file
        write(path, [labelled(load("ch2nh2"), samples(int(count)))])
    elif kind == "waters":
        water = geometry("H2O")
        shifts = np.random.default_rng(0).normal(0, 0.02, (int(count), 3, 3))
        ase.io.write(path, [Atoms(water.numbers, water.positions + one) for one in shifts], "xyz")
    elif path.suffix == ".yaml":
        make(start := path.with_name("start.xyz"))
        method = {"model": "ch2nh2"}
        study = {"geometry": start.name, "reference": method} | STUDY
        path.write_text(yaml.dump(study if kind == "study" else method))
    elif path.suffix == ".xyz":
        frames = samples(int(count)) if count else [geometry(kind)]
        ase.io.write(path, frames, "xyz")
    elif kind == "painn":
        model = load("fulvene")
        barely_train(model, model.example(), path, backbone="painn")
    else:
        model, atoms = vibronic(path.with_suffix(".template"))
        if path.suffix == ".aex":
            barely_train(model, atoms, path)


if __name__ == "__main__":
    make(Path(sys.argv[1]))
