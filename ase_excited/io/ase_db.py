"""ASE's SQLite databases, as SchNarc and SPaiNN fill them."""

import json
import sqlite3
from base64 import b64decode
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.units import Bohr, Hartree

from ase_excited.core.arrays import Array
from ase_excited.core.dataset import Dataset
from ase_excited.core.errors import InputError
from ase_excited.core.levels import Orbitals
from ase_excited.core.states import States
from ase_excited.io.atomic import atomic_path
from ase_excited.io.level_labels import level_datasets, level_key
from ase_excited.io.named_labels import Record, records_as_raws, stated_charge
from ase_excited.io.raw import (
    ATOMIC_UNITS,
    MAX_ARRAY_BYTES,
    OWN_UNITS,
    Raw,
    ReadOptions,
    program_conventions,
)
from ase_excited.io.text import is_compressed, read_bytes

_COUNTS = ("n_singlets", "n_doublets", "n_triplets", "n_quartets")
_UNIT_OF = {
    "energy": "energy_unit",
    "forces": "gradient_unit",
    "dipoles": "dipole_unit",
    "socs": "soc_unit",
}
_ROWS = (
    "SELECT id, numbers, positions, cell, pbc, data, key_value_pairs, energy, forces FROM systems"
)


def read_ase_db(path: Path, options: ReadOptions) -> list[Raw] | list[Dataset]:
    """Frames carry their row ids, which count from 1."""
    try:
        with closing(_open(path)) as connection:
            information = dict(connection.execute("SELECT name, value FROM information"))
            metadata = dict(json.loads(information.get("metadata", "{}")))
            records = [_record(path, *row) for row in connection.execute(f"{_ROWS} ORDER BY id")]
        counts = [int(metadata.get(name, 0)) for name in _COUNTS]
        units = dict(metadata.get("_property_unit_dict") or {})
    except InputError:
        raise
    except (sqlite3.Error, ValueError, TypeError) as error:
        raise InputError(
            f"{path} is damaged, or is not one of ASE's databases ({error})."
        ) from None
    if key := level_key(records, options):
        given = {"length_unit": metadata.get("_distance_unit"), "energy_unit": units.get(key)}
        return level_datasets(path, "ASE database", records, key, options, given)
    raws = records_as_raws(
        path, "ASE database", records, options, States(counts) if any(counts) else None
    )
    stated = {name: units.get(key) for key, name in _UNIT_OF.items()}
    stated["length_unit"] = metadata.get("_distance_unit")
    for raw in raws:
        raw.stated |= {name: str(unit) for name, unit in stated.items() if unit not in (None, "1")}
        if "calculator" in records[0].values:
            raw.usual |= OWN_UNITS
        else:
            raw.usual |= {name: ATOMIC_UNITS[name] for name in ("length_unit", "energy_unit")}
        program = program_conventions(str(metadata.get("ReferenceMethod", "")))
        if "nac_sign" in program:
            program["nac_sign"] *= raw.usual.get("nac_sign", 1)
        raw.usual |= program
        if raw.charge is None:
            raw.charge = stated_charge(path, [metadata.get("charge")])
    return raws


def _open(path: Path) -> sqlite3.Connection:
    if not is_compressed(path):
        return sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)
    connection = sqlite3.connect(":memory:")
    connection.deserialize(read_bytes(path, MAX_ARRAY_BYTES))
    return connection


