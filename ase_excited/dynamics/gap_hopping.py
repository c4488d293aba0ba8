"""Landau-Zener and Zhu-Nakamura hopping, which need no couplings within a multiplicity.

A gap's minimum shows one step late, so a trajectory that hops goes back and repeats that step.
A swarm's `electrons` hold the previous step's "energies" (NaN after a hop) and "positions";
with SOCs also the present "soc_norms".

Two linear diabatic curves with a constant coupling have a gap Z whose square is a parabola in
time. So Z², not Z, is interpolated, which makes the probabilities exact for them at any time step.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.properties import Properties
from ase_excited.core.spin import soc_norms
from ase_excited.dynamics.draws import pick
from ase_excited.dynamics.engine import Engine, gradient_of
from ase_excited.dynamics.rescaling import dot
from ase_excited.dynamics.swarm import Swarm
from ase_excited.sampling.molecule import HBAR


@dataclass(slots=True, eq=False)
class Passages:
    """P minima of the gap between a frame's active state and a target; each field is (P,).

    `gap` is the least gap in eV, and `sweep` the rate at which the diabatic gap changes.
    """

    frames: Array
    targets: Array
    gap: Array
    sweep: Array


class LandauZener(Engine):
    """Hops between spin-free states, at minima of the gap and where multiplicities cross."""

    @cached_property
    def quantities(self) -> frozenset[str]:
        return frozenset({"gradients", "socs"} if self.settings.spin_orbit else {"gradients"})

    @cached_property
    def _neighbours(self) -> Array:
        level = np.arange(len(self.states))
        return self.states.same_spin & (np.abs(level - level[:, None]) == 1)

    def start(self, index: Array, positions: Array, velocities: Array, state: Array) -> Swarm:
        answer = self.ask(index, positions, self.quantities, state[:, None], None)
        swarm = self.first_swarm(index, positions, velocities, state, answer)
        self._remember(swarm, np.full_like(swarm.energies, np.nan), positions, answer[0].mean)
        return swarm

    def step(self, swarm: Swarm) -> Swarm:
        trial = self._verlet(swarm)
        passages = self._passages(swarm, trial)
        chances = self._spin_flips(swarm, trial)
        if len(passages.frames):
            chances[passages.frames, passages.targets] = self.chances(swarm, trial, passages)
        targets = pick(chances, self.draws.at(trial.step, trial.index))
        frames = (targets < len(self.states)).nonzero()[0]
        if not len(frames):
            return trial
        targets, hopping, each = targets[frames], swarm.select(frames), np.arange(len(frames))
        extra = self.ask_again(swarm, frames, swarm.positions, targets[:, None])
        coupling = self.diabatic_forces(swarm, trial, frames, targets)[0]
        coupling[~self.states.same_spin[hopping.active, targets]] = 0
        self.hop(hopping, each, targets, gradient_of(extra, targets), coupling)
        repeated = self._verlet(hopping)
        repeated.state, repeated.frustrated = hopping.active, hopping.frustrated
        repeated.electrons["energies"] = np.full_like(repeated.energies, np.nan)
        merged = trial.with_part(frames, repeated)
        merged.index = swarm.index  # the same array, so that the random numbers stay cached
        return merged

    def populations(self, swarm: Swarm) -> Array:
        return np.eye(len(self.states))[swarm.active]

    def hop_site(self, before: Swarm, after: Swarm) -> Swarm:
        return before

    def chances(self, middle: Swarm, after: Swarm, passages: Passages) -> Array:
        """The probability of a hop at each passage, (P,)."""
        return np.exp(-np.pi * passages.gap**2 / (2 * HBAR * passages.sweep))

    def diabatic_forces(
        self, middle: Swarm, after: Swarm, frames: Array, targets: Array
    ) -> tuple[Array, Array]:
        """(F2 - F1) times the sweep, and (F1 + F2) / 2, of the diabatic curves; each (P, N, 3).

        The first is the change of Z ∇Z per time between the steps before and after.
        """
        each, rows = np.arange(len(frames)), np.stack([middle.active[frames], targets], 1)
        slopes, centres = [], []
        for positions in (middle.electrons["positions"], after.positions):
            mean = self.ask_again(middle, frames, positions, rows)
            own, other = (gradient_of(mean, state) for state in rows.T)
            gap = mean.energies[each, targets] - mean.energies[each, rows[:, 0]]
            slopes.append(gap[:, None, None] * (other - own))
            centres.append(own + other)
        return (slopes[1] - slopes[0]) / (2 * self.timestep), -(centres[0] + centres[1]) / 4

    def _verlet(self, swarm: Swarm) -> Swarm:
        moved, mean = self.move(swarm, self.quantities, swarm.active[:, None])
        self.finish_move(moved, gradient_of(mean, moved.active))
        self._remember(moved, swarm.energies, swarm.positions, mean)
        return moved

    def _remember(self, swarm: Swarm, energies: Array, positions: Array, mean: Properties) -> None:
        swarm.electrons = {"energies": energies, "positions": positions}
        if mean.socs is not None:
            swarm.electrons["soc_norms"] = soc_norms(self.states, mean.socs)

    def _passages(self, middle: Swarm, after: Swarm) -> Passages:
        history = np.stack([middle.electrons["energies"], middle.energies, after.energies])
        squares = (history - history[:, np.arange(len(middle)), middle.active, None]) ** 2
        least = (squares[1] < squares[0]) & (squares[1] <= squares[2])
        frames, targets = (least & self._neighbours[middle.active]).nonzero()
        early, now, late = squares[:, frames, targets]
        bend = (early + late) / 2 - now
        vertex = now - (late - early) ** 2 / (16 * bend)
        return Passages(frames, targets, np.sqrt(vertex.clip(0)), np.sqrt(bend) / self.timestep)

    def _spin_flips(self, middle: Swarm, after: Swarm) -> Array:
        """The chance, (F, S), of each state of another multiplicity that crosses in this step."""
        chances = np.zeros_like(middle.energies)
        if self.settings.spin_orbit:
            early, late = (s.energies - s.potential[:, None] for s in (middle, after))
            crossed = ((early < 0) != (late < 0)) & ~self.states.same_spin[middle.active]
            frames, targets = crossed.nonzero()
            active, sweep = middle.active[frames], np.abs(late - early)[crossed] / self.timestep
            # Summed over the target's sublevels, averaged over those of the active state.
            strength = sum(
                s.electrons["soc_norms"][frames, active, targets] ** 2 for s in (middle, after)
            ) / (2 * self.states.multiplicities[active])
            chances[crossed] = -np.expm1(-2 * np.pi * strength / (HBAR * sweep))
        return chances


class ZhuNakamura(LandauZener):
    """Adds the effect of the forces on a slow passage."""

    def chances(self, middle: Swarm, after: Swarm, passages: Passages) -> Array:
        frames, gap = passages.frames, passages.gap
        difference, centre = self.diabatic_forces(middle, after, frames, passages.targets)
        difference /= passages.sweep[:, None, None]
        steepness = dot(difference, difference / self.masses)
        product = dot(centre, centre / self.masses) - steepness / 4  # F1 · F2 / m
        # Only the motion across the crossing counts, so a spectator mode changes nothing.
        kinetic = dot(difference, middle.velocities[frames]) ** 2 / (2 * steepness)
        excess = (
            kinetic + (middle.potential[frames] - middle.energies[frames, passages.targets]) / 2
        )
        # a²b² and ±a⁴, times Z⁴ and Z⁸, which keeps a vanishing gap or force out of denominators.
        fast = HBAR**2 * steepness * excess / 2
        slow = HBAR**4 * steepness * product * gap**2 / 4
        reach = (fast + np.sqrt(np.abs(fast**2 + slow))).clip(1e-300)
        return np.exp(-np.pi / 4 * gap**2 * np.sqrt(2 / reach))
