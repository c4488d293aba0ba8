"""Reference data in memory: geometries of one composition with their labels."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.properties import Properties
from ase_excited.core.states import States

if TYPE_CHECKING:
    from ase import Atoms

SPLITS = ("train", "val", "test")
# What a data set may hold for each frame besides its labels.
FRAME_FIELDS = (
    *("positions", "cell", "soc_norms", "baseline_levels"),
    *("split", "groups", "time", "velocities", "active"),
)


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
    time        (F,)       fs; NaN for a frame that is not part of a run
    velocities  (F, N, 3)  in ASE's units
    active      (F,)       the spin-free index of the state that a run was on; -1 if unknown
    cell        (F, 3, 3)  the cell vectors as rows; None for a molecule
    pbc         (3,)       whether the atoms repeat along each of them
    baseline_levels  (F, S)  where the labels are `core.levels`, those of a cheaper method

    Overlaps are with the frame before, and NaN where that is not the previous step of a run.
    """

    numbers: Array
    positions: Array
    labels: Properties
    charge: int | None = None
    soc_norms: Array | None = None
    split: Array | None = None
    groups: Array | None = None
    provenance: dict[str, Any] = field(default_factory=dict)
    time: Array | None = None
    velocities: Array | None = None
    active: Array | None = None
    cell: Array | None = None
    pbc: Array = field(default_factory=lambda: np.zeros(3, bool))
    baseline_levels: Array | None = None

    @property
    def periods(self) -> Array | None:
        """The K cell vectors along which each frame repeats, (F, K, 3); None for a molecule."""
        return None if self.cell is None else self.cell[:, self.pbc]

    @property
    def repeating_cell(self) -> Array:
        """Each frame's cell, (F, 3, 3), with zeros for the directions that do not repeat."""
        return np.zeros((len(self), 3, 3)) if self.cell is None else self.cell * self.pbc[:, None]

    @property
    def states(self) -> States:
        return self.labels.states

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, index: int) -> Frame:
        from ase import Atoms

        info = self.info(index)
        cell = None if self.cell is None else self.cell[index]
        return Frame(
            self.states,
            **self.labels[index].arrays(),
            atoms=Atoms(self.numbers, self.positions[index], cell=cell, pbc=self.pbc, info=info),
            soc_norms=None if self.soc_norms is None else self.soc_norms[index],
        )

    def info(self, index: int) -> dict[str, Any]:
        """What a model may need to know of a frame besides its geometry."""
        info: dict[str, Any] = {} if self.charge is None else {"charge": self.charge}
        if self.baseline_levels is not None:
            info["baseline_levels"] = self.baseline_levels[index]
            info["n_occupied"] = self.states.index("HOMO") + 1
        return info

    def arrays(self) -> dict[str, Array]:
        """Everything that has a leading frame axis and is present, by name."""
        own = {name: value for name in FRAME_FIELDS if (value := getattr(self, name)) is not None}
        return own | self.labels.arrays()

    def with_arrays(self, arrays: dict[str, Array]) -> "Dataset":
        """The same molecule and provenance with `arrays` in the place of all of its own."""
        labels = {name: value for name, value in arrays.items() if name not in FRAME_FIELDS}
        own: dict[str, Any] = {name: arrays.get(name) for name in FRAME_FIELDS}
        return replace(self, labels=Properties(self.states, **labels), **own)

    def select(self, frames: Array | slice) -> "Dataset":
        """The frames that an index array, a mask or a slice picks."""
        arrays = {name: value[frames] for name, value in self.arrays().items()}
        if "overlaps" in arrays:
            follows = np.diff(np.arange(len(self))[frames], prepend=-2) == 1
            arrays["overlaps"] = np.where(follows[:, None, None], arrays["overlaps"], np.nan)
        return self.with_arrays(arrays)

    def part(self, name: str) -> "Dataset":
        """The frames of "train", "val" or "test"; none if the frames were never split."""
        if self.split is None:
            return self.select(slice(0))
        return self.select(np.flatnonzero(self.split == SPLITS.index(name)))
