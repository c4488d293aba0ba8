"""Write reference data for another program.

The name of the output picks the format: .xyz or .extxyz for extended xyz in eV and Å, .db for
SPaiNN's database in atomic units, and anything else for our own.
"""

import argparse
import sqlite3
from pathlib import Path

from ase_excited.cli.data_options import add_data_options, read_all_data
from ase_excited.core.dataset import SPLITS, Dataset
from ase_excited.core.errors import InputError
from ase_excited.io.ase_db import write_spainn_db
from ase_excited.io.dataset_file import write_dataset_file
from ase_excited.io.extxyz import write_extxyz


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", type=Path, metavar="DATA", help="as for import")
    add_output(parser)
    parser.add_argument("--part", choices=SPLITS, help="only this part of a split data set")
    add_data_options(parser)


def run(arguments: argparse.Namespace) -> None:
    require_free_output(arguments)
    datasets = read_all_data(arguments.sources, arguments)
    if arguments.part:
        datasets = [part for one in datasets if len(part := one.part(arguments.part))]
        if not datasets:
            raise InputError(f"The data have no {arguments.part} part. Import them with --split.")
    write(arguments.output, datasets)


def add_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        required=True,
        type=Path,
        metavar="FILE",
        help="ending in .xyz, .db or .npz",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace FILE if it exists")


def require_free_output(arguments: argparse.Namespace) -> None:
    if arguments.output.exists() and not arguments.overwrite:
        raise InputError(f"{arguments.output} exists. Choose another name, or give --overwrite.")


def write(path: Path, datasets: list[Dataset]) -> None:
    """Write in the format that the name asks for, and say so."""
    if path.suffix.lower() in (".xyz", ".extxyz"):
        write_extxyz(path, datasets)
    elif path.suffix.lower() != ".db":
        write_dataset_file(path, datasets)
    else:
        try:
            left_out = write_spainn_db(path, datasets)
        except sqlite3.OperationalError as error:
            raise InputError(f"{path} cannot be written: {error}.") from None
        if left_out:
            print(f"Left out {', '.join(left_out)}: SPaiNN needs a label in full in every frame.")
    print(f"Wrote {sum(map(len, datasets))} frames to {path}.")
