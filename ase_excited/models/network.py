"""The default model: a quasi-diabatic Hamiltonian from a symmetry-averaged network.

All members and all group elements go through each layer as one matrix product. Derivatives are
written out as matrix products too, which trains and serves faster than autograd.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ase_excited.core.arrays import Array
from ase_excited.core.states import States
from ase_excited.models.descriptors import Descriptors, Geometry, constant
from ase_excited.models.symmetry import Element, closure
from ase_excited.models.vector_heads import MolecularHead, ResidualHead, pair_signs, unpacking


@dataclass(frozen=True, eq=False)
class Architecture:
    """All that is needed to build a `Network` whose weights can then be loaded.

    bonds       a mask over the pairs of atoms
    generators  per member, the generators of its group; members differ in the signs only
    heads       some of "residual", "dipoles" and "socs"
    """

    numbers: Array
    bonds: Array
    basis: States
    generators: tuple[tuple[Element, ...], ...]
    widths: tuple[int, ...]
    heads: tuple[str, ...]


class Trunk(NamedTuple):
    """`potential` (M, F, K²) in eV, without the offset, and what the other outputs reuse."""

    potential: Tensor
    geometry: Geometry
    hidden: Tensor
    slopes: list[Tensor]
    weights: list[Tensor]


class Network(nn.Module):
    """V(x) = mean over g of D(g) f(g x) D(g), with heads for the vector-valued matrices."""

    fold_index: Tensor
    fold_signs: Tensor
    potential_signs: Tensor
    unpack: Tensor

    def __init__(self, architecture: Architecture, seed: int = 0) -> None:
        super().__init__()
        random = torch.Generator().manual_seed(seed)
        self.architecture = architecture
        basis, widths = architecture.basis, architecture.widths
        groups = [closure(generators) for generators in architecture.generators]
        self.group = groups[0]
        self.n_members, self.n_elements = len(groups), len(self.group)
        self.descriptors = Descriptors(architecture.numbers, architecture.bonds)

        # Transforming the features is the same as transforming the first layer's rows.
        index, signs = self.descriptors.action(self.group)
        sources = index.argsort(1)
        constant(self, "fold_index", sources.T.ravel())
        constant(self, "fold_signs", np.take_along_axis(signs, sources, 1).T.reshape(-1, 1))
        pairs = np.nonzero(np.triu(basis.same_spin))
        constant(self, "potential_signs", pair_signs(groups, pairs)[:, None] / self.n_elements)
        constant(self, "unpack", unpacking(pairs, len(basis), 1))

        sizes = (self.descriptors.n_features, *widths, len(pairs[0]))
        self.weights = nn.ParameterList(
            torch.randn(self.n_members, *shape, generator=random) / shape[0] ** 0.5
            for shape in pairwise(sizes)
        )
        self.biases = nn.ParameterList(torch.zeros(self.n_members, 1, size) for size in sizes[1:])
        self.weights[-1].data *= 0.1
        common = (self.descriptors, groups, widths[-1], basis)
        self.heads = nn.ModuleDict(
            {
                name: ResidualHead(*common)
                if name == "residual"
                else MolecularHead(*common, axial=name == "socs")
                for name in architecture.heads
            }
        )
        if "socs" in self.heads:
            # A norm has no slope at zero, so SOCs that learn from norms must start away from it.
            nn.init.normal_(self.heads["socs"].get_parameter("bias"), std=0.1, generator=random)

    def forward(self, positions: Tensor, coarse: bool = False) -> Trunk:
        """`positions` is (F, N, 3), in Å. With `coarse` the layers work in bfloat16."""
        geometry = self.descriptors(positions)
        n_members, n_features, width = self.weights[0].shape
        folded = self.weights[0].index_select(1, self.fold_index) * self.fold_signs
        precision = torch.bfloat16 if coarse else folded.dtype
        weights = [folded.reshape(n_members, n_features, -1), *self.weights[1:]]
        weights = [weight.to(precision) for weight in weights]
        values = (geometry.features.to(precision) @ weights[0]).reshape(n_members, -1, width)
        slopes = []
        for weight, bias in zip(weights[1:], self.biases, strict=False):
            values = values + bias.to(precision)
            gate = torch.sigmoid(values)
            hidden = values * gate
            slopes.append(gate + hidden * (1 - gate))
            values = hidden @ weight
        packed = (values + self.biases[-1]).reshape(n_members, -1, *self.potential_signs.shape[2:])
        potential = (packed * self.potential_signs).sum(2) @ self.unpack
        return Trunk(potential, geometry, hidden, slopes, weights)

    def pullback(self, trunk: Trunk, cotangents: Tensor) -> Tensor:
        """sum_ab cotangents_ab dV_ab/dR: (M, F, R, K²) to (M, F, R, 3, N), in eV/Å."""
        n_members, n_elements, n_rows = self.n_members, self.n_elements, cotangents.shape[2]
        rows = (cotangents @ self.unpack.T)[:, :, :, None] * self.potential_signs[:, None]
        rows = rows.to(trunk.hidden.dtype)
        for weight, slope in zip(trunk.weights[:0:-1], trunk.slopes[::-1], strict=True):
            size = n_elements * weight.shape[1]
            rows = rows.reshape(n_members, -1, weight.shape[2]) @ weight.transpose(1, 2)
            rows = rows.reshape(n_members, -1, n_rows, size) * slope.reshape(n_members, -1, 1, size)
        rows = rows.reshape(n_members, -1, size) @ trunk.weights[0].transpose(1, 2)
        rows = rows.reshape(n_members, -1, n_rows, self.descriptors.n_features)
        return self.descriptors.pullback(rows, trunk.geometry.slopes)

    def head(self, name: str, trunk: Trunk) -> Tensor:
        return self.heads[name](trunk.hidden, trunk.geometry.vectors)


def joined(networks: Sequence[Network]) -> Network:
    """One network with the members of all, which must differ in signs and weights only."""
    generators = tuple(g for network in networks for g in network.architecture.generators)
    whole = Network(replace(networks[0].architecture, generators=generators))
    stacked = {
        name: torch.cat([network.get_parameter(name) for network in networks])
        for name, _ in whole.named_parameters()
    }
    whole.load_state_dict(networks[0].state_dict() | stacked)
    return whole


def reordered(network: Network, members: Sequence[int]) -> Network:
    """A network with these members of `network`, in this order."""
    generators = tuple(network.architecture.generators[member] for member in members)
    picked = Network(replace(network.architecture, generators=generators))
    weights = {name: value[list(members)] for name, value in network.named_parameters()}
    picked.load_state_dict(network.state_dict() | weights)
    return picked
