"""The protocol that joins models to the calculator, the SHARC interface and the dynamics."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.core.prediction import Prediction
from ase_excited.core.properties import QUANTITIES
from ase_excited.core.states import States

if TYPE_CHECKING:
    from ase import Atoms

MIN_PERIOD = 0.5  # Å

# What a provider needs to continue a trajectory. Callers treat it as opaque, but may rely on
# this: its keys never change, and each value is a numeric array whose first axis is the frame.
Memory = dict[str, Array]


@dataclass(slots=True, eq=False)
class Batch:
    """F geometries of one molecule, or of the atoms of one cell.

    numbers    (N,)       atomic numbers
    positions  (F, N, 3)  Å
    charge                total charge; None stands for the provider's own
    cell       (3, 3)     Å, with zeros for a direction that does not repeat; None if none does
    info       (F,)       each frame's `Atoms.info`, where that is known
    """

    numbers: Array
    positions: Array
    charge: int | None = None
    cell: Array | None = None
    info: Sequence[dict[str, Any]] | None = None

    @classmethod
    def from_atoms(cls, frames: Sequence["Atoms"]) -> "Batch":
        """Gather frames that list the same elements in the same order."""
        charges = {stated_charge(atoms) for atoms in frames} - {None}
        if len(charges) > 1:
            raise InputError(f"The frames have different charges, {charges}: give one at a time.")
        elements, cell = frames[0].numbers.tolist(), stated_cell(frames[0])
        for index, atoms in enumerate(frames):
            if index and atoms.numbers.tolist() != elements:
                raise InputError(
                    f"Frame {index} lists {atoms.symbols} but frame 0 lists {frames[0].symbols}: "
                    "give frames of one molecule in one order of elements."
                )
            if index and not np.array_equal(stated_cell(atoms), cell):  # type: ignore[arg-type]
                raise InputError(
                    f"Frames 0 and {index} have different periodic cells: give one at a time."
                )
        positions = np.array([atoms.positions for atoms in frames])
        charge = charges.pop() if charges else None
        return cls(frames[0].numbers, positions, charge, cell, [atoms.info for atoms in frames])


def stated_cell(atoms: "Atoms") -> Array | None:
    """The cell as `Batch` has it."""
    if not any(atoms.pbc):
        return None
    periods = atoms.cell.array[atoms.pbc]
    if not (np.isfinite(periods).all() and np.linalg.svdvals(periods).min() > MIN_PERIOD):
        raise InputError(
            f"The atoms are periodic, but their cell is missing or thinner than {MIN_PERIOD} Å: "
            "set the cell, or set pbc to False."
        )
    return atoms.cell.array * atoms.pbc[:, None]


def stated_charge(atoms: "Atoms") -> int | None:
    """`info["charge"]`, else the sum of initial charges that were set, else None."""
    if "charge" in atoms.info:
        charge = atoms.info["charge"]
    elif "initial_charges" in atoms.arrays:
        charge = atoms.arrays["initial_charges"].sum()
    else:
        return None
    try:
        if abs(float(charge) - round(float(charge))) < 0.05:  # partial charges are often rounded
            return round(float(charge))
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"The total charge is {charge}: set atoms.info['charge'] to a whole number.")


@dataclass(slots=True, eq=False)
class Request:
    """What to compute. Energies of all states always come.

    quantities  names from `QUANTITIES`; either name of the NACs brings both, for all pairs
    gradients   (F, R) or (R,) spin-free indices whose gradients are wanted; None for all
    member      (F,) the committee member that stands in for the mean in each frame, while all
                of them still give the spread; None for the mean
    """

    quantities: frozenset[str] = frozenset()
    gradients: Array | None = None
    member: Array | None = None

    @classmethod
    def of(cls, *quantities: str) -> "Request":
        return cls(frozenset(quantities))


class Provider(Protocol):
    """A source of electronic structure: a committee, a model Hamiltonian or a program."""

    @property
    def states(self) -> States: ...

    @property
    def quantities(self) -> frozenset[str]:
        """The names from `QUANTITIES` that it serves."""

    def evaluate(
        self, batch: Batch, request: Request, previous: Memory | None = None
    ) -> tuple[Prediction, Memory]:
        """Answer `request` for every frame, with a leading frame axis.

        Given the memory of each frame's previous step, state signs continue from there, the
        mapping of atoms is kept, and overlaps are available. A call changes neither the provider
        nor `previous`, so a step can be repeated. What makes the whole batch unusable raises
        `InputError`; a frame that fails alone is NaN and has its entry in `Prediction.failures`.
        """


def require_served(wanted: Iterable[str], served: frozenset[str]) -> None:
    """Refuse, by name, the quantities that a provider lacks."""
    missing = sorted(set(wanted) - served)
    if missing:
        offered = ", ".join(name for name in QUANTITIES if name in served)
        raise InputError(f"The model has no {', '.join(missing)}; it serves {offered}.")


def select_frames(memory: Memory, frames: Array | slice) -> Memory:
    """The memory of some frames; `frames` may repeat one."""
    return {key: value[frames] for key, value in memory.items()}
