"""Initial conditions from classical dynamics at a temperature."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from ase import Atoms, units

from ase_excited.calculator import ExcitedStateCalculator
from ase_excited.core.errors import InputError
from ase_excited.core.provider import stated_charge
from ase_excited.sampling.molecule import (
    bare_copy,
    require_draw,
    require_free_molecule,
    state_index,
)

TIMESTEP_FS = 0.5
DAMPING_FS = 50.0
WARM_UP_FS = 10 * DAMPING_FS


def thermal(
    provider: Any,
    atoms: Atoms,
    count: int,
    temperature_k: float,
    seed: int = 0,
    *,
    interval_fs: float = 50.0,
    state: int | str | None = None,
) -> list[Atoms]:
    """`count` frames, `interval_fs` apart, of one Langevin run on `state` (default: the lowest).

    Their centre of mass is at rest where that of `atoms` is. There is no zero-point energy.
    `provider` may also be any ASE calculator.
    """
    require_draw(count, temperature_k, seed)
    surface = surface_of(provider, atoms, state)
    return list(
        langevin_frames(surface, atoms, count, temperature_k, seed, interval_fs, WARM_UP_FS)
    )


def surface_of(source: Any, atoms: Atoms, state: int | str | None) -> Any:
    """The ASE calculator of a provider's state; a calculator passes through."""
    if hasattr(source, "evaluate"):
        return ExcitedStateCalculator(source, state_index(source, atoms, state))
    return source


def langevin_frames(
    surface: Any,
    atoms: Atoms,
    count: int,
    temperature_k: float,
    seed: int,
    interval_fs: float,
    warm_up_fs: float,
) -> Iterator[Atoms]:
    """The run goes on only when the next frame is asked for, so `surface` may change meanwhile."""
    from ase.md.langevin import Langevin  # loads SciPy, which `--help` should not wait for

    require_free_molecule(atoms)
    if not TIMESTEP_FS <= interval_fs < np.inf:
        raise InputError(f"The interval is {interval_fs} fs: give {TIMESTEP_FS} or more.")
    moving = bare_copy(atoms)
    if charge := stated_charge(atoms):  # other calculators look for it here
        moving.set_initial_charges(np.full(len(atoms), charge / len(atoms)))
    moving.calc = surface
    with Langevin(
        moving,
        TIMESTEP_FS * units.fs,
        temperature_K=temperature_k,
        friction=1 / (DAMPING_FS * units.fs),
        fixcm=False,
        rng=np.random.default_rng(seed),
    ) as dynamics:
        dynamics.run(round(warm_up_fs / TIMESTEP_FS))
        for _ in range(count):
            dynamics.run(round(interval_fs / TIMESTEP_FS))
            sample, masses = bare_copy(moving), moving.get_masses()
            sample.set_center_of_mass(atoms.get_center_of_mass())
            sample.set_velocities(
                moving.get_velocities() - moving.get_momenta().sum(0) / masses.sum()
            )
            yield sample
