"""Fit a linear vibronic coupling model, and write it as SHARC's LVC.template and V0.txt.

It comes from a MODEL, or with --data from one reference calculation and a Molden file.
"""

import argparse
from pathlib import Path

from ase_excited.cli import geometry_files as files
from ase_excited.cli.data_options import add_data_options, read_data
from ase_excited.core.errors import InputError
from ase_excited.io.atomic import require_folder
from ase_excited.io.lvc_writer import write_template
from ase_excited.runtime.loading import load
from ase_excited.sampling.vibronic import fit_vibronic


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", nargs="?", help=files.MODEL_HELP)
    add("geometry", metavar="GEOMETRY", type=Path, help="near the minimum, or a Molden file")
    add("--data", type=Path, help="energies, gradients and NACs at the Molden file's geometry")
    add("-o", "--output", type=Path, metavar="FILE", required=True, help="such as LVC.template")
    files.add_frame_option(parser)
    files.add_mass_option(parser)
    add_data_options(parser)


def run(arguments: argparse.Namespace) -> None:
    if bool(arguments.model) == bool(arguments.data):
        raise InputError("Give either a MODEL or --data.")
    require_folder(arguments.output)
    start = files.read_centre(arguments.geometry, arguments.frame, arguments.mass)
    source = load(arguments.model) if arguments.model else read_data(arguments.data, arguments)
    template = fit_vibronic(source, start, arguments.states)
    modes_file = write_template(arguments.output, template)
    optional = {"dipoles": template.dipoles is not None, "SOCs": bool(template.socs)}
    print(
        f"Wrote {arguments.output} and {modes_file}: {template.states} along "
        f"{(template.modes.frequencies > 0).sum()} modes, "
        + " and ".join(f"with{'' if has else 'out'} {name}" for name, has in optional.items())
        + "."
    )
    for note in getattr(source, "notes", ()):
        print(note)
