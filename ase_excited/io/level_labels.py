"""One-electron levels among the values that are stored with frames."""

import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from ase_excited.core.bonds import covalent_lengths
from ase_excited.core.dataset import SPLITS, Dataset
from ase_excited.core.errors import InputError
from ase_excited.core.geometry import pair_distances
from ase_excited.core.levels import Orbitals, closed_shell_electrons, listed_levels
from ase_excited.core.properties import Properties
from ase_excited.io.named_labels import NAMES, Record, stated_charge
from ase_excited.io.raw import MAX_ATOMS, MAX_ELEMENT, ReadOptions
from ase_excited.io.units import unit_factor

LEVEL_NAMES = ("levels", "eigenvalues", "orbital_energies", "mo_energy", "mo_energies")
SHALLOWEST_HOMO = -1.5  # eV; the HOMO of every neutral molecule is below, and in hartree above
_LONGEST_BOND = 1.45  # times the covalent radii; a shortest bond in bohr is longer


def level_key(records: Iterable[Record], options: ReadOptions) -> str | None:
    """The key that holds levels, if they are the labels. Other names yield to total energies."""
    keys = {key.lower(): key for record in records for key in record.values}
    if "levels" in options.keys or "energies" in options.keys:
        return options.keys.get("levels")
    has_energies = any(key.removeprefix("ref_") in NAMES["energies"] for key in keys)
    names = LEVEL_NAMES[:1] if has_energies else LEVEL_NAMES
    return next((keys[name] for name in names if name in keys), None)


def level_datasets(
    path: Path,
    kind: str,
    records: list[Record],
    key: str,
    options: ReadOptions,
    stated: dict[str, Any],
) -> list[Dataset]:
    """One per composition and charge, with the heaviest atoms first. `stated` are the units.

    A frame that cannot be used is set aside, and listed in the first one's provenance.
    """
    names = {**options.keys, "levels": key}
    systems: dict[tuple[Any, ...], list[dict[str, Any]]] = {}
    set_aside = []
    for record in records:
        try:
            frame = _frame(record, names, options)
        except InputError as error:
            set_aside.append({"path": str(path), "frame": record.place, "cause": error.clause})
        else:
            systems.setdefault((frame["charge"], *frame["numbers"].tolist()), []).append(frame)
    if not systems:
        raise InputError(
            "{path} has no frame with usable levels. In frame {frame}, {cause}.".format(
                **set_aside[0]
            )
        )
    datasets = [_dataset(frames) for frames in systems.values()]
    units = {
        name: str(getattr(options, name) or stated.get(name) or _usual_unit(path, name, datasets))
        for name in ("length_unit", "energy_unit")
    }
    for data in datasets:
        data.positions *= unit_factor(units["length_unit"], "length")
        for name in data.arrays().keys() & {"energies", "baseline_levels"}:
            data.arrays()[name] *= unit_factor(units["energy_unit"], "energy")
        source = {"path": str(path), "format": kind, "frames": len(data), "conventions": units}
        data.provenance = {"sources": [source]}
    datasets[0].provenance["set_aside"] = set_aside
    return datasets


def _frame(record: Record, names: dict[str, str], options: ReadOptions) -> dict[str, Any]:
    values = {key.lower(): value for key, value in record.values.items()}
    if names["levels"].lower() not in values:
        raise InputError(f"It has no {names['levels']}.")
    values |= {role: values[key.lower()] for role, key in names.items() if key.lower() in values}
    numbers, order = record.numbers, np.argsort(-record.numbers, stable=True)
    if any(record.pbc):
        raise InputError("It is periodic, and levels are for molecules: turn pbc off.")
    if not (0 < len(numbers) <= MAX_ATOMS and 0 < numbers.min() <= numbers.max() <= MAX_ELEMENT):
        raise InputError(f"It must have 1 to {MAX_ATOMS} atoms, and no dummy among them.")
    if not np.isfinite(record.positions).all():
        raise InputError("Its positions are not finite.")
    charge = stated_charge("It", [values.get("charge", options.charge)]) or 0
    electrons = closed_shell_electrons(numbers, charge, values)
    frame: dict[str, Any] = {"numbers": numbers[order], "positions": record.positions[order]}
    frame["charge"] = charge
    frame["energies"], frame["occupied"] = listed_levels(values, "levels")
    if 2 * frame["occupied"] > electrons:
        raise InputError(f"{electrons} electrons cannot fill {frame['occupied']} levels.")
    if "baseline_levels" in values:
        frame["baseline_levels"] = listed_levels(values, "baseline_levels")[0]
    if (split := str(values.get("split")).lower()) in SPLITS:
        frame["split"] = SPLITS.index(split)
    return frame


def _dataset(frames: list[dict[str, Any]]) -> Dataset:
    orbitals = Orbitals(
        max(frame["occupied"] for frame in frames),
        max(len(frame["energies"]) - frame["occupied"] for frame in frames),
    )

    def column(name: str) -> Any:
        if any(name in frame for frame in frames):
            unknown = np.full(len(orbitals), np.nan)
            return np.array([orbitals.filled(f.get(name, unknown), f["occupied"]) for f in frames])
        return None

    was_split = any("split" in frame for frame in frames)
    return Dataset(
        frames[0]["numbers"].astype(int),
        np.array([frame["positions"] for frame in frames], float),
        Properties(orbitals, column("energies")),
        frames[0]["charge"],
        split=np.array([frame.get("split", 0) for frame in frames]) if was_split else None,
        baseline_levels=column("baseline_levels"),
    )


def _usual_unit(path: Path, name: str, datasets: list[Dataset]) -> str:
    """ASE's, unless the numbers speak against it."""
    if name == "length_unit":
        bonds = [
            (pair_distances(data.positions[0]) / covalent_lengths(data.numbers)).min()
            for data in datasets
            if len(data.numbers) > 1
        ]
        if np.median(bonds or [1]) > _LONGEST_BOND:
            raise InputError(f"The bonds in {path} are too long for Å: give the --length-unit.")
        return "angstrom"
    homos = [data.labels.energies[:, data.states.index("HOMO")] for data in datasets]
    with warnings.catch_warnings(action="ignore"):  # no HOMO may be known
        typical = np.nanmedian(np.concatenate(homos))
    if typical > SHALLOWEST_HOMO:
        raise InputError(
            f"The HOMOs in {path} are near {typical:.2g}, which is unlike eV below the vacuum "
            "level: give the --energy-unit."
        )
    return "eV"
