"""Describe a model, a data set or a run."""

import argparse
from pathlib import Path

from ase_excited.cli.table import table
from ase_excited.core.properties import QUANTITIES, UNITS
from ase_excited.io.dataset_file import is_dataset_file
from ase_excited.runtime.committee import Committee
from ase_excited.runtime.loading import load
from ase_excited.runtime.members import formula, symbols


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="a bundled name, a file or a folder")


def run(arguments: argparse.Namespace) -> None:
    path = Path(arguments.path)
    if path.is_dir():
        from ase_excited.dynamics.summary import describe as describe_run

        print(describe_run(path))
    elif is_dataset_file(path):
        from ase_excited.data.reading import read_datasets
        from ase_excited.data.report import describe as describe_data

        print(describe_data(read_datasets(path)))
    else:
        print(describe_model(load(arguments.path)))


def describe_model(model: Committee) -> str:
    about = model.hamiltonians[0].about
    charge = "any" if model.charge is None else f"{model.charge:+d}" if model.charge else "0"
    lines = [
        f"model     {', '.join(model.sources)}",
        f"molecule  {formula(model.numbers)}, charge {charge} ({' '.join(symbols(model.numbers))})",
        f"states    {model.states}",
        f"members   {model.n_members}",
        f"serves    {', '.join(name for name in QUANTITIES if name in model.quantities)}",
    ]
    if "frames" in about:
        lines.append(f"training  {about['frames']['train']} frames, {about['steps']} steps")
        lines += [f"credit    {about['settings']['credit']}"] * bool(about["settings"]["credit"])
        rows = [("", "validation MAE", "95% interval", "untrusted above a spread of")]
        for name, error in about["validation_mae"].items():
            unit = UNITS.get(name, UNITS["socs"])
            factor, limit = model.calibration.get(name), model.thresholds.get(name)
            rows.append(
                (
                    name,
                    f"{error:.3g} {unit}",
                    f"± {factor:.1f} std" if factor else "",
                    f"{limit:.3g} {unit}" if limit else "",
                )
            )
        lines += ["", table(rows)]
    return "\n".join([*lines, *(f"Note: {note}" for note in model.notes)])
