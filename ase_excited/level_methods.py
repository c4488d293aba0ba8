"""The methods by which ASE's electronic-structure calculators give their one-electron levels."""

from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.calculator import PropertyNotImplementedError

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.core.levels import LevelPrediction, Orbitals
from ase_excited.core.provider import Provider


class LevelMethods:
    """For the atoms that the calculator is attached to, or else the last that it saw; in eV.

    A molecule has one k-point, and a closed shell one spin.
    """

    model: Provider
    predict: Any
    _attached: Atoms | None = None

    def set_atoms(self, atoms: Atoms) -> None:
        """ASE calls this on `atoms.calc = ...`. No energy call would name the atoms for levels."""
        if isinstance(self.model.states, Orbitals):
            self._attached = atoms

    def _levels(self, kpt: int = 0, spin: int = 0) -> LevelPrediction:
        if not isinstance(self.model.states, Orbitals):
            raise PropertyNotImplementedError("The model serves states, not one-electron levels.")
        if kpt or spin:
            raise InputError(f"There is no k-point {kpt} with spin {spin}: both must be 0.")
        return self.predict(self._attached)

    def get_eigenvalues(self, kpt: int = 0, spin: int = 0) -> Array:
        """The levels within the model's window, ascending."""
        levels = self._levels(kpt, spin).mean.levels
        return levels[np.isfinite(levels)]

    def get_eigenvalue_spread(self, kpt: int = 0, spin: int = 0) -> Array | None:
        """The members' standard deviation of each; None for one member."""
        std = self._levels(kpt, spin).std
        return None if std is None else std.levels[np.isfinite(std.levels)]

    def get_occupation_numbers(self, kpt: int = 0, spin: int = 0) -> Array:
        mean = self._levels(kpt, spin).mean
        return mean.states.occupations[np.isfinite(mean.levels)]

    def get_homo_lumo(self) -> tuple[float, float]:
        mean = self._levels().mean
        return float(mean.homo), float(mean.lumo)

    def get_fermi_level(self) -> float:
        """The middle of the gap; the HOMO for a model without empty levels."""
        return float(np.nanmean(self.get_homo_lumo()))

    def get_number_of_bands(self) -> int:
        return len(self.get_eigenvalues())

    def get_number_of_spins(self) -> int:
        return 1

    def get_ibz_k_points(self) -> Array:
        return np.zeros((1, 3))

    def get_k_point_weights(self) -> Array:
        return np.ones(1)
