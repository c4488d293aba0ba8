"""Overlaps of the quasi-diabatic basis between two geometries, from its residual coupling."""

from itertools import pairwise

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.provider import Memory
from ase_excited.core.states import States
from ase_excited.runtime.hamiltonian import Hamiltonian

LONGEST_STEP = 0.1  # Å along any coordinate; a longer step is subdivided
MAX_SUBSTEPS = 200


def basis_overlaps(hamiltonian: Hamiltonian, old: Memory, new: Memory) -> Array:
    """<a(old)|b(new)>, (F, M, K, K), integrated along the straight line between them."""
    start, steps = old["positions"], new["positions"] - old["positions"]
    before = old["residual"]
    unknown = np.isnan(before[:, 0, 0, 0, 0])
    if unknown.any():
        before = before.copy()
        before[unknown] = hamiltonian.at(start[unknown]).residual()
    overlaps = _one_step(before + new["residual"], steps, hamiltonian.basis)
    substeps = np.ceil(np.abs(steps).max((1, 2)) / LONGEST_STEP).clip(max=MAX_SUBSTEPS)
    for frame in (substeps > 1).nonzero()[0]:
        count = int(substeps[frame])
        path = np.linspace(start[frame], new["positions"][frame], count + 1)
        residuals = hamiltonian.at(path).residual()
        sums = np.array([one + other for one, other in pairwise(residuals)])
        first, *rest = _one_step(sums, np.diff(path, axis=0), hamiltonian.basis)
        for factor in rest:
            first = first @ factor
        overlaps[frame] = first
    return overlaps


def _one_step(summed_residuals: Array, steps: Array, basis: States) -> Array:
    """exp(½ (A_old + A_new) · ΔR) by Cayley's formula, which is exactly orthogonal."""
    flat = summed_residuals.reshape(*summed_residuals.shape[:3], -1)
    angles = np.vecdot(flat, steps.reshape(len(steps), 1, 1, -1)) / 4
    half = np.zeros((*angles.shape[:2], len(basis), len(basis)))
    half[..., basis.pairs[0], basis.pairs[1]] = np.nan_to_num(angles)
    half -= half.mT
    identity = np.eye(len(basis))
    return np.linalg.solve(identity - half, identity + half)
