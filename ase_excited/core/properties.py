"""The one result type, for reference labels and for predictions."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.spin import spin_hamiltonian
from ase_excited.core.states import States

MIN_GAP = 1e-6  # eV; the floor under a gap that divides

UNITS = {
    "energies": "eV",
    "gradients": "eV/Å",
    "nacs": "1/Å",
    "scaled_nacs": "eV/Å",
    "dipoles": "e·Å",
    "socs": "eV",
    "overlaps": "",
}
QUANTITIES = tuple(UNITS)


@dataclass(slots=True, eq=False)
class Properties:
    """Electronic properties of S states (n sublevels) and N atoms, after any leading axes.

    A quantity that is absent is None; a single entry that was not computed is NaN.
    Indexing selects along the leading axes.

    energies     (S,)          eV, total, ascending within a multiplicity
    gradients    (S, N, 3)     eV/Å, +dE/dR
    nacs         (S, S, N, 3)  1/Å, <i|d/dR j>, antisymmetric, zero between multiplicities
    scaled_nacs  (S, S, N, 3)  eV/Å, (E_j - E_i) <i|d/dR j>, symmetric, zero diagonal
    dipoles      (S, S, 3)     e·Å, symmetric, about the origin of the coordinates
    socs         (n, n)        eV, complex, Hermitian, zero diagonal, true M_S and axes
    overlaps     (S, S)        <i(previous geometry)|j(this geometry)>
    """

    states: States
    energies: Array
    gradients: Array | None = None
    nacs: Array | None = None
    scaled_nacs: Array | None = None
    dipoles: Array | None = None
    socs: Array | None = None
    overlaps: Array | None = None

    def arrays(self) -> dict[str, Array]:
        """The quantities that are present, by name."""
        return {name: value for name in QUANTITIES if (value := getattr(self, name)) is not None}

    def __getitem__(self, index: Any) -> "Properties":
        return Properties(self.states, **{k: v[index] for k, v in self.arrays().items()})

    @property
    def hamiltonian(self) -> Array:
        """Spin-free energies on the diagonal and SOCs off it, (n, n), complex, in eV."""
        return spin_hamiltonian(self.states, self.energies, self.socs)

    @property
    def mixed_energies(self) -> Array:
        """Spin-mixed energies, (n,), ascending, in eV: the eigenvalues of `hamiltonian`."""
        return np.linalg.eigvalsh(self.hamiltonian)


def signed_gaps(energies: Array) -> Array:
    """E_j - E_i, (..., S, S), floored at `MIN_GAP` in size.

    The sign comes from the order of the states, so NACs stay antisymmetric at a degeneracy.
    """
    level = np.arange(energies.shape[-1])
    gaps = np.maximum(np.abs(energies[..., None, :] - energies[..., :, None]), MIN_GAP)
    return np.copysign(gaps, level - level[:, None])


def nacs_from_scaled(scaled_nacs: Array, energies: Array) -> Array:
    """<i|d/dR j> in 1/Å from (E_j - E_i) times it, (..., S, S, N, 3)."""
    return scaled_nacs / signed_gaps(energies)[..., None, None]


def scaled_from_nacs(nacs: Array, energies: Array) -> Array:
    """(E_j - E_i) <i|d/dR j> in eV/Å, (..., S, S, N, 3)."""
    return nacs * signed_gaps(energies)[..., None, None]
