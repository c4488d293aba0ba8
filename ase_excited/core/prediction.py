"""A provider's answer: the mean that propagates, its spread, the members and the verdict."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.properties import Properties


@dataclass(slots=True, eq=False)
class Prediction:
    """One geometry, or F of them along a leading axis; indexing picks one frame.

    mean      what propagates
    std       the members' standard deviation (over M - 1) per element; None for one member
    stacked   every member's sign-aligned fields, with a member axis after the frame axis
    spread    per quantity, the mean of `std` over states or pairs and components, (F,) or ()
    doubts    frame -> why it is untrusted; a single geometry is frame 0
    failures  frame -> why it has no result; such a frame is NaN and has a doubt as well
    """

    mean: Properties
    std: Properties | None = None
    stacked: Properties | None = None
    spread: dict[str, Array] = field(default_factory=dict)
    doubts: dict[int, str] = field(default_factory=dict)
    failures: dict[int, str] = field(default_factory=dict)

    @property
    def members(self) -> list[Properties]:
        """Each member's fields, shaped like `mean`."""
        if self.stacked is None:
            return [self.mean]
        frames = (slice(None),) * (self.mean.energies.ndim - 1)
        return [self.stacked[*frames, k] for k in range(self.stacked.energies.shape[-2])]

    @property
    def trusted(self) -> bool | Array:
        """The verdict: a bool for one geometry, else (F,)."""
        if self.mean.energies.ndim == 1:
            return not self.doubts
        trusted = np.ones(len(self.mean.energies), bool)
        trusted[list(self.doubts)] = False
        return trusted

    def __getitem__(self, frame: int) -> Self:
        if self.mean.energies.ndim == 1:
            raise TypeError("This prediction is for one geometry and has no frames to index.")
        frame = range(len(self.mean.energies))[frame]
        return type(self)(
            self.mean[frame],
            None if self.std is None else self.std[frame],
            None if self.stacked is None else self.stacked[frame],
            {name: value[frame] for name, value in self.spread.items()},
            {0: self.doubts[frame]} if frame in self.doubts else {},
            {0: self.failures[frame]} if frame in self.failures else {},
        )
