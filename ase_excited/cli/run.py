"""Run surface-hopping trajectories, then analyse them.

The same command resumes a run that was stopped. A larger --time or --trajectories extends it.
"""

import argparse
from pathlib import Path
from typing import Any, get_args

from ase_excited.cli.geometry_files import PROVIDER_HELP, add_mass_option
from ase_excited.dynamics.settings import Hopping, Settings
from ase_excited.dynamics.starts import DEFAULT_TRAJECTORIES
from ase_excited.io.config import read_config
from ase_excited.qm.providers import open_provider
from ase_excited.sampling.files import start_of_dynamics

_UNITS = ("fs", "ev", "k")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=PROVIDER_HELP)
    parser.add_argument(
        "geometry",
        metavar="GEOMETRY",
        type=Path,
        help="a geometry to relax or a Molden file, to draw Wigner conditions from; or initial "
        "conditions with velocities, as `sample` writes them",
    )
    parser.add_argument("--state", help="the initial state, such as S2")
    parser.add_argument(
        "--trajectories",
        type=int,
        metavar="N",
        help=f"default: {DEFAULT_TRAJECTORIES}, or every initial condition in GEOMETRY",
    )
    parser.add_argument("--time", type=float, metavar="FS", required=True, help="the length")
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", required=True)
    parser.add_argument("--workers", type=int, metavar="N", help="default: all cores")
    parser.add_argument("--batch-size", type=int, metavar="N", help="trajectories per model call")
    parser.add_argument("--config", type=Path, metavar="YAML", help="settings; flags override it")
    parser.add_argument(
        "--fallback", metavar="YAML", help="a reference method, for steps that MODEL does not trust"
    )
    add_mass_option(parser)
    _add_settings(parser)


def _add_settings(parser: argparse.ArgumentParser) -> None:
    """One flag per setting, named without its unit."""
    group = parser.add_argument_group("settings", argument_default=argparse.SUPPRESS)
    for name, setting in Settings.model_fields.items():
        stem, _, unit = name.rpartition("_")
        stem, metavar = (stem, unit.upper()) if unit in _UNITS else (name, "N")
        default = "" if setting.default is None else f" (default: {setting.default})"
        described: dict[str, Any] = {"dest": name, "help": f"{setting.description}{default}"}
        if setting.annotation is bool:
            described["action"] = argparse.BooleanOptionalAction
        elif setting.annotation in (int, float):
            described.update(type=setting.annotation, metavar=metavar)
        else:
            described["type"] = str.lower
            described["choices"] = get_args(
                Hopping if setting.default is None else setting.annotation
            )
        group.add_argument(f"--{stem.replace('_', '-')}", **described)


def run(arguments: argparse.Namespace) -> None:
    from ase_excited.cli.analyze import report
    from ase_excited.dynamics.analysis import analyze
    from ase_excited.dynamics.ensemble import run_ensemble

    settings = {k: v for k, v in vars(arguments).items() if k in Settings.model_fields}
    if arguments.config:
        settings = dict(read_config(arguments.config, Settings, **settings))
    stored = run_ensemble(
        open_provider(arguments.model, arguments.fallback),
        start_of_dynamics(arguments.geometry, arguments.mass),
        arguments.output,
        time_fs=arguments.time,
        state=arguments.state,
        trajectories=arguments.trajectories,
        workers=arguments.workers,
        batch_size=arguments.batch_size,
        progress=True,
        **settings,
    )
    report(analyze(stored))
