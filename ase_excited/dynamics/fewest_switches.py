"""Fewest-switches hopping, with amplitudes from overlaps (local diabatisation) or from NACs.

A swarm's `electrons` hold "amplitudes" of the levels, (F, n). With NACs they also hold "nacs";
with SOCs "mixing", (F, n, n), whose columns are the levels in terms of the sublevels.
"""

from functools import cached_property

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.properties import Properties
from ase_excited.core.spin import spin_hamiltonian, sum_over_sublevels
from ase_excited.dynamics.draws import pick
from ase_excited.dynamics.electronic import (
    adjoint,
    decohered,
    finite,
    hop_probabilities,
    lowdin,
    propagated,
    squared,
)
from ase_excited.dynamics.engine import Engine, gradient_of
from ase_excited.dynamics.rescaling import kinetic_energies
from ase_excited.dynamics.swarm import Swarm
from ase_excited.sampling.molecule import HBAR


class FewestSwitches(Engine):
    """Between spin-free states."""

    @cached_property
    def quantities(self) -> frozenset[str]:
        """What each step asks for."""
        return frozenset({"gradients", str(self.settings.hopping)})

    @cached_property
    def _for_rescaling(self) -> tuple[str, ...]:
        wanted = self.settings.rescaling == "nac" and "nacs" in self.provider.quantities
        return ("nacs",) if wanted else ()

    def start(self, index: Array, positions: Array, velocities: Array, state: Array) -> Swarm:
        answer = self.ask(index, positions, self.quantities - {"overlaps"}, self.rows(state), None)
        swarm = self.first_swarm(index, positions, velocities, state, answer)
        self.absorb(swarm, answer[0].mean)
        self.excite(swarm, answer[0].mean)
        return swarm

    def step(self, swarm: Swarm) -> Swarm:
        moved, mean = self.move(swarm, self.quantities, self.rows(swarm.active))
        self.absorb(moved, mean)
        self.finish_move(moved, self.level_gradient(moved, mean))
        old = swarm.electrons["amplitudes"]
        columns = np.zeros((*old.shape, 2), complex)
        columns[..., 0], columns[np.arange(len(old)), moved.active, 1] = old, 1
        new, of_active = self._propagated(columns, swarm, moved, mean).transpose(2, 0, 1)
        chances = hop_probabilities(old, new, of_active, moved.active)
        targets = pick(chances, self.draws.at(moved.step, moved.index))
        frames = (targets < new.shape[1]).nonzero()[0]
        if len(frames):
            self.attempt(moved, mean, frames, targets[frames])
        if self.settings.decoherence:
            kinetic = kinetic_energies(self.masses, moved.velocities)
            constant = self.settings.decoherence_c_ev
            new = decohered(new, moved.levels, moved.active, kinetic, constant, self.timestep)
        moved.electrons["amplitudes"] = new
        moved.state = self.character(moved, slice(None), moved.active)
        return moved

    def populations(self, swarm: Swarm) -> Array:
        return squared(swarm.electrons["amplitudes"])

    def hop_site(self, before: Swarm, after: Swarm) -> Swarm:
        return after

    def rows(self, active: Array) -> Array | None:
        """The states whose gradients a step needs."""
        return active[:, None]

    def absorb(self, swarm: Swarm, mean: Properties) -> None:
        """Keep what the next step needs of the provider's answer."""
        if self.settings.hopping == "nacs":
            assert mean.nacs is not None
            swarm.electrons["nacs"] = mean.nacs

    def excite(self, swarm: Swarm, mean: Properties) -> None:
        """Put all amplitude on the swarm's `state`."""
        swarm.electrons["amplitudes"] = np.eye(len(self.states), dtype=complex)[swarm.state]

    def level_gradient(self, swarm: Swarm, mean: Properties) -> Array:
        return gradient_of(mean, swarm.active)

    def character(self, swarm: Swarm, frames: Array | slice, levels: Array) -> Array:
        """The spin-free state with the largest share in each of `levels`."""
        return levels.copy()

    def between_levels(self, matrices: Array, bras: Swarm, kets: Swarm) -> Array:
        """Spin-free `matrices`, (F, S, S), between the levels of two swarms."""
        return matrices

    def attempt(self, swarm: Swarm, mean: Properties, frames: Array, targets: Array) -> None:
        """Hop `frames` to `targets`. Only they pay for the second gradient and the NAC."""
        rows = targets[:, None]
        extra = self.ask_again(swarm, frames, swarm.positions, rows, *self._for_rescaling)
        coupling = self.coupling(swarm, extra, frames, targets)
        self.hop(swarm, frames, targets, gradient_of(extra, targets), coupling)

    def coupling(self, swarm: Swarm, part: Properties, frames: Array, targets: Array) -> Array:
        """The NAC's direction for hops of `frames`, whose answer is `part`; zero without one."""
        if part.scaled_nacs is None:
            return np.zeros_like(swarm.gradient[frames])
        bras, kets = (self.character(swarm, frames, k) for k in (swarm.active[frames], targets))
        return part.scaled_nacs[np.arange(len(frames)), bras, kets]

    def _propagated(self, columns: Array, old: Swarm, new: Swarm, mean: Properties) -> Array:
        clock = (self.timestep, self.settings.substeps)
        if mean.overlaps is not None:
            overlaps = self.between_levels(lowdin(mean.overlaps), old, new)
            return propagated(columns, old.levels, new.levels, overlaps, *clock)
        (start, before), (end, after) = self._generator(old), self._generator(new)
        same_states = np.broadcast_to(
            np.eye(len(self.states)), (*new.energies.shape, len(self.states))
        )
        overlaps = adjoint(before) @ self.between_levels(same_states, old, new) @ after
        return after @ propagated(adjoint(before) @ columns, start, end, overlaps, *clock)

    def _generator(self, swarm: Swarm) -> tuple[Array, Array]:
        """Eigenvalues and eigenvectors of H - iħ v·d, which drives the amplitudes."""
        nacs = swarm.electrons["nacs"]
        rates = np.vecdot(
            nacs.reshape(*nacs.shape[:3], -1), swarm.velocities.reshape(len(swarm), 1, 1, -1)
        )
        heights = (swarm.levels - swarm.levels[:, :1])[..., None] * np.eye(swarm.levels.shape[1])
        return np.linalg.eigh(
            finite(heights - 1j * HBAR * self.between_levels(rates, swarm, swarm))
        )


