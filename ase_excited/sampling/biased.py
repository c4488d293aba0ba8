"""Metadynamics and umbrella sampling: Langevin runs that a bias drives away from a minimum.

The surface is any ASE calculator, or a provider's state. Frames carry no energies, so no bias can
find its way into labels.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.calculator import Calculator
from ase.calculators.mixing import SumCalculator
from ase.geometry import get_angles_derivatives, get_dihedrals_derivatives

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.sampling.coordinates import measure
from ase_excited.sampling.molecule import require_count, require_draw
from ase_excited.sampling.scans import coordinate_scan
from ase_excited.sampling.thermal import DAMPING_FS, langevin_frames, surface_of


class _Bias(Calculator):
    implemented_properties = ["energy", "forces"]  # noqa: RUF012

    def at(self, positions: Array) -> tuple[float, Array]:
        """The bias in eV and its gradient, (N, 3)."""
        raise NotImplementedError

    def calculate(self, atoms: Any = None, *arguments: Any, **options: Any) -> None:
        super().calculate(atoms, *arguments, **options)
        energy, gradient = self.at(atoms.positions)
        self.results = {"energy": energy, "forces": -gradient}


class Hills(_Bias):
    """The sum over stored frames of `height` exp(-`sharpness` RMSD²), in eV and 1/Å²."""

    def __init__(self, height: float, sharpness: float) -> None:
        super().__init__()
        self.height, self.sharpness = height, sharpness
        self.frames: list[Array] = []

    def add(self, positions: Array) -> None:
        self.frames.append(positions - positions.mean(0))
        self.reset()

    def at(self, positions: Array) -> tuple[float, Array]:
        here, frames = (
            positions - positions.mean(0),
            np.reshape(self.frames, (-1, *positions.shape)),
        )
        left, _, right = np.linalg.svd(frames.mT @ here)
        left[..., 2] *= np.linalg.det(left @ right)[:, None]
        # The best alignment is stationary, so it adds nothing to the gradient.
        offsets = here - frames @ left @ right
        hills = self.height * np.exp(-self.sharpness * (offsets**2).sum(2).mean(1))
        return hills.sum(), -2 * self.sharpness / len(here) * np.tensordot(hills, offsets, 1)


class Umbrella(_Bias):
    """½ `stiffness` (ξ - `value`)² for a bond in Å, or an angle or dihedral in degrees.

    The stiffness is in eV/Å² or eV/rad².
    """

    def __init__(self, coordinate: Sequence[int], value: float, stiffness: float) -> None:
        super().__init__()
        self.coordinate, self.value, self.stiffness = list(coordinate), value, stiffness

    def at(self, positions: Array) -> tuple[float, Array]:
        offset = measure(positions[None], self.coordinate)[0] - self.value
        links = np.diff(positions[self.coordinate], axis=0)[:, None]
        if len(links) == 1:
            slope = np.array([[-1], [1]]) * links[0] / np.linalg.norm(links)
        else:
            offset = np.radians((offset + 180) % 360 - 180)
            bent = len(links) == 2
            slopes = (
                get_angles_derivatives(-links[0], links[1])
                if bent
                else get_dihedrals_derivatives(*links)
            )
            slope = np.radians(slopes[0])
        gradient = np.zeros_like(positions)
        gradient[self.coordinate] = self.stiffness * offset * slope
        return self.stiffness * offset**2 / 2, gradient


def metadynamics(
    surface: Any,
    atoms: Atoms,
    count: int,
    temperature_k: float = 300.0,
    seed: int = 0,
    *,
    interval_fs: float = 100.0,
    height: float = 0.05,
    sharpness: float = 1.0,
    state: int | str | None = None,
) -> list[Atoms]:
    """`count` frames, `interval_fs` apart, each of which leaves one of the `Hills` behind it."""
    require_draw(count, temperature_k, seed)
    _require_positive(height=height, sharpness=sharpness)
    hills, frames = Hills(height, sharpness), []
    hills.add(atoms.positions)
    biased = SumCalculator([surface_of(surface, atoms, state), hills])
    for frame in langevin_frames(biased, atoms, count, temperature_k, seed, interval_fs, 0):
        frames.append(frame)
        hills.add(frame.positions)
    return frames


def umbrella(
    surface: Any,
    atoms: Atoms,
    coordinate: Sequence[int],
    values: Sequence[float],
    count: int,
    temperature_k: float = 300.0,
    seed: int = 0,
    *,
    interval_fs: float = 50.0,
    stiffness: float = 20.0,
    state: int | str | None = None,
) -> list[Atoms]:
    """`count` frames in an `Umbrella` at each of `values`, which is in their `info["window"]`."""
    require_draw(count, temperature_k, seed)
    require_count("The number of frames", count * len(values))
    _require_positive(stiffness=stiffness)
    own, frames = surface_of(surface, atoms, state), []
    for number, start in enumerate(coordinate_scan(atoms, coordinate, values)):
        value = start.info["coordinate"]
        biased = SumCalculator([own, Umbrella(coordinate, value, stiffness)])
        clock = (interval_fs, 4 * DAMPING_FS)
        for frame in langevin_frames(biased, start, count, temperature_k, seed + number, *clock):
            frame.info["window"] = value
            frames.append(frame)
    return frames


def _require_positive(**values: float) -> None:
    for name, value in values.items():
        if not 0 < value < np.inf:
            raise InputError(f"The {name} is {value}: give a positive number.")
