"""The flags of every command that reads reference data."""

import argparse
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from ase_excited.core.dataset import Dataset
from ase_excited.core.errors import InputError
from ase_excited.data.reading import only_one, read_datasets
from ase_excited.io.raw import AXIS_ORDERS, LABELS, SOC_PROGRAMS, ReadOptions

Sources = str | Path | Sequence[str | Path]

_UNITS = {
    "length": "angstrom or bohr",
    "energy": "eV, hartree, kcal/mol, ...",
    "gradient": "eV/angstrom, hartree/bohr, ...",
    "nac": "1/bohr or 1/angstrom; hartree/bohr, ... if multiplied by the gap",
    "dipole": "e*bohr, debye or e*angstrom",
    "soc": "cm-1, hartree or eV",
}
_SIGNS = {
    "gradient": "-1 if the file holds forces",
    "nac": "-1 if the pair i < j holds <j|d/dR i>",
    "dipole": "-1 to negate the transition dipoles",
}


def add_data_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("for data files that leave something open").add_argument
    for name, text in _UNITS.items():
        add(f"--{name}-unit", metavar="UNIT", help=text)
    for name, text in _SIGNS.items():
        add(f"--{name}-sign", type=int, choices=(1, -1), help=text)
    add("--soc-program", type=str.lower, choices=SOC_PROGRAMS, help="whose spin axes the SOCs have")
    add(
        "--states",
        type=int,
        nargs="+",
        metavar="N",
        help="singlets, doublets, triplets, ... to read",
    )
    add("--charge", type=int, help="the total charge")
    add("--elements", metavar="SYMBOLS", help="the atoms in order, such as CNHHHH")
    add("--axis-order", choices=AXIS_ORDERS, help="where there are as many states as atoms")
    add(
        "--key",
        dest="keys",
        action="append",
        default=[],
        metavar="LABEL=NAME",
        help="where a label is",
    )
    add("--ignore", action="append", default=[], choices=LABELS[1:], help="a label to go without")
    add("--roll-geometries", type=int, default=0, metavar="N", help="move geometries N frames on")
    add(
        "--no-checks",
        dest="check",
        action="store_false",
        help="believe these flags; keep all frames",
    )


def read_data(sources: Sources, arguments: argparse.Namespace) -> Dataset:
    """One molecule, read with the flags in `arguments`."""
    return only_one(read_all_data(sources, arguments))


def read_all_data(sources: Sources, arguments: argparse.Namespace) -> list[Dataset]:
    """A data set for each composition, charge and periodicity."""
    options = {field.name: getattr(arguments, field.name) for field in fields(ReadOptions)}
    if not all("=" in entry for entry in arguments.keys):
        raise InputError("--key takes a label and its name in the file, as in energies=E_cas.")
    options["keys"] = dict(entry.split("=", 1) for entry in arguments.keys)
    return read_datasets(sources, **options)
