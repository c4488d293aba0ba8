"""An analysis as CSV files."""

from pathlib import Path

import numpy as np

from ase_excited.dynamics.analysis import Analysis
from ase_excited.dynamics.kinetics import Kinetics
from ase_excited.dynamics.products import Branching
from ase_excited.io.tables import write_csv


def write_time_series(analysis: Analysis, folder: Path) -> None:
    """populations.csv, population_details.csv, health.csv and endings.csv."""
    time, labels = {"time_fs": analysis.time_fs}, analysis.run.states.labels
    write_csv(
        folder / "populations.csv", time | dict(zip(labels, analysis.populations.T, strict=True))
    )
    low, high = analysis.intervals
    details = {
        "low": low,
        "high": high,
        "amplitude": analysis.amplitudes,
        "model_error": analysis.model_errors,
    }
    columns = {
        f"{label}_{name}": values[:, state]
        for name, values in details.items()
        if values is not None
        for state, label in enumerate(labels)
    }
    write_csv(folder / "population_details.csv", time | columns)
    health = {
        "running": analysis.running,
        "ended": analysis.run.n_trajectories - analysis.running,
        "untrusted_share": analysis.untrusted,
        "mean_drift_eV": analysis.mean_drift,
        "energy_spread_eV": analysis.spread[:, 0],
        "gradient_spread_eV_per_A": analysis.spread[:, 1],
    }
    write_csv(folder / "health.csv", time | health)
    endings = {name: analysis.endings[name] for name in ("trajectory", "kind", "cause")}
    end_times = analysis.endings["step"] * analysis.run.settings.timestep_fs
    write_csv(folder / "endings.csv", {"time_fs": end_times} | endings)


def write_kinetics(kinetics: Kinetics, path: Path) -> None:
    low, high = kinetics.intervals.T
    write_csv(
        path,
        {"channel": kinetics.names, "time_fs": kinetics.values, "low_fs": low, "high_fs": high},
    )


def write_branching(products: Branching, path: Path) -> None:
    low, high = products.intervals
    columns = {"count": products.counts, "share": products.shares, "low": low, "high": high}
    columns |= {"ended_early": products.ended_early, "time_fs": np.full(len(low), products.time_fs)}
    write_csv(path, {"product": products.names, **columns})
