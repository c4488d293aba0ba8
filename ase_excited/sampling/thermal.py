"""Initial conditions from classical dynamics at a temperature."""

import numpy as np
from ase import Atoms, units

from ase_excited.calculator import ExcitedStateCalculator
from ase_excited.core.errors import InputError
from ase_excited.core.provider import Provider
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
    provider: Provider,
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
    """
    from ase.md.langevin import Langevin

    require_draw(count, temperature_k, seed)
    require_free_molecule(atoms)
    if not TIMESTEP_FS <= interval_fs < np.inf:
        raise InputError(f"The interval is {interval_fs} fs: give {TIMESTEP_FS} or more.")
    moving, samples = bare_copy(atoms), []
    moving.calc = ExcitedStateCalculator(provider, state_index(provider, atoms, state))
    with Langevin(
        moving,
        TIMESTEP_FS * units.fs,
        temperature_K=temperature_k,
        friction=1 / (DAMPING_FS * units.fs),
        fixcm=False,
        rng=np.random.default_rng(seed),
    ) as dynamics:
        dynamics.run(round(WARM_UP_FS / TIMESTEP_FS))
        for _ in range(count):
            dynamics.run(round(interval_fs / TIMESTEP_FS))
            sample, masses = bare_copy(moving), moving.get_masses()
            sample.set_center_of_mass(atoms.get_center_of_mass())
            sample.set_velocities(
                moving.get_velocities() - moving.get_momenta().sum(0) / masses.sum()
            )
            samples.append(sample)
    return samples
