"""The geometries that a trained model knows: its bond graph and its range of distances."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.bonds import covalent_lengths, order_by_bonds
from ase_excited.core.geometry import atom_pairs, pair_distances, pair_table


def fingerprints(positions: Array) -> Array:
    """Four numbers per frame that neither moving the molecule nor reordering its atoms changes."""
    parts = np.array_split(positions, len(positions) * positions.shape[1] ** 2 // 10**6 + 1)
    waves = np.array([1, 2, 3, 5])[:, None]
    sums = [np.cos(pair_distances(part)[:, None] * waves).sum(2) for part in parts]
    return np.concatenate(sums) / max(1, len(atom_pairs(positions.shape[1])[0]))


def atoms_reordered(values: Array, orders: Array) -> Array:
    """(F, ..., N, 3) with each frame's atom k taken from its atom `orders[frame, k]`."""
    return np.moveaxis(values[np.arange(len(orders))[:, None], ..., orders, :], 1, -2)


@dataclass(eq=False)
class Domain:
    """In the model's order of atoms; `bonds`, `shortest` and `longest` run over `atom_pairs`.

    An *order* is (N,): the model's atom k is the caller's atom order[k].
    """

    numbers: Array
    bonds: Array
    shortest: Array
    longest: Array

    @cached_property
    def _bond_test(self) -> tuple[Array, Array, Array]:
        bonds_first = np.argsort(~self.bonds, kind="stable")
        return bonds_first, covalent_lengths(self.numbers)[bonds_first], self.bonds.sum()

    def orders(self, numbers: Array, distances: Array) -> tuple[Array, list[int]]:
        """The order of each frame, (F, N), and the frames for which there is none.

        The bond graph decides. Where it is not the model's, the given order stays if its
        elements match.
        """
        orders = np.arange(len(numbers))[None].repeat(len(distances), 0)
        same_elements = (numbers == self.numbers).all()
        doubtful = range(len(distances))
        if same_elements:
            bonds_first, lengths, n_bonds = self._bond_test
            stretch = distances.take(bonds_first, 1) / lengths
            others = stretch[:, n_bonds:].min(1, initial=np.inf)
            doubtful = (stretch[:, :n_bonds].max(1) > others).nonzero()[0].tolist()
        unmapped = []
        for frame in doubtful:
            order = order_by_bonds(self.numbers, self.bonds, numbers, distances[frame])
            if order is not None:
                orders[frame] = order
            elif not same_elements:
                unmapped.append(frame)
        return orders, unmapped

    def outside(self, distances: Array, orders: Array | None) -> dict[int, str]:
        """Per frame that leaves the training range, the worst distance, in the caller's atoms."""
        first, second = atom_pairs(len(self.numbers))
        if orders is not None:
            pairs = pair_table(len(self.numbers))[orders[:, first], orders[:, second]]
            distances = np.take_along_axis(distances, pairs, 1)
        excess = np.maximum(self.shortest / distances, distances / self.longest)
        reasons = {}
        for frame in (excess.max(1) > 1).nonzero()[0].tolist():
            pair = excess[frame].argmax()
            atoms = [first[pair], second[pair]]
            one, other = sorted(atoms if orders is None else orders[frame, atoms])
            reasons[frame] = (
                f"atoms {one} and {other} are {distances[frame, pair]:.2f} Å apart, outside the "
                f"training range of {self.shortest[pair]:.2f} to {self.longest[pair]:.2f} Å"
            )
        return reasons
