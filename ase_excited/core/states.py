"""Electronic states of any multiplicity, in SHARC's order."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError

MAX_SUBLEVELS = 2000
_PREFIXES = {1: "S", 2: "D", 3: "T", 4: "Q"}


@dataclass(frozen=True, init=False)
class States:
    """Numbers of singlets, doublets, triplets, ...: `States([3, 0, 2])` is S0 S1 S2 T1 T2.

    The S spin-free states run by multiplicity, then energy. The n sublevels run by
    multiplicity, then M_S from -S to +S, then energy. `len` is S; iterating gives the labels.
    """

    counts: tuple[int, ...]

    def __init__(self, counts: Iterable[int]) -> None:
        given = list(counts)
        kept = [int(count) for count in given]
        if kept != given or not any(kept) or min(kept) < 0:
            raise InputError(
                f"{given} does not count states: give whole numbers of singlets, doublets, "
                "triplets and so on, such as 3 0 2."
            )
        if sum(count * spin for spin, count in enumerate(kept, 1)) > MAX_SUBLEVELS:
            raise InputError(f"States {kept} exceed the limit of {MAX_SUBLEVELS} sublevels.")
        while kept[-1] == 0:
            kept.pop()
        object.__setattr__(self, "counts", tuple(kept))

    def __len__(self) -> int:
        return sum(self.counts)

    def __getitem__(self, index: int) -> str:
        return self.labels[index]

    def __iter__(self) -> Iterator[str]:
        return iter(self.labels)

    def __str__(self) -> str:
        return " ".join(self.labels)

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """Singlets and doublets count from 0, others from 1; the first quintet is M5_1."""
        return tuple(
            f"{_PREFIXES.get(multiplicity, f'M{multiplicity}_')}{level + (multiplicity > 2)}"
            for multiplicity, count in enumerate(self.counts, 1)
            for level in range(count)
        )

    @cached_property
    def multiplicities(self) -> Array:
        """2S + 1 of each state, (S,)."""
        return np.repeat(np.arange(1, len(self.counts) + 1), self.counts)

    @cached_property
    def blocks(self) -> dict[int, slice]:
        """The spin-free indices of each multiplicity that is present."""
        ends = np.cumsum(self.counts).tolist()
        return {
            multiplicity: slice(end - count, end)
            for multiplicity, (count, end) in enumerate(zip(self.counts, ends, strict=True), 1)
            if count
        }

    @cached_property
    def same_spin(self) -> Array:
        """Whether two states share a multiplicity, (S, S)."""
        return self.multiplicities[:, None] == self.multiplicities

    @cached_property
    def pairs(self) -> tuple[Array, Array]:
        """Indices (i, j), i < j, of the pairs of one multiplicity: those that have a NAC."""
        first, second = np.nonzero(np.triu(self.same_spin, 1))
        return first, second

    @property
    def n_sublevels(self) -> int:
        return len(self.sublevel_states)

    @cached_property
    def sublevel_states(self) -> Array:
        """The spin-free index of each sublevel, (n,)."""
        return np.concatenate(
            [np.tile(np.arange(b.start, b.stop), spin) for spin, b in self.blocks.items()]
        )

    @cached_property
    def first_sublevels(self) -> Array:
        """The index of one sublevel of each state, (S,)."""
        return np.unique(self.sublevel_states, return_index=True)[1]

    @cached_property
    def sublevel_ms(self) -> Array:
        """M_S of each sublevel, (n,)."""
        return np.concatenate(
            [
                np.repeat(np.arange(spin) - (spin - 1) / 2, self.counts[spin - 1])
                for spin in self.blocks
            ]
        )

    def index(self, state: int | str) -> int:
        """The spin-free index of a label such as "T1" (any letter case), or of an index."""
        if isinstance(state, str):
            label = state.strip().upper()
            if label in self.labels:
                return self.labels.index(label)
            if label.isdecimal():
                return self.index(int(label))
        elif np.issubdtype(type(state), np.integer) and 0 <= state < len(self):
            return int(state)
        raise InputError(
            f"There is no state {state!r}: choose from {self}, or an index from 0 to "
            f"{len(self) - 1}."
        )

    def indices_of(self, subset: "States") -> Array:
        """The spin-free indices here of `subset`, the lowest states of each multiplicity."""
        missing = [label for label in subset.labels if label not in self.labels]
        if missing:
            raise InputError(f"{' '.join(missing)} asked for, but there are only {self}.")
        return np.array([self.labels.index(label) for label in subset.labels])

    def over_sublevels(self, matrix: Array) -> Array:
        """Repeat a spin-free matrix (..., S, S) for each M_S, zero between them: (..., n, n)."""
        state, ms = self.sublevel_states, self.sublevel_ms
        connected = self.same_spin[np.ix_(state, state)] & (ms[:, None] == ms)
        return np.where(connected, matrix[..., state[:, None], state], 0)
