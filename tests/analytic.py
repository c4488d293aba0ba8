"""Exact models of our own, to test against and to label training data with."""

import numpy as np
from ase import Atoms

from ase_excited.core.geometry import atom_pairs, pair_distances
from ase_excited.core.states import States
from ase_excited.runtime.committee import Committee
from ase_excited.runtime.hamiltonian import Hamiltonian, Matrices

OFFSET = -2.0e6  # eV; large on purpose
REFERENCE = np.array([[0.0, 0.0, 0.0], [1.2, 0.0, 0.0], [-0.5, 1.3, 0.0]])


def cone_molecule(positions=REFERENCE):
    return Atoms("CNO", positions)


class Cone(Hamiltonian):
    """Two singlets of a bent CNO that meet at `REFERENCE`, in a harmonic well.

    With x and y the changes of the C-N and C-O distances, V11 - V22 = 2 slope (x - shift) and
    V12 = coupling (y - side). Each entry of `shifts` and `sides` makes one member.
    """

    def __init__(self, shifts=(0.0,), sides=(0.0,), slope=2.0, coupling=1.0, stiffness=20.0):
        two = States([2])
        numbers = cone_molecule().numbers
        super().__init__(states=two, basis=two, numbers=numbers, charge=0, n_members=len(shifts))
        self.centres = np.c_[shifts, sides, np.zeros(len(shifts))]
        self.linear = np.array(
            [np.diag([slope, -slope]), [[0, coupling], [coupling, 0]], np.zeros((2, 2))]
        )
        self.stiffness = stiffness

    def at(self, positions):
        return _ConeMatrices(self, positions)


class _ConeMatrices(Matrices):
    def __init__(self, cone, positions):
        distances = pair_distances(positions)
        stretch = distances - pair_distances(REFERENCE)
        well = OFFSET + cone.stiffness * (stretch**2).sum(-1) / 2
        self.potential = well[:, None, None, None] * np.eye(2) + np.einsum(
            "fmp,pab->fmab", stretch[:, None] - cone.centres, cone.linear
        )
        first, second = atom_pairs(3)
        units = (positions[:, first] - positions[:, second]) / distances[..., None]
        jacobian = np.einsum("pn,fpx->fpnx", np.eye(3)[first] - np.eye(3)[second], units)
        slopes = cone.linear + cone.stiffness * stretch[..., None, None] * np.eye(2)
        self.slopes = np.einsum("fpab,fpnx->fabnx", slopes, jacobian)

    def pullback(self, cotangents):
        return np.einsum("fmrab,fabnx->fmrnx", cotangents, self.slopes)


def cone(**settings):
    return Committee([Cone(**settings)])
