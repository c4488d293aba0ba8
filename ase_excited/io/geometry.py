"""The GEOMETRY argument of commands."""

from pathlib import Path

import numpy as np
from ase import Atoms
from ase.units import Bohr

from ase_excited.core.errors import InputError
from ase_excited.io.text import plain_name, read_text, to_float
from ase_excited.io.xyz import XyzFrame, atomic_number, read_xyz, take_cell

_LENGTH_KEYS = ("unit", "units", "length_unit")
_LENGTHS = {"angstrom": 1.0, "ang": 1.0, "å": 1.0, "bohr": Bohr, "au": Bohr, "a.u.": Bohr}


def read_geometries(path: str | Path) -> list[Atoms]:
    """Every geometry, in Å, of an xyz file, a SHARC `geom` file or any file that ASE reads."""
    path = Path(path)
    if not path.is_file():
        cause = "is a folder, not a geometry file" if path.is_dir() else "does not exist"
        raise InputError(f"{path} {cause}.")
    name = plain_name(path)
    if name.endswith((".xyz", ".extxyz", ".txt")):
        geometries = [_atoms(path, frame) for frame in read_xyz(path)]
    elif name == "geom" or name.endswith(".geom"):
        geometries = [read_geom(path)]
    else:
        geometries = read_with_ase(path)
    for frame, atoms in enumerate(geometries):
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
    numbers, rows = [], []
    for line_number, line in enumerate(read_text(path).split("\n"), 1):
        if not (words := line.split()):
            continue
        try:
            if len(words) < 6:
                raise ValueError("expected a symbol, the atomic number, x, y, z and the mass")
            numbers.append(atomic_number(words[0]))
            rows.append([to_float(word) for word in words[2:6]])
        except ValueError as error:
            raise InputError(f"{path}, line {line_number}: {error}.") from None
    table = np.reshape(rows, (-1, 4))
    return Atoms(numbers, table[:, :3] * Bohr, masses=table[:, 3])


def _atoms(path: Path, frame: XyzFrame) -> Atoms:
    special = ("charge", "lattice", "pbc", *_LENGTH_KEYS)
    info = {k.lower() if k.lower() in special else k: v for k, v in frame.info.items()}
    where = f"{path}, line {frame.line + 1}"
    unit = str(next((info.pop(key) for key in _LENGTH_KEYS if key in info), "angstrom")).lower()
    if unit not in _LENGTHS:
        raise InputError(f"{where}: the unit must be angstrom or bohr, not {unit!r}.")
    if not isinstance(info.get("charge", 0), int | float):
        raise InputError(f"{where}: the charge must be a number, as in charge=1.")
    cell, pbc = take_cell(info, where)
    scale = _LENGTHS[unit]
    atoms = Atoms(frame.numbers, frame.positions * scale, cell=cell * scale, pbc=pbc)
    atoms.info = info
    atoms.arrays.update(frame.arrays)
    return atoms
