"""An analysis drawn on given matplotlib axes."""

from typing import TYPE_CHECKING

import numpy as np

from ase_excited.dynamics.analysis import MAX_SHOWN, Analysis
from ase_excited.dynamics.kinetics import Kinetics

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_populations(axes: "Axes", analysis: Analysis, kinetics: Kinetics | None = None) -> None:
    """Each state's share of trajectories with its 95% band; dashed, a fit."""
    time, shares, (low, high) = analysis.time_fs, analysis.populations, analysis.intervals
    model_errors = analysis.model_errors
    for place, state in enumerate(analysis.shown_states):
        colour, label = f"C{place}", analysis.run.states[state]
        axes.plot(time, shares[:, state], color=colour, label=label)
        axes.fill_between(time, low[:, state], high[:, state], color=colour, alpha=0.2, lw=0)
        if model_errors is not None:
            rows = slice(None, None, max(1, len(time) // 12))
            bars = (time[rows], shares[rows, state], model_errors[rows, state])
            axes.errorbar(*bars, fmt="none", ecolor=colour, capsize=2, lw=1)
        if kinetics is not None:
            axes.plot(kinetics.time_fs, kinetics.populations[:, state], "--", color=colour, lw=1)
    if kinetics is not None:
        axes.plot([], [], "--", color="grey", lw=1, label="fit")
    if model_errors is not None:
        axes.errorbar([], [], [], fmt="none", ecolor="grey", capsize=2, lw=1, label="members")
    count = analysis.run.n_trajectories
    ended = count - analysis.running[-1]
    axes.set(ylabel="population, with 95% band", ylim=(-0.02, 1.02))
    axes.set_title(f"{count} trajectories" + (f", {ended} ended early" if ended else ""))
    axes.legend(frameon=False)
    _time_axis(axes, analysis)


def plot_trust(axes: "Axes", analysis: Analysis) -> None:
    """The shares of trajectories that are untrusted and that have ended."""
    ended = 1 - analysis.running / analysis.run.n_trajectories
    axes.plot(analysis.time_fs, 100 * analysis.untrusted, label="untrusted")
    axes.plot(analysis.time_fs, 100 * ended, label="ended")
    axes.set(ylabel="% of trajectories", ylim=(0, max(1, axes.get_ylim()[1])))
    axes.legend(frameon=False)
    _time_axis(axes, analysis)


def plot_energy_errors(axes: "Axes", analysis: Analysis) -> None:
    """The mean drift of the total energy, and the committee's mean spread."""
    axes.plot(analysis.time_fs, 1000 * analysis.mean_drift, label="drift of the total energy")
    if np.isfinite(analysis.spread).any():
        axes.plot(analysis.time_fs, 1000 * analysis.spread[:, 0], label="spread of the energies")
    axes.set(ylabel="mean / meV", ylim=(0, None))
    axes.legend(frameon=False)
    _time_axis(axes, analysis)


def plot_hop_gaps(axes: "Axes", analysis: Analysis) -> None:
    """The gaps at which trajectories changed state, for the commonest pairs of states."""
    hops, states = analysis.hops, analysis.run.states
    pairs = np.sort(np.c_[hops["source"], hops["target"]], 1)
    bins = np.histogram_bin_edges(hops["gap"], 40).tolist()
    kinds, counts = np.unique(pairs, axis=0, return_counts=True)
    for pair in kinds[np.sort(np.argsort(-counts)[:MAX_SHOWN])]:
        gaps = hops["gap"][(pairs == pair).all(1)]
        axes.hist(gaps, bins, histtype="step", label="/".join(states[state] for state in pair))
    axes.set(xlabel="gap at a hop / eV", ylabel="hops")
    axes.locator_params("y", integer=True)
    if len(pairs):
        axes.legend(frameon=False)


def _time_axis(axes: "Axes", analysis: Analysis) -> None:
    if analysis.steps[-1] > 2 * len(analysis.steps):
        axes.set_xscale("symlog", linthresh=100 * analysis.run.settings.timestep_fs)
    axes.set(xlabel="time / fs", xlim=(0, analysis.time_fs[-1] or None))
