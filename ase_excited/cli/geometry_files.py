"""The starting points that sampling and dynamics commands read, and the geometries they write."""

import argparse
from collections.abc import Iterable, Sequence
from pathlib import Path

from ase import Atoms

from ase_excited.core.errors import InputError
from ase_excited.io.atomic import atomic_path, require_folder
from ase_excited.sampling.files import read_start
from ase_excited.sampling.modes import NormalModes

MODEL_HELP = "a bundled name, a model file or an LVC template"
PROVIDER_HELP = f"{MODEL_HELP}; or a reference method's YAML file"
FORMATS = {".xyz": "extxyz", ".extxyz": "extxyz", ".traj": "traj"}


def add_mass_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--mass",
        type=_mass,
        action="append",
        default=[],
        metavar="ATOM=U",
        help="an isotope, as in 2=2.0141; atoms count from 0; may be repeated",
    )


def _mass(text: str) -> tuple[int, float]:
    atom, _, mass = text.partition("=")
    try:
        return int(atom), float(mass)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not ATOM=U, as in 2=2.0141") from None


def add_frame_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--frame", type=int, metavar="K", help="of GEOMETRY, counting from 0")


def read_centre(
    path: Path, frame: int | None, masses: Iterable[tuple[int, float]] = ()
) -> NormalModes | Atoms:
    """As `read_start`, for a command that needs one geometry."""
    start = read_start(path, masses)
    choices: Sequence[NormalModes | Atoms] = [start] if isinstance(start, NormalModes) else start
    if frame is None and len(choices) == 1:
        return choices[0]
    if frame is None or frame not in range(len(choices)):
        raise InputError(f"{path} holds frames 0 to {len(choices) - 1}: pick one with --frame.")
    return choices[frame]


def geometry_of(centre: NormalModes | Atoms) -> Atoms:
    return centre.atoms if isinstance(centre, NormalModes) else centre


def require_writable(path: Path, suffixes: Iterable[str] = FORMATS) -> None:
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{path} must end in {' or '.join(suffixes)}.")
    require_folder(path)


def write_frames(path: Path, frames: Iterable[Atoms]) -> None:
    """As extended xyz or an ASE trajectory, which keep masses, momenta and `info`."""
    import ase.io

    with atomic_path(path) as scratch:
        ase.io.write(scratch, frames, FORMATS[path.suffix.lower()])  # type: ignore[arg-type]
