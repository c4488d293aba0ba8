"""The state of many trajectories at one step: all that is needed to go on from there."""

from dataclasses import dataclass, field, fields, replace

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.provider import Memory, select_frames


@dataclass(slots=True, eq=False, kw_only=True)
class Swarm:
    """F trajectories of N atoms and S spin-free states, in ASE's units.

    A trajectory moves on one of n *levels*: the spin-mixed states under fewest switches with
    SOCs, else the spin-free states. A step makes new arrays and leaves those of earlier steps.

    index        (F,)       each trajectory's number in its ensemble
    positions, velocities   (F, N, 3)
    active       (F,)       the level that moves the nuclei
    state        (F,)       the spin-free state with the largest share in that level
    gradient     (F, N, 3)  of the active level
    levels       (F, n)
    energies     (F, S)
    spread       (F, 2)     the committee's, of energies and gradients; NaN for one member
    start_energy (F,)       the total energy at step 0
    frustrated   (F,)       whether this step had a frustrated hop
    electrons               what the hopping scheme carries along, each (F, ...)
    memory                  the provider's
    doubts                  trajectory number -> why its geometry is untrusted
    """

    step: int
    index: Array
    positions: Array
    velocities: Array
    active: Array
    state: Array
    gradient: Array
    levels: Array
    energies: Array
    spread: Array
    start_energy: Array
    frustrated: Array
    electrons: dict[str, Array]
    memory: Memory
    doubts: dict[int, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.index)

    @property
    def potential(self) -> Array:
        """The energy of the active level, (F,)."""
        return self.levels[np.arange(len(self)), self.active]

    def select(self, frames: Array) -> "Swarm":
        """A copy of the trajectories that an index array or a mask picks."""
        kept = set(self.index[frames].tolist())
        return replace(
            self,
            **{name: getattr(self, name)[frames] for name in _ARRAYS},
            electrons=select_frames(self.electrons, frames),
            memory=select_frames(self.memory, frames),
            doubts={number: why for number, why in self.doubts.items() if number in kept},
        )

    def with_part(self, frames: Array, part: "Swarm") -> "Swarm":
        """A copy in which `part` takes the place of `frames`."""
        merged = self.select(np.arange(len(self)))
        arrays = merged.arrays()
        for name, values in part.arrays().items():
            arrays[name][frames] = values
        for number in part.index.tolist():
            merged.doubts.pop(number, None)
        merged.doubts |= part.doubts
        return merged

    def arrays(self) -> dict[str, Array]:
        """Every array under a name of its own, as `from_arrays` takes them."""
        nested = {
            f"{group}.{name}": values
            for group in _GROUPS
            for name, values in getattr(self, group).items()
        }
        return {name: getattr(self, name) for name in _ARRAYS} | nested

    @classmethod
    def from_arrays(cls, step: int, arrays: dict[str, Array]) -> "Swarm":
        electrons, memory = (named_under(group, arrays) for group in _GROUPS)
        plain = {name: arrays[name] for name in _ARRAYS}
        return cls(step=step, electrons=electrons, memory=memory, doubts={}, **plain)


def named_under(group: str, arrays: dict[str, Array]) -> dict[str, Array]:
    """The entries "group.name", by name."""
    tag = f"{group}."
    return {key.removeprefix(tag): value for key, value in arrays.items() if key.startswith(tag)}


_GROUPS = ("electrons", "memory")
_ARRAYS = tuple(f.name for f in fields(Swarm) if f.name not in ("step", "doubts", *_GROUPS))
