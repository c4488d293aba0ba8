"""From what a user starts an ensemble with to its initial conditions."""

import hashlib
from collections.abc import Sequence

import numpy as np
from ase import Atoms

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.core.provider import Batch, Provider
from ase_excited.dynamics.settings import Settings
from ase_excited.sampling.modes import NormalModes
from ase_excited.sampling.molecule import require_free_molecule
from ase_excited.sampling.wigner import ground_state_modes, wigner

Start = Atoms | NormalModes | Sequence[Atoms]
DEFAULT_TRAJECTORIES = 100


class Starts:
    """A geometry or normal modes to draw Wigner conditions from, or a list of conditions."""

    def __init__(self, provider: Provider, start: Start, state: int | str | None) -> None:
        self._provider = provider
        self._centre = start if isinstance(start, Atoms | NormalModes) else None
        if isinstance(start, Atoms | NormalModes):
            start = [start if isinstance(start, Atoms) else start.atoms]
        self._frames = list(start)
        if not self._frames:
            raise InputError("There are no initial conditions: give one or more.")
        self.molecule, self._batch = self._frames[0], Batch.from_atoms(self._frames)
        for number, atoms in enumerate(self._frames):
            require_free_molecule(atoms)
            if not np.array_equal(atoms.get_masses(), self.molecule.get_masses()):
                raise InputError(f"Frame {number} has other masses than frame 0: run them apart.")
        self._velocities = np.array([atoms.get_velocities() for atoms in self._frames])
        self._states = np.array([self._state_of(atoms, state) for atoms in self._frames])

    def count(self, asked: int | None, stored: int) -> int:
        """The number of trajectories; by default all conditions, or as many as are `stored`."""
        if self._centre is not None:
            return (stored or DEFAULT_TRAJECTORIES) if asked is None else asked
        if asked is not None and asked > len(self._frames):
            raise InputError(
                f"{asked} trajectories were asked for, but there are {len(self._frames)} initial "
                "conditions: draw more, or start from a geometry without velocities."
            )
        return len(self._frames) if asked is None else asked

    def digest(self, count: int) -> str:
        """Identifies the input behind the first `count` trajectories."""
        parts = [self._batch.positions, self._velocities, self._states]
        parts = [part[:count] for part in parts] + [
            self.molecule.numbers,
            self.molecule.get_masses(),
        ]
        if isinstance(self._centre, NormalModes):
            parts.append(self._centre.wavenumbers.round())
        content = b"".join(part.astype("<f8").tobytes() for part in parts)
        return hashlib.sha256(content + bytes([self._centre is None])).hexdigest()

    def conditions(self, count: int, settings: Settings) -> dict[str, Array]:
        """The "positions", "velocities" and "state" of the first `count` trajectories."""
        if self._centre is None:
            if settings.temperature_k:
                raise InputError("temperature_k is for Wigner sampling, but conditions were given.")
            positions, velocities, states = self._batch.positions, self._velocities, self._states
        else:
            modes = ground_state_modes(self._provider, self._centre)
            drawn = wigner(modes, count, settings.temperature_k, settings.seed)
            positions = np.array([atoms.positions for atoms in drawn])
            velocities = np.array([atoms.get_velocities() for atoms in drawn])
            states = self._states.repeat(count)
        named = {"positions": positions, "velocities": velocities, "state": states}
        return {name: values[:count] for name, values in named.items()}

    def _state_of(self, atoms: Atoms, state: int | str | None) -> int:
        if state is None and (state := atoms.info.get("state")) is None:
            raise InputError(
                f"The initial state is missing: set `state` (--state) to one of "
                f"{self._provider.states}."
            )
        return self._provider.states.index(state)
