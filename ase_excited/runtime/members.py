"""One Hamiltonian's members on a caller's batch: the molecule is checked and its atoms mapped."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from ase.data import chemical_symbols
from ase.formula import Formula

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.core.provider import Memory, Request, select_frames
from ase_excited.runtime.adiabatic import solve
from ase_excited.runtime.hamiltonian import Hamiltonian

CHUNK_ATOMS = 1024  # atoms per pass: keeps a network's activations in the processor's cache


@dataclass(slots=True, eq=False)
class Answer:
    """`results` as from `solve`, in the caller's order of atoms; the rest as in `Prediction`."""

    results: dict[str, Array]
    memory: Memory
    doubts: dict[int, str]
    failures: dict[int, str]


def formula(numbers: Array) -> str:
    return Formula.from_list(symbols(numbers)).format("hill")


def symbols(numbers: Array) -> list[str]:
    return [chemical_symbols[number] for number in numbers]


def atoms_reordered(values: Array, orders: Array) -> Array:
    """(F, ..., N, 3) with each frame's atom k taken from its atom `orders[frame, k]`."""
    return np.moveaxis(values[np.arange(len(orders))[:, None], ..., orders, :], 1, -2)


def require_molecule(hamiltonian: Hamiltonian, numbers: Array, charge: int | None) -> None:
    """Refuse other elements, another composition or another charge."""
    own = hamiltonian.numbers
    if numbers.tolist() != own.tolist():
        unknown = np.setdiff1d(numbers, own)
        if len(unknown):
            raise InputError(
                f"The model does not know {', '.join(symbols(unknown))}: it is for "
                f"{formula(own)}, with the elements {', '.join(symbols(np.unique(own)))}."
            )
        if sorted(numbers) != sorted(own):
            raise InputError(
                f"The model is for {formula(own)}, not {formula(numbers) or 'no atoms'}: "
                "use a model trained on this molecule."
            )
        if hamiltonian.domain is None:
            raise InputError(f"This model needs its atoms in the order {' '.join(symbols(own))}.")
    if charge is not None and hamiltonian.charge not in (None, charge):
        raise InputError(
            f"The model is for charge {hamiltonian.charge:+d}, but charge {charge:+d} was given: "
            "correct the charge, or use a model trained for it."
        )


def answer(
    hamiltonian: Hamiltonian,
    numbers: Array,
    positions: Array,
    distances: Array,
    request: Request,
    previous: Memory | None,
) -> Answer:
    """Evaluate screened `positions`, whose `pair_distances` are `distances`."""
    domain = hamiltonian.domain
    if domain is None:
        return Answer(*_solve_in_chunks(hamiltonian, positions, request, previous), {}, {})
    failures = {}
    if previous is None:
        orders, unmapped = domain.orders(numbers, distances)
        for frame in unmapped:
            failures[frame] = (
                "its bonds differ from those the model was trained on, so its atoms cannot be "
                f"mapped: list them in the model's order, {' '.join(symbols(domain.numbers))}"
            )
    else:
        orders = previous["order"]
    reordered = (orders[:, 1:] < orders[:, :-1]).any()
    if reordered:
        positions = atoms_reordered(positions, orders)
    results, memory = _solve_in_chunks(hamiltonian, positions, request, previous)
    memory["order"] = orders
    if reordered:
        for name in results.keys() & {"gradients", "scaled_nacs"}:
            results[name] = atoms_reordered(results[name], orders.argsort(1))
    doubts = domain.outside(distances, orders if reordered else None)
    return Answer(results, memory, doubts, failures)


def _solve_in_chunks(
    hamiltonian: Hamiltonian, positions: Array, request: Request, previous: Memory | None
) -> tuple[dict[str, Array], Memory]:
    # Equal chunks never hold a lone frame, whose matrix products would round differently.
    count = -(-len(positions) // max(3, CHUNK_ATOMS // positions.shape[1]))
    if count == 1:
        return solve(hamiltonian, positions, request, previous)
    parts = []
    for start, stop in pairwise(len(positions) * k // count for k in range(count + 1)):
        frames, part = slice(start, stop), request
        if request.gradients is not None and request.gradients.ndim == 2:
            part = replace(request, gradients=request.gradients[frames])
        before = None if previous is None else select_frames(previous, frames)
        parts.append(solve(hamiltonian, positions[frames], part, before))
    results, memories = zip(*parts, strict=True)
    return concatenate(results, 0), concatenate(memories, 0)


def concatenate(parts: "tuple[dict[str, Array], ...]", axis: int) -> dict[str, Array]:
    return {name: np.concatenate([part[name] for part in parts], axis) for name in parts[0]}