def _record(path: Path, row: int, numbers: bytes, positions: bytes, *rest: Any) -> Record:
    from ase.db.core import bytes_to_object
    from ase.io.jsonio import decode

    cell, pbc, data, pairs, energy, forces = rest
    try:
        values = dict(bytes_to_object(data) if isinstance(data, bytes) else decode(data or "{}"))
        for key in [key for key in values if f"_shape_{key}" in values]:
            flat = np.frombuffer(b64decode(values[key]), values.pop(f"_dtype_{key}"))
            values[key] = flat.reshape(values.pop(f"_shape_{key}"))
        for key in ("forces", "gradients"):
            # SchNarc's scripts fill one of the two, and leave zeros in the other.
            if not (np.any(values.pop(f"has_{key}", True)) and np.any(values.get(key))):
                values.pop(key, None)
        if energy is not None and not any("energ" in key.lower() for key in values):
            values |= {"calculator": True, "energy": energy}
            values |= {"forces": np.frombuffer(forces).reshape(-1, 3)} if forces else {}
        elements = np.frombuffer(numbers, np.int32)
        geometry = np.frombuffer(positions).reshape(len(elements), 3)
        values = json.loads(pairs or "{}") | values
        repeats = tuple(bool(pbc >> axis & 1) for axis in range(3))
        return Record(row, elements, geometry, values, np.frombuffer(cell).reshape(3, 3), repeats)
    except (ValueError, TypeError, KeyError, IndexError) as error:
        raise InputError(f"{path}, row {row} is damaged ({error}).") from None


def write_spainn_db(path: str | Path, datasets: Sequence[Dataset]) -> list[str]:
    """Write in atomic units and SPaiNN's axes. Returns the labels that had to be left out.

    SPaiNN would train on a NaN, so a label is written only if every frame has all of it.
    """
    from ase.db import connect

    states = datasets[0].states
    if isinstance(states, Orbitals):
        raise InputError("SPaiNN's database holds states, not levels. Export to xyz.")
    if len(states.counts) > len(_COUNTS) or any(one.states != states for one in datasets):
        raise InputError(
            "SPaiNN's database holds one set of singlets to quartets. Choose them with "
            "--states, or export to xyz."
        )
    tables = [_spainn_columns(dataset) for dataset in datasets]
    keys = list(dict.fromkeys(key for table in tables for key in table))
    whole = [key for key in keys if all(np.isfinite(t.get(key, np.nan)).all() for t in tables)]
    if "energy" not in whole:
        raise InputError("SPaiNN's database needs every energy of every frame. Export to xyz.")
    units = {"energy": "Hartree", "forces": "Hartree/Bohr"}
    metadata = dict(zip(_COUNTS, (*states.counts, 0, 0, 0), strict=False)) | {
        "states": " ".join(label[0] for label in states.labels),
        "ReferenceMethod": "ase_excited",
        "phasecorrected": False,
        "atomrefs": {},
        "_distance_unit": "Bohr",
        "_property_unit_dict": {key: units.get(key, "1") for key in whole},
    }
    with atomic_path(path) as scratch, connect(scratch, "db", use_lock_file=False) as database:
        database.metadata = metadata
        for dataset, table in zip(datasets, tables, strict=True):
            charge = {} if dataset.charge is None else {"charge": np.array([dataset.charge])}
            for frame, positions in enumerate(dataset.positions / Bohr):
                cell = None if dataset.cell is None else dataset.cell[frame] / Bohr
                data = {key: np.ascontiguousarray(table[key][frame]) for key in whole}
                atoms = Atoms(dataset.numbers, positions, cell=cell, pbc=dataset.pbc)
                database.write(atoms, data=data | charge)
    return [key for key in keys if key not in whole]


def _spainn_columns(dataset: Dataset) -> dict[str, Array]:
    labels, states = dataset.labels, dataset.states
    columns = {"energy": labels.energies[:, None] / Hartree}
    if labels.gradients is not None:
        columns["forces"] = labels.gradients.swapaxes(1, 2) * (-Bohr / Hartree)
    if labels.nacs is not None and labels.scaled_nacs is not None:
        columns["nacs"] = labels.nacs[:, *states.pairs].swapaxes(1, 2) * Bohr
        smooth = labels.scaled_nacs[:, *states.pairs].swapaxes(1, 2)
        columns["smooth_nacs"] = smooth * (-Bohr / Hartree)
    if labels.dipoles is not None:
        columns["dipoles"] = labels.dipoles[:, np.triu(states.same_spin)] / Bohr
    if labels.socs is not None:
        upper = labels.socs[:, *np.triu_indices(states.n_sublevels, 1)] / Hartree
        columns["socs"] = np.ascontiguousarray(upper).view(float)
    return columns
