"""The GEOMETRY argument of commands."""

from pathlib import Path

import numpy as np
from ase import Atoms
from ase.units import Bohr

from ase_excited.core.errors import InputError
from ase_excited.io.rows import Rows
from ase_excited.io.text import MAX_TEXT_BYTES, plain_name
from ase_excited.io.units import unit_factor
from ase_excited.io.xyz import XyzFrame, read_xyz, take_cell

_LENGTH_KEYS = ("unit", "units", "length_unit")


def read_geometries(path: str | Path, lenient: bool = False) -> list[Atoms]:
    """Every geometry, in Å, of an xyz file, a SHARC `geom` file or any file that ASE reads.

    If `lenient`, unknown symbols become X and positions need not be finite, so that the caller
    can pass over one bad molecule among many.
    """
    path = Path(path)
    if not path.is_file():
        cause = "is a folder, not a geometry file" if path.is_dir() else "does not exist"
        raise InputError(f"{path} {cause}.")
    name = plain_name(path)
    if name.endswith((".xyz", ".extxyz", ".txt")):
        geometries = [_atoms(path, frame) for frame in read_xyz(path, lenient)]
    elif name == "geom" or name.endswith(".geom"):
        geometries = [read_geom(path)]
    else:
        geometries = read_with_ase(path)
    for frame, atoms in enumerate(() if lenient else geometries):
        if not len(atoms) or not np.isfinite(atoms.positions).all():
            raise InputError(f"{path}, frame {frame}: the positions are missing or not finite.")
    return geometries


def read_with_ase(path: Path) -> list[Atoms]:
    import ase.io

    try:
        geometries = list(ase.io.iread(path, do_not_split_by_at_sign=True))
    except Exception as error:  # noqa: BLE001 - each of ASE's parsers fails in its own way
        raise InputError(
            f"ASE cannot read {path} ({type(error).__name__}: {error}). If it is an xyz file, "
            "end its name in .xyz."
        ) from None
    if not geometries:
        raise InputError(f"{path} holds no geometry.")
    return geometries


def read_geom(path: Path) -> Atoms:
    """The `geom` file of SHARC, COLUMBUS and Newton-X: symbol, Z, x, y, z in bohr, and mass."""
    rows, numbers, values = Rows(path, MAX_TEXT_BYTES), [], []
    while rows:
        words = rows.take("an atom")
        numbers.append(rows.element(words[0]))
        values.append(rows.numbers(words[2:6], 4))
    table = np.reshape(values, (-1, 4))
    return Atoms(numbers, table[:, :3] * Bohr, masses=table[:, 3])


def _atoms(path: Path, frame: XyzFrame) -> Atoms:
    special = ("charge", "lattice", "pbc", *_LENGTH_KEYS)
    info = {k.lower() if k.lower() in special else k: v for k, v in frame.info.items()}
    where = f"{path}, line {frame.line + 1}"
    unit = str(next((info.pop(key) for key in _LENGTH_KEYS if key in info), "angstrom"))
    try:
        scale = unit_factor(unit, "length")
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    if not isinstance(info.get("charge", 0), int | float):
        raise InputError(f"{where}: the charge must be a number, as in charge=1.")
    cell, pbc = take_cell(info, where)
    atoms = Atoms(frame.numbers, frame.positions * scale, cell=cell * scale, pbc=pbc)
    atoms.info = info
    atoms.arrays.update(frame.arrays)
    return atoms
