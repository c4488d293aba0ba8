"""Labels in NumPy's files: one .npz archive, or .npy files that share a prefix."""

import re
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from tokenize import TokenError

import numpy as np
from ase.symbols import symbols2numbers

from ase_excited.core.arrays import Array
from ase_excited.core.dataset import SPLITS
from ase_excited.core.errors import InputError
from ase_excited.core.states import States
from ase_excited.io.named_labels import NAMES, columns_as_raw, refuse_stray_labels, stated_charge
from ase_excited.io.raw import (
    ATOMIC_TIME_FS,
    ATOMIC_VELOCITY,
    MAX_ARRAY_BYTES,
    MAX_ATOMS,
    Raw,
    ReadOptions,
)
from ase_excited.io.text import unpacked_limit
from ase_excited.io.xyz import atomic_number

_POSITIONS = ("positions", "r", "x", "coords", "coordinates", "xyz", "geometries")
_NUMBERS = ("numbers", "z", "atomic_numbers", "nuclear_charges", "elements", "symbols", "atoms")
_CELLS = ("cell", "cells", "lattice")
_ROLES = (*_POSITIONS, *_NUMBERS, *_CELLS, *(name for names in NAMES.values() for name in names))
_ENDING = re.compile(f"(.*?)(?<![a-z])({'|'.join(_ROLES)})", re.IGNORECASE)
_FAULTS = (
    *(ValueError, EOFError, MemoryError, OverflowError, SyntaxError, TokenError),
    *(zipfile.BadZipFile, zlib.error, RuntimeError, OSError),
)
# With these keys an archive is in the documented layout in atomic units.
_ATOMIC_LAYOUT = {"Z", "R", "energy", "states"}


def load_archive(path: Path) -> dict[str, Array]:
    """The arrays of an .npz file, within our size limits and without unpickling."""
    limit = unpacked_limit(path, MAX_ARRAY_BYTES)
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > limit:
                raise InputError(f"{path} expands to over {limit:,} bytes, its limit.")
        with np.load(path) as file:
            return {key: value for key in file if isinstance(value := file[key], np.ndarray)}
    except InputError:
        raise
    except _FAULTS as error:
        raise InputError(f"{path} is damaged or holds more than plain arrays ({error}).") from None


def read_npz(path: Path, options: ReadOptions) -> list[Raw]:
    return _as_raws(path, load_archive(path), options)


def npy_prefix(path: Path) -> str | None:
    """What precedes the name of a quantity, as butene_ in butene_energy.npy; or else None."""
    match = _ENDING.fullmatch(path.stem)
    return match[1] if match else None


def read_npy_family(path: Path, options: ReadOptions) -> list[Raw]:
    """`path` and the other .npy files beside it that have its prefix."""
    prefix = npy_prefix(path) or ""
    stored = {}
    for member in sorted(path.parent.glob("*.npy")):
        if member.stem.startswith(prefix) and npy_prefix(member) in (prefix, None):
            try:
                stored[member.stem.removeprefix(prefix)] = np.load(member, mmap_mode="r")
            except _FAULTS as error:
                raise InputError(f"{member} is damaged or no plain array ({error}).") from None
    return _as_raws(path.with_name(f"{prefix}*.npy"), stored, options)


def _as_raws(path: Path, stored: dict[str, Array], options: ReadOptions) -> list[Raw]:
    atomic = stored.keys() >= _ATOMIC_LAYOUT
    listed = ", ".join(stored)
    positions = _take(stored, options.keys.get("positions"), _POSITIONS)
    if positions is None or positions.ndim != 3 or positions.shape[2] != 3 or not positions.size:
        raise InputError(
            f"{path} has no positions of the shape (frames, atoms, 3). Its keys are: {listed}. "
            "Name the right one with --key positions=NAME."
        )
    numbers = _numbers(path, _take(stored, options.keys.get("numbers"), _NUMBERS), options)
    if len(numbers) != positions.shape[1]:
        raise InputError(f"{path} has {positions.shape[1]} atoms, but {len(numbers)} elements.")
    try:
        states = States(np.ravel(stored["states"]).tolist()) if "states" in stored else None
        positions = np.array(positions, float)
    except (ValueError, TypeError) as error:
        raise InputError(f"{path}: {error}") from None
    cell = _take(stored, None, _CELLS)
    raw = columns_as_raw(path, "NumPy", numbers, positions, stored, options, states)
    if cell is not None:
        try:
            cells = np.broadcast_to(cell.astype(float).reshape(-1, 3, 3), (len(raw), 3, 3))
            (pbc,) = np.unique(np.broadcast_to(stored.get("pbc", True), (len(raw), 3)), axis=0)
        except ValueError:
            raise InputError(f"{path}: cell must be (frames, 3, 3), and pbc three flags.") from None
        raw.make_periodic(cells, pbc.astype(bool))
    raw.charge = stated_charge(path, list(np.unique(stored.get("charge", []))))
    refuse_stray_labels(raw, {k: v[0] for k, v in stored.items() if v.ndim > 1}, options)
    if "train" in stored:
        raw.arrays["split"] = _split(path, stored, len(positions))
    if atomic:
        raw.usual |= {"length_unit": "bohr", "energy_unit": "hartree", "soc_program": "openmolcas"}
        for name, factor in (("time", ATOMIC_TIME_FS), ("velocities", ATOMIC_VELOCITY)):
            if name in raw.arrays:
                raw.arrays[name] *= factor
    else:
        raw.arrays.pop("velocities", None)  # nothing tells their unit
        raw.usual.pop("nac_sign", None)
    return [raw]


def _take(stored: dict[str, Array], chosen: str | None, names: Iterable[str]) -> Array | None:
    plain = {key.lower(): key for key in stored}
    return stored.pop(chosen or next((plain[name] for name in names if name in plain), ""), None)


def _numbers(path: Path, elements: Array | None, options: ReadOptions) -> Array:
    try:
        if elements is not None:
            rows = np.atleast_2d(elements)
            if (rows != rows[0]).any():
                raise ValueError("they differ between frames")
            labels = rows[0].astype(int if rows.dtype.kind == "f" else rows.dtype).astype(str)
            return np.array([atomic_number(label) for label in labels.tolist()])
        if options.elements is not None:
            if sum(map(int, re.findall(r"\d+", options.elements))) > MAX_ATOMS:
                raise ValueError(f"the limit is {MAX_ATOMS} atoms")
            return np.array(symbols2numbers(re.sub(r"[\s,]", "", options.elements)))
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"The elements for {path} cannot be used: {error}.") from None
    raise InputError(f"{path} does not name its elements. List them in order: --elements CNHHHH.")


def _split(path: Path, stored: dict[str, Array], n_frames: int) -> Array:
    """A frame that several parts list belongs to the most guarded of them."""
    split = np.zeros(n_frames, int)
    for index, name in enumerate(SPLITS):
        try:
            if np.size(stored.get(name, [])):
                split[stored[name]] = index
        except IndexError:
            raise InputError(f"{path}: {name} must hold indices below {n_frames}.") from None
    return split
