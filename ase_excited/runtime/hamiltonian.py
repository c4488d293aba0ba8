"""What a model supplies to be served: smooth matrices in a quasi-diabatic basis.

Everything adiabatic (energies, gradients, NACs, overlaps, signs) follows from these in
`adiabatic.py`, so a network, a vibronic model and an analytic model share that code.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import ClassVar

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.core.provider import Batch, Memory, Request, select_frames
from ase_excited.core.states import States
from ase_excited.runtime.adiabatic import solve
from ase_excited.runtime.domain import Domain, atoms_reordered
from ase_excited.runtime.members import Answer, Members, concatenate, symbols


class Matrices(ABC):
    """The K x K matrices of M members at F geometries, in eV, Å and e·Å.

    `potential` is (F, M, K, K), float64, symmetric, zero between multiplicities; its
    eigenvalues are total energies. The methods are called only when their result is needed.
    """

    potential: Array

    @abstractmethod
    def pullback(self, cotangents: Array) -> Array:
        """sum_ab cotangents_ab dV_ab/dR: (F, M, R, K, K), not symmetric, to (F, M, R, N, 3)."""

    def jacobian(self) -> Array | None:
        """dV/dR, (F, M, K, K, N, 3), if it costs about as much as 3N rows of the `pullback`."""
        return None

    def residual(self) -> Array:
        """<a|d/dR b> between the basis states a < b, in the order of `basis.pairs`.

        Shape (F, M, pairs, N, 3). Needed if the Hamiltonian `has_residual`.
        """
        raise NotImplementedError

    def dipoles(self) -> Array:
        """(F, M, K, K, 3), symmetric, about the origin. Needed if "dipoles" are served."""
        raise NotImplementedError

    def soc_vectors(self) -> Array:
        """(F, M, K, K, 3), antisymmetric (see `core.spin`). Needed if "socs" are served."""
        raise NotImplementedError


@dataclass(eq=False, kw_only=True)
class Hamiltonian(Members):
    """Members that serve the lowest eigenstates of each multiplicity.

    basis         the K basis states: as many as `states`, or more, of the same multiplicities
    free_signs    whether the residual comes with an arbitrary sign per pair and geometry
    domain        maps other atom orders and knows the training range; with None the atoms
                  must come in the order of `numbers`
    """

    basis: States
    has_residual: bool = False
    free_signs: bool = False
    domain: Domain | None = None

    chunk_atoms: ClassVar[int] = 1024  # per pass: keeps activations in the processor's cache
    # A lone frame's matrix products round differently, so a batch's chunks never hold one.
    fewest_per_chunk: ClassVar[int] = 3

    @abstractmethod
    def at(self, positions: Array) -> Matrices:
        """The matrices at finite `positions`, (F, N, 3), in Å."""

    def chunks(self, positions: Array) -> list[slice]:
        """Equal slices of the frames, each small enough for one pass."""
        total, size = len(positions), self.chunk_atoms // positions.shape[1]
        count = -(-total // max(self.fewest_per_chunk, size))
        return [slice(*ends) for ends in pairwise(total * k // count for k in range(count + 1))]

    def answer(
        self, batch: Batch, distances: Array | None, request: Request, previous: Memory | None
    ) -> Answer:
        domain, positions = self.domain, batch.positions
        if domain is None or distances is None:
            if batch.numbers.tolist() != self.numbers.tolist():
                order = " ".join(symbols(self.numbers))
                raise InputError(f"This model needs its atoms in the order {order}.")
            return Answer(*self._solve_in_chunks(positions, request, previous), {}, {})
        failures = {}
        if previous is None:
            orders, unmapped = domain.orders(batch.numbers, distances)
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
        results, memory = self._solve_in_chunks(positions, request, previous)
        memory["order"] = orders
        if reordered:
            for name in results.keys() & {"gradients", "scaled_nacs"}:
                results[name] = atoms_reordered(results[name], orders.argsort(1))
        doubts = domain.outside(distances, orders if reordered else None)
        return Answer(results, memory, doubts, failures)

    def _solve_in_chunks(
        self, positions: Array, request: Request, previous: Memory | None
    ) -> tuple[dict[str, Array], Memory]:
        if len(positions) == 1:
            return solve(self, positions, request, previous)
        parts = []
        for frames in self.chunks(positions):
            part = request
            if request.gradients is not None and request.gradients.ndim == 2:
                part = replace(request, gradients=request.gradients[frames])
            before = None if previous is None else select_frames(previous, frames)
            parts.append(solve(self, positions[frames], part, before))
        results, memories = zip(*parts, strict=True)
        return (concatenate(results, 0), concatenate(memories, 0)) if parts[1:] else parts[0]
