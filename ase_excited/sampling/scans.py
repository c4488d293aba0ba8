"""Series of geometries along normal modes, or along a bond, angle or dihedral."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from ase import Atoms

from ase_excited.core.bonds import find_bonds
from ase_excited.core.errors import InputError
from ase_excited.core.geometry import atom_pairs, pair_distances
from ase_excited.core.provider import Provider
from ase_excited.sampling.coordinates import measure
from ase_excited.sampling.modes import NormalModes
from ase_excited.sampling.molecule import bare_copy, require_count, require_free_molecule
from ase_excited.sampling.optimize import minimum

_HELD = {2: "bonds", 3: "angles_deg", 4: "dihedrals_deg"}


def mode_scan(modes: NormalModes, chosen: Sequence[int], values: Sequence[float]) -> list[Atoms]:
    """The grid on which each `chosen` mode takes the dimensionless `values`, in `info["q"]`.

    Modes count from 0, the softest. The classical turning point of the ground state is at 1.
    """
    if not chosen or not set(chosen) <= set(range(len(modes.energies))):
        raise InputError(f"There are modes 0 to {len(modes.energies) - 1}, not {list(chosen)}.")
    require_count("The size of the scan", len(values) ** len(chosen))
    if not np.isfinite(values).all():
        raise InputError("The values of a scan must be finite.")
    frames, moves = [], modes.displacements[list(chosen)]
    for point in product(values, repeat=len(chosen)):
        atoms = modes.atoms.copy()
        atoms.positions += np.tensordot(point, moves, 1)
        atoms.info |= {"modes": np.array(chosen), "q": np.array(point)}
        frames.append(atoms)
    return frames


def coordinate_scan(
    atoms: Atoms,
    coordinate: Sequence[int],
    values: Sequence[float],
    relax_on: Provider | None = None,
    state: int | str | None = None,
) -> list[Atoms]:
    """Geometries at which a bond (Å), angle or dihedral (degrees) takes `values`.

    The last atom moves with all that hangs on it, and for a dihedral all beyond the axis. With
    `relax_on`, the rest then relaxes on `state`. Each value is in `info["coordinate"]`.
    """
    from ase.constraints import FixInternals

    require_free_molecule(atoms)
    measure(atoms.positions[None], coordinate)
    require_count("The size of the scan", len(values))
    low, high = {2: (0, np.inf), 3: (0, 180), 4: (-np.inf, np.inf)}[len(coordinate)]
    if not all(low < value < high for value in values):
        raise InputError(f"The values of this scan must lie between {low} and {high}, exclusive.")
    mask, frames, current = _moving_side(atoms, coordinate), [], bare_copy(atoms)
    for value in map(float, values):
        current = current.copy()
        if len(coordinate) == 2:
            current.set_distance(*coordinate, value, fix=0, mask=mask)
        else:
            setter = current.set_angle if len(coordinate) == 3 else current.set_dihedral
            setter(*coordinate, value, mask=mask)
        if relax_on is not None:
            current.set_constraint(FixInternals(**{_HELD[len(coordinate)]: [[value, coordinate]]}))
            relaxed = minimum(relax_on, current, state, fmax=0.01)
            current = relaxed.atoms
            current.info["converged"] = relaxed.converged
        current.info["coordinate"] = value
        frames.append(current)
    return frames


def _moving_side(atoms: Atoms, coordinate: Sequence[int]) -> list[bool]:
    """A mask of the atoms that move; within a ring, only the coordinate's last atom."""
    import networkx as nx

    bonds = find_bonds(atoms.numbers, pair_distances(atoms.positions))
    graph = nx.Graph(np.transpose(atom_pairs(len(atoms)))[bonds].tolist())
    fixed, pivot = coordinate[:2] if len(coordinate) == 2 else coordinate[1:3]
    graph.remove_edges_from([(fixed, pivot)])
    side = nx.node_connected_component(graph, pivot) | {coordinate[-1]}
    if side & {fixed, coordinate[0]}:
        side = {coordinate[-1]}
    return [atom in side for atom in range(len(atoms))]
