"""The group that the network is averaged over: swaps of like atoms, and inversion.

An element turns a geometry x into parity * x[order]. Each basis state is even or odd under it,
which lets couplings between states of different symmetry change sign as they should.
"""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.bonds import matching_orders

MAX_AUTOMORPHISMS = 2000  # more than these are not looked at


class Element(NamedTuple):
    """`order` has N entries; `signs` has one character per basis state."""

    order: tuple[int, ...]
    parity: int
    signs: tuple[int, ...] = ()

    def then(self, other: "Element") -> "Element":
        return Element(
            tuple(self.order[atom] for atom in other.order),
            self.parity * other.parity,
            tuple(one * two for one, two in zip(self.signs, other.signs, strict=True)),
        )


def closure(generators: Sequence[Element], limit: int = 1024) -> list[Element]:
    """The group of `generators`, in an order that their signs do not affect; cut past `limit`."""
    group = [generators[0].then(generators[0])]  # generators are their own inverses
    for element in group:
        for generator in generators:
            if len(group) <= limit and (product := element.then(generator)) not in group:
                group.append(product)
    return group


def automorphisms(numbers: Array, bonds: Array) -> Array:
    """The orders of atoms, (A, N), that leave the bond graph as it is."""
    orders = islice(matching_orders(numbers, bonds, numbers, bonds), MAX_AUTOMORPHISMS)
    return np.unique(list(orders), axis=0)


def choose_generators(numbers: Array, orders: Array, max_size: int) -> list[Element]:
    """Inversion, and swaps from `orders` that span a group of up to `max_size` elements.

    Threefold axes are left out: signs cannot describe them, and averaging over one without
    signs would erase a Jahn-Teller cone. Swaps that move the most weight come first.
    """
    identity = np.arange(len(numbers))
    swaps = [order for order in orders if (order[order] == identity).all()]
    swaps.sort(key=lambda order: (-numbers[order != identity].clip(2).sum(), order.tolist()))
    generators = [Element(tuple(identity.tolist()), -1)]
    size = 2
    for order in swaps:
        larger = [*generators, Element(tuple(order.tolist()), 1)]
        new_size = len(closure(larger, max_size))
        if size < new_size <= max_size and new_size.bit_count() == 1:
            generators, size = larger, new_size
    return generators


def signs_are_consistent(generators: Sequence[Element]) -> bool:
    """Whether the signs respect the relations between the generators."""
    group = closure(generators)
    return len({(element.order, element.parity) for element in group}) == len(group)
