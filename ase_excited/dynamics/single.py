"""One surface-hopping trajectory as an ASE dynamics object."""

import secrets
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
from ase import Atoms, units
from ase.md.md import MolecularDynamics

from ase_excited.calculator import ExcitedStateCalculator
from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError, UntrustedGeometryError
from ase_excited.dynamics.rescaling import kinetic_energies
from ase_excited.dynamics.schemes import make_engine
from ase_excited.dynamics.settings import Settings
from ase_excited.dynamics.swarm import Swarm
from ase_excited.io.config import checked

_FOR_ENSEMBLES = {"timestep_fs", "members", "untrusted", "temperature_k", "save_every"}


class SurfaceHopping(MolecularDynamics):
    """Hops between the states of the atoms' `ExcitedStateCalculator`, from its present one.

    timestep  in ASE's unit, as in `0.5 * ase.units.fs`
    seed      of the hops; by default a new one, which trajectory files record
    number    with the same seed and start, this is trajectory `number` of an ensemble
    settings  the fields of `Settings` that concern a single trajectory

    The calculator follows the hops and reacts to untrusted geometries as it was told to.
    `atoms.info` holds time_fs, state, state_energies, populations and trusted at every step.
    Observers may change the velocities, but not the positions.
    """

    def __init__(
        self,
        atoms: Atoms,
        timestep: float = 0.5 * units.fs,
        trajectory: str | Path | None = None,
        logfile: IO[str] | str | None = None,
        loginterval: int = 1,
        *,
        seed: int | None = None,
        number: int = 0,
        **settings: Any,
    ) -> None:
        self._calculator = calculator = atoms.calc
        if (
            not isinstance(calculator, ExcitedStateCalculator)
            or calculator.parameters["spin_mixed"]
        ):
            raise InputError("Give the atoms an ExcitedStateCalculator on a state such as 'S1'.")
        if misplaced := settings.keys() & _FOR_ENSEMBLES:
            raise InputError(f"{', '.join(sorted(misplaced))} can be set for an ensemble only.")
        settings["timestep_fs"] = timestep / units.fs
        settings["seed"] = secrets.randbits(62) if seed is None else seed
        self._engine = make_engine(calculator.model, atoms, checked(Settings, settings))
        state = calculator.model.states.index(calculator.parameters["state"])
        atoms.get_forces()  # refuses a molecule that the model cannot serve
        start = (number, atoms.get_positions(), atoms.get_velocities(), state)
        super().__init__(atoms, timestep, trajectory, logfile, loginterval)  # type: ignore[arg-type]
        self._followed = -1
        self._publish(self._engine.start(*(np.array([part]) for part in start)))

    @property
    def state(self) -> str:
        """The active state; with SOCs, the one with the largest share in the active level."""
        return self._engine.states[self._swarm.state[0]]

    @property
    def populations(self) -> Array:
        """The squared amplitudes of the spin-free states, (S,)."""
        return self._engine.populations(self._swarm)[0]

    def todict(self) -> dict[str, Any]:
        return super().todict() | self._engine.settings.model_dump(exclude=_FOR_ENSEMBLES)

    def step(self) -> None:
        swarm, masses = self._swarm, self._engine.masses
        if self.atoms.positions.tobytes() != swarm.positions.tobytes():
            raise InputError("The atoms were moved between steps: start a new SurfaceHopping.")
        if self.atoms.arrays["momenta"].tobytes() != self._momenta:
            velocities = self.atoms.get_velocities()[None]
            gained = kinetic_energies(masses, velocities) - kinetic_energies(
                masses, swarm.velocities
            )
            swarm = replace(swarm, velocities=velocities, start_energy=swarm.start_energy + gained)
        swarm = self._engine.step(swarm)
        if endings := self._engine.ended(swarm, self._engine.drift(swarm)):
            raise UntrustedGeometryError(f"The trajectory cannot go on: {endings[0][1]}.")
        self._publish(swarm)

    def _publish(self, swarm: Swarm) -> None:
        atoms, engine, self._swarm = self.atoms, self._engine, swarm
        atoms.positions = swarm.positions[0]
        atoms.arrays["momenta"][:] = swarm.velocities[0] * engine.masses
        self._momenta = atoms.arrays["momenta"].tobytes()
        atoms.info.update(
            time_fs=swarm.step * engine.settings.timestep_fs,
            state=self.state,
            state_energies=swarm.energies[0].copy(),
            populations=self.populations,
            trusted=not swarm.doubts,
        )
        if swarm.active[0] != self._followed:
            self._followed = int(swarm.active[0])
            self._calculator.set(state=self._followed, spin_mixed="mixing" in swarm.electrons)

    def _refresh_properties(self) -> None:
        """The engine asks the model itself, so the calculator runs only when it has a reader."""
        due = (interval <= 0 or self.nsteps % interval == 0 for _, interval, *_ in self.observers)
        if self._swarm.doubts or any(due):
            self.atoms.get_forces()
