"""Finding the files of reference data, and the reader for each."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path

import numpy as np

from ase_excited.core.dataset import Dataset
from ase_excited.core.errors import InputError
from ase_excited.io.numpy_arrays import npy_prefix
from ase_excited.io.raw import MAX_ARRAY_BYTES, GrowingArrays, Raw, ReadOptions
from ase_excited.io.text import plain_name, read_chunks

Reader = Callable[[Path, ReadOptions], list[Raw]]

# Each reader is named as module:function, so that only the one that is needed is imported.
_OUTPUT_DAT = "output_dat:read_output_dat"
_OUTPUT_NC = "output_nc:read_output_nc"
_XYZ = "extxyz:read_extxyz"
_BY_NAME = {
    "output.dat.nc": _OUTPUT_NC,
    "output.dat": _OUTPUT_DAT,
    "dyn.out": "newtonx:read_newtonx",
    "qm.out": "qm_pair:read_qm_pair",
}
_COMPANIONS = {"qm.in": "qm.out", "en.dat": "dyn.out", "nx.log": "dyn.out"}
_BY_OPENING = {
    b"PK": "numpy_arrays:read_npz",
    b"\x93NUMPY": "numpy_arrays:read_npy_family",
    b"SQLite": "ase_db:read_ase_db",
    b"\x89HDF": "shnitsel:read_shnitsel",
    b"CDF": _OUTPUT_NC,
    b"SHARC_version": _OUTPUT_DAT,
}
_BY_SUFFIX = {".xyz": _XYZ, ".extxyz": _XYZ, ".json": "pyrai2md:read_pyrai2md"}
_DATA_SUFFIXES = (*_BY_SUFFIX, ".npz", ".npy", ".db", ".nc", ".traj")


def read_file(path: Path, options: ReadOptions) -> list[Raw] | list[Dataset]:
    """One-electron levels need none of the checks of `Raw` frames, and come as data sets."""
    name = plain_name(path)
    reader = _BY_NAME.get(_COMPANIONS.get(name, name))
    if reader is None:
        with closing(read_chunks(path, MAX_ARRAY_BYTES)) as chunks:
            opening = next(chunks, b"")
        if not opening:
            raise InputError(f"{path} is empty.")
        reader = next((r for start, r in _BY_OPENING.items() if opening.startswith(start)), None)
    reader = reader or _BY_SUFFIX.get(Path(name).suffix, "extxyz:read_ase_frames")
    module, function = reader.split(":")
    return getattr(import_module(f"ase_excited.io.{module}"), function)(path, options)


def find_files(folder: Path) -> list[Path]:
    """The runs and QM.out files below `folder`; if it has none, the data files in it."""
    found: list[Path] = []
    seen = set()
    for root, folders, names in os.walk(folder, followlinks=True):
        # A link may lead to a folder that was read already, or to one of its own parents.
        if (real := Path(root).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted((name for name in folders if name[0] != "."), key=_natural)
        plain = {plain_name(Path(name)): name for name in sorted(names, reverse=True)}
        best = next((name for name in (*_BY_NAME, "qm.in") if name in plain), None)
        if best is None:
            continue
        found.append(Path(root, plain[best]))
        if not best.startswith("qm."):
            folders.clear()  # its QM folder repeats the last step
    if found:
        return found
    names = sorted((path.name for path in folder.glob("[!.]*") if path.is_file()), key=_natural)
    files = [folder / name for name in names if plain_name(Path(name)).endswith(_DATA_SUFFIXES)]
    if not files:
        raise InputError(
            f"{folder} holds no reference data: no output.dat, QM.out or dyn.out at any depth, "
            f"and no file that ends in {', '.join(_DATA_SUFFIXES)}."
        )
    return one_per_family(files)


def _natural(name: str) -> list[str]:
    """Sorts TRAJ2 before TRAJ10."""
    return [part.zfill(12) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def one_per_family(paths: list[Path]) -> list[Path]:
    """Without the further members of a set of .npy files, which are read together."""
    families: dict[object, Path] = {}
    for index, path in enumerate(paths):
        family = (path.parent, npy_prefix(path) or "") if path.suffix == ".npy" else index
        families.setdefault(family, path)
    return list(families.values())


@dataclass
class _Batch:
    """Frames of several files that share their molecule, labels and conventions."""

    raw: Raw
    files: list[Path] = field(default_factory=list)
    arrays: GrowingArrays = field(default_factory=GrowingArrays)
    n_groups: int = 0

    def add(self, raw: Raw) -> None:
        arrays = raw.arrays
        arrays.setdefault("frame", np.arange(len(raw)))
        if raw.path not in self.files[-1:]:
            self.files.append(raw.path)
        arrays["file"] = np.full(len(raw), len(self.files) - 1)
        if "time" in arrays:
            arrays.setdefault("groups", np.zeros(len(raw), int))
        if "groups" in arrays:
            if raw is not self.raw:
                arrays["groups"] += self.n_groups - arrays["groups"].min()
            self.n_groups = arrays["groups"].max() + 1
        if raw is not self.raw:
            self.raw.notes += raw.notes
            self.raw.losses += raw.losses
        self.arrays.extend(arrays)


def batches(source: Path, raws: Iterator[Raw]) -> Iterator[tuple[Raw, list[Path]]]:
    """`raws` joined where they are alike, so that the checks see them together; and their files."""
    joined: dict[str, _Batch] = {}
    for raw in raws:
        kinds = (
            raw.kind,
            raw.numbers.tolist(),
            raw.states,
            raw.charge,
            raw.pbc,
            raw.stated,
            raw.usual,
        )
        # What a file leaves open may differ from one file to the next.
        own = None if "length_unit" in raw.stated else raw.path
        joined.setdefault(repr((*kinds, sorted(raw.arrays), own)), _Batch(raw)).add(raw)
    for batch in joined.values():
        batch.raw.arrays = batch.arrays.finish()
        if len(batch.files) > 1:
            batch.raw.path = source
        yield batch.raw, batch.files
