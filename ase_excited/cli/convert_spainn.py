"""Convert a SPaiNN model. Its file is a pickle: opening it runs whatever code it holds.

The file records neither its units nor its molecule, so both must be given. SPaiNN itself must be
installed, for the pickle refers to it.
"""

import argparse
from pathlib import Path

from ase_excited.core.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", type=Path, metavar="SPAINN_MODEL")
    parser.add_argument("geometry", type=Path, metavar="GEOMETRY", help="of its molecule")
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="MODEL")
    parser.add_argument("--unpickle", action="store_true", help="agree to run the file's code")
    parser.add_argument("--length-unit", required=True, metavar="UNIT", help="often bohr")
    parser.add_argument("--energy-unit", required=True, metavar="UNIT", help="often hartree")
    parser.add_argument("--dipole-unit", metavar="UNIT", help="often e*bohr")
    parser.add_argument("--states", type=int, nargs="+", metavar="N", help="default: all singlets")
    parser.add_argument("--charge", type=int, help="to refuse any other")


def run(arguments: argparse.Namespace) -> None:
    if not arguments.unpickle:
        raise InputError(
            f"{arguments.source} must be unpickled, which runs any code in it: add --unpickle if "
            "you trust where it came from."
        )
    if arguments.output.resolve() == arguments.source.resolve():
        raise InputError(f"{arguments.output} is the SPaiNN model itself: name another with -o.")
    from ase_excited.cli.info import describe_model
    from ase_excited.io.geometry import read_geometries
    from ase_excited.training.conversion import convert_spainn

    names = ("length_unit", "energy_unit", "dipole_unit", "states", "charge")
    example = read_geometries(arguments.geometry)[0]
    options = {name: getattr(arguments, name) for name in names}
    print(describe_model(convert_spainn(arguments.source, arguments.output, example, **options)))
