"""What the training data cover, as the arrays that a model file keeps for its range check."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import null_space

from ase_excited.core.arrays import Array
from ase_excited.core.bonds import BOND_STRETCH, covalent_lengths, find_bonds
from ase_excited.core.dataset import Dataset
from ase_excited.core.geometry import atom_pairs, pair_distances, pair_table
from ase_excited.core.levels import Orbitals
from ase_excited.core.neighbours import nearest_distances
from ase_excited.runtime.domain import Domain, atoms_reordered

RANGE_MARGIN = 1.05  # distances may pass those in the data by this factor


def commonest_bonds(data: Dataset) -> Array:
    distances = pair_distances(data.positions[:: len(data) // 5000 + 1])
    graphs = distances < BOND_STRETCH * covalent_lengths(data.numbers)
    _, kinds, counts = np.unique(graphs, axis=0, return_inverse=True, return_counts=True)
    return find_bonds(data.numbers, np.median(distances[kinds.ravel() == counts.argmax()], 0))


def in_model_order(data: Dataset, numbers: Array, bonds: Array) -> Dataset:
    """Map each frame's atoms just as serving will, without the frames that it would refuse."""
    domain = Domain(numbers, bonds, np.empty(0), np.empty(0))
    orders, unmapped = domain.orders(data.numbers, pair_distances(data.positions))
    per_atom = data.labels.arrays().keys() & {"gradients", "nacs", "scaled_nacs"}
    moved: dict[str, Any] = {
        name: atoms_reordered(getattr(data.labels, name), orders) for name in per_atom
    }
    positions, labels = atoms_reordered(data.positions, orders), replace(data.labels, **moved)
    data = replace(data, numbers=numbers, positions=positions, labels=labels)
    return data.select(np.delete(np.arange(len(data)), unmapped))


def molecule_range(data: Dataset, bonds: Array, orders: Array) -> dict[str, Array]:
    """The fields of a `Domain`, for frames in the model's order; `orders` are its symmetries."""
    distances = pair_distances(data.positions)
    first, second = atom_pairs(len(data.numbers))
    images = pair_table(len(data.numbers))[orders[:, first], orders[:, second]]
    return {
        "bonds": bonds,
        "shortest": distances.min(0)[images].min(0) / RANGE_MARGIN,
        "longest": distances.max(0)[images].max(0) * RANGE_MARGIN,
    }


def element_range(datasets: list[Dataset], cutoff: float) -> dict[str, Array]:
    """The arrays of an `AtomisticHamiltonian`. Its energies are a fit to each system's mean."""
    size = max(data.numbers.max() for data in datasets) + 1
    shortest, longest = np.full(size, cutoff), np.zeros(size)
    for data in datasets:
        nearest = nearest_distances(data.positions, data.repeating_cell, cutoff)
        np.minimum.at(shortest, data.numbers, nearest.min(0))
        np.maximum.at(longest, data.numbers, nearest.max(0))
    sizes = [len(data.numbers) for data in datasets]
    arrays = {
        "nearest": np.c_[shortest / RANGE_MARGIN, longest * RANGE_MARGIN],
        "sizes": np.array([min(sizes), max(sizes)]),
    }
    if isinstance(datasets[0].states, Orbitals):
        # No part of a level is a sum over atoms.
        return arrays | {
            "element_energies": np.zeros((size, 1)),
            "undetermined": np.empty((0, size)),
        }
    labelled = [data for data in datasets if np.isfinite(data.labels.energies).any()]
    compositions = np.array([np.bincount(data.numbers, minlength=size) for data in labelled], float)
    # From the lowest state, which unlike an excitation energy grows with size.
    lowest = [np.nanmean(np.fmin.reduce(data.labels.energies, 1)) for data in labelled]
    return arrays | {
        "element_energies": np.linalg.lstsq(compositions, lowest)[0][:, None],
        "undetermined": null_space(compositions.T @ compositions).T,
    }
