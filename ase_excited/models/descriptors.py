"""What the network sees of a geometry, and the vectors that its outputs are built from.

Everything is a product of unit vectors along pairs of atoms: one (a direction), two (a cross
product) or three (a signed volume). A `Product` lists its pairs, so that the action of a symmetry
on it can be read off.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ase_excited.core.arrays import Array
from ase_excited.core.bonds import covalent_lengths
from ase_excited.core.geometry import atom_pairs, pair_table
from ase_excited.models.stack import constant
from ase_excited.models.symmetry import Element

FEATURE_SIZE = 0.5  # about the standard deviation of a distance feature; small keeps fits smooth

Pair = tuple[int, int]
Product = tuple[Pair, ...]


class Geometry(NamedTuple):
    """`features` (F, D); their `slopes` along the pair vectors, (F, 3, T); `vectors` (F, 3, B)."""

    features: Tensor
    slopes: Tensor
    vectors: Tensor


def transformed(product: Product, element: Element) -> tuple[Product, int]:
    """The product, and its sign, that equals `product` evaluated on the transformed geometry."""
    moved = [(element.order[a], element.order[b]) for a, b in product]
    pairs = [(min(pair), max(pair)) for pair in moved]
    flips = sum(a > b for a, b in moved) + sum(p > q for p, q in combinations(pairs, 2))
    return tuple(sorted(pairs)), (-1) ** flips * element.parity ** len(product)


def _bond_products(bonds: list[Pair]) -> tuple[list[Product], list[Product]]:
    """Cross products of bonds that meet; volumes of three bonds in a chain or at one atom."""
    crosses = [(p, q) for p, q in combinations(bonds, 2) if set(p) & set(q)]
    volumes = {
        tuple(sorted((p, q, r))) for p, q in crosses for r in bonds if len({*p, *q, *r}) == 4
    }
    return list(crosses), sorted(volumes)


class Descriptors(nn.Module):
    """Inverse distances of all pairs and signed volumes of bonded ones, standardised."""

    sides: Tensor
    cross_first: Tensor
    cross_second: Tensor
    bond_pairs: Tensor
    incidence: Tensor
    term_atoms: Tensor
    lengths: Tensor
    centre: Tensor
    scale: Tensor

    def __init__(self, numbers: Array, bonds: Array) -> None:
        super().__init__()
        n_atoms = len(numbers)
        first, second = atom_pairs(n_atoms)
        self.pairs: list[Pair] = list(zip(first.tolist(), second.tolist(), strict=True))
        self.bonds = [pair for pair, bonded in zip(self.pairs, bonds, strict=True) if bonded]
        crosses, self.volumes = _bond_products(self.bonds)
        self.vectors: list[Product] = [*((bond,) for bond in self.bonds), *crosses]
        self.n_features = len(self.pairs) + len(self.volumes)

        def pair_indices(products: list[Product], place: int) -> Array:
            return np.array([pair_table(n_atoms)[product[place]] for product in products], int)

        sides = [pair_indices(self.volumes, place) for place in range(3)]
        incidence = np.eye(n_atoms)[first] - np.eye(n_atoms)[second]
        constant(self, "sides", np.concatenate(sides))
        constant(self, "bond_pairs", np.flatnonzero(bonds))
        constant(self, "cross_first", pair_indices(crosses, 0))
        constant(self, "cross_second", pair_indices(crosses, 1))
        constant(self, "incidence", incidence.T)
        constant(self, "term_atoms", np.concatenate([incidence, *(incidence[s] for s in sides)]))
        constant(self, "lengths", covalent_lengths(numbers))
        self.register_buffer("centre", torch.zeros(self.n_features))
        self.register_buffer("scale", torch.ones(self.n_features))

    def forward(self, positions: Tensor) -> Geometry:
        """`positions` is (F, N, 3) in float64, so that a far origin costs no digits."""
        between = (positions.transpose(1, 2) @ self.incidence.double()).to(self.lengths.dtype)
        inverse = (between * between).sum(1, keepdim=True).rsqrt()
        units = between * inverse
        closeness = self.lengths * inverse
        features, slopes = [closeness], [-closeness * inverse * units]
        vectors = [units.index_select(2, self.bond_pairs)]
        if len(self.cross_first):
            one, other = (units.index_select(2, i) for i in (self.cross_first, self.cross_second))
            vectors.append(_cross(one, other))
        if self.volumes:
            sides = units.index_select(2, self.sides)
            count = len(self.volumes)
            following = torch.cat([sides, sides], 2)
            normals = _cross(
                following[..., count : 4 * count], following[..., 2 * count : 5 * count]
            )
            volumes = (sides * normals).sum(1, keepdim=True)
            inverse = inverse.index_select(2, self.sides)
            features.append(volumes[..., :count])
            slopes.append((normals - volumes * sides) * inverse)
        standardised = (torch.cat(features, 2)[:, 0] - self.centre) * self.scale
        return Geometry(standardised, torch.cat(slopes, 2), torch.cat(vectors, 2))

    def pullback(self, rows: Tensor, slopes: Tensor) -> Tensor:
        """Derivatives by the features, (M, F, R, D), to those by position, (M, F, R, 3, N)."""
        rows = rows * self.scale
        if self.volumes:
            of_volumes = rows[..., len(self.pairs) :]
            rows = torch.cat([rows, of_volumes, of_volumes], 3)
        return (rows[:, :, :, None] * slopes[:, None]) @ self.term_atoms

    def action(self, group: Sequence[Element]) -> tuple[Array, Array]:
        """Indices and signs, (G, D): feature d of g x is sign[g, d] * feature[index[g, d]] of x."""
        products = [*((pair,) for pair in self.pairs), *self.volumes]
        index, signs = product_action(products, group)
        signs[:, : len(self.pairs)] = 1
        return index, signs

    @torch.no_grad()
    def standardise(self, positions: Tensor, group: Sequence[Element]) -> None:
        """Fit the centre and scale, which the symmetries of `group` must leave as they are."""
        index, signs = self.action(group)
        raw = self(positions).features.double() / self.scale + self.centre
        centre = (raw.mean(0)[index] * torch.tensor(signs)).mean(0)
        variance = ((raw**2).mean(0)[index].mean(0) - centre**2).clamp_min(0)
        spreads = variance[: len(self.pairs)].sqrt().clamp_min(1e-3)
        common = spreads.square().mean().sqrt()
        self.centre.copy_(centre)
        # A stiff distance is scaled up less than in full, or the fit would be rough along it.
        self.scale[: len(self.pairs)] = FEATURE_SIZE / (spreads**0.75 * common**0.25)


def product_action(products: Sequence[Product], group: Sequence[Element]) -> tuple[Array, Array]:
    """Per element and product, the index and the sign of its `transformed` product."""
    place = {product: index for index, product in enumerate(products)}
    images = [[transformed(product, element) for product in products] for element in group]
    index = np.array([[place[image] for image, _ in row] for row in images])
    return index, np.array([[sign for _, sign in row] for row in images], float)


def _cross(one: Tensor, other: Tensor) -> Tensor:
    """Along axis 1, from slices: the exporter's own version gathers element by element."""
    one, other = torch.cat([one, one], 1), torch.cat([other, other], 1)
    return one[:, 1:4] * other[:, 2:5] - one[:, 2:5] * other[:, 1:4]
