"""Our own data files: a NumPy .npz archive of plain arrays under a JSON header.

The header lists molecules, and for each its provenance and the arrays that it has, with units.
"""

import json
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.dataset import SPLITS, Dataset
from ase_excited.core.errors import InputError, newer_format
from ase_excited.core.levels import Orbitals
from ase_excited.core.properties import UNITS, Properties, scaled_from_nacs
from ase_excited.core.states import States
from ase_excited.io.atomic import atomic_path
from ase_excited.io.numpy_arrays import load_archive

VERSION = 2  # adds one-electron levels
_HEADER = "ase_excited_dataset"
_UNITS = UNITS | {
    "positions": "Å",
    "cell": "Å",
    "soc_norms": "eV",
    "baseline_levels": "eV",
    "time": "fs",
    "velocities": "√(eV/u)",
}
# The axes after that of the frames: S states, n sublevels, N atoms.
_AXES = dict.fromkeys(("split", "groups", "time", "active"), "") | {
    "positions": "N3",
    "cell": "33",
    "velocities": "N3",
    "energies": "S",
    "baseline_levels": "S",
    "gradients": "SN3",
    "nacs": "SSN3",
    "dipoles": "SS3",
    "socs": "nn",
    "soc_norms": "SS",
    "overlaps": "SS",
}


def is_dataset_file(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return f"{_HEADER}.npy" in archive.namelist()
    except (OSError, zipfile.BadZipFile):
        return False


def write_dataset_file(path: str | Path, datasets: Sequence[Dataset]) -> None:
    molecules = []
    members: dict[str, Array] = {}
    for index, dataset in enumerate(datasets):
        arrays = dataset.arrays()
        arrays.pop("scaled_nacs", None)  # follows from the NACs and the energies
        members |= {f"{index}/{name}": values for name, values in arrays.items()}
        molecule = {
            "numbers": dataset.numbers.tolist(),
            "states": dataset.states.counts,
            "charge": None if dataset.charge is None else int(dataset.charge),
            "pbc": dataset.pbc.tolist(),
            "units": {name: _UNITS.get(name, "") for name in arrays},
            "provenance": dataset.provenance,
        }
        if isinstance(dataset.states, Orbitals):
            molecule["occupied"] = dataset.states.occupied
        molecules.append(molecule)
    header = {"version": VERSION, "molecules": molecules}
    members[_HEADER] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        np.savez(file, **members)  # type: ignore[arg-type]


def read_dataset_file(path: Path) -> list[Dataset]:
    stored = load_archive(path)
    try:
        header = json.loads(stored[_HEADER].tobytes())
        if (version := header["version"]) <= VERSION:
            if not header["molecules"]:
                raise ValueError("it holds no molecule")
            return [
                _dataset(molecule, {name: stored[f"{index}/{name}"] for name in molecule["units"]})
                for index, molecule in enumerate(header["molecules"])
            ]
    except (KeyError, ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error}). Import its sources again.") from None
    raise InputError(newer_format(path, "data", version, VERSION))


def _dataset(molecule: dict[str, Any], arrays: dict[str, Array]) -> Dataset:
    numbers, states = np.array(molecule["numbers"], int), States(molecule["states"])
    if "occupied" in molecule:
        states = Orbitals(molecule["occupied"], len(states) - molecule["occupied"])
    _require_shapes(arrays, len(numbers), states)
    if "nacs" in arrays:
        arrays["scaled_nacs"] = scaled_from_nacs(arrays["nacs"], arrays["energies"])
    bare = Dataset(numbers, arrays["positions"], Properties(states, arrays["energies"]))
    bare.charge, bare.provenance = molecule["charge"], dict(molecule["provenance"])
    bare.pbc = np.array(molecule["pbc"], bool).reshape(3)
    return bare.with_arrays(arrays)


def _require_shapes(arrays: dict[str, Array], n_atoms: int, states: States) -> None:
    sizes = {"S": len(states), "n": states.n_sublevels, "N": n_atoms, "3": 3}
    for name, values in arrays.items():
        shape = (len(arrays["positions"]), *(sizes[axis] for axis in _AXES[name]))
        if values.shape != shape or values.dtype.kind not in "fic":
            raise ValueError(f"{name} should be numbers of the shape {shape}")
    if not np.isin(arrays.get("split", 0), range(len(SPLITS))).all():
        raise ValueError("split names a part that does not exist")
