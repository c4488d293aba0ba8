"""Which frames have the same geometry, and which have nearly the same."""

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.geometry import atom_pairs
from ase_excited.data.images import image_distances, of_frames

SAME_POSITION = 1e-5  # Å; wider than the rounding of any format, below any real displacement
_MAX_PAIRS = 600
_SEARCH_DIMENSIONS = 6
_BATCH = 2048


def first_occurrences(positions: Array, periods: Array | None = None) -> Array:
    """For each frame of (F, N, 3), the first with the same positions and cell: often itself."""
    if periods is not None:
        positions = np.concatenate([positions, periods], 1)
    flat = positions.reshape(len(positions), 3 * positions.shape[1])
    weights = np.random.default_rng(0).normal(size=flat.shape[1])
    keys = flat @ (weights / np.abs(weights).sum())
    first = np.arange(len(flat))
    # Equal frames have nearly equal keys: compare each with ever farther ones in that order.
    order = np.argsort(keys, kind="stable")
    places, lag = np.arange(len(flat)), 1
    while len(places := places[places >= lag]):
        places = places[keys[order[places]] - keys[order[places - lag]] <= SAME_POSITION]
        equal = np.zeros(len(places), bool)
        for start in range(0, len(places), _BATCH):
            batch = places[start : start + _BATCH]
            gaps = np.abs(flat[order[batch]] - flat[order[batch - lag]])
            equal[start : start + _BATCH] = gaps.max(1) <= SAME_POSITION
        first[order[places[equal]]] = order[places[equal] - lag]
        places, lag = places[~equal], lag + 1
    return first if (first == np.arange(len(flat))).all() else _lowest_linked(first)


def _lowest_linked(partners: Array) -> Array:
    component = components(len(partners), np.arange(len(partners)), partners)
    return np.unique(component, return_index=True)[1][component]


def components(size: int, first: Array, second: Array) -> Array:
    """A label from 0 up for each of `size` items, shared by those that links join."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = coo_array((np.ones(len(first), bool), (first, second)), shape=(size, size))
    return connected_components(links, directed=False)[1]


def descriptors(numbers: Array, positions: Array, periods: Array | None, *, sort: bool) -> Array:
    """Inverse distances (F, D) in 1/Å. With `sort`, swapping like atoms does not change them."""
    first, second = (numbers[atoms] for atoms in atom_pairs(len(numbers)))
    kinds = np.minimum(first, second) * 256 + np.maximum(first, second)
    blocks = [np.flatnonzero(kinds == kind) for kind in np.unique(kinds)] if sort else []
    stride = len(kinds) // _MAX_PAIRS + 1
    result = np.empty((len(positions), len(kinds[::stride])), np.float32)
    batch = max(1, 200_000 // max(1, len(kinds)))
    for start in range(0, len(positions), batch):
        frames = slice(start, start + batch)
        distances = image_distances(positions[frames], of_frames(periods, frames))
        inverse = 1 / np.maximum(distances, 0.1)
        for block in blocks:
            inverse[:, block] = np.sort(inverse[:, block])
        result[frames] = inverse[:, ::stride]
    return result


def nearest(points: Array, count: int) -> tuple[Array, Array]:
    """The indices and distances, (F, count), of close other rows of `points`, closest first.

    The search runs along the main directions only, which keeps its time near linear.
    """
    from scipy.spatial import KDTree

    sample = points[:: len(points) // 2000 + 1].astype(float)
    sample -= sample.mean(0)
    axes = np.linalg.eigh(sample.T @ sample)[1][:, -_SEARCH_DIMENSIONS:]
    reduced = points @ axes.astype(points.dtype)
    candidates = min(len(points), 2 * count + 8)
    found = KDTree(reduced).query(reduced, np.arange(1, candidates + 1), eps=0.5)[1]
    distances = np.stack([np.linalg.norm(points[one] - points, axis=1) for one in found.T], 1)
    distances[found == np.arange(len(points))[:, None]] = np.inf
    best = np.argsort(distances)[:, : min(count, len(points) - 1)]
    return np.take_along_axis(found, best, 1), np.take_along_axis(distances, best, 1)
