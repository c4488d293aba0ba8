"""The files that sampling, dynamics and labelling start from."""

import warnings
from collections.abc import Iterable
from pathlib import Path

from ase import Atoms

from ase_excited.core.errors import InputError
from ase_excited.data.evidence import length_unit
from ase_excited.io.geometry import read_geometries
from ase_excited.io.initconds import TITLE, read_initconds
from ase_excited.io.raw import MAX_ATOMS
from ase_excited.io.text import MAX_TEXT_BYTES, plain_name, read_chunks
from ase_excited.sampling.modes import NormalModes, modes_from_molden
from ase_excited.sampling.molecule import with_masses

FLAGGED = "output*.untrusted.xyz"  # as the SHARC interface names them


def read_start(path: Path, masses: Iterable[tuple[int, float]] = ()) -> NormalModes | list[Atoms]:
    """The modes of a Molden file, or the frames of an `initconds` or geometry file."""
    head = next(read_chunks(path, MAX_TEXT_BYTES), b"")[:200].decode("utf-8-sig", "replace")
    head = " ".join(head.lower().split())
    if head.startswith(("[molden", "[freq")) or plain_name(path).endswith(".molden"):
        return modes_from_molden(path, dict(masses))
    frames = read_initconds(path) if head.startswith(TITLE.lower()) else read_geometries(path)
    if len(frames[0]) > MAX_ATOMS:
        raise InputError(f"{path} has {len(frames[0])} atoms; the limit here is {MAX_ATOMS}.")
    if length_unit(frames[0].numbers, frames[0].positions[None], None) == "bohr":
        warnings.warn(
            f"{path} is read in Å, but its bonds look like bohr: if so, write unit=bohr on each "
            "comment line of an xyz file.",
            stacklevel=2,
        )
    return [with_masses(atoms, dict(masses)) for atoms in frames] if masses else frames


def start_of_dynamics(
    path: Path, masses: Iterable[tuple[int, float]] = ()
) -> NormalModes | Atoms | list[Atoms]:
    """Modes or one geometry to draw conditions from, or conditions with velocities."""
    start = read_start(path, masses)
    if isinstance(start, NormalModes) or any(atoms.get_momenta().any() for atoms in start):
        return start
    if len(start) > 1:
        raise InputError(
            f"{path} holds {len(start)} geometries without velocities: give one geometry, or "
            "initial conditions from `ase-excited sample`."
        )
    return start[0]


def gather_geometries(paths: Iterable[Path]) -> list[Atoms]:
    """All frames of files and, of folders, those that the SHARC runs below them flagged."""
    frames = []
    for path in paths:
        for file in sorted(path.rglob(FLAGGED)) if path.is_dir() else [path]:
            found = read_start(file)
            frames += [found.atoms] if isinstance(found, NormalModes) else found
    return frames
