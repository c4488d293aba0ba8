"""Lifetimes: first-order kinetics fitted to populations, with bootstrap intervals."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.core.states import States
from ase_excited.dynamics.analysis import Analysis
from ase_excited.dynamics.segment import GONE

FITTED_TIMES = 200
LEAST_FLOW = 0.05  # the share of trajectories whose net flow earns a channel
RESAMPLES = 200
LONGEST = 1e3  # a time constant of this many times the run's length counts as infinite

Channel = tuple[int, int]


@dataclass(eq=False)
class Kinetics:
    """A fit of C channels, each with the rate 1 / time constant. Times are in fs.

    names      "S2->S1" and so on, and last "delay" if one was fitted
    values     (C,) or (C + 1,) time constants, then the delay before any decay begins
    intervals  (..., 2) their 95% intervals over resampled trajectories
    time_fs, populations  the fitted curves, (T,) and (T, S)
    misfit     their root mean square distance from the populations
    """

    names: list[str]
    values: Array
    intervals: Array
    time_fs: Array
    populations: Array
    misfit: float


def lifetimes(
    analysis: Analysis, channels: Sequence[str] | None = None, delay: bool = False
) -> Kinetics | None:
    """Fit `channels` such as "S2:S1". By default the main net flows; None if there are none."""
    states = analysis.run.states
    pairs = _parse(states, channels) if channels else _main_channels(analysis)
    return fit_kinetics(states, analysis.time_fs, analysis.state, pairs, delay) if pairs else None


def _main_channels(analysis: Analysis) -> list[Channel]:
    flow = np.zeros((len(analysis.run.states),) * 2, int)
    np.add.at(flow, (analysis.hops["source"], analysis.hops["target"]), 1)
    pairs = np.argwhere(flow - flow.T >= max(2, LEAST_FLOW * analysis.run.n_trajectories))[::-1]
    return [(source, target) for source, target in pairs.tolist()]


def _parse(states: States, names: Sequence[str]) -> list[Channel]:
    channels = []
    for name in names:
        ends = [states.index(end) for end in name.replace("->", ":").split(":")]
        if len(ends) != 2 or ends[0] == ends[1] or tuple(ends) in channels:
            raise InputError(f"{name!r} is no new channel: name two states, as in S2:S1.")
        channels.append((ends[0], ends[1]))
    return channels


def fit_kinetics(
    states: States,
    time_fs: Array,
    state: Array,
    channels: Sequence[Channel],
    delay: bool = False,
) -> Kinetics:
    """Fit the populations of `state`, (T, F), as in `Analysis`, by least squares."""
    reached = np.count_nonzero((state != GONE).any(1))
    rows = np.unique(np.linspace(0, reached - 1, FITTED_TIMES).round().astype(int))
    if reached < 2 or reached * len(states) <= len(channels):
        raise InputError("The trajectories made too few steps for a fit.")
    times, state, count = time_fs[rows], state[rows], state.shape[1]
    model = _Model(channels, times, delay)
    rng = np.random.default_rng(0)
    resampled = (
        np.bincount(rng.integers(count, size=count), minlength=count) for _ in range(RESAMPLES)
    )
    repeats = np.array([np.ones(count), *resampled], np.float32)
    (shares, weights), *others = zip(*_populations(state, repeats, len(states)), strict=True)
    best = min(
        (model.fit(shares, weights, guess) for guess in model.guesses()), key=lambda x: x[1]
    )[0]
    fits = [model.values(model.fit(*other, best)[0]) for other in others]
    curves = model.curves(best, shares[0])
    return Kinetics(
        [f"{states[source]}->{states[target]}" for source, target in channels] + ["delay"] * delay,
        model.values(best),
        np.quantile(fits, [0.025, 0.975], axis=0, method="nearest").T,
        times,
        curves,
        float(np.sqrt(np.mean((curves - shares) ** 2))),
    )


def _populations(state: Array, repeats: Array, n_states: int) -> tuple[Array, Array]:
    """Shares (R, T, S) with the trajectories counted `repeats` times, (R, F), and their weights."""
    counts = np.stack([repeats @ (state == each).T for each in range(n_states)], 2, dtype=float)
    running = counts.sum(2, keepdims=True)
    return counts / running.clip(1), np.sqrt(running / state.shape[1])


@dataclass(eq=False)
class _Model:
    """Parameters are rates and the delay, both in units of the run's length."""

    channels: Sequence[Channel]
    times: Array
    delay: bool

    def guesses(self) -> list[Array]:
        # Unequal rates, since a chain of equal ones cannot be diagonalised.
        unequal = 1 + 0.1 * np.arange(len(self.channels))
        return [np.r_[rate * unequal, [0.1 / rate] * self.delay] for rate in (1, 30, 1000)]

    def curves(self, parameters: Array, start: Array) -> Array:
        linked = sorted({end for channel in self.channels for end in channel})
        rates = np.zeros((len(linked), len(linked)))
        for channel, rate in zip(self.channels, parameters, strict=False):
            source, target = map(linked.index, channel)
            rates[target, source] += rate
            rates[source, source] -= rate
        decays, vectors = np.linalg.eig(rates)
        elapsed = (self.times / self.times[-1] - parameters[-1] * self.delay).clip(0)
        weights = np.linalg.lstsq(vectors, start[linked])[0]
        curves = np.tile(start, (len(elapsed), 1))
        curves[:, linked] = ((np.exp(elapsed[:, None] * decays) * weights) @ vectors.T).real
        return curves

    def fit(self, shares: Array, weights: Array, guess: Array) -> tuple[Array, float]:
        from scipy.optimize import least_squares

        # Fitting the roots keeps rates positive without bounds, so the fast MINPACK serves.
        result = least_squares(
            lambda roots: ((self.curves(roots**2, shares[0]) - shares) * weights).ravel(),
            np.sqrt(guess.clip(1 / LONGEST)),
            method="lm",
            x_scale=1.0,
            xtol=1e-5,
            ftol=1e-6,
        )
        return result.x**2, result.cost

    def values(self, parameters: Array) -> Array:
        rates, delay = np.split(parameters, [len(self.channels)])
        constants = np.where(rates * LONGEST > 1, 1 / rates.clip(1 / LONGEST), np.inf)
        return np.r_[constants, delay] * self.times[-1]
