"""Train on ever more frames, and tabulate and plot the validation errors against their number.

--minutes applies to each fit. The table is rewritten after each, with a plot beside it.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ase_excited.cli.data_options import read_all_data
from ase_excited.cli.train import add_training_options, given_settings
from ase_excited.core.properties import UNITS
from ase_excited.io.figures import figure
from ase_excited.io.tables import write_csv


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="FILE.csv")
    parser.add_argument("--sizes", required=True, type=int, nargs="+", metavar="FRAMES")
    add_training_options(parser)


def run(arguments: argparse.Namespace) -> None:
    settings, data = given_settings(arguments), read_all_data(arguments.data, arguments)

    from ase_excited.training.train import train

    rows: list[dict[str, float]] = []
    for size in sorted(set(arguments.sizes)):
        with TemporaryDirectory() as folder:
            model = train(data, Path(folder, "model.aex"), **settings | {"frames": size})
        about = model.parts[0].about
        errors = about["validation_mae"].items()
        rows.append({"frames": about["frames"]["train"]})
        rows[-1] |= {f"{name} MAE ({UNITS.get(name, UNITS['socs'])})": mae for name, mae in errors}
        print(", ".join(f"{name} {value:.4g}" for name, value in rows[-1].items()))
        columns = {name: [row.get(name, np.nan) for row in rows] for name in rows[-1]}
        write_csv(arguments.output, columns)
        frames = columns.pop("frames")
        with figure(arguments.output.with_suffix(".png"), 1, len(columns)) as axes:
            for panel, (name, values) in zip(axes, columns.items(), strict=True):
                panel.loglog(frames, values, "o-")
                panel.set(xlabel="training frames", ylabel=f"validation {name}")
        if frames[-1] < size:
            break
