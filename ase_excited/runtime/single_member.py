"""One member of a Hamiltonian, as a Hamiltonian."""

from dataclasses import fields

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.runtime.hamiltonian import Hamiltonian, Matrices


class SingleMember(Hamiltonian):
    """Members are evaluated as one stack, so this costs as much as all of them."""

    def __init__(self, whole: Hamiltonian, index: int) -> None:
        described = {field.name: getattr(whole, field.name) for field in fields(Hamiltonian)}
        super().__init__(**described | {"n_members": 1, "thresholds": {}, "calibration": {}})
        self._whole, self._index = whole, index

    def at(self, positions: Array) -> Matrices:
        return _OneOf(self._whole.at(positions), self._index)


class _OneOf(Matrices):
    def __init__(self, whole: Matrices, index: int) -> None:
        self._whole, self._member = whole, slice(index, index + 1)
        self.potential = whole.potential[:, self._member]

    def pullback(self, cotangents: Array) -> Array:
        for_all = np.repeat(cotangents, self._whole.potential.shape[1], 1)
        return self._whole.pullback(for_all)[:, self._member]

    def residual(self) -> Array:
        return self._whole.residual()[:, self._member]

    def dipoles(self) -> Array:
        return self._whole.dipoles()[:, self._member]

    def soc_vectors(self) -> Array:
        return self._whole.soc_vectors()[:, self._member]
