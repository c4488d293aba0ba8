"""Interatomic distances, and the geometries that no model can answer for."""

from functools import cache

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.neighbours import DENSE_ATOMS, neighbours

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


def screen(
    positions: Array, cell: Array | None = None
) -> tuple[Array, Array | None, dict[int, str]]:
    """Find the impossible frames of `positions`, (F, N, 3), which may repeat with a `cell`.

    Returns the positions with those frames replaced by a harmless chain, so that a batch can go
    on; their `pair_distances`, for a molecule of up to `DENSE_ATOMS`; and each such frame's cause.
    """
    n_atoms, problems = positions.shape[1], {}
    dense = cell is None and n_atoms <= DENSE_ATOMS
    if not np.abs(positions).max() < MAX_COORDINATE:
        for frame, atom, _ in np.argwhere(~(np.abs(positions) < MAX_COORDINATE))[::-1].tolist():
            problems[frame] = f"atom {atom} is at {positions[frame, atom]}, which is no position"
    suspects = list(range(len(positions)))
    if dense and not problems:
        distances = pair_distances(positions)
        if n_atoms < 2 or distances.min() >= MIN_DISTANCE:
            return positions, distances, problems
        suspects = (distances.min(1) < MIN_DISTANCE).nonzero()[0].tolist()
    for frame in set(suspects) - problems.keys():
        first, second, vectors = neighbours(positions[frame], cell, MIN_DISTANCE)
        if len(first):
            one, other = sorted([first[0], second[0]])
            apart = np.linalg.norm(vectors[0])
            problems[frame] = f"atoms {one} and {other} coincide ({apart:.3f} Å apart)"
    positions = positions.copy()
    positions[list(problems)] = np.arange(n_atoms)[:, None]
    return positions, pair_distances(positions) if dense else None, problems
