"""PyRAI2MD's training data: a JSON dictionary, or the older list of nine entries."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.core.states import States
from ase_excited.io.named_labels import Record, records_as_raws, stack_column
from ase_excited.io.raw import Raw, ReadOptions, pair_matrix
from ase_excited.io.text import read_text, to_float
from ase_excited.io.xyz import atomic_number

_OLD_LAYOUT = ("natom", "nstate", "xyz", "invr", "energy", "grad", "nac", "ci", "mo")
_CONVENTIONS = {
    "length_unit": "angstrom",
    "energy_unit": "hartree",
    "gradient_unit": "hartree/bohr",
    "nac_unit": "hartree/bohr",
    "nac_sign": -1,  # its propagator divides by E_i - E_j, i < j
    "soc_unit": "cm-1",
}


def read_pyrai2md(path: Path, options: ReadOptions) -> list[Raw]:
    """The file does not list its couplings: they must be those of all pairs, in rising order."""
    stored = _load(path)
    n_frames = len(stored["xyz"])
    columns = {key: stored[key] for key in ("energy", "grad", "nac", "soc") if stored.get(key)}
    for key, column in columns.items():
        if not isinstance(column, list) or len(column) != n_frames:
            raise InputError(f"{path}: {key} must have one entry for each of {n_frames} frames.")
    for key in ("charge", "pbc"):
        if isinstance(stored.get(key), list) and any(np.any(entry) for entry in stored[key]):
            raise InputError(f"{path} has embedding charges or a cell; we read only molecules.")
    records = [_record(path, frame, stored["xyz"][frame], columns) for frame in range(n_frames)]
    norms = _soc_table(path, records, options)
    for record in records:
        record.values.pop("soc", None)
    states = None
    energies = None if norms is None else stack_column(path, "energies", "energy", records)
    if norms is not None and energies is not None and options.states is None:
        states = _singlets_and_triplets(path, energies.reshape(n_frames, -1), norms.shape[1])
    raws = records_as_raws(path, "PyRAI2MD", records, options, states)
    for raw in raws:
        raw.usual |= _CONVENTIONS
        if norms is not None:
            raw.arrays["soc_norms"] = _soc_norms(path, raw.states, norms[raw.arrays["frame"]])
    return raws


def _load(path: Path) -> dict[str, Any]:
    try:
        stored = json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None
    if isinstance(stored, list) and len(stored) == len(_OLD_LAYOUT):
        stored = dict(zip(_OLD_LAYOUT, stored, strict=True))
    if not isinstance(stored, dict) or not isinstance(stored.get("xyz"), list):
        raise InputError(f"{path} is not PyRAI2MD's training data, which has xyz and energy.")
    return stored


def _record(path: Path, frame: int, atoms: Any, columns: dict[str, list[Any]]) -> Record:
    try:
        numbers = np.array([atomic_number(str(atom[0]).strip()) for atom in atoms])
        positions = np.array([[to_float(str(x)) for x in atom[1:4]] for atom in atoms])
        positions = positions.reshape(len(numbers), 3)
    except (ValueError, TypeError, KeyError, IndexError) as error:
        raise InputError(
            f"{path}, frame {frame}: xyz needs rows of symbol, x, y, z ({error})."
        ) from None
    values = {
        key: column[frame] for key, column in columns.items() if column[frame] not in ([], None)
    }
    return Record(frame, numbers, positions, values)


def _soc_table(path: Path, records: list[Record], options: ReadOptions) -> Array | None:
    if {"socs", "soc_norms"} & set(options.ignore):
        return None
    table = stack_column(path, "soc_norms", "soc", records)
    return None if table is None else table.reshape(len(records), -1)


def _singlets_and_triplets(path: Path, energies: Array, n_socs: int) -> States:
    """The one division of the states that has `n_socs` pairs and ascending energies."""
    known = energies[np.isfinite(energies).all(1)]
    falls = (np.diff(known) < 0).sum(0) > len(known) / 4
    size = len(falls) + 1
    fitting = [
        singlets
        for singlets in range(1, size)
        if singlets * (size - singlets) == n_socs and not np.delete(falls, singlets - 1).any()
    ]
    if len(fitting) != 1:
        raise InputError(
            f"{path} does not tell which of its {size} states are triplets. Give the numbers of "
            "singlets, doublets and triplets, as in --states 2 0 2."
        )
    return States([fitting[0], 0, size - fitting[0]])


def _soc_norms(path: Path, states: States, norms: Array) -> Array:
    first, second = np.nonzero(np.triu(~states.same_spin))
    if norms.shape[1] != len(first):
        raise InputError(
            f"{path} has {norms.shape[1]} SOCs per frame, but {states} have {len(first)} pairs "
            "of unlike spin. Correct --states, or go without with --ignore soc_norms."
        )
    return pair_matrix(norms, (first, second), states, 1)
