"""A data set as the tensors that the loss compares a network with."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from ase_excited.core.arrays import Array
from ase_excited.core.dataset import Dataset
from ase_excited.core.geometry import pair_distances
from ase_excited.core.spin import norm_factors, vectors_from_socs
from ase_excited.core.states import States

PER_ATOM = ("gradients", "scaled_nacs")
CLEAR_COSINE = 0.9


@cache
def packed_pairs(states: States, quantity: str) -> tuple[Array, ...]:
    """The pairs of states (i, j), i ≤ j, that a quantity has rows for."""
    if quantity in ("energies", "gradients"):
        return (np.arange(len(states)),) * 2
    if quantity == "scaled_nacs":
        return states.pairs
    return np.nonzero(np.triu(states.same_spin if quantity == "dipoles" else norm_factors(states)))


@dataclass(eq=False)
class Targets:
    """Labels as (F, rows, components), zero where they are not `known`.

    Rows follow `packed_pairs`. Per-atom components run (3, N). Energies lack their offset and
    dipoles the part of the total charge; SOCs are vectors, and "soc_norms" their lengths.

    levels     (K,) the starting energies of the basis states, without the offset
    emphasis   per quantity, how much to scale its loss for the labels that are missing
    sign_sets  the couplings that share their state signs
    """

    states: States
    positions: Tensor
    labels: dict[str, Tensor]
    known: dict[str, Tensor]
    levels: Tensor
    emphasis: dict[str, float]
    sign_sets: list[list[str]]

    def __len__(self) -> int:
        return len(self.positions)

    def batch(self, frames: Tensor | slice, order: Array | None = None) -> "Targets":
        """Some frames, with their atoms in another `order`, and the quantities that they have."""
        known = {name: mask[frames] for name, mask in self.known.items()}
        labels = {
            name: values[frames]
            for name, values in self.labels.items()
            if name == "energies" or known[name].any()
        }
        positions = self.positions[frames]
        if order is not None:
            positions = positions[:, order]
            columns = (order + len(order) * np.arange(3)[:, None]).ravel()
            labels |= {name: labels[name][..., columns] for name in labels.keys() & PER_ATOM}
        return replace(self, positions=positions, labels=labels, known=known)


def packed_labels(data: Dataset, offset: float) -> dict[str, Array]:
    """Every label of `data` in the shapes of `Targets`, with NaN for the unknown."""
    states, labels = data.states, data.labels
    packed = {"energies": labels.energies[..., None] - offset}
    if labels.gradients is not None:
        packed["gradients"] = labels.gradients.mT
    if labels.scaled_nacs is not None:
        packed["scaled_nacs"] = labels.scaled_nacs[:, *states.pairs].mT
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
    return {
        name: values.reshape(*values.shape[:2], -1)
        for name, values in packed.items()
        if np.isfinite(values).any()
    }


def make_targets(
    data: Dataset, packed: dict[str, Array], levels: Array, sign_sets: list[list[str]]
) -> Targets:
    known = {name: np.isfinite(values).all(2, keepdims=True) for name, values in packed.items()}
    labels = {name: np.where(known[name], values, 0) for name, values in packed.items()}
    return Targets(
        data.states,
        torch.tensor(data.positions, dtype=torch.float64),
        {name: torch.tensor(values, dtype=torch.float32) for name, values in labels.items()},
        {name: torch.tensor(mask) for name, mask in known.items()},
        torch.tensor(levels, dtype=torch.float32),
        # Rare labels count more each, but not so much more that a few frames rule the fit.
        {name: float(max(mask.mean(), 0.01) ** -0.5) for name, mask in known.items()},
        sign_sets,
    )


def sign_sets(data: Dataset) -> list[list[str]]:
    """The couplings that share state signs: all, unless the NACs' signs are their own.

    NAC · transition dipole does not depend on shared signs, so it then agrees between
    neighbouring geometries. With unrelated signs it flips at random.
    """
    together = [["scaled_nacs", "dipoles", "socs"]]
    nacs, dipoles = data.labels.scaled_nacs, data.labels.dipoles
    if nacs is None or dipoles is None:
        return together
    pairs = data.states.pairs
    products = np.vecdot(nacs[:, *pairs], dipoles[:, *pairs, None])
    frames = np.flatnonzero(np.isfinite(products).all(2).any(1))
    frames = frames[:: len(frames) // 2000 + 1]
    if len(frames) < 10:
        return together
    products, places = np.nan_to_num(products[frames]), 1 / pair_distances(data.positions[frames])
    products /= np.linalg.norm(products, axis=2, keepdims=True) + 1e-30
    cosines = np.vecdot(products, products[KDTree(places).query(places, 2)[1][:, 1]])
    if (cosines < -CLEAR_COSINE).sum() <= 0.1 * (cosines > CLEAR_COSINE).sum():
        return together
    return [["scaled_nacs"], ["dipoles", "socs"]]
