"""TDDFT and TDA energies, gradients and the ground state's dipoles from PySCF."""

from typing import Any, ClassVar, Literal

import numpy as np
from ase import units

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.qm.method import CalculationError, Job, Name, StateMethod
from ase_excited.qm.pyscf_molecule import count_functions, molecule, require_functional

SPARE_ROOTS = 2  # so that the iterative solver does not miss a low one


class PyscfTddft(StateMethod):
    """Dipoles between and of excited states are not computed, and are NaN."""

    program: Literal["pyscf"] = "pyscf"
    method: Literal["tddft", "tda"]
    basis: Name
    functional: Name

    offers: ClassVar = frozenset({"gradients", "dipoles"})

    def check(self, numbers: Array, charge: int) -> None:
        if not {1} <= self.served.blocks.keys() <= {1, 3}:
            raise InputError(
                f"{self.method} gives S0, more singlets and triplets, not {self.served}."
            )
        super().check(numbers, charge)
        occupied = (int(numbers.sum()) - charge) // 2
        excitations = occupied * (count_functions(numbers, charge, self.basis) - occupied)
        if excitations < max((self.states[0] - 1, *self.states[1:])):
            raise InputError(f"{self.basis} has too few excitations for {self.served}.")
        require_functional(self.functional)

    def compute(self, job: Job) -> dict[str, Array]:
        mol = molecule(job.numbers, job.positions, job.charge, self.basis)
        field = mol.RHF() if self.functional == "hf" else mol.RKS(xc=self.functional)
        if not field.run(conv_tol=1e-10, max_cycle=200, chkfile=None).converged:
            raise CalculationError("the SCF did not converge")
        labels = self.blank_labels(len(job.numbers))
        labels["energies"] += field.e_tot * units.Hartree
        if "gradients" in labels:
            labels["gradients"][0] = field.nuc_grad_method().kernel()
        if "dipoles" in labels:
            labels["dipoles"][self.served.same_spin] = np.nan
            labels["dipoles"][0, 0] = field.dip_moment(unit="AU", verbose=0) * units.Bohr
        for multiplicity, block in self.served.blocks.items():
            if excited := list(range(max(block.start, 1), block.stop)):
                self._excite(labels, field, excited, singlet=multiplicity == 1)
        if "gradients" in labels:
            labels["gradients"] *= units.Hartree / units.Bohr
        return labels

    def _excite(
        self, labels: dict[str, Array], field: Any, states: list[int], singlet: bool
    ) -> None:
        from pyscf import tdscf

        count = len(states)
        response = (tdscf.TDA if self.method == "tda" else tdscf.TDDFT)(field)
        # PySCF would pass over a root below this silently, and give the next in its place.
        response.positive_eig_threshold = -np.inf if self.method == "tda" else 1e-8
        response.run(singlet=singlet, nstates=count + SPARE_ROOTS)
        if len(response.e) < count or not np.all(response.converged[:count]):
            raise CalculationError(f"{self.method} did not converge")
        if singlet and response.e[0] <= 0:
            raise CalculationError("an excited singlet lies below the reference determinant")
        labels["energies"][states] += response.e[:count] * units.Hartree
        if "gradients" in labels:
            gradients = response.nuc_grad_method()
            labels["gradients"][states] = [gradients.kernel(state=k + 1) for k in range(count)]
        if "dipoles" in labels and singlet:
            moments = -response.transition_dipole()[:count] * units.Bohr
            labels["dipoles"][0, states] = labels["dipoles"][states, 0] = moments
