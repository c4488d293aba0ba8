"""Bonds, angles and dihedrals, named by two, three or four atoms that count from 0."""

from collections.abc import Sequence

import numpy as np
from ase.geometry import get_angles, get_dihedrals

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError


def require_coordinate(atoms: Sequence[int], n_atoms: int) -> None:
    if not 2 <= len(set(atoms)) == len(atoms) <= 4 or not set(atoms) <= set(range(n_atoms)):
        raise InputError(
            f"{'-'.join(map(str, atoms))} is no bond, angle or dihedral: name two, three or four "
            f"different atoms from 0 to {n_atoms - 1}."
        )


def measure(positions: Array, atoms: Sequence[int]) -> Array:
    """(F,) for `positions`, (F, N, 3): Å for a bond, else degrees; a dihedral is -180 to 180."""
    require_coordinate(atoms, positions.shape[1])
    links = np.diff(positions[:, list(atoms)], axis=1).swapaxes(0, 1)
    if len(atoms) == 2:
        return np.linalg.norm(links[0], axis=1)
    try:
        if len(atoms) == 3:
            return get_angles(-links[0], links[1])
        return 180 - (180 - get_dihedrals(*links)) % 360
    except ZeroDivisionError:
        raise InputError(
            f"{'-'.join(map(str, atoms))} is undefined where its atoms are in line: choose others."
        ) from None
