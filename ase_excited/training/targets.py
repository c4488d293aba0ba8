"""Data sets as the tensors that the loss compares a network with."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
from torch import Tensor

from ase_excited.core.arrays import Array
from ase_excited.core.dataset import Dataset
from ase_excited.core.spin import norm_factors, vectors_from_socs
from ase_excited.core.states import States
from ase_excited.models.vector_heads import molecular_pairs

PER_ATOM = ("gradients", "scaled_nacs")
WINDOW_MARGIN = 0.5  # eV; a label this far below the window of levels is only an upper bound


@cache
def packed_pairs(states: States, quantity: str) -> tuple[Array, Array]:
    """The pairs of states (i, j), i ≤ j, that a quantity has rows for."""
    if quantity in ("energies", "gradients"):
        return (np.arange(len(states)),) * 2
    if quantity == "scaled_nacs":
        return states.pairs
    return molecular_pairs(states, axial=quantity != "dipoles")


@dataclass(eq=False)
class Targets:
    """Labels as (F, rows, components) or, per atom, (F, rows, 3, N); zero where not `known`.

    Rows follow `packed_pairs`. Energies lack their offset and dipoles the part of the total
    charge; SOCs are vectors, and "soc_norms" their lengths.

    numbers    (F, N), filled up with zeros for a smaller molecule
    cells      (F, 3, 3), as in `core.neighbours`
    known      (F, rows, 1)
    levels     (K,) the starting energies of the basis states, without the offset
    emphasis   per quantity, how much to scale its loss for the labels that are missing
    sign_sets  the couplings that share their state signs
    """

    states: States
    numbers: Array
    positions: Array
    cells: Array
    labels: dict[str, Tensor]
    known: dict[str, Tensor]
    levels: Tensor
    emphasis: dict[str, float]
    sign_sets: list[list[str]]

    def __len__(self) -> int:
        return len(self.positions)

    def batch(
        self, frames: Array, order: Array | None = None, device: str | None = None
    ) -> "Targets":
        """Some frames, with their atoms in another `order`, and the quantities that they have."""
        atoms = slice(np.count_nonzero(self.numbers[frames], 1).max()) if order is None else order
        known = {name: mask[frames].to(device) for name, mask in self.known.items()}
        labels = {
            name: (values[frames][..., atoms] if name in PER_ATOM else values[frames]).to(device)
            for name, values in self.labels.items()
            if name == "energies" or known[name].any()
        }
        return replace(
            self,
            numbers=self.numbers[frames][:, atoms],
            positions=self.positions[frames][:, atoms],
            cells=self.cells[frames],
            labels=labels,
            known=known,
            levels=self.levels.to(device),
        )


def packed_labels(datasets: Sequence[Dataset], offsets: Sequence[float]) -> dict[str, Array]:
    """Every label in the shapes of `Targets`, with NaN for the unknown; an offset per data set."""
    n_atoms = max(len(data.numbers) for data in datasets)
    parts = [_packed(*pair, n_atoms) for pair in zip(datasets, offsets, strict=True)]
    shapes = {name: values.shape[1:] for part in parts for name, values in part.items()}
    return {
        name: np.concatenate(
            [
                part[name] if name in part else np.full((len(part["energies"]), *shape), np.nan)
                for part in parts
            ]
        )
        for name, shape in shapes.items()
    }


def _packed(data: Dataset, offset: float, n_atoms: int) -> dict[str, Array]:
    states, labels, packed = data.states, data.labels, {}
    if labels.gradients is not None:
        packed["gradients"] = _filled_up(labels.gradients, n_atoms).mT
    if labels.scaled_nacs is not None:
        packed["scaled_nacs"] = _filled_up(labels.scaled_nacs[:, *states.pairs], n_atoms).mT
    if labels.dipoles is not None:
        first, second = packed_pairs(states, "dipoles")
        of_charge = (data.charge or 0) * data.positions.mean(1, keepdims=True)
        packed["dipoles"] = (
            labels.dipoles[:, first, second] - (first == second)[:, None] * of_charge
        )
    coupled = packed_pairs(states, "socs")
    if labels.socs is not None:
        packed["socs"] = vectors_from_socs(states, labels.socs)[:, *coupled]
    if data.soc_norms is not None:
        lengths = data.soc_norms[:, *coupled] / norm_factors(states)[coupled]
        if "socs" in packed:
            lengths[np.isfinite(packed["socs"]).all(2)] = np.nan
        packed["soc_norms"] = lengths[..., None]
    present = {name: rows for name, rows in packed.items() if _known(rows).any()}
    return {"energies": labels.energies[..., None] - offset} | present


def _filled_up(values: Array, n_atoms: int) -> Array:
    """(..., N, C) with rows of zeros for further atoms."""
    return np.pad(values, [*[(0, 0)] * (values.ndim - 2), (0, n_atoms - values.shape[-2]), (0, 0)])


def _known(packed: Array) -> Array:
    return np.isfinite(packed).all(tuple(range(2, packed.ndim)), keepdims=True)


def make_targets(
    datasets: Sequence[Dataset], packed: dict[str, Array], levels: Array, sign_sets: list[list[str]]
) -> Targets:
    n_atoms = max(len(data.numbers) for data in datasets)
    known = {name: _known(values) for name, values in packed.items()}
    numbers = [
        _filled_up(data.numbers[:, None], n_atoms).T.repeat(len(data), 0) for data in datasets
    ]
    return Targets(
        datasets[0].states,
        np.concatenate(numbers),
        np.concatenate([_filled_up(data.positions, n_atoms) for data in datasets]),
        np.concatenate([data.repeating_cell for data in datasets]),
        {name: torch.tensor(np.where(known[name], v, 0)).float() for name, v in packed.items()},
        {name: torch.tensor(mask.reshape(*mask.shape[:2], 1)) for name, mask in known.items()},
        torch.tensor(levels, dtype=torch.float32),
        # Rare labels count more each, but not so much more that a few frames rule the fit.
        {name: float(max(mask.mean(), 0.01) ** -0.5) for name, mask in known.items()},
        sign_sets,
    )