class SpinMixed(FewestSwitches):
    """Between the eigenstates of the Hamiltonian with SOCs."""

    @cached_property
    def quantities(self) -> frozenset[str]:
        with_nacs = self.settings.gradient_correction and "nacs" in self.provider.quantities
        return super().quantities | {"socs"} | ({"nacs"} if with_nacs else set())

    @cached_property
    def _shares(self) -> Array:
        """Whether a sublevel belongs to a spin-free state, (S, n)."""
        return np.eye(len(self.states))[:, self.states.sublevel_states]

    def populations(self, swarm: Swarm) -> Array:
        amplitudes = swarm.electrons["mixing"] @ swarm.electrons["amplitudes"][..., None]
        return np.vecdot(self._shares, squared(amplitudes).mT)

    def rows(self, active: Array) -> None:
        return None

    def absorb(self, swarm: Swarm, mean: Properties) -> None:
        super().absorb(swarm, mean)
        floor = mean.energies[:, :1]
        hamiltonian = spin_hamiltonian(self.states, mean.energies - floor, mean.socs)
        heights, swarm.electrons["mixing"] = np.linalg.eigh(finite(hamiltonian))
        swarm.levels = heights + floor

    def excite(self, swarm: Swarm, mean: Properties) -> None:
        """Trajectories take the state's sublevels in turn, and draw a level by its share."""
        turn = swarm.index % self.states.multiplicities[swarm.state]
        sublevel = (self._shares[swarm.state].cumsum(1) > turn[:, None]).argmax(1)
        amplitudes = swarm.electrons["mixing"][np.arange(len(swarm)), sublevel].conj()
        swarm.electrons["amplitudes"] = amplitudes
        drawn = pick(squared(amplitudes), self.draws.at(0, swarm.index))
        swarm.active = drawn.clip(max=self.states.n_sublevels - 1)
        swarm.state = self.character(swarm, slice(None), swarm.active)
        swarm.gradient = self.level_gradient(swarm, mean)
        swarm.start_energy = swarm.potential + kinetic_energies(self.masses, swarm.velocities)

    def level_gradient(self, swarm: Swarm, mean: Properties) -> Array:
        return self._gradient(mean, self._columns(swarm, slice(None), swarm.active))

    def character(self, swarm: Swarm, frames: Array | slice, levels: Array) -> Array:
        weights = squared(self._columns(swarm, frames, levels))
        return np.vecdot(self._shares, weights[:, None]).argmax(1)

    def between_levels(self, matrices: Array, bras: Swarm, kets: Swarm) -> Array:
        spread_out = self.states.over_sublevels(matrices)
        return adjoint(bras.electrons["mixing"]) @ spread_out @ kets.electrons["mixing"]

    def attempt(self, swarm: Swarm, mean: Properties, frames: Array, targets: Array) -> None:
        part = mean[frames]
        if self._for_rescaling and part.nacs is None:
            part = self.ask_again(swarm, frames, swarm.positions, None, "nacs")
        gradients = self._gradient(part, self._columns(swarm, frames, targets))
        self.hop(swarm, frames, targets, gradients, self.coupling(swarm, part, frames, targets))

    def _columns(self, swarm: Swarm, frames: Array | slice, levels: Array) -> Array:
        return swarm.electrons["mixing"][np.arange(len(swarm))[frames], :, levels]

    def _gradient(self, mean: Properties, columns: Array) -> Array:
        """Re u†Gu with G_ij = δ_ij g_i + (E_j - E_i) d_ij; the slope of the SOCs is left out."""
        assert mean.gradients is not None
        n_frames, n_states = mean.energies.shape
        weights = np.vecdot(self._shares, squared(columns)[:, None])
        gradient = weights[:, None] @ mean.gradients.reshape(n_frames, n_states, -1)
        if self.settings.gradient_correction and mean.scaled_nacs is not None:
            same_ms = self.states.sublevel_ms[:, None] == self.states.sublevel_ms
            density = (columns.conj()[:, :, None] * columns[:, None]).real * same_ms
            density = sum_over_sublevels(self.states, density).reshape(n_frames, 1, -1)
            gradient += density @ mean.scaled_nacs.reshape(n_frames, n_states**2, -1)
        return gradient.reshape(n_frames, -1, 3)
