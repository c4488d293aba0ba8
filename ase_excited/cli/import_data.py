"""Gather reference data into one file in eV and Å, check it, and report what was found.

A SOURCE is a tree of SHARC or Newton-X runs or of QM.in/QM.out pairs, a SchNarc or SPaiNN
database, an extended xyz file, PyRAI2MD's JSON, NumPy arrays, SHNITSEL's NetCDF, an ASE trajectory
or an earlier import. Plots of the checks are saved beside the output.
"""

import argparse
import warnings
from dataclasses import replace
from pathlib import Path

from ase_excited.cli.data_options import add_data_options, read_all_data
from ase_excited.cli.data_plots import plot_checks
from ase_excited.core.dataset import Dataset
from ase_excited.core.errors import InputError
from ase_excited.data.merging import merge
from ase_excited.data.phases import correct_phases
from ase_excited.data.report import DataWarning, describe
from ase_excited.data.splits import with_joint_splits
from ase_excited.data.storing import append_datasets, replace_datasets
from ase_excited.io.atomic import require_folder
from ase_excited.io.dataset_file import is_dataset_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("sources", nargs="+", type=Path, metavar="SOURCE", help="a file or a folder")
    add("-o", "--output", required=True, type=Path, metavar="DATA", help="such as data.npz")
    existing = parser.add_mutually_exclusive_group()
    existing.add_argument("--append", action="store_true", help="add to the frames in DATA")
    existing.add_argument("--overwrite", action="store_true", help="replace DATA whatever it holds")
    add("--split", action="store_true", help="store new train, val and test parts")
    add("--seed", type=int, default=0, help="for --split (default: 0)")
    add("--correct-phases", action="store_true", help="make the signs of the states consistent")
    add_data_options(parser)


def run(arguments: argparse.Namespace) -> None:
    output = arguments.output
    require_folder(output)
    if output.exists() and not is_dataset_file(output) and not arguments.overwrite:
        raise InputError(f"{output} exists and is none of our data files. Choose another name.")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)  # the report says it all
        datasets = [merge([one]) for one in read_all_data(arguments.sources, arguments)]
    if arguments.correct_phases:
        datasets = [_with_smooth_phases(one) for one in datasets]
    if arguments.split:
        datasets = with_joint_splits([replace(one, split=None) for one in datasets], arguments.seed)
    if arguments.append:
        datasets = append_datasets(output, datasets)
    else:
        replace_datasets(output, datasets, arguments.overwrite)
    picture = output.with_name(f"{output.name.removesuffix('.npz')}.checks.png")
    plot_checks(picture, max(datasets, key=len))
    print(f"{describe(datasets)}\nWrote {output} and {picture}.")


def _with_smooth_phases(dataset: Dataset) -> Dataset:
    dataset, doubtful = correct_phases(dataset)
    note = f"Phases were corrected; {len(doubtful)} frames were near ties"
    note += f", first {', '.join(map(str, doubtful[:10]))}." if len(doubtful) else "."
    dataset.provenance.setdefault("notes", []).append(note)
    return dataset
