"""Small fits to labels of our own exact models."""

from dataclasses import replace

import numpy as np
from analytic import REFERENCE, cone
from ase import Atoms
from scipy.spatial.transform import Rotation

from ase_excited import Dataset, train
from ase_excited.core.signs import with_signs


def labelled(model, atoms, count, width=0.06, seed=0):
    """`count` shaken and turned copies of `atoms`, with a random sign per state and frame."""
    rng = np.random.default_rng(seed)
    positions = atoms.positions + rng.normal(0, width, (count, len(atoms), 3))
    positions = positions @ Rotation.random(count, rng=rng).as_matrix()
    mean = model.predict([Atoms(atoms.numbers, frame) for frame in positions]).mean
    labels = with_signs(mean, rng.choice([-1, 1], (count, len(model.states))))
    split = np.repeat([0, 1, 2], [count - 2 * (count // 8), count // 8, count // 8])
    return Dataset(atoms.numbers, positions, labels, model.charge or 0, split=split)


def cone_data(count=320):
    return labelled(cone(), Atoms("CNO", REFERENCE), count)


def without(data, *names):
    return replace(data, labels=replace(data.labels, **dict.fromkeys(names)))


def fit(data, path, **settings):
    small = {"members": 2, "widths": [32, 32], "features": 12, "blocks": 1, "radial_functions": 8}
    return train(data, path, **small | {"workers": 1, "progress": False} | settings)
