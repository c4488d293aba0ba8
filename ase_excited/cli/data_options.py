"""The flags of every command that reads reference data."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from ase_excited.core.dataset import Dataset
from ase_excited.data.reading import read_dataset


def add_data_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("for data files that do not state their conventions")
    group.add_argument("--length-unit", metavar="UNIT", help="angstrom or bohr")
    group.add_argument("--energy-unit", metavar="UNIT", help="eV, hartree, kcal/mol, ...")


def read_data(sources: str | Path | Sequence[str | Path], arguments: argparse.Namespace) -> Dataset:
    return read_dataset(sources, arguments.length_unit, arguments.energy_unit)
