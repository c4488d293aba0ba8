"""State-averaged CASSCF, whichever program runs it: its settings and the checks on its orbitals.

Each multiplicity has its own orbitals, averaged with equal weights over its states. The lowest
starts from a neighbouring frame's and the others from the lowest's, so their spaces cannot drift
apart from frame to frame.
"""

from math import comb
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.qm.method import CalculationError, Name, StateMethod, Words

MAX_ORBITALS = 16
# The least overlap of an active orbital with the space of another geometry, and of another spin.
ACROSS_FRAMES, ACROSS_SPINS = 0.6, 0.8


class Casscf(StateMethod):
    method: Literal["casscf"] = "casscf"
    basis: Name
    active_electrons: int = Field(ge=1)
    active_orbitals: int = Field(ge=1, le=MAX_ORBITALS)
    first_orbitals: Annotated[tuple[int, ...], Words] | None = None

    uses_guess: ClassVar[bool] = True

    def check(self, numbers: Array, charge: int) -> None:
        super().check(numbers, charge)
        electrons, size = self.active_electrons, self.active_orbitals
        rest = int(numbers.sum()) - charge - electrons
        if rest < 0 or rest % 2:
            raise InputError(
                f"{electrons} active electrons leave {rest} of the molecule's for doubly occupied "
                "orbitals: correct active_electrons or charge."
            )
        for multiplicity, block in self.served.blocks.items():
            found = count_states(electrons, size, multiplicity)
            if found < block.stop - block.start:
                raise InputError(
                    f"{electrons} electrons in {size} orbitals have {found} states of multiplicity "
                    f"{multiplicity}, too few for {self.served}: enlarge the active space."
                )
        chosen = self.first_orbitals
        if chosen and not (len(set(chosen)) == len(chosen) == size and min(chosen) > 0):
            raise InputError(f"first_orbitals must list {size} different orbitals, from 1 up.")

    def require_room(self, numbers: Array, charge: int, n_functions: int) -> None:
        needed = max((self.active(numbers, charge).stop, *(self.first_orbitals or ())))
        if needed > n_functions:
            raise InputError(
                f"The active space reaches orbital {needed}, but {self.basis} gives this molecule "
                f"only {n_functions}: choose a larger basis or fewer active orbitals."
            )

    def active(self, numbers: Array, charge: int) -> slice:
        inactive = (int(numbers.sum()) - charge - self.active_electrons) // 2
        return slice(inactive, inactive + self.active_orbitals)

    def swaps(self, numbers: Array, charge: int) -> list[tuple[int, int]]:
        """The exchanges of Hartree-Fock orbitals, from 0, that make `first_orbitals` active."""
        active = self.active(numbers, charge)
        usual = set(range(active.start, active.stop))
        chosen = {number - 1 for number in self.first_orbitals or ()} or usual
        return list(zip(sorted(usual - chosen), sorted(chosen - usual), strict=True))


def count_states(electrons: int, orbitals: int, multiplicity: int) -> int:
    """Weyl's formula."""
    beta = (electrons - multiplicity + 1) // 2
    if beta < 0:
        return 0
    ways = comb(orbitals + 1, beta) * comb(orbitals + 1, beta + multiplicity)
    return multiplicity * ways // (orbitals + 1)


def overlap_power(overlap: Array, power: float) -> Array:
    """S^½ takes orbitals to Löwdin's basis, in which they carry over to a nearby geometry."""
    values, vectors = np.linalg.eigh(overlap)
    return vectors * values**power @ vectors.T


def require_one_space(guess: Array | None, lowest: Array, *others: Array) -> None:
    """The active orbitals of the guess and of each multiplicity, as columns in Löwdin's basis."""
    pairs = [(other, ACROSS_SPINS, "another multiplicity") for other in others]
    pairs += [] if guess is None else [(guess, ACROSS_FRAMES, "the nearest labelled frame")]
    for orbitals, least, owner in reversed(pairs):
        if (kept := np.linalg.svdvals(lowest.T @ orbitals).min()) < least:
            raise CalculationError(
                f"the active space changed: an orbital overlaps by only {kept:.2f} with those of "
                f"{owner}"
            )
