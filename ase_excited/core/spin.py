"""Spin-orbit matrices from one real axial vector per pair of states (Wigner-Eckart theorem).

The vectors form an antisymmetric matrix, (S, S, 3). Within a multiplicity the block of a pair
is i v · Spin; from spin S to S + 1 it is i sum_q <S M; 1 q|S+1 M'> v · e_q, with e_q the
spherical unit vectors and Condon-Shortley phases.
"""

from functools import cache
from math import sqrt

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.states import States

# The signs that turn the vectors in a program's SOC matrix into true axial vectors.
SPIN_AXES = {
    "true": (1, 1, 1),
    "orca": (1, 1, 1),
    "openmolcas": (-1, -1, 1),
    "adf": (-1, 1, -1),
    "molpro": (1, -1, -1),
}
# Programs that write real matrices: the Cartesian triplet (0 is x) in each of their three slots.
CARTESIAN_TRIPLETS = {"columbus": (2, 1, 0), "turbomole": (0, 1, 2)}

_SPHERICAL = {
    -1: np.array([1, -1j, 0]) / sqrt(2),
    0: np.array([0, 0, 1 + 0j]),
    1: np.array([-1, -1j, 0]) / sqrt(2),
}


def _element(spin: float, ms: float, other_spin: float, other_ms: float) -> Array:
    """The factors of (v_x, v_y, v_z) in <spin ms|H|other_spin other_ms>."""
    if other_spin < spin:
        return -_element(other_spin, other_ms, spin, ms).conj()
    step = round(other_ms - ms)
    if other_spin - spin not in (0, 1) or abs(step) > 1:
        return np.zeros(3, complex)
    if other_spin == spin:
        size = -step * sqrt((spin * (spin + 1) - ms * other_ms) / 2) if step else ms
    elif step:
        size = sqrt((spin + step * ms + 1) * (spin + step * ms + 2) / (4 * spin + 2) / (spin + 1))
    else:
        size = sqrt((spin - ms + 1) * (spin + ms + 1) / (2 * spin + 1) / (spin + 1))
    return 1j * size * _SPHERICAL[step]


@cache
def _spin_factors(states: States) -> Array:
    """`_element` for every pair of sublevels, (n, n, 3)."""
    spins = (states.multiplicities[states.sublevel_states] - 1) / 2
    kinds, kind = np.unique(np.c_[spins, states.sublevel_ms], axis=0, return_inverse=True)
    table = np.array([[_element(*bra, *ket) for ket in kinds] for bra in kinds])
    return table[np.ix_(kind.ravel(), kind.ravel())]


def sum_over_sublevels(states: States, matrix: Array) -> Array:
    """Sum (..., n, n) to (..., S, S). A NaN spoils its own pair of states only."""
    order = np.argsort(states.sublevel_states, kind="stable")
    starts = np.cumsum(states.multiplicities) - states.multiplicities
    rows = np.add.reduceat(matrix[..., order, :], starts, axis=-2)
    return np.add.reduceat(rows[..., order], starts, axis=-1)


def soc_norms(states: States, socs: Array) -> Array:
    """The root of |SOC|² summed over the sublevels of each pair of states, (..., S, S)."""
    return np.sqrt(sum_over_sublevels(states, np.abs(socs) ** 2))


@cache
def norm_factors(states: States) -> Array:
    """`soc_norms` of a unit vector, (S, S); zero where spin forbids any coupling."""
    return soc_norms(states, _spin_factors(states)[..., 2]) * (1 - np.eye(len(states)))


def socs_from_vectors(states: States, vectors: Array) -> Array:
    """The Hermitian matrix (..., n, n) of antisymmetric vectors (..., S, S, 3)."""
    state = states.sublevel_states
    per_sublevel = vectors[..., state[:, None], state, :]
    return np.einsum("...pqx,pqx->...pq", per_sublevel, _spin_factors(states))


def vectors_from_socs(states: States, socs: Array) -> Array:
    """The vectors (..., S, S, 3) that fit `socs` (..., n, n) best; inverts `socs_from_vectors`."""
    products = (np.moveaxis(_spin_factors(states), -1, 0).conj() * socs[..., None, :, :]).real
    weights = norm_factors(states) ** 2
    vectors = sum_over_sublevels(states, products) / np.where(weights, weights, np.inf)
    return np.moveaxis(vectors, -3, -1)


def socs_from_program(states: States, socs: Array, program: str) -> Array:
    """Bring a program's SOC matrix (..., n, n) to true M_S and axes.

    `program` is a key of `SPIN_AXES` or of `CARTESIAN_TRIPLETS`.
    """
    if program in SPIN_AXES:
        return socs_from_vectors(states, vectors_from_socs(states, socs) * SPIN_AXES[program])
    # Column M' holds the triplet |1 M'> = i sum_x e_M'[x] |x> in the program's slots.
    triplet = 1j * np.array([_SPHERICAL[ms] for ms in (-1, 0, 1)]).T
    change = np.eye(states.n_sublevels, dtype=complex)
    slots = np.flatnonzero(states.multiplicities[states.sublevel_states] == 3)
    change[np.ix_(slots, slots)] = np.kron(
        triplet[list(CARTESIAN_TRIPLETS[program])], np.eye(len(slots) // 3)
    )
    return change.conj().T @ socs @ change


def wigner_eckart_misfit(states: States, socs: Array) -> float:
    """The share of `socs`, by norm, that no vectors explain: 0 for a matrix in true M_S."""
    rest = socs - socs_from_vectors(states, vectors_from_socs(states, socs))
    total = np.nansum(np.abs(socs) ** 2)
    return float(np.sqrt(np.nansum(np.abs(rest) ** 2) / total)) if total else 0.0


def spin_hamiltonian(states: States, energies: Array, socs: Array | None) -> Array:
    """Energies (..., S) on the diagonal of `socs` (..., n, n), which None makes zero."""
    diagonal = energies[..., states.sublevel_states, None] * np.eye(states.n_sublevels)
    return diagonal + (0j if socs is None else socs)
