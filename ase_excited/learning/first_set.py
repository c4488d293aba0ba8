"""The geometries that a study labels before it has any model."""

import numpy as np
from ase import Atoms

from ase_excited.core.arrays import Array
from ase_excited.core.bonds import covalent_lengths
from ase_excited.core.geometry import atom_pairs, pair_distances
from ase_excited.dynamics.starts import Start
from ase_excited.sampling.modes import NormalModes, modes_from_hessian
from ase_excited.sampling.wigner import wigner

BOND_STIFFNESS = 35.0  # eV/Å², at the covalent length; it falls with the sixth power
LEAST_STIFFNESS = 3.0  # eV/Å², for twists and for moves out of a plane
WARM_K = 600.0


def rough_modes(atoms: Atoms) -> NormalModes:
    """Of springs between all atoms.

    A reference Hessian would cost 6N labels at nearly one point. Wigner widths go with the fourth
    root of the stiffness, so a rough one serves until a committee can supply its own.
    """
    first, second = atom_pairs(len(atoms))
    distances, identity = pair_distances(atoms.positions), np.eye(len(atoms))
    directions = (atoms.positions[first] - atoms.positions[second]) / distances[:, None]
    stretches = (identity[first] - identity[second])[..., None] * directions[:, None]
    stretches = stretches.reshape(len(distances), -1)
    springs = BOND_STIFFNESS * (covalent_lengths(atoms.numbers) / distances) ** 6
    hessian = stretches.T * springs @ stretches + LEAST_STIFFNESS * np.eye(3 * len(atoms))
    return modes_from_hessian(atoms, hessian)


def first_positions(start: Start, count: int, seed: int) -> Array:
    """(count, N, 3). The first is the user's own geometry, which sets the active space."""
    if isinstance(start, Atoms | NormalModes):
        modes = rough_modes(start) if isinstance(start, Atoms) else start
        frames = [modes.atoms]
    else:
        modes, frames = rough_modes(start[0]), list(start[:count])
    frames += wigner(modes, count, WARM_K, seed)
    return np.array([atoms.positions for atoms in frames[:count]])
