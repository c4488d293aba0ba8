"""Initial conditions from the Wigner distribution of harmonic vibrations."""

import warnings

import numpy as np
from ase import Atoms, units

from ase_excited.core.errors import InputError, UntrustedGeometryWarning
from ase_excited.core.provider import Provider
from ase_excited.sampling.modes import NormalModes, normal_modes
from ase_excited.sampling.molecule import HBAR, require_draw, require_free_molecule
from ase_excited.sampling.optimize import minimum


def ground_state_modes(provider: Provider, start: Atoms | NormalModes) -> NormalModes:
    """Relax a geometry on its lowest state and find the modes there. Modes pass through."""
    if isinstance(start, NormalModes):
        return start
    require_free_molecule(start)
    relaxed = minimum(provider, start)
    if not relaxed.converged:
        raise InputError("The geometry does not relax to a minimum: start closer to one.")
    if not relaxed.prediction.trusted:
        warnings.warn(
            f"The relaxed geometry is untrusted: {relaxed.prediction.doubts[0]}.",
            UntrustedGeometryWarning,
            stacklevel=2,
        )
    return normal_modes(provider, relaxed.atoms)


def wigner(
    modes: NormalModes, count: int, temperature_k: float = 0.0, seed: int = 0
) -> list[Atoms]:
    """`count` geometries with momenta. A larger count begins with the same ones.

    Each has its harmonic potential energy, in eV, in `info["harmonic_energy"]`.
    """
    require_draw(count, temperature_k, seed)
    with np.errstate(divide="ignore"):
        widths = np.sqrt(0.5 / np.tanh(modes.energies / (2 * units.kB * temperature_k)))
    draws = np.random.default_rng(seed).standard_normal((count, 2, len(widths))) * widths
    draws[:, 1] *= modes.energies / HBAR
    moves = modes.displacements.reshape(len(widths), modes.atoms.positions.size)
    samples = []
    for draw in draws:
        shift, velocities = (draw @ moves).reshape(2, -1, 3)
        atoms = modes.atoms.copy()
        atoms.positions += shift
        atoms.set_velocities(velocities)
        atoms.info["harmonic_energy"] = float(modes.energies @ draw[0] ** 2 / 2)
        samples.append(atoms)
    return samples
