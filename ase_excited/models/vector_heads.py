"""Matrices of vectors: learned coefficients times bond directions and their cross products."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from ase_excited.core.arrays import Array
from ase_excited.core.spin import norm_factors
from ase_excited.core.states import States
from ase_excited.models.descriptors import Descriptors, product_action
from ase_excited.models.stack import constant
from ase_excited.models.symmetry import Element

RESIDUAL_UNIT = 0.2  # 1/Å per unit of output: about the size of the coupling


def pair_signs(groups: Sequence[Sequence[Element]], pairs: tuple[Array, ...]) -> Array:
    """Per member and group element, the character of each pair of basis states, (M, G, P)."""
    signs = np.array([[element.signs for element in group] for group in groups], float)
    return signs[..., pairs[0]] * signs[..., pairs[1]]


def molecular_pairs(basis: States, axial: bool) -> tuple[Array, Array]:
    """The pairs a ≤ b that have a dipole or, if `axial`, an SOC vector."""
    first, second = np.nonzero(np.triu(norm_factors(basis) > 0 if axial else basis.same_spin))
    return first, second


def unpacking(pairs: tuple[Array, ...], size: int, mirror: int) -> Array:
    """The (P, K²) matrix that fills a symmetric (`mirror` 1) or antisymmetric (-1) matrix."""
    table = np.zeros((len(pairs[0]), size, size))
    table[np.arange(len(table)), pairs[1], pairs[0]] = mirror
    table[np.arange(len(table)), pairs[0], pairs[1]] = 1
    return table.reshape(len(table), size**2)


class VectorHead(nn.Module):
    """For each pair of basis states, a group-averaged sum over *slots*.

    A slot is one of the descriptors' vectors; in a per-atom head it also belongs to one atom.
    """

    slot_vectors: Tensor
    sources: Tensor
    signs: Tensor

    def __init__(
        self,
        descriptors: Descriptors,
        groups: Sequence[Sequence[Element]],
        width: int,
        pairs: tuple[Array, ...],
        slots: list[tuple[int, int]],
        axial: bool = False,
    ) -> None:
        """`slots` lists (vector, atom), with atom -1 for a property of the whole molecule."""
        super().__init__()
        group = groups[0]
        vector_images, vector_signs = product_action(descriptors.vectors, group)
        place = {slot: index for index, slot in enumerate(slots)}
        sources = np.empty((len(group), len(slots)), int)
        slot_signs = np.empty(sources.shape)
        for g, element in enumerate(group):
            for index, (vector, atom) in enumerate(slots):
                image = place[vector_images[g, vector], element.order[atom] if atom >= 0 else -1]
                sources[g, image] = g * len(slots) + index
                slot_signs[g, image] = vector_signs[g, vector] * (1 if axial else element.parity)
        self.shape = (len(group), len(slots), len(pairs[0]))
        signs = slot_signs[:, :, None] * pair_signs(groups, pairs)[:, :, None] / len(group)
        constant(self, "slot_vectors", np.array([vector for vector, _ in slots]))
        constant(self, "sources", sources.ravel())
        constant(self, "signs", signs.reshape(len(groups), 1, len(group), -1))
        n_outputs = len(slots) * len(pairs[0])
        self.weight = nn.Parameter(torch.zeros(len(groups), width, n_outputs))
        self.bias = nn.Parameter(torch.zeros(len(groups), 1, n_outputs))

    def coefficients(self, hidden: Tensor) -> Tensor:
        """From the last layer, (M, F G, W), to (M, F, P, slots)."""
        n_elements, n_slots, n_pairs = self.shape
        n_members = len(self.weight)
        raw = hidden @ self.weight.to(hidden.dtype) + self.bias.to(hidden.dtype)
        raw = raw.reshape(n_members, -1, n_elements * n_slots, n_pairs)
        moved = raw.index_select(2, self.sources).reshape(n_members, -1, *self.signs.shape[2:])
        summed = (moved * self.signs.to(hidden.dtype)).sum(2).to(self.bias.dtype)
        return summed.reshape(n_members, -1, n_slots, n_pairs).transpose(2, 3)


class ResidualHead(VectorHead):
    """The residual coupling A: one vector per atom, for each pair of one multiplicity."""

    owners: Tensor

    def __init__(
        self,
        descriptors: Descriptors,
        groups: Sequence[Sequence[Element]],
        width: int,
        basis: States,
    ) -> None:
        # An atom gets its bonds and the cross products they are part of. One with a single bond
        # also gets its neighbour's bonds, or it could not move sideways within a plane.
        atoms = [atom for bond in descriptors.bonds for atom in bond]
        slots = set()
        for index, product in enumerate(descriptors.vectors):
            touched = {atom for pair in product for atom in pair}
            if len(product) == 1:
                near = {a for bond in descriptors.bonds if touched & set(bond) for a in bond}
                owners = touched | {atom for atom in near if atoms.count(atom) == 1}
            else:
                apex = set(product[0]) & set(product[1])
                owners = apex | {atom for atom in touched if atoms.count(atom) <= 2}
            slots |= {(index, atom) for atom in owners}
        ordered = sorted(slots)
        super().__init__(descriptors, groups, width, basis.pairs, ordered)
        constant(
            self, "owners", np.eye(max(atoms) + 1)[[atom for _, atom in ordered]] * RESIDUAL_UNIT
        )

    def forward(self, hidden: Tensor, vectors: Tensor) -> Tensor:
        """(M, F, P, 3, N), in 1/Å."""
        own = vectors.index_select(2, self.slot_vectors)
        return (self.coefficients(hidden)[:, :, :, None] * own[:, None]) @ self.owners


class MolecularHead(VectorHead):
    """Dipoles (polar, symmetric in the states) or SOC vectors (axial, antisymmetric)."""

    unpack: Tensor
    unit: Tensor

    def __init__(
        self,
        descriptors: Descriptors,
        groups: Sequence[Sequence[Element]],
        width: int,
        basis: States,
        axial: bool,
    ) -> None:
        pairs = molecular_pairs(basis, axial)
        slots = [(vector, -1) for vector in range(len(descriptors.vectors))]
        super().__init__(descriptors, groups, width, pairs, slots, axial)
        constant(self, "unpack", unpacking(pairs, len(basis), -1 if axial else 1).T)
        self.register_buffer("unit", torch.ones(()))

    def forward(self, hidden: Tensor, vectors: Tensor) -> Tensor:
        """(M, F, K², 3), in e·Å or eV."""
        return self.unpack @ (self.coefficients(hidden) @ (vectors.transpose(1, 2) * self.unit))
