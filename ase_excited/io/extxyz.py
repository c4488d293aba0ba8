"""Labelled frames in extended xyz files and in ASE's trajectories."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ase.data import chemical_symbols

from ase_excited.core.dataset import SPLITS, Dataset
from ase_excited.core.errors import InputError, newer_format
from ase_excited.core.levels import Orbitals
from ase_excited.core.states import States
from ase_excited.io.atomic import atomic_path
from ase_excited.io.geometry import read_with_ase
from ase_excited.io.json_text import to_json
from ase_excited.io.level_labels import level_datasets, level_key
from ase_excited.io.named_labels import Record, records_as_raws
from ase_excited.io.raw import OWN_UNITS, PLAIN_SIGNS, Raw, ReadOptions
from ase_excited.io.xyz import read_xyz, take_cell

VERSION = 1
_VERSION_KEY = "ase_excited_version"
_MAX_HARTREE_GAP = 1.5  # a larger number cannot be an excitation energy in hartree


def read_extxyz(path: Path, options: ReadOptions) -> list[Raw] | list[Dataset]:
    """With our own keys or X-MACE's. Frames count from 0."""
    records = [
        Record(place, frame.numbers, frame.positions, frame.info | frame.arrays)
        for place, frame in enumerate(read_xyz(path))
    ]
    return _read(path, "extended xyz", records, options, {})


def read_ase_frames(path: Path, options: ReadOptions) -> list[Raw] | list[Dataset]:
    """Any file that ASE reads, with labels in `atoms.info` or else in a calculator's results."""
    records = []
    for place, atoms in enumerate(read_with_ase(path)):
        results = getattr(atoms.calc, "results", {})
        values = {"pbc": atoms.pbc, "lattice": atoms.cell.array} | atoms.info
        if atoms.has("initial_charges"):
            values.setdefault("charge", atoms.get_initial_charges().sum().round(6))
        if not any(key.lower().removeprefix("ref_").startswith("energ") for key in values):
            values |= {
                key: results[key] for key in ("energy", "forces", "dipole") if key in results
            }
        records.append(Record(place, atoms.numbers, atoms.positions, values))
    return _read(path, "ASE", records, options, OWN_UNITS)


def _read(
    path: Path, kind: str, records: list[Record], options: ReadOptions, usual: dict[str, str]
) -> list[Raw] | list[Dataset]:
    # MACE's files often open with the energies of single atoms.
    records = [r for r in records if str(r.values.get("config_type")) != "IsolatedAtom"]
    for record in records:
        values = record.values
        values |= {key.lower(): values.pop(key) for key in list(values) if key.lower() in _SETTINGS}
        record.cell, record.pbc = take_cell(values, f"{path}, frame {record.place}")
    if key := level_key(records, options):
        settings = _settings(path, records)
        stated = OWN_UNITS if _VERSION_KEY in settings else settings
        return level_datasets(path, kind, records, key, options, stated)
    # Molecules in one file may differ in their states, which one frame of each can state.
    by_states: dict[str, list[Record]] = {}
    counts = next((r.values["states"] for r in records if "states" in r.values), None)
    for record in records:
        counts = record.values.get("states", counts)
        by_states.setdefault(str(counts), []).append(record)
    groups = list(by_states.values()) or [records]
    raws = [raw for group in groups for raw in _with_settings(path, kind, group, options)]
    for raw in raws:
        raw.usual |= usual
    return raws


def _with_settings(path: Path, kind: str, records: list[Record], options: ReadOptions) -> list[Raw]:
    settings = _settings(path, records)
    raws = records_as_raws(path, kind, records, options, _states(path, settings.get("states")))
    for raw in raws:
        raw.stated |= {name: str(settings[name]) for name in OWN_UNITS if name in settings}
        if "soc_program" in settings:
            raw.usual["soc_program"] = str(settings["soc_program"]).lower()
        if settings.get(_VERSION_KEY):
            raw.stated |= OWN_UNITS | PLAIN_SIGNS | {"soc_program": "true"}
        elif "energies" in records[0].values or raw.pbc.any():
            raw.usual |= OWN_UNITS
        elif len(raw.states) == 1 or _typical_gap(raw) > _MAX_HARTREE_GAP:
            raw.usual |= {"length_unit": "angstrom", "energy_unit": "eV"}
    return raws


_SETTINGS = (*OWN_UNITS, _VERSION_KEY, "states", "soc_program", "charge", "pbc", "lattice")


def _settings(path: Path, records: list[Record]) -> dict[str, Any]:
    """The entries that describe the whole file, and so must not change within it."""
    settings: dict[str, Any] = {}
    for record in records:
        for name in record.values.keys() & _SETTINGS[:-3]:
            if not np.array_equal(
                settings.setdefault(name, record.values[name]), record.values[name]
            ):
                raise InputError(
                    f"{path}, frame {record.place}: {name} changes from {settings[name]} to "
                    f"{record.values[name]}. Keep such frames in separate files."
                )
    if not isinstance(version := settings.get(_VERSION_KEY, 0), int) or version > VERSION:
        raise InputError(newer_format(path, "xyz", version, VERSION))
    return settings


def _states(path: Path, counts: Any) -> States | None:
    if counts is None:
        return None
    try:
        return States(np.atleast_1d(counts).tolist())
    except (ValueError, TypeError, OverflowError):
        raise InputError(
            f'{path}: states must count singlets, doublets and triplets, as in states="3 0 2", '
            f"not {counts!r}."
        ) from None


def _typical_gap(raw: Raw) -> float:
    return float(np.median(np.nan_to_num(np.ptp(raw.arrays["energies"], axis=1))))


def write_extxyz(path: str | Path, datasets: Sequence[Dataset]) -> None:
    """Everything but the provenance, in our units, such that ASE finds it in `atoms.info`."""
    with atomic_path(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        for dataset in datasets:
            file.writelines(_frame_texts(dataset))


def _frame_texts(dataset: Dataset) -> Iterator[str]:
    arrays = dataset.arrays()
    for name in ("positions", "cell", "split", "scaled_nacs"):
        arrays.pop(name, None)
    if (socs := arrays.pop("socs", None)) is not None:
        arrays |= {"socs_real": socs.real, "socs_imag": socs.imag}
    opening = f"{len(dataset.numbers)}\nProperties=species:S:1:pos:R:3 {_VERSION_KEY}={VERSION}"
    if isinstance(dataset.states, Orbitals):
        arrays["levels"] = arrays.pop("energies")
        opening += f" n_occupied={dataset.states.occupied}"
    else:
        opening += f' states="{" ".join(map(str, dataset.states.counts))}"'
    opening += "" if dataset.charge is None else f" charge={dataset.charge}"
    closing = f'pbc="{" ".join("T" if repeats else "F" for repeats in dataset.pbc)}"\n'
    atoms = "".join(f"{chemical_symbols[z]:2} %16.10f %16.10f %16.10f\n" for z in dataset.numbers)
    for frame, geometry in enumerate(dataset.positions):
        entries = [opening, *(_entry(name, values[frame]) for name, values in arrays.items())]
        if dataset.split is not None:
            entries.append(f"split={SPLITS[dataset.split[frame]]}")
        if dataset.cell is not None:
            entries.append(f'Lattice="{" ".join(map(str, dataset.cell[frame].ravel().tolist()))}"')
        yield " ".join([*entries, closing]) + atoms % tuple(geometry.ravel().tolist())


def _entry(name: str, values: Any) -> str:
    text = to_json(values.tolist())
    return f'{name}="_JSON {text}"' if values.ndim else f"{name}={text}"
