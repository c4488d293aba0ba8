"""Pairs of close frames, laid over each other: the finite differences that a data set holds."""

from dataclasses import dataclass

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.data.images import of_frames, shortest
from ase_excited.data.neighbours import descriptors, nearest

MAX_PAIRS = 2000
_MAX_NUMBERS = 250_000  # in one array of all pairs
_SHORTEST_STEP = 1e-4  # Å; below this, rounding outweighs the difference


@dataclass
class ClosePairs:
    """Frames `first` and `second`, (P,). `turn` (P, 3, 3) lays the second over the first.

    `step` (P, N, 3) then leads from the first to the second, in Å.
    """

    first: Array
    second: Array
    turn: Array
    step: Array

    @property
    def lengths(self) -> Array:
        return np.linalg.norm(self.step, axis=(1, 2))

    def __getitem__(self, pairs: Array) -> "ClosePairs":
        return ClosePairs(self.first[pairs], self.second[pairs], self.turn[pairs], self.step[pairs])

    def ends(self, vectors: Array) -> tuple[Array, Array]:
        """`vectors` (F, ..., 3) at both ends of each pair, in the first frame's axes."""
        return vectors[self.first], turned(vectors[self.second], self.turn)


def turned(vectors: Array, turn: Array) -> Array:
    """`vectors` (P, ..., 3) times `turn` (P, 3, 3)."""
    flat = vectors.reshape(len(turn), int(np.prod(vectors.shape[1:-1])), 3)
    return (flat @ turn).reshape(vectors.shape)


def lay_over(positions: Array, periods: Array | None, first: Array, second: Array) -> ClosePairs:
    """Kabsch's rotation for each pair of frames, or none where they fit nearly as well without.

    Couplings also change when a molecule merely turns, so the steps of a run stay as they are.
    """
    start, end = positions[first], positions[second]
    plain = shortest(end - start, of_frames(periods, first))
    if periods is not None:
        return ClosePairs(first, second, np.tile(np.eye(3), (len(first), 1, 1)), plain)
    start, end = (one - one.mean(1, keepdims=True) for one in (start, end))
    left, _, right = np.linalg.svd(end.mT @ start)
    left[..., -1] *= np.linalg.det(left @ right)[:, None]
    turn = left @ right
    step = end @ turn - start
    unmoved = (plain**2).sum((1, 2)) < 2 * (step**2).sum((1, 2))
    turn[unmoved], step[unmoved] = np.eye(3), plain[unmoved]
    return ClosePairs(first, second, turn, step)


def close_pairs(
    numbers: Array, positions: Array, periods: Array | None, n_states: int
) -> ClosePairs:
    """Each of a sample of the frames with its nearest neighbour and with the frame after it."""
    frames = np.arange(len(positions))
    limit = int(np.clip(_MAX_NUMBERS // (positions[0].size * n_states**2), 50, MAX_PAIRS))
    if len(frames) > 2 * MAX_PAIRS:
        # Stretches of frames, because neighbours in a file are often neighbours in space.
        starts = np.linspace(0, len(frames) - 50, 2 * MAX_PAIRS // 50).astype(int)
        frames = frames[(starts[:, None] + np.arange(50)).ravel()]
    if len(frames) < 2 or len(numbers) < 2:
        return lay_over(positions, periods, frames[:0], frames[:0])
    points = descriptors(numbers, positions[frames], of_frames(periods, frames), sort=False)
    own = np.arange(len(frames))
    links = np.r_[np.c_[own, nearest(points, 1)[0]], np.c_[own[:-1], own[1:]]]
    links = np.unique(np.sort(links), axis=0)
    if periods is not None:
        # Where the cell changes, so does the energy, by a stress that we lack.
        links = links[np.abs(np.diff(periods[frames[links]], axis=1)).max((1, 2, 3)) < 1e-6]
    distances = np.linalg.norm(points[links[:, 0]] - points[links[:, 1]], axis=1)
    links = links[np.argsort(distances)[: len(frames)]]
    pairs = lay_over(positions, periods, *frames[links[:: len(links) // limit + 1].T])
    return pairs[pairs.lengths > _SHORTEST_STEP]
