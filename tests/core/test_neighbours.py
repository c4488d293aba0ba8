import numpy as np
import pytest
from ase import Atoms
from ase.neighborlist import neighbor_list

from ase_excited.core.neighbours import neighbours


@pytest.mark.parametrize("pbc", [[0, 0, 0], [0, 1, 0], [1, 0, 1], [1, 1, 1]])
@pytest.mark.parametrize("cutoff", [1.5, 5.0])
def test_neighbours_are_those_that_ase_finds(pbc, cutoff, rng):
    cell = (2.5 * np.eye(3) + rng.uniform(-1, 1, (3, 3))) * np.c_[pbc]
    atoms = Atoms("H9", rng.uniform(-2, 2, (9, 3)) + 3 * cell.sum(0), cell=cell, pbc=pbc)
    found, expected = (
        np.unique(np.column_stack(lists).round(6), axis=0)
        for lists in (
            neighbours(atoms.positions, cell, cutoff),
            neighbor_list("ijD", atoms, cutoff),
        )
    )
    assert len(neighbours(atoms.positions, cell, cutoff)[0]) == len(expected) > 0
    np.testing.assert_allclose(found, expected, atol=2e-6)
