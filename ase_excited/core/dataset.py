"""Reference data in memory: geometries of one molecule with their labels."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.properties import Properties
from ase_excited.core.states import States

if TYPE_CHECKING:
    from ase import Atoms

SPLITS = ("train", "val", "test")


@dataclass(slots=True, eq=False, kw_only=True)
class Frame(Properties):
    """One labelled geometry."""

    atoms: "Atoms"
    soc_norms: Array | None = None


@dataclass(eq=False)
class Dataset:
    """F labelled geometries, in eV, Å and e·Å, with an arbitrary sign per state and frame.

    numbers     (N,)       atomic numbers
    positions   (F, N, 3)
    labels                 with a leading frame axis; both forms of the NACs, or neither
    charge                 total charge; None if the source does not state it
    soc_norms   (F, S, S)  root of |SOC|² summed over sublevels, for sources that have only this
    split       (F,)       index into `SPLITS`; None if the frames were never split
    groups      (F,)       the trajectory or cluster of each frame; None if unknown
    provenance             where the data came from, as JSON values
    """

    numbers: Array
    positions: Array
    labels: Properties
    charge: int | None = None
    soc_norms: Array | None = None
    split: Array | None = None
    groups: Array | None = None
    provenance: dict[str, Any] = field(default_factory=dict)

    @property
    def states(self) -> States:
        return self.labels.states

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, index: int) -> Frame:
        from ase import Atoms

        info = {} if self.charge is None else {"charge": self.charge}
        return Frame(
            self.states,
            **self.labels[index].arrays(),
            atoms=Atoms(self.numbers, self.positions[index], info=info),
            soc_norms=None if self.soc_norms is None else self.soc_norms[index],
        )

    def select(self, frames: Array | slice) -> "Dataset":
        """The frames that an index array, a mask or a slice picks."""
        per_frame = ("positions", "labels", "soc_norms", "split", "groups")
        present = {name: value for name in per_frame if (value := getattr(self, name)) is not None}
        return replace(self, **{name: value[frames] for name, value in present.items()})

    def part(self, name: str) -> "Dataset":
        """The frames of "train", "val" or "test"; none if the frames were never split."""
        if self.split is None:
            return self.select(slice(0))
        return self.select(np.flatnonzero(self.split == SPLITS.index(name)))
