"""A model for mudslide's surface hopping. It fills private fields, so the version is pinned."""

import warnings
from collections.abc import Sequence
from copy import copy
from typing import Any, Self

import numpy as np
from ase import Atoms, units
from mudslide.models.electronics import ElectronicModel_

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError, UntrustedGeometryWarning
from ase_excited.core.provider import Batch, Memory, Request
from ase_excited.runtime.committee import Committee
from ase_excited.runtime.loading import ModelSource, load
from ase_excited.runtime.predict import require_answered

_REQUEST = Request.of("gradients", "nacs")
_FORCE = units.Hartree / units.Bohr


class MudslideModel(ElectronicModel_):
    """The states of one multiplicity, by default the lowest, in mudslide's atomic units.

    `atoms` gives the elements, masses and charge, and as `start`, (3N,) in bohr, the positions.
    `prediction` is the committee's whole answer at the last geometry, in eV and Å.
    """

    def __init__(
        self,
        model: ModelSource | Sequence[ModelSource] | Committee,
        atoms: Atoms,
        multiplicity: int | None = None,
    ) -> None:
        self.committee, self._batch = load(model), Batch.from_atoms([atoms])
        blocks = self.committee.states.blocks
        if multiplicity is not None and multiplicity not in blocks:
            raise InputError(f"None of {self.committee.states} has multiplicity {multiplicity}.")
        self._block = blocks[multiplicity or min(blocks)]
        super().__init__(
            nstates=self._block.stop - self._block.start,
            ndims=3,
            nparticles=len(atoms),
            atom_types=[symbol.lower() for symbol in atoms.symbols],
        )
        self.mass = atoms.get_masses().repeat(3) * (units._amu / units._me)
        self.start = atoms.positions.ravel() / units.Bohr

    def compute(
        self,
        X: Array,
        couplings: Any = None,
        gradients: Any = None,
        reference: Memory | None = None,
    ) -> None:
        """All gradients and couplings at `X`; signs continue from `reference`."""
        positions = np.reshape(X, (1, -1, 3)) * units.Bohr
        batch = Batch(self._batch.numbers, positions, self._batch.charge)
        prediction, self._reference = self.committee.evaluate(batch, _REQUEST, reference)
        require_answered(prediction)
        self.prediction = prediction[0]
        if prediction.doubts:
            # One fixed text, so that Python shows it once and not at every step.
            warnings.warn("A geometry is untrusted.", UntrustedGeometryWarning, stacklevel=2)
        mean, own, count = self.prediction.mean, self._block, self.nstates
        assert mean.gradients is not None and mean.nacs is not None and mean.scaled_nacs is not None
        self._position = np.array(X)
        self._hamiltonian = np.diag(mean.energies[own] / units.Hartree)
        self._force = -mean.gradients[own].reshape(count, -1) / _FORCE
        self._derivative_coupling = mean.nacs[own, own].reshape(count, count, -1) * units.Bohr
        self._force_matrix = -mean.scaled_nacs[own, own].reshape(count, count, -1) / _FORCE
        self._force_matrix[np.diag_indices(count)] = self._force
        self._forces_available = np.ones(count, bool)
        self._derivative_couplings_available = np.ones((count, count), bool)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # Nothing is changed in place, and a network's session cannot be copied.
        return copy(self)
