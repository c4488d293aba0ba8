"""Describe a model, a run, or any reference data that `import` takes."""

import argparse
import warnings
import zipfile
from pathlib import Path

from ase_excited.cli.data_options import add_data_options, read_all_data
from ase_excited.cli.table import table
from ase_excited.core.errors import InputError
from ase_excited.core.properties import QUANTITIES, UNITS
from ase_excited.data.report import DataWarning, describe
from ase_excited.io.figures import figure
from ase_excited.io.lvc_template import modes_file
from ase_excited.runtime.committee import Committee
from ase_excited.runtime.loading import SUFFIX, load
from ase_excited.runtime.members import formula, symbols


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="a bundled name, a file or a folder")
    parser.add_argument("--plot", type=Path, metavar="PNG", help="draw a model's loss curves")
    add_data_options(parser)


def run(arguments: argparse.Namespace) -> None:
    path = Path(arguments.path)
    if path.is_dir() and _is_run(path):
        from ase_excited.dynamics.summary import describe as describe_run

        print(describe_run(path))
    elif _is_model(path):
        print(describe_model(model := load(arguments.path)))
        if arguments.plot:
            plot_losses(model, arguments.plot)
    else:
        with warnings.catch_warnings(action="ignore", category=DataWarning):  # the report says it
            print(describe(read_all_data(path, arguments)))


def _is_run(folder: Path) -> bool:
    from ase_excited.dynamics.store import MANIFEST  # which only a folder should wait for

    return (folder / MANIFEST).exists()


def _is_model(path: Path) -> bool:
    """A name that is no file may be a bundled one."""
    if not path.is_file():
        return not path.is_dir()
    if path.suffix == SUFFIX or ".template" in path.name:
        return True
    try:
        if zipfile.is_zipfile(path):
            return zipfile.Path(path, "model.json").exists()
        return modes_file(path).is_file()
    except (InputError, zipfile.BadZipFile):
        return False


def plot_losses(model: Committee, path: Path) -> None:
    curve = model.parts[0].about.get("loss_curve")
    if curve is None:
        raise InputError(f"{model.sources[0]} was not trained in steps, so it has no loss curves.")
    steps, training, validation = zip(*curve, strict=True)
    with figure(path) as (axes,):
        axes.semilogy(steps, training, ".-", label="training")
        axes.semilogy(steps, validation, ".-", label="validation")
        axes.set(xlabel="step", ylabel="loss")
        axes.legend(frameon=False)


def describe_model(model: Committee) -> str:
    about, elements = model.parts[0].about, model.parts[0].elements
    charge = "any" if model.charge is None else f"{model.charge:+d}" if model.charge else "0"
    system = f"{formula(model.numbers)} ({' '.join(symbols(model.numbers))})"
    lines = [
        f"model     {', '.join(model.sources)}",
        f"molecule  {system if elements is None else 'any of ' + ', '.join(symbols(elements))}",
        f"charge    {charge}",
        f"states    {model.states}",
        f"members   {model.n_members}",
        f"serves    {', '.join(name for name in QUANTITIES if name in model.quantities)}",
    ]
    if "frames" in about:
        lines.append(f"family    {about['settings']['backbone']}, {about['settings']['head']}")
        steps = f", {about['steps']} steps" if "steps" in about else ""
        lines.append(f"training  {about['frames']['train']} frames{steps}")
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
