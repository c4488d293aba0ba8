"""Write the files that SHARC, ORCA and Gaussian call, tied to this installation."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ase_excited.sharc.settings import TEMPLATE
from ase_excited.sharc.setup import RUN_QM, interface_names, write_interface, write_run_qm


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="created if it does not exist")


def run(arguments: Namespace) -> None:
    folder = arguments.folder
    folder.mkdir(parents=True, exist_ok=True)
    for name in interface_names():
        if name == TEMPLATE and (folder / name).exists():
            print(f"{folder / name} (yours, left as it is)")
            continue
        if name == RUN_QM:
            write_run_qm(folder)
        else:
            write_interface(name, folder)
        print(folder / name)
