"""The default model: a quasi-diabatic Hamiltonian from a symmetry-averaged network.

All members and all group elements go through each layer as one matrix product. Derivatives are
written out as matrix products too, which trains and serves faster than autograd.
"""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from ase_excited.core.arrays import Array
from ase_excited.core.states import States
from ase_excited.models.descriptors import Descriptors, Geometry
from ase_excited.models.stack import Picks, Stack, constant, readout_mask, towers
from ase_excited.models.symmetry import Element, closure
from ase_excited.models.vector_heads import MolecularHead, ResidualHead, pair_signs, unpacking

ROWS_PER_COORDINATE = 1.5  # past this, the whole Jacobian is cheaper than the rows one by one


@dataclass(frozen=True, eq=False)
class Architecture:
    """All that is needed to build a `Network` whose weights can then be loaded.

    bonds       a mask over the pairs of atoms
    generators  per member, the generators of its group; members differ in the signs only
    heads       some of "residual", "dipoles" and "socs"
    towers      1, or the number of states to give each a network of its own
    """

    numbers: Array
    bonds: Array
    basis: States
    generators: tuple[tuple[Element, ...], ...]
    widths: tuple[int, ...]
    heads: tuple[str, ...]
    towers: int


class Trunk(NamedTuple):
    """`potential` (M, F, K²) in eV, without the offset, and what the other outputs reuse."""

    potential: Tensor
    geometry: Geometry
    hidden: Tensor
    slopes: list[Tensor]
    weights: list[Tensor]


class Network(Stack):
    """V(x) = mean over g of D(g) f(g x) D(g), with heads for the vector-valued matrices."""

    fold_index: Tensor
    fold_signs: Tensor
    potential_signs: Tensor
    unpack: Tensor

    def __init__(self, architecture: Architecture, seed: int = 0) -> None:
        super().__init__()
        random = torch.Generator().manual_seed(seed)
        self.architecture, self.vector_heads = architecture, architecture.heads
        self.basis = architecture.basis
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
        self.matrices = {f"weights.{layer}" for layer in range(len(widths))}
        masks = [towers(shape, architecture.towers) for shape in pairwise(widths)]
        for layer, mask in enumerate(
            [*masks, readout_mask(widths[-1], pairs, architecture.towers)]
        ):
            constant(self, f"mask{layer}", mask)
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

    def inputs(self, numbers: Array, positions: Array, cells: Array | None) -> dict[str, Array]:
        return {"positions": positions}

    def forward(self, inputs: dict[str, Tensor], coarse: bool = False) -> Trunk:
        geometry = self.descriptors(inputs["positions"])
        n_members, n_features, width = self.weights[0].shape
        folded = self.weights[0].index_select(1, self.fold_index) * self.fold_signs
        precision = torch.bfloat16 if coarse else folded.dtype
        weights = [folded.reshape(n_members, n_features, -1), *self.weights[1:]]
        if self.architecture.towers > 1:
            weights[1:] = [w * self.get_buffer(f"mask{k}") for k, w in enumerate(weights[1:])]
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
        n_atoms = len(self.architecture.numbers)
        if cotangents.shape[2] > ROWS_PER_COORDINATE * 3 * n_atoms:
            return (cotangents @ self.jacobian(trunk).mT).unflatten(3, (3, n_atoms))
        return self.backward_rows(trunk, cotangents)

    def backward_rows(self, trunk: Trunk, cotangents: Tensor) -> Tensor:
        """The `pullback`, at the cost of one pass through the layers per row."""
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

    def jacobian(self, trunk: Trunk) -> Tensor:
        """dV/dR, (M, F, 3 N, K²) with components before atoms, at one pass per coordinate."""
        n_members, n_features = self.n_members, self.descriptors.n_features
        n_rows = 3 * len(self.architecture.numbers)
        identity = torch.eye(n_features, device=self.unpack.device)[None, None]
        rows = self.descriptors.pullback(identity, trunk.geometry.slopes)[0].flatten(2)
        rows = rows.mT.reshape(-1, n_features).to(trunk.hidden.dtype) @ trunk.weights[0]
        for weight, slope in zip(trunk.weights[1:], trunk.slopes, strict=True):
            size = self.n_elements * weight.shape[1]
            rows = rows.reshape(n_members, -1, n_rows, size) * slope.reshape(n_members, -1, 1, size)
            rows = rows.reshape(n_members, -1, weight.shape[1]) @ weight
        packed = rows.reshape(n_members, -1, *self.potential_signs.shape[2:]) * self.potential_signs
        return (packed.sum(2) @ self.unpack).reshape(n_members, -1, n_rows, len(self.basis) ** 2)

    @property
    def has_many_states(self) -> bool:
        """Whether the `jacobian` is worth a graph. Pairs with spare states need no rows."""
        n_coordinates = 3 * len(self.architecture.numbers)
        return len(self.basis.pairs[0]) > 2 * ROWS_PER_COORDINATE * n_coordinates

    def head(self, name: str, trunk: Trunk) -> Tensor:
        return self.heads[name](trunk.hidden, trunk.geometry.vectors)

    def described(self) -> dict[str, Any]:
        architecture = self.architecture
        return {
            "family": "descriptors",
            "numbers": architecture.numbers.tolist(),
            "basis": architecture.basis.counts,
            "members": self.n_members,
            "generators": [[g._asdict() for g in member] for member in architecture.generators],
            "widths": architecture.widths,
            "heads": architecture.heads,
            "towers": architecture.towers,
        }

    def blank(self, picks: Picks) -> Stack:
        generators = tuple(cast(Network, one).architecture.generators[k] for one, k in picks)
        return Network(replace(self.architecture, generators=generators))
