"""An ensemble's populations and health over time, gathered one segment after another."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.dynamics.segment import GONE
from ase_excited.dynamics.store import Run
from ase_excited.dynamics.swarm import named_under

DENSE_STEPS = 2000  # all kept; after them the spacing doubles whenever the time does
MAX_SHOWN = 8  # states
Z_95 = 1.959964
_READ = ("step", "trajectory", "state", "untrusted", "frustrated", "drift", "populations", "spread")


@dataclass(eq=False)
class Analysis:
    """F trajectories at T times. Means and shares are over those `running` at each time.

    steps            (T,)
    state            (T, F)  each trajectory's spin-free state, or `GONE`
    amplitudes       (T, S)  the mean of the squared amplitudes
    untrusted        (T,)    the share at an untrusted geometry
    spread           (T, 2)  the mean spread of the energies (eV) and the gradient (eV/Å)
    mean_drift       (T,)    the mean of |total energy - that of step 0|, in eV
    worst_drift      (F,)    its largest value along each trajectory
    untrusted_steps  (F,)    counted over every step, as are `total_steps` and `frustrated_hops`
    hops, endings            as in `Segment`
    """

    run: Run
    steps: Array
    state: Array
    amplitudes: Array
    untrusted: Array
    spread: Array
    mean_drift: Array
    worst_drift: Array
    untrusted_steps: Array
    total_steps: Array
    frustrated_hops: Array
    hops: dict[str, Array]
    endings: dict[str, Array]

    @property
    def time_fs(self) -> Array:
        return self.steps * self.run.settings.timestep_fs

    @property
    def running(self) -> Array:
        """The number of trajectories that have not ended, (T,)."""
        return (self.state != GONE).sum(1)

    @property
    def populations(self) -> Array:
        """The share of trajectories in each state, (T, S); NaN once all have ended."""
        return _shares(self.state, len(self.run.states))

    @property
    def shown_states(self) -> list[int]:
        """For tables and plots: all states or, of many, those that reach the largest shares."""
        peaks = np.nan_to_num(self.populations).max(0)
        return sorted(np.argsort(-peaks, stable=True)[:MAX_SHOWN].tolist())

    @property
    def standard_errors(self) -> Array:
        """Of `populations`, from the finite number of trajectories."""
        shares = self.populations
        return np.sqrt(shares * (1 - shares) / self.running.clip(1)[:, None])

    @property
    def intervals(self) -> tuple[Array, Array]:
        """The lower and upper ends of the 95% intervals of `populations`."""
        return wilson_interval(self.populations, self.running.clip(1)[:, None])

    @property
    def model_errors(self) -> Array | None:
        """The standard deviation of `populations` between members, less that of sampling.

        None unless the run had one member per trajectory, and two or more trajectories each.
        """
        n_members = self.run.manifest.n_members
        if not self.run.settings.members or self.run.n_trajectories < 2 * n_members:
            return None
        groups = [self.state[:, member::n_members] for member in range(n_members)]
        shares = np.array([_shares(group, len(self.run.states)) for group in groups])
        sizes = np.array([(group != GONE).sum(1) for group in groups])
        sampling = shares * (1 - shares) / (sizes - 1).clip(1)[..., None]
        return np.sqrt((shares.var(0, ddof=1) - sampling.mean(0)).clip(0))


def analyze(run: Run | str | Path) -> Analysis:
    """Gather a run, or the run in a folder, as far as all of its trajectories have come."""
    run = run if isinstance(run, Run) else Run(run)
    run.require_started()
    steps, count = _kept_steps(run.last_step), run.n_trajectories
    state = np.full((len(steps), count), GONE, np.int16)
    widths = {"populations": (len(run.states),), "spread": (2,), "untrusted": (), "drift": ()}
    sums = {name: np.zeros((len(steps), *width)) for name, width in widths.items()}
    counts = {name: np.zeros(count, int) for name in ("untrusted", "alive", "frustrated")}
    worst = np.zeros(count)
    for file in run.files():
        records = named_under("records", file.read(*(f"records.{name}" for name in _READ)))
        columns = records.pop("trajectory")
        records = {
            name: values[: run.last_step + 1 - file.first] for name, values in records.items()
        }
        records["alive"], records["drift"] = records["state"] != GONE, np.abs(records["drift"])
        rows = ((steps >= file.first) & (steps <= file.last)).nonzero()[0]
        kept = steps[rows] - file.first
        state[rows[:, None], columns] = records["state"][kept]
        for name, total in sums.items():
            values = records[name][kept]
            values[~records["alive"][kept]] = 0
            total[rows] += values.sum(1, dtype=float)
        for name, total in counts.items():
            total[columns] += records[name].sum(0)
        worst[columns] = np.fmax(worst[columns], np.fmax.reduce(records["drift"], 0))
    running = (state != GONE).sum(1)
    means = {name: (total.T / np.where(running, running, np.nan)).T for name, total in sums.items()}
    return Analysis(
        run,
        steps,
        state,
        amplitudes=means["populations"],
        untrusted=means["untrusted"],
        spread=means["spread"],
        mean_drift=means["drift"],
        worst_drift=worst,
        untrusted_steps=counts["untrusted"],
        total_steps=counts["alive"],
        frustrated_hops=counts["frustrated"],
        hops=run.events("hops"),
        endings=run.events("endings"),
    )


def wilson_interval(shares: Array, counts: Array | int) -> tuple[Array, Array]:
    """The 95% interval of binomial `shares` among `counts`; it has a width even at 0 and 1."""
    pull = Z_95**2 / counts
    half = np.sqrt(pull * shares * (1 - shares) + pull**2 / 4)
    centre = shares + pull / 2
    return ((centre - half) / (1 + pull)).clip(0), ((centre + half) / (1 + pull)).clip(max=1)


def _shares(state: Array, n_states: int) -> Array:
    counts = np.stack([(state == each).sum(1) for each in range(n_states)], 1)
    running = counts.sum(1, keepdims=True)
    return counts / np.where(running, running, np.nan)


def _kept_steps(last: int) -> Array:
    parts, start, stride = [np.arange(min(last, DENSE_STEPS))], DENSE_STEPS, 2
    while start < last:
        parts.append(np.arange(start, min(last, 2 * start), stride))
        start, stride = 2 * start, 2 * stride
    return np.concatenate([*parts, [last]])
