"""What every hopping scheme shares: velocity Verlet, the hop itself, and when a trajectory ends.

Steps do no I/O and treat each trajectory alone. One that fails turns NaN and is found by `ended`.
"""

from abc import ABC, abstractmethod

import numpy as np
from ase import units

from ase_excited.core.arrays import Array
from ase_excited.core.prediction import Prediction
from ase_excited.core.properties import Properties
from ase_excited.core.provider import Batch, Memory, Provider, Request, select_frames
from ase_excited.dynamics.draws import Draws
from ase_excited.dynamics.rescaling import kinetic_energies, rescaled
from ase_excited.dynamics.settings import Settings
from ase_excited.dynamics.swarm import Swarm
from ase_excited.sampling.molecule import count_members


class Engine(ABC):
    """Steps a swarm of one molecule on `provider`; `settings` are resolved for it."""

    def __init__(
        self,
        provider: Provider,
        numbers: Array,
        masses: Array,
        charge: int | None,
        settings: Settings,
    ) -> None:
        self.provider, self.states, self.settings = provider, provider.states, settings
        self.numbers, self.masses, self.charge = numbers, masses[:, None], charge
        self.timestep = settings.timestep_fs * units.fs
        self.draws = Draws(settings.seed)
        # Matrix libraries round a single row in another way than two or more, and chaos makes
        # other hops of that. With this, a lone frame is asked for twice over.
        self.pairs_lone_frames = False
        self._kick = self.timestep / (2 * self.masses)

    @abstractmethod
    def start(self, index: Array, positions: Array, velocities: Array, state: Array) -> Swarm:
        """Step 0 of the trajectories numbered `index`, each in its spin-free `state`."""

    @abstractmethod
    def step(self, swarm: Swarm) -> Swarm:
        """The swarm one time step later."""

    @abstractmethod
    def populations(self, swarm: Swarm) -> Array:
        """The squared amplitudes of the spin-free states, (F, S)."""

    @abstractmethod
    def hop_site(self, before: Swarm, after: Swarm) -> Swarm:
        """The one of two successive steps at which the hops between them took place."""

    def ask(
        self,
        index: Array,
        positions: Array,
        quantities: frozenset[str],
        rows: Array | None,
        memory: Memory | None,
    ) -> tuple[Prediction, Memory]:
        """The provider's answer, with gradients of the states `rows`, (F, R), or of all."""
        if len(index) == 1 and self.pairs_lone_frames:
            twice = np.zeros(2, int)
            rows = None if rows is None else rows[twice]
            memory = memory and select_frames(memory, twice)
            both, memory = self.ask(index[twice], positions[twice], quantities, rows, memory)
            return _first_frame(both), select_frames(memory, slice(1))
        member = index % count_members(self.provider) if self.settings.members else None
        batch = Batch(self.numbers, positions, self.charge)
        return self.provider.evaluate(batch, Request(quantities, rows, member), memory)

    def ask_again(
        self,
        swarm: Swarm,
        frames: Array,
        positions: Array,
        rows: Array | None,
        *quantities: str,
    ) -> Properties:
        """Gradients and `quantities` for some `frames`, at or near their present positions."""
        memory = select_frames(swarm.memory, frames)
        wanted = frozenset({"gradients", *quantities})
        return self.ask(swarm.index[frames], positions[frames], wanted, rows, memory)[0].mean

    def first_swarm(
        self,
        index: Array,
        positions: Array,
        velocities: Array,
        state: Array,
        answer: tuple[Prediction, Memory],
    ) -> Swarm:
        """Step 0 on the spin-free `state`."""
        prediction, memory = answer
        energies, frames = prediction.mean.energies, np.arange(len(index))
        return Swarm(
            step=0,
            index=index,
            positions=positions,
            velocities=velocities,
            active=state.copy(),
            state=state.copy(),
            gradient=gradient_of(prediction.mean, state),
            levels=energies,
            energies=energies,
            spread=_spread(prediction),
            start_energy=energies[frames, state] + kinetic_energies(self.masses, velocities),
            frustrated=np.zeros(len(index), bool),
            electrons={},
            memory=memory,
            doubts=_doubts(index, prediction),
        )

    def move(
        self, swarm: Swarm, quantities: frozenset[str], rows: Array | None
    ) -> tuple[Swarm, Properties]:
        """Verlet's half kick and drift, on spin-free levels. `finish_move` must follow."""
        velocities = swarm.velocities - self._kick * swarm.gradient
        positions = swarm.positions + self.timestep * velocities
        prediction, memory = self.ask(swarm.index, positions, quantities, rows, swarm.memory)
        mean = prediction.mean
        if prediction.doubts:
            velocities[_not_finite(prediction)] = np.nan
        moved = Swarm(
            step=swarm.step + 1,
            index=swarm.index,
            positions=positions,
            velocities=velocities,
            active=swarm.active.copy(),
            state=swarm.state.copy(),
            gradient=swarm.gradient,
            levels=mean.energies,
            energies=mean.energies,
            spread=_spread(prediction),
            start_energy=swarm.start_energy,
            frustrated=np.zeros(len(swarm), bool),
            electrons={},
            memory=memory,
            doubts=_doubts(swarm.index, prediction),
        )
        return moved, mean

    def finish_move(self, swarm: Swarm, gradient: Array) -> None:
        """Verlet's second half kick."""
        swarm.gradient = gradient
        swarm.velocities -= self._kick * gradient

    def hop(
        self, swarm: Swarm, frames: Array, targets: Array, gradients: Array, coupling: Array
    ) -> None:
        """Put `frames` on the levels `targets`, which have `gradients`, if energy allows.

        `coupling`, (len(frames), N, 3), is along the NAC, and zero where there is none.
        """
        velocities = swarm.velocities[frames]
        direction = gradients - swarm.gradient[frames]
        if self.settings.rescaling == "velocity":
            direction = self.masses * velocities
        elif self.settings.rescaling == "nac":
            direction = np.where(coupling.any((1, 2), keepdims=True), coupling, direction)
        cost = swarm.levels[frames, targets] - swarm.potential[frames]
        reverse = self.settings.frustrated == "reverse"
        swarm.velocities[frames], paid = rescaled(self.masses, velocities, direction, cost, reverse)
        swarm.frustrated[frames] = ~paid
        swarm.active[frames[paid]] = targets[paid]
        swarm.gradient[frames[paid]] = gradients[paid]

    def drift(self, swarm: Swarm) -> Array:
        """The total energy less that of step 0, (F,)."""
        kinetic = kinetic_energies(self.masses, swarm.velocities)
        return swarm.potential - swarm.start_energy + kinetic

    def ended(self, swarm: Swarm, drift: Array) -> dict[int, tuple[str, str]]:
        """Per frame that cannot go on, "failed", "drifted" or "untrusted", and the cause."""
        endings, limit = {}, self.settings.max_drift_ev
        if swarm.doubts and self.settings.untrusted == "stop":
            for frame in np.isin(swarm.index, list(swarm.doubts)).nonzero()[0].tolist():
                endings[frame] = ("untrusted", swarm.doubts[swarm.index[frame]])
        for frame in (~(np.abs(drift) <= limit)).nonzero()[0].tolist():
            if np.isfinite(drift[frame]):
                cause = f"its total energy changed by {drift[frame]:.3g} eV, over {limit:g} eV"
                endings.setdefault(frame, ("drifted", cause))
            else:
                cause = swarm.doubts.get(swarm.index[frame], "its energy is not finite")
                endings[frame] = ("failed", cause)
        return endings


