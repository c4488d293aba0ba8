"""One-electron levels: orbital or quasiparticle energies, in eV from the vacuum level.

They stand where the energies of states do, in *slots* that count outwards from the gap, so that
the HOMO and the LUMO of every molecule have the same place. An empty slot is NaN.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.dataset import Dataset
from ase_excited.core.errors import InputError
from ase_excited.core.prediction import Prediction
from ase_excited.core.properties import Properties
from ase_excited.core.states import States

FRONTIER = ("homo", "lumo", "ip", "ea", "gap")
SUPPLIED = "supplied"  # as a baseline: the levels that come with each geometry


@dataclass(frozen=True, init=False)
class Orbitals(States):
    """The slots, in ascending order. Levels below the `window`, in eV, are left out."""

    occupied: int
    window: float | None

    def __init__(self, occupied: int, empty: int, window: float | None = None) -> None:
        if occupied < 1 or empty < 0:
            raise InputError(f"{occupied} occupied and {empty} empty levels leave no HOMO.")
        super().__init__([occupied + empty])
        object.__setattr__(self, "occupied", int(occupied))
        object.__setattr__(self, "window", window)

    @property
    def empty(self) -> int:
        return len(self) - self.occupied

    @cached_property
    def labels(self) -> tuple[str, ...]:
        below = [f"HOMO-{k}" if k else "HOMO" for k in range(self.occupied)]
        return *below[::-1], *(f"LUMO+{k}" if k else "LUMO" for k in range(self.empty))

    def __str__(self) -> str:
        return " to ".join(dict.fromkeys([self.labels[0], self.labels[-1]]))

    @property
    def occupations(self) -> Array:
        return np.repeat([2.0, 0.0], [self.occupied, self.empty])

    def filled(self, levels: Array, occupied: int) -> Array:
        """`levels`, (..., L), of which the first `occupied` are occupied, in these slots."""
        shift = self.occupied - occupied
        first, stop = max(shift, 0), min(len(self), levels.shape[-1] + shift)
        slots = np.full((*levels.shape[:-1], len(self)), np.nan)
        slots[..., first:stop] = levels[..., first - shift : stop - shift]
        return slots

    def existing(self, electrons: Array | int) -> Array:
        """A mask over the slots, (..., n), for closed shells with so many `electrons`."""
        return self.occupied - np.arange(len(self)) <= np.asarray(electrons)[..., None] // 2

    def below_window(self, levels: Array) -> Array:
        """A mask like `levels`, (..., n). The HOMO and what is above it always stay."""
        deep = np.arange(len(self)) < self.occupied - 1
        return deep & (levels < (-np.inf if self.window is None else self.window))


def ascending(levels: Array) -> Array:
    """Sorted along the last axis, around the NaNs, which keep their places."""
    known, result = ~np.isnan(levels), levels.copy()
    result[known] = np.sort(levels)[np.sort(known)[..., ::-1]]
    return result


def widest_slots(datasets: Iterable[Dataset]) -> Orbitals:
    """Those that hold the levels of all."""
    slots = [data.states for data in datasets if isinstance(data.states, Orbitals)]
    return Orbitals(max(one.occupied for one in slots), max(one.empty for one in slots))


def in_slots(data: Dataset, orbitals: Orbitals) -> Dataset:
    """A data set of levels, in other slots."""
    assert isinstance(data.states, Orbitals)
    arrays = data.arrays()
    for name in arrays.keys() & {"energies", "baseline_levels"}:
        arrays[name] = orbitals.filled(arrays[name], data.states.occupied)
    return replace(data, labels=replace(data.labels, states=orbitals)).with_arrays(arrays)


def closed_shell_electrons(numbers: Array, charge: int | None, info: Mapping[str, Any]) -> int:
    """Their number; an open shell raises."""
    electrons = int(numbers.sum()) - (charge or 0)
    if electrons % 2 or electrons < 2:
        raise InputError(f"It is open-shell, with {electrons} electrons.")
    for key in info:
        if str(key).lower() in ("multiplicity", "mult") and not np.array_equal(info[key], 1):
            raise InputError(f"It is open-shell, with multiplicity {info[key]}.")
    return electrons


def listed_levels(info: Mapping[str, Any], key: str) -> tuple[Array, int]:
    """The levels under `key`, the occupied ones first and each part ascending; and how many."""
    try:
        levels = np.array(info[key], float).ravel()
        if "occupations" in info:
            occupations = np.array(info["occupations"], float).ravel()
        elif "n_occupied" in info:
            occupations = 2.0 * (np.arange(len(levels)) < float(np.squeeze(info["n_occupied"])))
            levels = ascending(levels)
        else:
            raise InputError("Nothing tells which levels are occupied: add occupations.")
    except InputError:
        raise
    except (ValueError, TypeError):
        raise InputError(f"Its {key} and their occupations must be numbers.") from None
    if len(occupations) != len(levels):
        raise InputError(f"It has {len(levels)} {key}, but {len(occupations)} occupations.")
    full = np.abs(occupations - 2) < 0.01
    if not (full | (np.abs(occupations) < 0.01)).all() or not full.any():
        raise InputError("It is open-shell: its occupations must be 2 or 0, and not all 0.")
    if np.isinf(levels).any():
        raise InputError(f"Its {key} are not finite: write NaN for an unknown one.")
    if np.fmax.reduce(levels[full]) > np.fmin.reduce(levels[~full], initial=np.inf):
        raise InputError(f"Among its {key} an occupied one is above an empty one: check the sign.")
    return np.r_[ascending(levels[full]), ascending(levels[~full])], int(full.sum())


@dataclass(slots=True, eq=False, kw_only=True)
class Levels(Properties):
    """`energies` are the `levels`, (n,), ascending. The rest are numbers; all are in eV.

    `ip` is -`homo`, `ea` is -`lumo`, and `gap` is their difference.
    """

    states: Orbitals
    homo: Array
    lumo: Array
    ip: Array
    ea: Array
    gap: Array

    @classmethod
    def of(cls, orbitals: Orbitals, levels: Array) -> "Levels":
        homo, lumo = np.moveaxis(Orbitals(1, 1).filled(levels, orbitals.occupied), -1, 0)
        frontier = zip(FRONTIER, (homo, lumo, -homo, -lumo, lumo - homo), strict=True)
        return cls(states=orbitals, energies=levels, **dict(frontier))

    @property
    def levels(self) -> Array:
        return self.energies

    def fields(self) -> dict[str, Array]:
        return {name: getattr(self, name) for name in ("energies", *FRONTIER)}

    def __getitem__(self, index: Any) -> "Levels":
        return Levels(states=self.states, **{k: v[index] for k, v in self.fields().items()})


@dataclass(slots=True, eq=False)
class LevelPrediction(Prediction):
    """The spread of each field of `Levels` is that of the members' own values."""

    mean: Levels
    std: Levels | None = None
    stacked: Levels | None = None
