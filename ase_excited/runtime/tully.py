"""Tully's three scattering models: two states along the x coordinate of one particle."""

from collections.abc import Callable

import numpy as np
from ase import Atoms, units

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.core.states import States
from ase_excited.runtime.committee import Committee
from ase_excited.runtime.hamiltonian import Hamiltonian, Matrices

ELECTRON_MASS = units._me / units._amu
MASS = 2000 * ELECTRON_MASS
ATOMIC_MOMENTUM = np.sqrt(ELECTRON_MASS * units.Hartree)

# From x in bohr to (V11, V22, V12) in hartree, and their slopes.
Elements = tuple[Array, Array, Array]
Curves = Callable[[Array], tuple[Elements, Elements]]


def _single_crossing(x: Array) -> tuple[Elements, Elements]:
    decay, coupling = np.exp(-1.6 * np.abs(x)), 0.005 * np.exp(-(x**2))
    level, slope = 0.01 * np.sign(x) * (1 - decay), 0.016 * decay
    return (level, -level, coupling), (slope, -slope, -2 * x * coupling)


def _dual_crossing(x: Array) -> tuple[Elements, Elements]:
    well, coupling = 0.1 * np.exp(-0.28 * x**2), 0.015 * np.exp(-0.06 * x**2)
    return (0 * x, 0.05 - well, coupling), (0 * x, 0.56 * x * well, -0.12 * x * coupling)


def _extended_coupling(x: Array) -> tuple[Elements, Elements]:
    decay, level = 0.1 * np.exp(-0.9 * np.abs(x)), np.full_like(x, 6e-4)
    return (level, -level, np.where(x < 0, decay, 0.2 - decay)), (0 * x, 0 * x, 0.9 * decay)


_MODELS = {1: _single_crossing, 2: _dual_crossing, 3: _extended_coupling}


class Scattering(Hamiltonian):
    """Any two diabatic `curves` of one hydrogen-like particle."""

    def __init__(self, curves: Curves) -> None:
        super().__init__(states=States([2]), basis=States([2]), numbers=np.array([1]))
        self.curves = curves

    def at(self, positions: Array) -> Matrices:
        return _CurveMatrices(*self.curves(positions[:, 0, 0] / units.Bohr))


class _CurveMatrices(Matrices):
    def __init__(self, values: Elements, slopes: Elements) -> None:
        layout = [[0, 2], [2, 1]]
        self.potential = np.stack(values, -1)[:, None, layout] * units.Hartree
        self._slopes = np.stack(slopes, -1)[:, None, None, layout] * units.Hartree / units.Bohr

    def pullback(self, cotangents: Array) -> Array:
        rows = np.zeros((*cotangents.shape[:3], 1, 3))
        rows[..., 0, 0] = (cotangents * self._slopes).sum((-2, -1))
        return rows


def tully(number: int) -> Committee:
    """Model 1 (single avoided crossing), 2 (dual crossing) or 3 (extended coupling)."""
    if number not in _MODELS:
        raise InputError(f"There is no Tully model {number!r}: choose 1, 2 or 3.")
    return Committee([Scattering(_MODELS[number])])


def particle(momentum: float, position: float = -10.0) -> Atoms:
    """The particle of 2000 electron masses; the arguments are in atomic units, as published."""
    return Atoms(
        "H",
        [[position * units.Bohr, 0, 0]],
        masses=[MASS],
        momenta=[[momentum * ATOMIC_MOMENTUM, 0, 0]],
    )
