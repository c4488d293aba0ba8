"""Serving SchNet and PaiNN, which take any molecule or cell of the elements that they know."""

from copy import copy

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.neighbours import edges, nearest_distances
from ase_excited.core.provider import Batch, Memory, Request
from ase_excited.runtime.graphs import MemberGraphs, Runner
from ase_excited.runtime.hamiltonian import Matrices
from ase_excited.runtime.members import Answer, formula, symbols
from ase_excited.runtime.model_file import ModelFile
from ase_excited.runtime.network import NetworkHamiltonian, NetworkMatrices


class AtomisticHamiltonian(NetworkHamiltonian):
    """The arrays of its file, with Z up to the heaviest element:

    element_energies  (Z, K) or (Z, 1), in eV: what each atom adds to the levels
    nearest           (Z, 2), in Å: the training range of the distance to an atom's neighbour
    undetermined      (U, Z): directions of composition on which the data fix no energy
    sizes             (2,): the fewest and the most atoms in the data
    """

    chunk_atoms, fewest_per_chunk = 64, 1

    def __init__(self, model: ModelFile, runner: Runner | None = None) -> None:
        super().__init__(model, runner or MemberGraphs(model))
        self.elements = np.array(model.description["elements"])
        self.cutoff, self._arrays = model.description["cutoff"], model.arrays
        if model.description["family"] == "spainn":
            self.centred_charge = None
        self.cell: Array | None = None

    def answer(
        self, batch: Batch, distances: Array | None, request: Request, previous: Memory | None
    ) -> Answer:
        own = copy(self)
        own.numbers, own.cell = batch.numbers, batch.cell
        per_atom = self._arrays["element_energies"][batch.numbers]
        own.offsets = self.offsets + np.eye(len(self.basis)) * per_atom.sum(0)
        answer = NetworkHamiltonian.answer(own, batch, distances, request, previous)
        answer.doubts = self._outside(batch)
        return answer

    def outputs(self, positions: Array) -> Matrices:
        numbers = self.numbers[None].repeat(len(positions), 0)
        cells = None if self.cell is None else self.cell[None].repeat(len(positions), 0)
        inputs = edges(numbers, positions, cells, self.cutoff)
        return NetworkMatrices(self, inputs | {"positions": np.ascontiguousarray(positions, float)})

    def _outside(self, batch: Batch) -> dict[int, str]:
        """Per frame that the training data do not cover, why not."""
        numbers, reasons = np.broadcast_to(batch.numbers, batch.positions.shape[:2]), {}
        if reason := self._unknown_system(numbers[0]):
            return dict.fromkeys(range(len(numbers)), reason)
        shortest, longest = np.moveaxis(self._arrays["nearest"][numbers], 2, 0)
        cells = None if batch.cell is None else batch.cell[None].repeat(len(numbers), 0)
        nearest = nearest_distances(batch.positions, cells, self.cutoff)
        excess = np.maximum(shortest / nearest, nearest / longest)
        for frame in (excess.max(1) > 1).nonzero()[0].tolist():
            at = frame, (atom := excess[frame].argmax())
            reasons[frame] = (
                f"atom {atom} is {'over ' * bool(nearest[at] == self.cutoff)}"
                f"{nearest[at]:.2f} Å from the next, outside the training range for "
                f"{symbols(numbers[frame])[atom]} of {shortest[at]:.2f} to {longest[at]:.2f} Å"
            )
        return reasons

    def _unknown_system(self, numbers: Array) -> str | None:
        undetermined, (fewest, most) = self._arrays["undetermined"], self._arrays["sizes"]
        if np.abs(undetermined[:, numbers].sum(1)).max(initial=0) > 1e-6:
            return f"the compositions in the training data fix no energy for {formula(numbers)}"
        # Each atom adds to every level, but an excitation energy does not grow with size.
        if len(self.states) > 1 and not fewest <= len(numbers) <= most:
            return f"it has {len(numbers)} atoms, and the training data {fewest} to {most}"
        return None
