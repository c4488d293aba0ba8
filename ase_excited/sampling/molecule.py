"""The molecule that sampling and dynamics start from: its checks, copies and isotopes."""

from collections.abc import Mapping

import numpy as np
from ase import Atoms, units

from ase_excited.core.errors import InputError
from ase_excited.core.provider import Provider, stated_charge
from ase_excited.runtime.predict import predict

HBAR = units._hbar * units.J * units.second  # eV times ASE's unit of time
MAX_SAMPLES = 100_000


def require_free_molecule(atoms: Atoms) -> None:
    """Refuse what the equations of motion here would get wrong."""
    if atoms.pbc.any():
        raise InputError("The atoms are periodic: make the molecule whole and set pbc to False.")
    if atoms.constraints:
        raise InputError("The atoms have constraints, which are not applied here: remove them.")
    masses = atoms.get_masses()
    if not (np.isfinite(masses) & (masses > 0)).all():
        raise InputError(f"The masses are {masses.tolist()}: give positive ones, in u.")
    if not np.isfinite(atoms.get_momenta()).all():
        raise InputError("The momenta are not finite: correct or remove them.")


def require_count(name: str, count: int) -> None:
    if not isinstance(count, int | np.integer) or not 1 <= count <= MAX_SAMPLES:
        raise InputError(f"{name} is {count}: give a whole number from 1 to {MAX_SAMPLES:,}.")


def require_draw(count: int, temperature_k: float, seed: int) -> None:
    """The arguments that every random sample has."""
    require_count("The number of samples", count)
    if not 0 <= temperature_k < np.inf:
        raise InputError(f"The temperature is {temperature_k} K: give 0 or more.")
    if seed < 0:
        raise InputError(f"The seed is {seed}: give 0 or more.")


def count_members(provider: Provider) -> int:
    return getattr(provider, "n_members", 1)


def state_index(provider: Provider, atoms: Atoms, state: int | str | None) -> int:
    """The index of `state`; None stands for the lowest one at this geometry."""
    if state is None:
        return int(predict(provider, atoms, []).mean.energies.argmin())
    return provider.states.index(state)


def bare_copy(atoms: Atoms) -> Atoms:
    """The elements, positions, cell, masses and charge, without labels that a move outdates."""
    charge = stated_charge(atoms)
    info = {} if charge is None else {"charge": charge}
    masses = atoms.arrays.get("masses")
    return Atoms(
        atoms.numbers, atoms.positions, masses=masses, cell=atoms.cell, pbc=atoms.pbc, info=info
    )


def with_masses(atoms: Atoms, masses: Mapping[int, float] | None) -> Atoms:
    """A copy with other isotopes (atom -> u). Moving atoms keep their kinetic energy."""
    changed, old = atoms.copy(), atoms.get_masses()
    new = old.copy()
    for atom, mass in (masses or {}).items():
        if atom not in range(len(atoms)) or not 0 < mass < np.inf:
            raise InputError(
                f"Atom {atom} cannot have mass {mass}: atoms count from 0 to {len(atoms) - 1}, "
                "and masses are positive, in u."
            )
        new[atom] = mass
    if masses:
        changed.set_masses(new)
        if changed.has("momenta"):
            changed.arrays["momenta"] *= np.sqrt(new / old)[:, None]
    return changed
