"""Picking diverse frames, to thin a data set or to choose what to label."""

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError

METHODS = ("farthest", "cluster")


def select_frames(
    points: Array, count: int, method: str = "farthest", known: Array | None = None
) -> Array:
    """Indices of `count` frames, which are compared by their sorted `descriptors`, (F, D).

    "farthest" takes, in the order returned, the frame that is farthest from those taken before and
    from the `known` points. "cluster" moves these picks to the middle of their k-means
    clusters, which follows the density of the frames and avoids the extremes.
    """
    if method not in METHODS:
        raise InputError(f"There is no method {method!r}: choose {' or '.join(METHODS)}.")
    if not 0 < count <= len(points):
        raise InputError(f"Cannot pick {count} of {len(points)} frames.")
    if method == "cluster" and known is not None:
        raise InputError("Only the method 'farthest' can keep away from known frames.")
    centre = points.mean(0, dtype=float)
    points = points - centre
    if known is None:
        picks = _farthest(points, count, None)
    else:
        picks = _farthest(points, count, _closest(points, known - centre)[1] ** 2)
    return picks if method == "farthest" else _cluster_middles(points, picks)


def _farthest(points: Array, count: int, squares: Array | None) -> Array:
    """`squares` are the squared distances to what is known; without, start at the middle."""
    norms = np.vecdot(points, points)
    picks = [norms.argmin() if squares is None else squares.argmax()]
    squares = np.full(len(points), np.inf) if squares is None else squares
    while len(picks) < count:
        last = picks[-1]
        np.minimum(squares, norms - 2 * (points @ points[last]) + norms[last], out=squares)
        squares[last] = -np.inf
        picks.append(squares.argmax())
    return np.array(picks)


def _closest(points: Array, others: Array) -> tuple[Array, Array]:
    """The index of, and the distance to, the closest of `others` for each of `points`."""
    from scipy.cluster.vq import vq

    batches = np.array_split(points, len(points) * len(others) // 4_000_000 + 1)
    index, distance = zip(*(vq(batch, others) for batch in batches if len(batch)), strict=True)
    return np.concatenate(index), np.concatenate(distance)


def _cluster_middles(points: Array, seeds: Array) -> Array:
    centres = points[seeds]
    for _ in range(10):
        cluster = _closest(points, centres)[0]
        cluster[seeds] = np.arange(len(seeds))  # so that none runs empty
        centres = np.zeros_like(centres)
        np.add.at(centres, cluster, points)
        centres /= np.bincount(cluster)[:, None]
        order = np.lexsort((np.linalg.norm(points - centres[cluster], axis=1), cluster))
        seeds = order[np.unique(cluster[order], return_index=True)[1]]
    return seeds
