"""Write populations, lifetimes, hop geometries and plots into a run's folder, and sum them up."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from ase_excited.cli.geometry_files import write_frames
from ase_excited.core.errors import InputError
from ase_excited.dynamics import plots, tables
from ase_excited.dynamics.analysis import Analysis, analyze
from ase_excited.dynamics.export import hop_geometries, trajectory
from ase_excited.dynamics.kinetics import lifetimes
from ase_excited.dynamics.products import branching
from ase_excited.dynamics.store import Run
from ase_excited.dynamics.summary import (
    branching_text,
    health_text,
    kinetics_text,
    population_text,
)
from ase_excited.io.figures import figure


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="as given to `run -o`")
    parser.add_argument(
        "--channels",
        nargs="+",
        metavar="FROM:TO",
        help="the kinetic scheme, as in S2:S1 S1:S0; by default the main net flows",
    )
    parser.add_argument("--delay", action="store_true", help="fit a delay before the decay")
    parser.add_argument(
        "--product",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "CONDITIONS"),
        help="a class of last geometries, as in: twisted '2-0-1-4 > 90 and 0-1 < 2'; atoms count "
        "from 0; may be repeated",
    )
    parser.add_argument(
        "--export", nargs="+", type=int, default=[], metavar="K", help="trajectories to write out"
    )
    parser.add_argument("--format", choices=("xyz", "traj"), default="xyz", help="of --export")


def run(arguments: argparse.Namespace) -> None:
    stored, criteria = Run(arguments.folder), dict(arguments.product)
    if len(criteria) < len(arguments.product):
        raise InputError("Two products have the same name: give each its own.")
    exports = {number: trajectory(stored, number) for number in arguments.export}
    products = branching(stored, criteria) if criteria else None
    report(analyze(stored), arguments.channels, arguments.delay)
    if products is not None:
        tables.write_branching(products, stored.folder / "branching.csv")
        print(branching_text(products))
    for number, frames in exports.items():
        path = stored.folder / f"trajectory_{number}.{arguments.format}"
        write_frames(path, frames)
        print(f"Wrote {path}.")


def report(analysis: Analysis, channels: Sequence[str] | None = None, delay: bool = False) -> None:
    folder, kinetics = analysis.run.folder, lifetimes(analysis, channels, delay)
    tables.write_time_series(analysis, folder)
    write_frames(folder / "hops.xyz", hop_geometries(analysis.run))
    with figure(folder / "populations.png") as axes:
        plots.plot_populations(axes[0], analysis, kinetics)
    with figure(folder / "health.png", 1, 3) as axes:
        plots.plot_energy_errors(axes[0], analysis)
        plots.plot_trust(axes[1], analysis)
        plots.plot_hop_gaps(axes[2], analysis)
    if not analysis.run.complete:
        print(f"The run is unfinished; this is up to {analysis.time_fs[-1]:g} fs.")
    print(population_text(analysis), health_text(analysis), sep="\n\n")
    if kinetics is None:
        (folder / "lifetimes.csv").unlink(missing_ok=True)
        print("Too few trajectories changed state for a lifetime.")
    else:
        tables.write_kinetics(kinetics, folder / "lifetimes.csv")
        print(kinetics_text(kinetics))
    print(f"Wrote {folder / 'populations.csv'}, with plots and further tables beside it.")
