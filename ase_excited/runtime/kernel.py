"""Serving kernel ridge regression: sums of Gaussians in the inverse distances."""

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.geometry import atom_pairs, pair_distances
from ase_excited.runtime.hamiltonian import Matrices
from ase_excited.runtime.learned import Learned
from ase_excited.runtime.model_file import ModelFile


def inverse_distances(positions: Array, scales: Array) -> tuple[Array, Array]:
    """`scales` over each pair's distance, (F, P), and its slope at the first atom, (F, P, 3)."""
    first, second = atom_pairs(positions.shape[1])
    distances = pair_distances(positions)
    values = scales / distances
    return values, (positions[:, second] - positions[:, first]) * (values / distances**2)[..., None]


def incidence(n_atoms: int) -> Array:
    """(N, P): 1 at each pair's first atom and -1 at its second."""
    first, second = atom_pairs(n_atoms)
    return np.eye(n_atoms)[:, first] - np.eye(n_atoms)[:, second]


def gaussians(points: Array, centres: Array) -> Array:
    """exp(-|point - centre|² / 2), (F, C)."""
    squares = np.vecdot(points, points)[:, None] + np.vecdot(centres, centres)
    return np.exp(points @ centres.T - squares / 2)


class KernelHamiltonian(Learned):
    """The arrays of its file: `scales` and `origin` (P,), `centres` (C, P), `weights` (M, S, C)."""

    def __init__(self, model: ModelFile) -> None:
        super().__init__(model)
        self.arrays, self.incidence = model.arrays, incidence(len(self.numbers))

    def outputs(self, positions: Array) -> Matrices:
        return _KernelMatrices(self, positions)


class _KernelMatrices(Matrices):
    def __init__(self, model: KernelHamiltonian, positions: Array) -> None:
        self._model, arrays = model, model.arrays
        values, self._slopes = inverse_distances(positions, arrays["scales"])
        self._points = values - arrays["origin"]
        self._gaussians = gaussians(self._points, arrays["centres"])
        levels = np.moveaxis(arrays["weights"] @ self._gaussians.T, 2, 0)
        self.potential = levels[..., None] * np.eye(len(model.basis)) + model.offsets

    def pullback(self, cotangents: Array) -> Array:
        arrays = self._model.arrays
        terms = cotangents.diagonal(0, 3, 4) @ arrays["weights"] * self._gaussians[:, None, None]
        pulls = np.tensordot(terms, arrays["centres"], 1)
        pulls -= terms.sum(3, keepdims=True) * self._points[:, None, None]
        return self._model.incidence @ (pulls[..., None] * self._slopes[:, None, None])
