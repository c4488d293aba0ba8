"""Kohn-Sham and G0W0 levels of closed shells from PySCF, with density fitting."""

from typing import Any, Literal

import numpy as np
from ase import units
from pydantic import Field

from ase_excited.core.arrays import Array
from ase_excited.core.dataset import Dataset
from ase_excited.core.errors import InputError
from ase_excited.core.levels import Orbitals, ascending
from ase_excited.core.properties import Properties
from ase_excited.qm.method import CalculationError, Job, Method, Name
from ase_excited.qm.pyscf_molecule import count_functions, molecule, require_functional


class PyscfLevels(Method):
    """Every occupied level, and the lowest `empty_levels`."""

    program: Literal["pyscf"] = "pyscf"
    method: Literal["dft"]
    basis: Name
    functional: Name
    empty_levels: int = Field(default=2, ge=0, le=1000)
    grid: int = Field(default=3, ge=0, le=9)

    def check(self, numbers: Array, charge: int) -> None:
        electrons = int(numbers.sum()) - charge
        if electrons % 2 or electrons < 2:
            raise InputError(f"Levels need a closed shell, but there are {electrons} electrons.")
        if count_functions(numbers, charge, self.basis) <= electrons // 2:
            raise InputError(f"{self.basis} leaves no empty orbital: choose a larger basis.")
        require_functional(self.functional)

    def compute(self, job: Job) -> dict[str, Array]:
        return {"levels": self._solve(job)[1]}

    def _solve(self, job: Job) -> tuple[Any, Array]:
        """The mean field, and its levels in eV, with NaN for those that the basis lacks."""
        mol = molecule(job.numbers, job.positions, job.charge, self.basis)
        field = mol.RKS(xc=self.functional).density_fit()
        field.grids.level = self.grid
        if not field.run(conv_tol=1e-8, max_cycle=200, chkfile=None).converged:
            raise CalculationError("the SCF did not converge")
        orbitals = Orbitals(mol.nelectron // 2, self.empty_levels)
        return field, orbitals.filled(field.mo_energy * units.Hartree, orbitals.occupied)

    def dataset(
        self, numbers: Array, positions: Array, charge: int, labels: dict[str, Array]
    ) -> Dataset:
        orbitals = Orbitals((numbers.sum() - charge) // 2, self.empty_levels)
        levels, baseline = Properties(orbitals, labels["levels"]), labels.get("baseline_levels")
        return Dataset(numbers, positions, levels, charge, baseline_levels=baseline)


class PyscfG0w0(PyscfLevels):
    """For the Kohn-Sham levels above `window`, in eV, and the HOMO; those are the baseline.

    The self-energy is continued from imaginary `frequencies`, which fails for deep levels.
    """

    method: Literal["g0w0"]  # type: ignore[assignment]
    window: float = Field(default=-20.0, lt=0)
    frequencies: int = Field(default=100, ge=30, le=1000)

    def compute(self, job: Job) -> dict[str, Array]:
        from pyscf.gw.gw_ac import GWAC

        field, baseline = self._solve(job)
        orbitals = Orbitals(field.mol.nelectron // 2, self.empty_levels, self.window)
        wanted = np.flatnonzero(np.isfinite(baseline) & ~orbitals.below_window(baseline))
        solver = GWAC(field).set(nw=self.frequencies, orbs=wanted.tolist(), vhf_df=True)
        solver.kernel()
        # PySCF leaves a zero where it finds no solution.
        if not solver.mo_energy[wanted].all():
            raise CalculationError("a quasiparticle equation did not converge")
        levels = np.full(len(baseline), np.nan)
        levels[wanted] = solver.mo_energy[wanted] * units.Hartree
        return {"levels": ascending(levels), "baseline_levels": baseline}
