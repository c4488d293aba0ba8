"""A run and its analysis as text."""

from collections import Counter
from pathlib import Path

import numpy as np

from ase_excited.dynamics.analysis import Analysis, analyze
from ase_excited.dynamics.kinetics import Kinetics
from ase_excited.dynamics.products import Branching
from ase_excited.dynamics.store import Run

TABLE_ROWS = 6
POOR_FIT = 0.08  # the misfit above which time constants mislead
MOSTLY_TRUSTED = 0.8  # of the steps; thresholds flag 12% even of the validation frames
FEW_ENDINGS = 0.05  # of the trajectories


def describe(folder: str | Path) -> str:
    """What a run's folder holds: its settings, how far it is, and its health."""
    run = Run(folder)
    manifest, settings = run.manifest, run.settings
    reached, planned = (n * settings.timestep_fs for n in (max(run.last_step, 0), manifest.steps))
    progress = (
        f"{planned:g} fs" if run.complete else f"unfinished, at {reached:g} of {planned:g} fs"
    )
    lines = [
        f"{run.folder}: {run.n_trajectories} trajectories of {run.molecule().symbols}, {progress}",
        f"model     {manifest.model}: {run.states}, {manifest.n_members} member(s)",
        "settings  " + ", ".join(f"{name}={value}" for name, value in settings),
    ]
    return "\n".join(lines if run.last_step < 0 else [*lines, health_text(analyze(run))])


def health_text(analysis: Analysis) -> str:
    """Hops, drift, untrusted steps and early endings."""
    endings, count = analysis.endings, analysis.run.n_trajectories
    share = analysis.untrusted_steps.sum() / max(analysis.total_steps.sum(), 1)
    kinds = ", ".join(f"{n} {kind}" for kind, n in Counter(endings["kind"].tolist()).items())
    lines = [
        f"hops      {len(analysis.hops['step'])}, and {analysis.frustrated_hops.sum()} frustrated",
        f"drift     largest change of a trajectory's total energy: median "
        f"{1000 * np.median(analysis.worst_drift):.1f} meV, worst "
        f"{1000 * analysis.worst_drift.max():.1f} meV",
        f"untrusted {share:.2%} of steps, in {np.count_nonzero(analysis.untrusted_steps)} of "
        f"{count} trajectories",
        f"ended     {len(endings['step'])} early",
    ]
    if kinds:
        lines[-1] += f" ({kinds}); populations are shares of those still running"
    if share > 1 - MOSTLY_TRUSTED:
        lines.append(
            "WARNING   so many steps are untrusted that populations and lifetimes are unverified: "
            "train on geometries like these"
        )
    if len(endings["step"]) > FEW_ENDINGS * count:
        lines.append("WARNING   so many early endings bias populations and lifetimes")
    if len(analysis.run.states.blocks) > 1 and not analysis.run.settings.spin_orbit:
        lines.append("note      no SOCs were used, so no trajectory can change its multiplicity")
    return "\n".join(lines)


def population_text(analysis: Analysis) -> str:
    """Populations with their standard errors, at a few times."""
    shown, running = analysis.shown_states, analysis.running
    shares, errors = analysis.populations[:, shown], analysis.standard_errors[:, shown]
    lines = ["time/fs" + "".join(f"{analysis.run.states[k]:>15}" for k in shown) + "   running"]
    for row in np.unique(np.linspace(0, len(shares) - 1, TABLE_ROWS).round().astype(int)):
        cells = "".join(
            f"  {p:.3f} ± {e:.3f}" for p, e in zip(shares[row], errors[row], strict=True)
        )
        lines.append(f"{analysis.time_fs[row]:7g}{cells}{running[row]:10}")
    return "\n".join(lines)


def kinetics_text(kinetics: Kinetics) -> str:
    rows = zip(kinetics.names, kinetics.values, kinetics.intervals, strict=True)
    lines = [
        f"{name:9} {value:.1f} fs (95%: {low:.1f} to {high:.1f})"
        for name, value, (low, high) in rows
    ]
    lines.append(f"          first-order fit, rms misfit {kinetics.misfit:.3f}")
    if kinetics.misfit > POOR_FIT:
        lines[-1] += ": a poor fit, so look at the plot; see `analyze --delay` and `--channels`"
    return "\n".join(lines)


def branching_text(products: Branching) -> str:
    rows = zip(
        products.names, products.shares, *products.intervals, products.ended_early, strict=True
    )
    return "\n".join(
        f"{name:9} {share:.1%} (95%: {low:.1%} to {high:.1%}), {early} ended early"
        for name, share, low, high, early in rows
    )
