"""What a model supplies to be served: smooth matrices in a quasi-diabatic basis.

Everything adiabatic (energies, gradients, NACs, overlaps, signs) follows from these in
`adiabatic.py`, so a network, a vibronic model and an analytic model share that code.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

from ase_excited.core.arrays import Array
from ase_excited.core.states import States
from ase_excited.runtime.domain import Domain

ALWAYS_SERVED = frozenset({"energies", "gradients", "nacs", "scaled_nacs", "overlaps"})


class Matrices(ABC):
    """The K x K matrices of M members at F geometries, in eV, Å and e·Å.

    `potential` is (F, M, K, K), float64, symmetric, zero between multiplicities; its
    eigenvalues are total energies. The methods are called only when their result is needed.
    """

    potential: Array

    @abstractmethod
    def pullback(self, cotangents: Array) -> Array:
        """sum_ab cotangents_ab dV_ab/dR: (F, M, R, K, K), not symmetric, to (F, M, R, N, 3)."""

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
class Hamiltonian(ABC):
    """M members that are evaluated together.

    states        those served: the lowest eigenstates of each multiplicity
    basis         the K basis states: as many or more of the same multiplicities
    numbers       (N,) atomic numbers, in the order that `at` expects
    charge        total charge; None if unknown, and then any is accepted
    domain        maps other atom orders and knows the training range; with None the atoms
                  must come in the order of `numbers`
    thresholds    per quantity, the spread above which a geometry is untrusted
    calibration   per quantity, the factor that turns the spread into a 95% interval
    about         provenance and notes, as JSON values
    """

    states: States
    basis: States
    numbers: Array
    charge: int | None = None
    n_members: int = 1
    quantities: frozenset[str] = ALWAYS_SERVED
    has_residual: bool = False
    domain: Domain | None = None
    thresholds: dict[str, float] = field(default_factory=dict)
    calibration: dict[str, float] = field(default_factory=dict)
    about: dict[str, Any] = field(default_factory=dict)

    @abstractmethod
    def at(self, positions: Array) -> Matrices:
        """The matrices at finite `positions`, (F, N, 3), in Å."""
