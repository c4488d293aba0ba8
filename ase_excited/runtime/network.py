"""Serving the default network, and the matrices of every network."""

from typing import Any

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.runtime.graphs import Graphs, Runner
from ase_excited.runtime.hamiltonian import Matrices
from ase_excited.runtime.learned import Learned
from ase_excited.runtime.model_file import ModelFile


class NetworkHamiltonian(Learned):
    """`runner` stands in for the file's graphs. Dipoles lack the part of `centred_charge`."""

    def __init__(self, model: ModelFile, runner: Runner | None = None) -> None:
        super().__init__(model)
        self.runner, self.centred_charge = runner or Graphs(model), self.charge
        self.has_jacobian = "jacobian" in model.graphs

    def outputs(self, positions: Array) -> Matrices:
        return NetworkMatrices(self, {"positions": np.ascontiguousarray(positions, float)})


class NetworkMatrices(Matrices):
    """The graphs keep members before frames, and components before atoms."""

    def __init__(self, hamiltonian: NetworkHamiltonian, inputs: dict[Any, Any]) -> None:
        self._hamiltonian, self._values = hamiltonian, inputs
        self.potential = self._matrix("potential") + hamiltonian.offsets

    def _run(self, name: str) -> Array:
        return self._hamiltonian.runner.run(name, self._values)

    def _matrix(self, name: str) -> Array:
        flat = self._run(name).swapaxes(0, 1)
        return flat.reshape(*flat.shape[:2], *self._hamiltonian.offsets.shape, *flat.shape[3:])

    def pullback(self, cotangents: Array) -> Array:
        flat = cotangents.reshape(*cotangents.shape[:3], -1).swapaxes(0, 1)
        self._values["cotangents"] = np.ascontiguousarray(flat, np.float32)
        return np.ascontiguousarray(self._run("pullback").transpose(1, 0, 2, 4, 3), float)

    def jacobian(self) -> Array | None:
        if not self._hamiltonian.has_jacobian:
            return None
        slopes = self._run("jacobian")
        slopes = slopes.reshape(*slopes.shape[:2], 3, -1, *self.potential.shape[2:])
        return np.ascontiguousarray(slopes.transpose(1, 0, 4, 5, 3, 2), float)

    def residual(self) -> Array:
        return np.ascontiguousarray(self._run("residual").transpose(1, 0, 2, 4, 3))

    def dipoles(self) -> Array:
        learned, charge = self._matrix("dipoles"), self._hamiltonian.centred_charge
        if not charge:
            return learned
        positions = self._values["positions"]
        of_charge = np.add.reduce(positions, 1) * (charge / positions.shape[1])
        return learned + np.eye(learned.shape[2])[..., None] * of_charge[:, None, None, None]

    def soc_vectors(self) -> Array:
        return self._matrix("socs")
