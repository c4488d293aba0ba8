"""Pick diverse frames: of a data set, with their labels, or of plain geometries, to label next."""

import argparse
from pathlib import Path

import numpy as np
from ase import Atoms

from ase_excited.cli.data_options import add_data_options, read_data
from ase_excited.cli.export_data import add_output, require_free_output, write
from ase_excited.cli.geometry_files import require_writable, write_frames
from ase_excited.core.arrays import Array
from ase_excited.core.dataset import Dataset
from ase_excited.core.errors import InputError
from ase_excited.data.neighbours import descriptors
from ase_excited.data.selection import METHODS, select_frames
from ase_excited.io.geometry import read_geometries
from ase_excited.io.raw import NoLabelsError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", type=Path, metavar="SOURCE", help="reference data, or a file of geometries")
    add("-n", "--count", required=True, type=int, metavar="N", help="how many frames to pick")
    add_output(parser)
    add("--method", choices=METHODS, default=METHODS[0], help="(default: %(default)s)")
    add("--away-from", type=Path, metavar="DATA", help="frames that are labelled already")
    add_data_options(parser)


def run(arguments: argparse.Namespace) -> None:
    require_free_output(arguments)
    frames = _read(arguments.source, arguments)
    numbers, points = _points(arguments.source, frames)
    known = None
    if arguments.away_from:
        others, known = _points(arguments.away_from, _read(arguments.away_from, arguments))
        if not np.array_equal(others, numbers):
            raise InputError(f"{arguments.away_from} and {arguments.source} hold other molecules.")
    picks = np.sort(select_frames(points, arguments.count, arguments.method, known))
    if isinstance(frames, Dataset):
        write(arguments.output, [frames.select(picks)])
    else:
        require_writable(arguments.output)
        write_frames(arguments.output, [frames[pick] for pick in picks])
        print(f"Wrote {len(picks)} geometries, without labels, to {arguments.output}.")


def _read(path: Path, arguments: argparse.Namespace) -> Dataset | list[Atoms]:
    try:
        return read_data(path, arguments)
    except NoLabelsError:
        return read_geometries(path)


def _points(path: Path, frames: Dataset | list[Atoms]) -> tuple[Array, Array]:
    """The sorted atomic numbers, and descriptors that do not depend on the order of the atoms."""
    if isinstance(frames, Dataset):
        numbers, periods = np.sort(frames.numbers), frames.periods
        positions = frames.positions[:, np.argsort(frames.numbers)]
    else:
        numbers, pbc = np.sort(frames[0].numbers), frames[0].pbc
        for index, atoms in enumerate(frames):
            if not np.array_equal(np.sort(atoms.numbers), numbers) or (atoms.pbc != pbc).any():
                raise InputError(f"{path}, frame {index} holds another system than frame 0.")
        positions = np.array([atoms.positions[np.argsort(atoms.numbers)] for atoms in frames])
        periods = np.array([atoms.cell.array[pbc] for atoms in frames]) if pbc.any() else None
    return numbers, descriptors(numbers, positions, periods, sort=True)
