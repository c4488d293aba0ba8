"""Pairs of atoms within a cutoff, in molecules and periodic cells, found in linear time.

A *cell* is (3, 3), in Å, with a row of zeros for each direction that does not repeat.
"""

import numpy as np

from ase_excited.core.arrays import Array

DENSE_ATOMS = 100  # up to here, looking at every pair of atoms is cheap


def neighbours(positions: Array, cell: Array | None, cutoff: float) -> list[Array]:
    """Indices i and j, (E,), and vectors from i to j, (E, 3), in both directions."""
    from scipy.spatial import cKDTree  # vesin would import torch, and ASE's list is slow

    images, own = positions, 0
    if cell is not None and cell.any():
        periods = cell[cell.any(1)]
        reciprocal = np.linalg.pinv(periods)
        positions = positions - np.floor(positions @ reciprocal) @ periods
        reach = np.ceil(cutoff * np.linalg.norm(reciprocal, axis=0)).astype(int)
        shifts = (np.indices(tuple(2 * reach + 1)).reshape(len(reach), -1).T - reach) @ periods
        images = (shifts[:, None] + positions).reshape(-1, 3)
        own = len(shifts) // 2 * len(positions)
    found = cKDTree(positions).sparse_distance_matrix(
        cKDTree(images), cutoff, output_type="ndarray"
    )
    found = found[found["j"] != found["i"] + own]
    centres, others = found["i"], found["j"]
    return [centres, others % len(positions), images[others] - positions[centres]]


def _all_pairs(positions: Array) -> tuple[Array, Array]:
    """Vectors from i to j, (F, N, N, 3), and their squared lengths, infinite for i = j."""
    vectors = positions[:, None] - positions[:, :, None]
    squares = np.einsum("fijx,fijx->fij", vectors, vectors)
    return vectors, squares + np.diag([np.inf] * positions.shape[1])


def _is_dense(positions: Array, cells: Array | None) -> bool:
    return positions.shape[1] <= DENSE_ATOMS and (cells is None or not cells.any())


def nearest_distances(positions: Array, cells: Array | None, cutoff: float) -> Array:
    """From each atom to the closest other one, (F, N); `cutoff` where there is none within it."""
    if _is_dense(positions, cells):
        parts = np.array_split(positions, len(positions) * positions.shape[1] ** 2 // 10**5 + 1)
        squares = np.concatenate([_all_pairs(part)[1].min(2) for part in parts])
        return np.minimum(np.sqrt(squares), cutoff)
    nearest = np.full(positions.shape[:2], float(cutoff))
    for frame, own in enumerate(positions):
        centres, _, vectors = neighbours(own, None if cells is None else cells[frame], cutoff)
        np.minimum.at(nearest[frame], centres, np.sqrt(np.vecdot(vectors, vectors)))
    return nearest


def edges(numbers: Array, positions: Array, cells: Array | None, cutoff: float) -> dict[str, Array]:
    """The inputs of a message-passing network, for `numbers` (F, N) that may end in zeros.

    Indices count through all frames. "shifts" are the zeros that derivatives are taken by.
    """
    # One edge beyond the cutoff, which has no effect, spares the networks empty arrays.
    found = [[np.zeros(1, int), np.zeros(1, int), np.full((1, 3), cutoff)]]
    size, present = numbers.shape[1], numbers > 0
    if _is_dense(positions, cells):
        vectors, squares = _all_pairs(positions)
        pairs = np.flatnonzero((squares <= cutoff**2) & present[:, None] & present[:, :, None])
        others = pairs // size**2 * size + pairs % size
        found.append([pairs // size, others, vectors.reshape(-1, 3).take(pairs, 0)])
    else:
        for frame, count in enumerate(present.sum(1)):
            cell = None if cells is None else cells[frame]
            centres, others, vectors = neighbours(positions[frame, :count], cell, cutoff)
            found.append([centres + frame * size, others + frame * size, vectors])
    centres, others, vectors = map(np.concatenate, zip(*found, strict=True))
    return {
        "numbers": np.ascontiguousarray(numbers, np.int64),
        "centres": centres,
        "others": others,
        "vectors": vectors.astype(np.float32),
        "shifts": np.zeros(positions.shape, np.float32),
    }
