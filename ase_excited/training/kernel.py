"""Kernel ridge regression on energies and gradients, with a kernel between the states.

K = exp(-|x - x'|² / 2σ²) exp(-(s - s')² / 2σ_s²), where x are inverse distances and s is the
state's index, averaged over swaps of like atoms. The Gaussians sit on training frames: on all of
them, or on a random choice of many (Nyström's method). Each member leaves out one fold.
"""

import time
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from scipy.linalg import block_diag, cho_factor, cho_solve
from scipy.spatial.distance import pdist

from ase_excited.core.arrays import Array
from ase_excited.core.bonds import covalent_lengths
from ase_excited.core.dataset import Dataset
from ase_excited.core.errors import TrainingError
from ase_excited.models.symmetry import automorphisms, choose_generators, closure
from ase_excited.runtime.kernel import gaussians, incidence, inverse_distances
from ase_excited.runtime.model_file import ModelFile
from ase_excited.training.coverage import molecule_range
from ase_excited.training.material import Material
from ase_excited.training.settings import Settings

MAX_WEIGHTS = 3000  # centres times states
MAX_ROWS = 200_000  # of one state's labels; further frames are left out at random
ROWS_PER_BLOCK = 2000


class _Basis:
    """Functions of a geometry that are orthonormal under the kernel of one width."""

    def __init__(self, numbers: Array, centres: Array, orders: list[Array], width: float) -> None:
        lengths, self.n_orders = covalent_lengths(numbers), len(orders)
        self.scales = lengths / width / np.median(pdist(inverse_distances(centres, lengths)[0]))
        images = np.concatenate([inverse_distances(centres[:, o], self.scales)[0] for o in orders])
        self.origin = images.mean(0)
        self.centres = images - self.origin
        own = gaussians(self.centres[: len(centres)], self.centres)
        values, vectors = np.linalg.eigh(self._averaged(own))
        kept = values > 1e-13 * values[-1]
        self.whitening = vectors[:, kept] / np.sqrt(values[kept])

    def _averaged(self, values: Array) -> Array:
        return values.reshape(*values.shape[:-1], self.n_orders, -1).mean(-2)

    def rows(self, positions: Array, with_slopes: bool) -> Array:
        """Each function's value and then its 3N slopes, (F, 1 + 3N, B)."""
        values, slopes = inverse_distances(positions, self.scales)
        points = values - self.origin
        rows = gaussians(points, self.centres)[:, None]
        if with_slopes:
            jacobian = incidence(positions.shape[1])[:, None] * slopes.mT[:, None]
            jacobian = jacobian.reshape(len(points), -1, points.shape[1])
            pulls = np.tensordot(jacobian, self.centres.T, 1) - jacobian @ points[..., None]
            rows = np.concatenate([rows, pulls * rows], 1)
        return np.tensordot(self._averaged(rows), self.whitening, 1)


