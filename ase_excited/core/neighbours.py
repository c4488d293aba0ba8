"""Pairs of atoms within a cutoff, in molecules and periodic cells, found in linear time.

A *cell* is (3, 3), in Å, with a row of zeros for each direction that does not repeat.
"""

import numpy as np

from ase_excited.core.arrays import Array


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


def nearest_distances(positions: Array, cell: Array | None, cutoff: float) -> Array:
    """From each atom to the closest other one, (N,); `cutoff` where there is none within it."""
    centres, _, vectors = neighbours(positions, cell, cutoff)
    nearest = np.full(len(positions), float(cutoff))
    np.minimum.at(nearest, centres, np.sqrt(np.vecdot(vectors, vectors)))
    return nearest


def edges(numbers: Array, positions: Array, cells: Array | None, cutoff: float) -> dict[str, Array]:
    """The inputs of a message-passing network, for `numbers` (F, N) that may end in zeros.

    Indices count through all frames. "shifts" are the zeros that derivatives are taken by.
    """
    # One edge beyond the cutoff, which has no effect, spares the networks empty arrays.
    found = [[np.zeros(1, int), np.zeros(1, int), np.full((1, 3), cutoff)]]
    for frame, count in enumerate(np.count_nonzero(numbers, 1)):
        cell = None if cells is None else cells[frame]
        centres, others, vectors = neighbours(positions[frame, :count], cell, cutoff)
        start = frame * numbers.shape[1]
        found.append([centres + start, others + start, vectors])
    centres, others, vectors = map(np.concatenate, zip(*found, strict=True))
    return {
        "numbers": np.ascontiguousarray(numbers, np.int64),
        "centres": centres,
        "others": others,
        "vectors": vectors.astype(np.float32),
        "shifts": np.zeros(positions.shape, np.float32),
    }
