"""Bond graphs: which atoms are bonded, and which orders of atoms describe the same molecule."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from ase.data import covalent_radii

from ase_excited.core.arrays import Array
from ase_excited.core.geometry import atom_pairs, pair_distances

BOND_STRETCH = 1.3  # a bond is shorter than this many times the sum of covalent radii


def covalent_lengths(numbers: Array) -> Array:
    """The sum of covalent radii for each of the `atom_pairs`, in Å."""
    first, second = atom_pairs(len(numbers))
    return covalent_radii[numbers[first]] + covalent_radii[numbers[second]]


def find_bonds(numbers: Array, distances: Array) -> Array:
    """A mask over the `atom_pairs`. Separate fragments are joined where they are closest."""
    from scipy.sparse.csgraph import minimum_spanning_tree

    stretch = np.zeros((len(numbers),) * 2)
    pairs = atom_pairs(len(numbers))
    stretch[pairs] = distances / covalent_lengths(numbers)
    tree = minimum_spanning_tree(stretch).toarray()
    return (stretch[pairs] < BOND_STRETCH) | ((tree + tree.T)[pairs] > 0)


def graph_hashes(numbers: Array, positions: Array) -> Array:
    """A number per frame, (F,), that conformers of a molecule share in any order of atoms."""

    def mixed(values: Array) -> Array:
        values = (values ^ values >> 31) * np.uint64(0x9E3779B97F4A7C15)
        return values ^ values >> 29

    hashes, lengths = [], BOND_STRETCH * covalent_lengths(numbers)
    for part in np.array_split(positions, len(positions) * len(lengths) // 10**5 + 1):
        bonds = np.zeros((len(part), len(numbers), len(numbers)), np.uint64)
        bonds[:, *atom_pairs(len(numbers))] = pair_distances(part) < lengths
        colours = mixed(numbers.astype(np.uint64))[:, None]
        for _ in range(4):
            colours = mixed(mixed(colours) + (bonds + bonds.mT) @ colours)
        hashes.append(colours.sum((1, 2)))
    return np.concatenate(hashes)


def matching_orders(
    numbers: Array, bonds: Array, other_numbers: Array, other_bonds: Array
) -> Iterator[Array]:
    """Every order (N,) that makes the other molecule the first: atom k is other atom order[k].

    Bonds are masks over the `atom_pairs`. Given one molecule twice, these are its symmetries.
    """
    import networkx as nx

    graphs = []
    for elements, mask in ((numbers, bonds), (other_numbers, other_bonds)):
        graph = nx.Graph()
        graph.add_nodes_from((atom, {"Z": z}) for atom, z in enumerate(elements.tolist()))
        graph.add_edges_from(np.transpose(atom_pairs(len(elements)))[mask].tolist())
        graphs.append(graph)
    for match in nx.vf2pp_all_isomorphisms(graphs[0], graphs[1], node_label="Z"):
        yield np.array([match[atom] for atom in range(len(numbers))])


def order_by_bonds(
    numbers: Array, bonds: Array, other_numbers: Array, other_distances: Array
) -> Array | None:
    """One of the `matching_orders` for a geometry, or None if it has another bond graph.

    Its bonds are taken to be its shortest pairs, as many as `bonds` has, so that a stretched
    bond still counts.
    """
    stretch = other_distances / covalent_lengths(other_numbers)
    other_bonds = np.sort(np.argsort(stretch)[: np.count_nonzero(bonds)])
    graphs = (numbers, np.flatnonzero(bonds), other_numbers, other_bonds)
    return _first_order(*(tuple(part.tolist()) for part in graphs))


@lru_cache(maxsize=1024)
def _first_order(*graphs: tuple[int, ...]) -> Array | None:
    return next(matching_orders(*(np.array(part) for part in graphs)), None)
