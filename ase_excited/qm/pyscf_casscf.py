"""SA-CASSCF energies, gradients, NACs and dipoles from PySCF."""

from itertools import combinations, combinations_with_replacement
from typing import Any, ClassVar, Literal

import numpy as np
from ase import units

from ase_excited.core.arrays import Array
from ase_excited.qm.active_space import Casscf, overlap_power, require_one_space
from ase_excited.qm.method import CalculationError, Job
from ase_excited.qm.pyscf_molecule import count_functions, molecule

SPIN_PENALTY = 0.5  # hartree per unit of <S²>
SPIN_TOLERANCE = 0.01
# With PySCF's own limits on the orbital step, it stalls short of this gradient.
CONVERGENCE = {
    "conv_tol": 1e-9,
    "conv_tol_grad": 2e-5,
    "max_cycle_macro": 150,
    "ah_lindep": 1e-18,
    "ah_conv_tol": 1e-16,
    "ah_start_tol": 1e-3,
}


class PyscfCasscf(Casscf):
    program: Literal["pyscf"] = "pyscf"

    offers: ClassVar = frozenset({"gradients", "nacs", "dipoles"})

    def check(self, numbers: Array, charge: int) -> None:
        super().check(numbers, charge)
        self.require_room(numbers, charge, count_functions(numbers, charge, self.basis))

    def compute(self, job: Job) -> dict[str, Array]:
        from pyscf.scf.hf import RHF

        mol = molecule(job.numbers, job.positions, job.charge, self.basis)
        field = RHF(mol)  # only for its integrals; PySCF's NACs fail on a radical's ROHF
        overlap, active = field.get_ovlp(), self.active(job.numbers, job.charge)
        lowest, *others = self.served.blocks
        if (guess := job.guess.get(f"orbitals{lowest}")) is None:
            orbitals = mol.RHF().run(chkfile=None).mo_coeff
            for pair in self.swaps(job.numbers, job.charge):
                orbitals[:, pair] = orbitals[:, pair[::-1]]
        else:
            orbitals = overlap_power(overlap, -0.5) @ guess
        solved = [self.solve(field, orbitals, lowest)]
        solved += [self.solve(field, solved[0].mo_coeff, multiplicity) for multiplicity in others]
        found = [overlap_power(overlap, 0.5) @ one.mo_coeff for one in solved]
        require_one_space(
            None if guess is None else guess[:, active], *(one[:, active] for one in found)
        )
        labels = self.blank_labels(len(job.numbers)) | {f"guess.orbitals{lowest}": found[0]}
        for one, block in zip(solved, self.served.blocks.values(), strict=True):
            _fill(labels, one, block)
        return labels

    def solve(self, field: Any, orbitals: Array, multiplicity: int) -> Any:
        """The converged states of one multiplicity, with their spin checked."""
        from pyscf import mcscf

        beta = (self.active_electrons - multiplicity + 1) // 2
        count, square = self.states[multiplicity - 1], (multiplicity**2 - 1) / 4
        solver = mcscf.CASSCF(field, self.active_orbitals, (self.active_electrons - beta, beta))
        solver.fix_spin_(SPIN_PENALTY, square)
        exact = solver.fcisolver.set(conv_tol=1e-12)
        if count > 1:
            solver = solver.state_average_([1 / count] * count)
        solver.run(orbitals, chkfile=None, **CONVERGENCE)
        if not solver.converged:
            raise CalculationError(f"CASSCF did not converge for multiplicity {multiplicity}")
        for vector in solver.ci if count > 1 else [solver.ci]:
            found = exact.spin_square(vector, solver.ncas, solver.nelecas)[0]
            if abs(found - square) > SPIN_TOLERANCE:
                raise CalculationError(
                    f"a state of multiplicity {multiplicity} has <S²> = {found:.3f}, not {square:g}"
                )
        return solver


def _fill(labels: dict[str, Array], solved: Any, block: slice) -> None:
    """Write one multiplicity's part of each of `labels`."""
    count = block.stop - block.start
    labels["energies"][block] = np.array(solved.e_states if count > 1 else solved.e_tot)
    labels["energies"][block] *= units.Hartree
    if "gradients" in labels:
        for k in range(count):
            gradient = (
                _response(solved.nuc_grad_method(), k) if count > 1 else solved.Gradients().kernel()
            )
            labels["gradients"][block][k] = gradient * units.Hartree / units.Bohr
    if "nacs" in labels:
        for i, j in combinations(range(count), 2):
            # PySCF returns <i|d/dR j> for (i, j), although its docstring says the reverse.
            nac = _response(solved.nac_method(), (i, j)) / units.Bohr
            labels["nacs"][block, block][i, j], labels["nacs"][block, block][j, i] = nac, -nac
    if "dipoles" in labels:
        labels["dipoles"][block, block] = _dipoles(solved, solved.ci if count > 1 else [solved.ci])


def _response(derivative: Any, state: int | tuple[int, int]) -> Array:
    derivative.conv_rtol, derivative.conv_atol, derivative.max_cycle = 1e-5, 1e-7, 200
    values = derivative.kernel(state=state)
    if not derivative.converged:
        raise CalculationError(f"the response equations did not converge for root {state}")
    return values


def _dipoles(solved: Any, vectors: list[Array]) -> Array:
    """(S, S, 3) in e·Å, about the origin."""
    from pyscf.fci.direct_spin1 import trans_rdm1

    mol, orbitals = solved.mol, solved.mo_coeff[:, : solved.ncore + solved.ncas]
    moments, core = orbitals.T @ mol.intor("int1e_r") @ orbitals, solved.ncore
    fixed = mol.atom_charges() @ mol.atom_coords() - 2 * moments[:, :core, :core].trace(0, 1, 2)
    dipoles = np.empty((len(vectors), len(vectors), 3))
    for i, j in combinations_with_replacement(range(len(vectors)), 2):
        density = trans_rdm1(vectors[i], vectors[j], solved.ncas, solved.nelecas)
        own = (moments[:, core:, core:] * density).sum((1, 2))
        dipoles[i, j] = dipoles[j, i] = (i == j) * fixed - own
    return dipoles * units.Bohr
