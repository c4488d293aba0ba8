"""Distances that respect periodic images.

`periods` (F, K, 3) are the K cell vectors along which each frame repeats; None for a molecule.
"""

from itertools import product

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.geometry import atom_pairs, pair_distances

_THIN_CELL = 6.0  # Å; in a thicker one, rounding alone finds every image within 3 Å


def of_frames(periods: Array | None, frames: Array | slice) -> Array | None:
    return None if periods is None else periods[frames]


def shortest(vectors: Array, periods: Array | None) -> Array:
    """The shortest image of each of `vectors`, (F, M, 3)."""
    if periods is None or not vectors.size:
        return vectors
    inverse = np.linalg.pinv(periods)
    best = wrapped = vectors - np.round(vectors @ inverse) @ periods
    if np.linalg.norm(inverse, axis=1).max() > 1 / _THIN_CELL:
        for shift in product((-1, 0, 1), repeat=periods.shape[1]):
            other = wrapped + (np.array(shift) @ periods)[:, None]
            closer = np.vecdot(other, other) < np.vecdot(best, best)
            best = np.where(closer[..., None], other, best)
    return best


def image_distances(positions: Array, periods: Array | None) -> Array:
    """`pair_distances` of (F, N, 3), each to the closest image."""
    if periods is None:
        return pair_distances(positions)
    first, second = atom_pairs(positions.shape[1])
    return np.linalg.norm(shortest(positions[:, first] - positions[:, second], periods), axis=-1)