def gradient_of(mean: Properties, state: Array) -> Array:
    """The gradient (F, N, 3) of one spin-free `state`, (F,), per frame."""
    assert mean.gradients is not None
    return mean.gradients[np.arange(len(state)), state]


def _first_frame(prediction: Prediction) -> Prediction:
    """What the engine reads of it, with a frame axis of one."""
    spread = {name: values[:1] for name, values in prediction.spread.items()}
    return Prediction(prediction.mean[:1], spread=spread, doubts=prediction[0].doubts)


def _spread(prediction: Prediction) -> Array:
    spread = np.full((len(prediction.mean.energies), 2), np.nan)
    if prediction.spread:
        spread[:, 0], spread[:, 1] = prediction.spread["energies"], prediction.spread["gradients"]
    return spread


def _doubts(index: Array, prediction: Prediction) -> dict[int, str]:
    return {int(index[frame]): why for frame, why in prediction.doubts.items()}


def _not_finite(prediction: Prediction) -> Array:
    """The frames with a NaN in anything but gradients, whose unasked rows are always NaN."""
    arrays = (value for name, value in prediction.mean.arrays().items() if name != "gradients")
    sums: Array = np.sum([value.reshape(len(value), -1).sum(1) for value in arrays], 0)
    return ~np.isfinite(sums)
