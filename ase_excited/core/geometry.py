"""Interatomic distances, and the geometries that no model can answer for."""

from functools import cache

import numpy as np

from ase_excited.core.arrays import Array

MIN_DISTANCE = 0.1  # Å; closer atoms count as coinciding
MAX_COORDINATE = 1e6  # Å


@cache
def atom_pairs(n_atoms: int) -> tuple[Array, Array]:
    """Indices (a, b) of the N (N - 1) / 2 pairs with a < b."""
    first, second = np.triu_indices(n_atoms, 1)
    return first, second


@cache
def pair_table(n_atoms: int) -> Array:
    """The position of pair (a, b) or (b, a) in `atom_pairs`, (N, N)."""
    table = np.zeros((n_atoms, n_atoms), int)
    table[atom_pairs(n_atoms)] = np.arange(n_atoms * (n_atoms - 1) // 2)
    return table + table.T


def pair_distances(positions: Array) -> Array:
    """Distances (..., pairs) between the `atom_pairs` of `positions`, (..., N, 3)."""
    first, second = atom_pairs(positions.shape[-2])
    vectors = positions.take(first, -2) - positions.take(second, -2)
    return np.sqrt(np.vecdot(vectors, vectors))


def screen(positions: Array) -> tuple[Array, Array, dict[int, str]]:
    """Find the impossible frames of `positions`, (F, N, 3).

    Returns the positions with those frames replaced by a harmless chain, so that a batch can go
    on; their `pair_distances`; and, per impossible frame, the cause.
    """
    n_atoms = positions.shape[1]
    problems = {}
    if not np.abs(positions).max() < MAX_COORDINATE:
        for frame, atom, _ in np.argwhere(~(np.abs(positions) < MAX_COORDINATE))[::-1].tolist():
            problems[frame] = f"atom {atom} is at {positions[frame, atom]}, which is no position"
    else:
        distances = pair_distances(positions)
        if n_atoms < 2 or distances.min() >= MIN_DISTANCE:
            return positions, distances, problems
        for frame, pair in np.argwhere(distances < MIN_DISTANCE)[::-1].tolist():
            first, second = (atoms[pair] for atoms in atom_pairs(n_atoms))
            problems[frame] = (
                f"atoms {first} and {second} coincide ({distances[frame, pair]:.3f} Å apart)"
            )
    positions = positions.copy()
    positions[list(problems)] = np.arange(n_atoms)[:, None]
    positions, distances, further = screen(positions)
    return positions, distances, problems | further
