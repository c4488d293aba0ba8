"""What the readers of reference data are told, and what they hand back."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from ase.units import AUT, Bohr, fs

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.core.spin import CARTESIAN_TRIPLETS, SPIN_AXES
from ase_excited.core.states import States
from ase_excited.io.units import unit_factor

MAX_ATOMS = 2000
MAX_ELEMENT = 118
MAX_ARRAY_BYTES = 32 << 30
ATOMIC_TIME_FS = AUT / fs
ATOMIC_VELOCITY = Bohr / AUT
LABELS = ("energies", "gradients", "nacs", "dipoles", "socs", "soc_norms", "overlaps")
LEVEL_ROLES = ("levels", "baseline_levels", "occupations", "n_occupied")
KEY_ROLES = (*LABELS, "forces", "scaled_nacs", "positions", "numbers", *LEVEL_ROLES)
SOC_PROGRAMS = (*SPIN_AXES, *CARTESIAN_TRIPLETS)
AXIS_ORDERS = ("states-first", "atoms-first")
ATOMIC_UNITS = {
    "length_unit": "bohr",
    "energy_unit": "hartree",
    "gradient_unit": "hartree/bohr",
    "nac_unit": "1/bohr",
    "dipole_unit": "e*bohr",
    "soc_unit": "hartree",
}
OWN_UNITS = {
    "length_unit": "angstrom",
    "energy_unit": "eV",
    "gradient_unit": "eV/angstrom",
    "nac_unit": "1/angstrom",
    "dipole_unit": "e*angstrom",
    "soc_unit": "eV",
}
PLAIN_SIGNS = {"gradient_sign": 1, "nac_sign": 1, "dipole_sign": 1}


class NoLabelsError(InputError):
    """A file holds geometries, but no energies that we can find."""


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """What a user says about files that leave it open. docs/data.md explains each."""

    length_unit: str | None = None
    energy_unit: str | None = None
    gradient_unit: str | None = None
    nac_unit: str | None = None
    dipole_unit: str | None = None
    soc_unit: str | None = None
    gradient_sign: int | None = None
    nac_sign: int | None = None
    dipole_sign: int | None = None
    soc_program: str | None = None
    states: Sequence[int] | None = None
    charge: int | None = None
    elements: str | None = None
    axis_order: str | None = None
    keys: Mapping[str, str] = field(default_factory=dict)
    ignore: Collection[str] = ()
    roll_geometries: int = 0
    check: bool = True

    def __post_init__(self) -> None:
        for name in OWN_UNITS:
            if (unit := getattr(self, name)) is not None:
                unit_factor(unit, name.removesuffix("_unit"))
        if self.states is not None:
            States(self.states)
        choices: list[tuple[str, Any, Sequence[Any]]] = [
            *((name, getattr(self, name), (1, -1)) for name in PLAIN_SIGNS),
            ("soc_program", self.soc_program, SOC_PROGRAMS),
            ("axis_order", self.axis_order, AXIS_ORDERS),
            *(("key", role, KEY_ROLES) for role in self.keys),
            *(("ignore", label, LABELS[1:]) for label in self.ignore),
        ]
        for name, value, allowed in choices:
            if value is not None and value not in allowed:
                listed = ", ".join(map(str, allowed))
                raise InputError(f"{flag(name)} takes one of {listed}, not {value!r}.")


def flag(option: str) -> str:
    return "--" + option.replace("_", "-")


@dataclass(eq=False)
class Raw:
    """Frames of one molecule, with the axes of `Dataset.arrays` but the file's units and signs.

    arrays   float64 and owned by this object. "nacs" holds either form, as an antisymmetric
             matrix whose upper triangle is as stored. Time and velocities are in our units
             already. "frame" is what the file calls each frame, if that is not its index.
    stated   the conventions that the file or its format settles, by their names in `ReadOptions`
    usual    those that are only customary, and so yield to the user and to the data
    notes    what the user should know; `doubts`, what may make the whole of it unfit; and
             `losses`, what could not be read. `misaligned`: its labels are in the wrong rows.
    """

    path: Path
    kind: str
    numbers: Array
    states: States
    arrays: dict[str, Array]
    stated: dict[str, Any] = field(default_factory=dict)
    usual: dict[str, Any] = field(default_factory=dict)
    charge: int | None = None
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    losses: list[str] = field(default_factory=list)
    misaligned: bool = False
    pbc: Array = field(default_factory=lambda: np.zeros(3, bool))

    def __post_init__(self) -> None:
        if not 0 < len(self.numbers) <= MAX_ATOMS:
            raise InputError(
                f"{self.path} has {len(self.numbers)} atoms; we read 1 to {MAX_ATOMS}."
            )
        if not ((self.numbers > 0) & (self.numbers <= MAX_ELEMENT)).all():
            raise InputError(f"{self.path} has a dummy atom, or a number that is no element's.")

    @property
    def periods(self) -> Array | None:
        return self.arrays["cell"][:, self.pbc] if self.pbc.any() else None

    def make_periodic(self, cells: Array, pbc: Array) -> None:
        """`cells` (F, 3, 3) are kept only if the atoms repeat along one of their rows."""
        if not pbc.any():
            return
        self.pbc, self.arrays["cell"] = pbc, np.array(cells, float)
        periods = np.nan_to_num(cells[:, pbc], posinf=0, neginf=0)
        flat = (np.linalg.matrix_rank(periods, 1e-3) < pbc.sum()) | ~np.isfinite(cells).all((1, 2))
        if flat.any():
            frame = self.arrays.get("frame", np.arange(len(self)))[flat.argmax()]
            raise InputError(
                f"{self.path}, frame {frame} is periodic, but its cell is missing or flat. Give "
                "the cell, or turn pbc off."
            )

    def __len__(self) -> int:
        return len(self.arrays["positions"])


class GrowingArrays:
    """Arrays that grow along their first axis in place, so that no second copy is ever held."""

    def __init__(self) -> None:
        self._bytes: dict[str, bytearray] = {}
        self._like: dict[str, Array] = {}

    def __bool__(self) -> bool:
        return bool(self._bytes)

    def extend(self, arrays: dict[str, Array]) -> None:
        """Append `arrays`, and empty that dictionary."""
        for name in list(arrays):
            values = arrays.pop(name)
            like = self._like.setdefault(name, values[:0].copy())
            flat = np.ascontiguousarray(values, like.dtype).reshape(-1).view(np.uint8)
            self._bytes.setdefault(name, bytearray()).extend(flat.data)

    def finish(self) -> dict[str, Array]:
        return {
            name: np.frombuffer(self._bytes.pop(name), like.dtype).reshape(-1, *like.shape[1:])
            for name, like in self._like.items()
        }


def keep_frames(arrays: dict[str, Array], keep: Array) -> None:
    """Shrink `arrays` to the frames of a mask, one array at a time."""
    if keep.all():
        return
    if "overlaps" in arrays:
        arrays["overlaps"][1:][~keep[:-1]] = np.nan
    for name in arrays:
        arrays[name] = arrays[name][keep]


def pair_matrix(values: Array, pairs: tuple[Array, Array], states: States, sign: int) -> Array:
    """(F, P, ...) as a matrix (F, S, S, ...) that is symmetric (`sign` 1) or antisymmetric (-1)."""
    matrix = np.zeros((len(values), len(states), len(states), *values.shape[2:]))
    matrix[:, pairs[1], pairs[0]] = sign * values
    matrix[:, pairs[0], pairs[1]] = values
    return matrix


def program_conventions(text: str) -> dict[str, Any]:
    """What is known of the couplings of the one quantum-chemistry program that `text` names."""
    spellings = {"molcas": "openmolcas", "ricc2": "turbomole", "ase_excited": "true"}
    spellings |= {name: name for name in SOC_PROGRAMS if name != "true"}
    named = {program for word, program in spellings.items() if word in text.lower()}
    if "columbus" in named:  # which may take its integrals from Molcas
        return {"soc_program": "columbus", "nac_sign": -1, "dipole_sign": -1}
    return {"soc_program": named.pop()} if len(named) == 1 else {}
