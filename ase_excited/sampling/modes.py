"""Harmonic normal modes, from a provider's Hessian or from a frequency calculation's file."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from ase import Atoms, units
from ase.data import atomic_masses, atomic_masses_common

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.core.provider import Batch, Memory, Provider, Request, select_frames
from ase_excited.io.molden import read_molden
from ase_excited.runtime.predict import require_answered
from ase_excited.sampling.molecule import (
    HBAR,
    bare_copy,
    require_free_molecule,
    state_index,
    with_masses,
)

STEP = 0.003  # Å, of the central differences
LOWEST_WAVENUMBER = 10.0  # cm⁻¹; softer modes are skipped
LINEAR = 0.01  # the ratio of the radii of gyration below which a molecule is linear
NOTICEABLE_MISFIT, WORST_MISFIT = 0.003, 0.1  # overlaps between modes that should be orthogonal


@dataclass(eq=False)
class NormalModes:
    """K vibrations about `atoms`, with its masses.

    energies  (K,)       ħω in eV, ascending
    vectors   (K, N, 3)  orthonormal in mass-weighted coordinates, free of rigid motion
    """

    atoms: Atoms
    energies: Array
    vectors: Array

    @property
    def wavenumbers(self) -> Array:
        """In cm⁻¹."""
        return self.energies / units.invcm

    @property
    def displacements(self) -> Array:
        """The move, (K, N, 3) in Å, for one unit of each dimensionless coordinate Q."""
        scale = HBAR / np.sqrt(self.energies[:, None] * self.atoms.get_masses())
        return self.vectors * scale[..., None]


def normal_modes(provider: Provider, atoms: Atoms, state: int | str | None = None) -> NormalModes:
    """The modes of `state` (by default the lowest) at `atoms`, which should be its minimum."""
    require_free_molecule(atoms)
    row, centre = state_index(provider, atoms, state), Batch.from_atoms([atoms])
    _, memory = provider.evaluate(centre, Request())
    return modes_from_hessian(atoms, hessian_of(provider, centre, memory, row))


def hessian_of(provider: Provider, centre: Batch, memory: Memory, state: int) -> Array:
    """(3N, 3N) in eV/Å², at the one geometry of `centre`, whose `memory` is given."""
    size = centre.positions.size
    shifts = STEP * np.eye(size).reshape(size, -1, 3)
    prediction, _ = provider.evaluate(
        replace(centre, positions=centre.positions + np.concatenate([shifts, -shifts])),
        Request(frozenset({"gradients"}), np.array([state])),
        select_frames(memory, np.zeros(2 * size, int)),
    )
    require_answered(prediction)
    assert prediction.mean.gradients is not None
    ahead, behind = prediction.mean.gradients[:, state].reshape(2, size, size)
    return (ahead - behind + (ahead - behind).T) / (4 * STEP)


def modes_from_hessian(atoms: Atoms, hessian: Array) -> NormalModes:
    """The 3N - 6 modes (linear: 3N - 5) of a Hessian, (3N, 3N) in eV/Å²; refuses a saddle."""
    roots = np.sqrt(atoms.get_masses()).repeat(3)
    _, internal = _rigid_and_internal(atoms.positions, atoms.get_masses())
    weighted = (hessian + hessian.T) / (2 * np.outer(roots, roots))
    squares, columns = np.linalg.eigh(internal @ weighted @ internal.T)
    energies = np.copysign(HBAR * np.sqrt(np.abs(squares)), squares)
    if energies.min(initial=0) < -LOWEST_WAVENUMBER * units.invcm:
        raise InputError(
            f"The geometry is no minimum: it has a frequency of {-energies[0] / units.invcm:.0f}i "
            "cm⁻¹. Distort it a little, out of any symmetry, and relax it again."
        )
    kept = energies >= LOWEST_WAVENUMBER * units.invcm
    vectors = (columns.T @ internal)[kept]
    # LAPACK's signs can differ between machines. Fixed irrational weights avoid ties.
    vectors *= np.copysign(1, vectors @ np.sqrt(np.arange(len(roots)) + np.pi))[:, None]
    return NormalModes(bare_copy(atoms), energies[kept], vectors.reshape(-1, len(atoms), 3))


def modes_from_molden(path: str | Path, masses: Mapping[int, float] | None = None) -> NormalModes:
    """The modes in a Molden file, with `masses` (atom -> u) in place of the usual isotopes.

    The file states neither its masses nor whether its vectors are mass-weighted. The reading
    under which they are orthogonal is taken; the Hessian that it implies then gets `masses`.
    """
    atoms, energies, vectors = read_molden(path)
    usual = []
    for table in (atomic_masses_common, atomic_masses):
        usual.append(atoms.copy())
        usual[-1].set_masses(table[atoms.numbers])
    readings = [
        (*_vibrations(candidate, vectors * candidate.get_masses()[:, None] ** power), candidate)
        for candidate in usual + [with_masses(each, masses) for each in usual]
        for power in (0.5, 0.0)
    ]
    misfit, kept, rows, atoms = min(readings, key=lambda reading: round(reading[0], 3))
    if misfit > WORST_MISFIT:
        raise InputError(
            f"{path} does not hold one orthogonal vector for each vibration. Write all modes, "
            "with more decimals; if they are for other isotopes, give those masses."
        )
    if misfit > NOTICEABLE_MISFIT:
        warnings.warn(
            f"The modes in {path} overlap by up to {misfit:.3f}, as if printed with few decimals; "
            "they were made orthogonal.",
            stacklevel=2,
        )
    _, internal = _rigid_and_internal(atoms.positions, atoms.get_masses())
    left, _, right = np.linalg.svd(rows @ internal.T)
    cartesian = left @ right @ internal * np.sqrt(atoms.get_masses()).repeat(3)
    hessian = cartesian.T * (energies[kept] * np.abs(energies[kept]) / HBAR**2) @ cartesian
    return modes_from_hessian(with_masses(atoms, masses), hessian)


def _vibrations(atoms: Atoms, weighted: Array) -> tuple[float, Array, Array]:
    """How far from orthonormal the vibrations among `weighted` are, their mask, and them."""
    rigid, internal = _rigid_and_internal(atoms.positions, atoms.get_masses())
    rows = weighted.reshape(len(weighted), -1)
    rows = rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-30)
    kept = ((rows @ internal.T) ** 2).sum(1) > 0.5
    if kept.sum() != len(internal):
        return np.inf, kept, rows
    together = np.concatenate([rows[kept], rigid])
    return np.abs(together @ together.T - np.eye(len(together))).max(), kept, rows[kept]


def _rigid_and_internal(positions: Array, masses: Array) -> tuple[Array, Array]:
    """Orthonormal rows, mass-weighted, that span the rigid motions and all the others."""
    roots = np.sqrt(masses)[:, None]
    arms = positions - masses @ positions / masses.sum()
    shifts = np.eye(3)[:, None] * roots / np.linalg.norm(roots)
    turns = np.cross(np.eye(3)[:, None], arms) * roots
    turns /= max(float(np.linalg.norm(turns.reshape(3, -1), 2)), 1e-30)
    _, sizes, rows = np.linalg.svd(np.concatenate([shifts, turns]).reshape(6, -1))
    rank = np.count_nonzero(sizes > LINEAR)
    return rows[:rank], rows[rank:]
