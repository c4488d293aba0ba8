"""Random numbers that depend on the seed, the trajectory and the step, and on nothing else."""

import numpy as np

from ase_excited.core.arrays import Array

BLOCK = 512  # steps per generator


class Draws:
    """One uniform number per trajectory and step. There is no state for a restart to lose."""

    def __init__(self, seed: int) -> None:
        self._seed, self._block = seed, -1
        self._index: Array = np.empty(0)
        self._table: Array = np.empty(0)

    def at(self, step: int, index: Array) -> Array:
        """(F,), for the trajectories numbered `index`."""
        block, column = divmod(step, BLOCK)
        if block != self._block or index is not self._index:
            seeds = (np.random.SeedSequence(self._seed, spawn_key=(k, block)) for k in index)
            self._table = np.array([np.random.default_rng(seed).random(BLOCK) for seed in seeds])
            self._block, self._index = block, index
        return self._table[:, column]


def pick(probabilities: Array, draws: Array) -> Array:
    """The entry of each row, (F, n), in which its draw falls; n where it falls beyond them."""
    return probabilities.shape[1] - (draws[:, None] < probabilities.cumsum(1)).sum(1)
