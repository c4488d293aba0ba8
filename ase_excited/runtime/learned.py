"""What all trained families share: the description in their file, and their kind of head."""

from abc import abstractmethod

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.states import States
from ase_excited.runtime.diagonal import Diagonal
from ase_excited.runtime.domain import Domain
from ase_excited.runtime.hamiltonian import Hamiltonian, Matrices
from ase_excited.runtime.members import ALWAYS_SERVED
from ase_excited.runtime.model_file import ModelFile


class Learned(Hamiltonian):
    """The description's "couplings" is "hamiltonian", or else one of the routes of `Diagonal`."""

    def __init__(self, model: ModelFile) -> None:
        description, arrays = model.description, model.arrays
        numbers, self.couplings = np.array(description["numbers"]), description["couplings"]
        super().__init__(
            states=States(description["states"]),
            basis=States(description["basis"]),
            numbers=numbers,
            charge=description["charge"],
            n_members=description["members"],
            quantities=ALWAYS_SERVED | model.graphs.keys() & {"dipoles", "socs"},
            has_residual="residual" in model.graphs or self.couplings != "hamiltonian",
            free_signs=self.couplings == "hessian",
            thresholds=description["thresholds"],
            calibration=description["calibration"],
            seen=arrays.get("seen"),
            about=description["about"],
        )
        self.basis.indices_of(self.states)
        if "bonds" in arrays:
            self.domain = Domain(numbers, arrays["bonds"], arrays["shortest"], arrays["longest"])
        # Total energies do not fit float32, so their offsets are added last.
        self.offsets = np.diag(arrays["levels"])

    @abstractmethod
    def outputs(self, positions: Array) -> Matrices:
        """The matrices as the model gives them."""

    def at(self, positions: Array) -> Matrices:
        if self.couplings == "hamiltonian":
            return self.outputs(positions)
        return Diagonal(self, self.outputs, positions, self.couplings)
