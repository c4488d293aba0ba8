"""What a committee is made of: members that are evaluated together, and their answer."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from ase.data import chemical_symbols
from ase.formula import Formula

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.core.provider import Batch, Memory, Request
from ase_excited.core.states import States

ALWAYS_SERVED = frozenset({"energies", "gradients", "nacs", "scaled_nacs", "overlaps"})


@dataclass(slots=True, eq=False)
class Answer:
    """`results` are the requested quantities by name, after axes (F, M), in the caller's atoms.

    "gradients" holds the requested rows only. Of the NACs only "scaled_nacs" is given. The rest
    is as in `Prediction`.
    """

    results: dict[str, Array]
    memory: Memory
    doubts: dict[int, str]
    failures: dict[int, str]


@dataclass(eq=False, kw_only=True)
class Members(ABC):
    """M members, as one model file holds them.

    states        those served
    numbers       (N,) the atomic numbers of the molecule, in the model's order
    elements      if set, any molecule or cell of these is served and `numbers` is an example
    charge        total charge; None if unknown, and then any is accepted
    thresholds    per quantity, the spread above which a geometry is untrusted
    calibration   per quantity, the factor that turns the spread into a 95% interval
    seen          the `fingerprints` of the frames that it was trained or calibrated on
    about         provenance and notes, as JSON values
    """

    states: States
    numbers: Array
    elements: Array | None = None
    charge: int | None = None
    n_members: int = 1
    quantities: frozenset[str] = ALWAYS_SERVED
    thresholds: dict[str, float] = field(default_factory=dict)
    calibration: dict[str, float] = field(default_factory=dict)
    seen: Array | None = None
    about: dict[str, Any] = field(default_factory=dict)

    @abstractmethod
    def answer(
        self, batch: Batch, distances: Array | None, request: Request, previous: Memory | None
    ) -> Answer:
        """Evaluate a batch that `require_molecule` passed, with what `screen` made of it."""

    def described(self, **changes: Any) -> dict[str, Any]:
        """The fields above, for members that wrap these."""
        return {field.name: getattr(self, field.name) for field in fields(Members)} | changes


class SingleMember(Members):
    """Members are evaluated as one stack, so this costs as much as all of them."""

    def __init__(self, whole: Members, index: int) -> None:
        super().__init__(**whole.described(n_members=1, thresholds={}, calibration={}))
        self._whole, self._member = whole, slice(index, index + 1)

    def answer(self, *arguments: Any) -> Answer:
        answer = self._whole.answer(*arguments)
        answer.results = {name: values[:, self._member] for name, values in answer.results.items()}
        return answer


def formula(numbers: Array) -> str:
    return Formula.from_list(symbols(numbers)).format("hill")


def symbols(numbers: Array) -> list[str]:
    return [chemical_symbols[number] for number in numbers]


def require_molecule(
    members: Members, numbers: Array, charge: int | None, periodic: bool = False
) -> None:
    """Refuse other elements, another composition or charge, and a cell for a molecular model."""
    own, any_molecule = members.numbers, members.elements is not None
    if numbers.tolist() != own.tolist():
        known = np.unique(own) if members.elements is None else members.elements
        if unknown := set(numbers.tolist()) - set(known.tolist()):
            raise InputError(
                f"The model does not know {', '.join(symbols(np.array(sorted(unknown))))}: it is "
                f"for {'systems' if any_molecule else formula(own) + ','} with the elements "
                f"{', '.join(symbols(known))}."
            )
        if not len(numbers) or not (any_molecule or sorted(numbers) == sorted(own)):
            raise InputError(
                f"The model is for {formula(own)}, not {formula(numbers) or 'no atoms'}: "
                "use a model trained on this molecule."
            )
    if periodic and not any_molecule:
        raise InputError(
            "The atoms are periodic, but this model is for a molecule: make the molecule whole "
            "and set pbc to False."
        )
    if charge is not None and members.charge not in (None, charge):
        raise InputError(
            f"The model is for charge {members.charge:+d}, but charge {charge:+d} was given: "
            "correct the charge, or use a model trained for it."
        )


def concatenate(parts: Sequence[dict[str, Array]], axis: int) -> dict[str, Array]:
    return {name: np.concatenate([part[name] for part in parts], axis) for name in parts[0]}


def tagged(tag: str, memory: Memory) -> Memory:
    """`memory` under keys that another part's cannot clash with."""
    return {f"{tag}.{key}": value for key, value in memory.items()}


def untagged(tag: str, memory: Memory | None) -> Memory | None:
    if memory is None:
        return None
    start = f"{tag}."
    return {key.removeprefix(start): v for key, v in memory.items() if key.startswith(start)}
