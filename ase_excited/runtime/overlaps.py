"""Overlaps of the quasi-diabatic basis between two geometries, from its residual coupling."""

from __future__ import annotations

from functools import cache, reduce
from typing import TYPE_CHECKING

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.provider import Memory
from ase_excited.core.states import States

if TYPE_CHECKING:
    from ase_excited.runtime.hamiltonian import Hamiltonian

LONGEST_STEP = 0.1  # Å along any coordinate; a longer step is subdivided
MAX_SUBSTEPS = 200


def following(residual: Array, reference: Array) -> Array:
    """`residual` with each pair's sign set to agree with `reference`, where that is known."""
    return np.where((residual * reference).sum((3, 4), keepdims=True) < 0, -residual, residual)


def basis_overlaps(hamiltonian: Hamiltonian, old: Memory, new: Memory) -> Array:
    """<a(old)|b(new)>, (F, M, K, K), integrated along the straight line between them."""
    start, steps = old["positions"], new["positions"] - old["positions"]
    before = old["residual"]
    unknown = np.isnan(before[:, :1, :1, :1, :1]).any((1, 2, 3, 4))
    if unknown.any():
        before = before.copy()
        before[unknown] = hamiltonian.at(start[unknown]).residual()
    if hamiltonian.free_signs:
        before = following(before, new["residual"])
    overlaps = _one_step(before + new["residual"], steps, hamiltonian.basis)
    lengths = np.abs(steps).max((1, 2))
    for frame in () if hamiltonian.free_signs else (lengths > LONGEST_STEP).nonzero()[0]:
        count = int(min(np.ceil(lengths[frame] / LONGEST_STEP), MAX_SUBSTEPS))
        path = np.linspace(start[frame], new["positions"][frame], count + 1)
        along = np.concatenate(
            [hamiltonian.at(path[p]).residual() for p in hamiltonian.chunks(path)]
        )
        factors = _one_step(along[:-1] + along[1:], np.diff(path, axis=0), hamiltonian.basis)
        overlaps[frame] = reduce(np.matmul, factors)
    return overlaps


def _one_step(summed_residuals: Array, steps: Array, basis: States) -> Array:
    """exp(½ (A_old + A_new) · ΔR) by Cayley's formula, which is exactly orthogonal."""
    flat = summed_residuals.reshape(*summed_residuals.shape[:3], steps[0].size)
    angles = np.vecdot(flat, steps.reshape(len(steps), 1, 1, -1))
    generators, identity = _generators(basis)
    half = (angles @ generators).reshape(*angles.shape[:2], *identity.shape)
    return 2 * np.linalg.inv(identity - half) - identity


@cache
def _generators(basis: States) -> tuple[Array, Array]:
    """A quarter of each pair's antisymmetric unit matrix, (pairs, K²), and the identity."""
    identity = np.eye(len(basis))
    units = identity[basis.pairs[0], :, None] * identity[basis.pairs[1], None]
    return (units - units.mT).reshape(len(units), identity.size) / 4, identity