@dataclass(eq=False)
class _Labels:
    """`values` are (F, 1 + 3N, S) and `weights` the same, with zero for what is missing."""

    positions: Array
    values: Array
    weights: Array

    @classmethod
    def of(cls, data: Dataset, levels: Array, settings: Settings) -> "_Labels":
        values = (data.labels.energies - levels)[:, None]
        weights = [settings.weights.energies]
        if data.labels.gradients is not None and settings.weights.gradients:
            slopes = data.labels.gradients.reshape(len(data), len(levels), -1).mT
            values = np.concatenate([values, slopes], 1)
            weights += [settings.weights.gradients / np.sqrt(slopes.shape[1])] * slopes.shape[1]
        return cls(data.positions, np.nan_to_num(values), np.isfinite(values) * np.c_[weights])

    def blocks(self, basis: _Basis, frames: Array) -> Any:
        """Yields rows of the basis, (rows, B), with their values and weights, (rows, S)."""
        n_rows = self.values.shape[1]
        for part in np.array_split(
            frames, min(len(frames), len(frames) * n_rows // ROWS_PER_BLOCK + 1)
        ):
            arrays = (
                basis.rows(self.positions[part], n_rows > 1),
                self.values[part],
                self.weights[part],
            )
            yield [array.reshape(len(part) * n_rows, -1) for array in arrays]

    def normal_equations(self, basis: _Basis, frames: Array) -> Array:
        """Per state, the matrix with the right-hand side as a last column, (S, B, B + 1)."""
        total: Any = 0
        for rows, values, weights in self.blocks(basis, frames):
            patterns, which = np.unique(weights.T, axis=0, return_inverse=True)
            grams = np.array([(weighted := rows * w[:, None]).T @ weighted for w in patterns])
            sides = (values * weights**2).T @ rows
            total = total + np.concatenate([grams[which.ravel()], sides[..., None]], 2)
        return np.asarray(total)


def _solve(equations: Array, state_width: float, ridge: float) -> Array:
    """The coefficients, (S, B)."""
    n_states, size, _ = equations.shape
    index = np.arange(n_states)
    between = np.exp(-(((index[:, None] - index) / state_width) ** 2) / 2) + 1e-8 * np.eye(n_states)
    matrix = block_diag(*equations[..., :-1]) + np.kron(
        ridge * np.linalg.inv(between), np.eye(size)
    )
    factors = cho_factor(matrix, overwrite_a=True, check_finite=False)
    return cho_solve(factors, equations[..., -1].ravel()).reshape(n_states, size)


def fit_kernel(material: Material, settings: Settings, deadline: float) -> ModelFile:
    """σ, σ_s and λ are chosen on the validation frames. Past `deadline` no further σ is tried."""
    (data,), (val,), bonds = material.train, material.val, material.bonds
    assert bonds is not None
    numbers, random = data.numbers, np.random.default_rng(settings.seed)
    symmetries = automorphisms(numbers, bonds)
    group = closure(choose_generators(numbers, symmetries, settings.max_symmetries))
    orders = [np.array(element.order) for element in group if element.parity == 1]
    levels = np.nanmean(data.labels.energies, 0)
    train, check = (_Labels.of(part, levels, settings) for part in (data, val))
    frames = random.permutation(len(data))[: MAX_ROWS // train.values.shape[1]]
    checked = random.permutation(len(val))[: MAX_ROWS // 10 // check.values.shape[1]]
    centres = data.positions[frames[: MAX_WEIGHTS // max(3, len(levels))]]
    options = settings.kernel
    best: tuple[float, dict[str, float], _Basis | None, list[Array]] = (np.inf, {}, None, [])
    state_widths = [1e-3] if settings.head == "single_state" else options.state_widths
    for width in options.widths:
        basis = _Basis(numbers, centres, orders, width)
        folds = np.array_split(frames, min(settings.members, len(frames)))
        equations = [train.normal_equations(basis, fold) for fold in folds]
        blocks, whole = list(check.blocks(basis, checked)), np.sum(equations, 0)
        for choice in product(state_widths, options.ridges):
            try:
                coefficients = _solve(whole, *choice).T
            except np.linalg.LinAlgError:  # too small a ridge for this width
                continue
            error = sum(np.abs((rows @ coefficients - v) * w).sum() for rows, v, w in blocks)
            if error < best[0]:
                chosen = dict(zip(("width", "state_width", "ridge"), (width, *choice), strict=True))
                best = (
                    error,
                    chosen,
                    basis,
                    [whole - own for own in equations] if folds[1:] else [whole],
                )
        if time.monotonic() > deadline:
            break
    _, chosen, found, members = best
    if found is None:
        raise TrainingError("No kernel could be fitted: give larger values for kernel.ridges.")
    weights = np.array([_solve(own, chosen["state_width"], chosen["ridge"]) for own in members])
    arrays = {name: getattr(found, name) for name in ("scales", "origin", "centres")}
    arrays |= molecule_range(data, bonds, symmetries) | {"levels": levels}
    arrays["weights"] = np.tile(weights @ found.whitening.T, len(orders)) / len(orders)
    labels = ["energies", "gradients"][: min(2, train.values.shape[1])]
    description = {
        "family": "kernel",
        "basis": material.states.counts,
        "members": len(weights),
        "couplings": "hessian",
        "about": {"kernel": chosen, "labels": labels, "notes": []},
    }
    return ModelFile(description, arrays, {}, {})
