"""Arrays under names that people chose, as in xyz files, databases and NumPy archives."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.dataset import SPLITS
from ase_excited.core.errors import InputError
from ase_excited.core.states import States
from ase_excited.io.layouts import arrange, infer_states
from ase_excited.io.raw import NoLabelsError, Raw, ReadOptions

# In any letter case, and with or without MACE's prefix REF_.
NAMES = {
    "energies": ("energies", "energy", "e"),
    "gradients": ("gradients", "gradient", "grads", "grad"),
    "forces": ("forces", "force", "f"),
    "nacs": ("nacs", "nac", "nacdr", "couplings"),
    "scaled_nacs": ("scaled_nacs", "smooth_nacs"),
    "dipoles": ("dipoles", "dipole"),
    "socs": ("socs", "soc", "socs_real"),
    "socs_imag": ("socs_imag",),
    "soc_norms": ("soc_norms", "soc_norm"),
    "overlaps": ("overlaps",),
    "groups": ("groups", "group"),
    "split": ("split",),
    "time": ("time",),
    "velocities": ("velocities", "velocity"),
    "active": ("active",),
}
_LABEL_OF = {"forces": "gradients", "scaled_nacs": "nacs", "socs_imag": "socs"}
_BOOKKEEPING = ("groups", "split", "time", "velocities", "active")
_NO_LABELS = {"momenta", "masses", "cell", "pbc", "states", "charge", "train", "val", "test"}


@dataclass
class Record:
    """One frame. `place` is its number in messages, and `values` is everything stored with it."""

    place: int
    numbers: Array
    positions: Array
    values: dict[str, Any]
    cell: Array | None = None
    pbc: tuple[bool, ...] = (False,) * 3


def find_keys(path: Path, keys: Iterable[str], options: ReadOptions) -> dict[str, str]:
    """The key that holds each role of `NAMES`: the user's choice, or else the usual name."""
    keys = list(keys)
    listed = ", ".join(keys[:40]) or "none"
    plain = {key.lower(): key for key in keys}
    found = {}
    for role, names in NAMES.items():
        spellings = [prefix + name for prefix in ("ref_", "") for name in names]
        if key := next((plain[name] for name in spellings if name in plain), None):
            found[role] = key
    for role, key in options.keys.items():
        if role not in NAMES:
            continue
        if key not in keys:
            raise InputError(f"{path} has no key {key!r}. Its keys are: {listed}.")
        label = _LABEL_OF.get(role, role)
        found = {r: k for r, k in found.items() if k != key and _LABEL_OF.get(r, r) != label}
        found[role] = key
    if "energies" not in found:
        raise NoLabelsError(
            f"{path} has no energies under a name that we know. Its keys are: {listed}. Name "
            "the right one with --key energies=NAME."
        )
    for spare, kept in (("forces", "gradients"), ("scaled_nacs", "nacs")):
        if kept in found:
            found.pop(spare, None)
    return {r: key for r, key in found.items() if _LABEL_OF.get(r, r) not in options.ignore}


def records_as_raws(
    path: Path, kind: str, records: list[Record], options: ReadOptions, states: States | None
) -> list[Raw]:
    """One `Raw` per order of atoms, charge and periodicity. A frame that lacks a key gets NaN."""
    if not records:
        raise InputError(f"{path} holds no frames.")
    systems: dict[tuple[tuple[int, ...], int | None, tuple[bool, ...]], list[Record]] = {}
    for record in records:
        charge = stated_charge(f"{path}, frame {record.place}", [record.values.get("charge")])
        systems.setdefault((tuple(record.numbers.tolist()), charge, record.pbc), []).append(record)
    ions = {tuple(sorted(numbers)) for numbers, charge, _ in systems if charge}
    for (numbers, charge, _), same in systems.items():
        if charge is None and tuple(sorted(numbers)) in ions:
            raise InputError(
                f"{path}, frame {same[0].place} states no charge, but others with the same atoms "
                "are ions. Give the charge in every frame."
            )
    samples = {key: value for record in records[::-1] for key, value in record.values.items()}
    keys = find_keys(path, samples, options)
    raws = []
    for (_, charge, pbc), same in systems.items():
        columns = {key: stack_column(path, role, key, same) for role, key in keys.items()}
        positions = np.array([record.positions for record in same], float)
        given = {key: column for key, column in columns.items() if column is not None}
        raw = columns_as_raw(path, kind, same[0].numbers, positions, given, options, states)
        raw.arrays["frame"] = np.array([record.place for record in same])
        raw.charge = charge
        raw.make_periodic(np.array([record.cell for record in same]), np.array(pbc))
        raws.append(raw)
    refuse_stray_labels(
        raws[0], {k: v for k, v in samples.items() if k not in keys.values()}, options
    )
    return raws


def stack_column(path: Path, role: str, key: str, records: list[Record]) -> Array | None:
    """The values under `key`, NaN for the frames that lack it; None if all do."""
    present = [index for index, record in enumerate(records) if key in record.values]
    rows: list[Array] = []
    for index in present:
        value = records[index].values[key]
        where = f"{path}, frame {records[index].place}: {key}"
        if role == "split" and isinstance(value, str):
            value = SPLITS.index(value.lower()) if value.lower() in SPLITS else value
        try:
            rows.append(np.asarray(value, complex if np.iscomplexobj(value) else float))
        except (ValueError, TypeError, OverflowError):
            if role in _BOOKKEEPING:
                return None
            raise InputError(f"{where} is not an array of numbers: {str(value)[:60]!r}.") from None
        if rows[-1].shape != rows[0].shape:
            raise InputError(
                f"{where} has the shape {rows[-1].shape}, but {rows[0].shape} in frame "
                f"{records[present[0]].place}."
            )
    if not rows:
        return None
    stacked = np.array(rows)
    column = np.full((len(records), *rows[0].shape), np.nan, stacked.dtype)
    column[present] = stacked
    return column


def columns_as_raw(
    path: Path,
    kind: str,
    numbers: Array,
    positions: Array,
    columns: Mapping[str, Array],
    options: ReadOptions,
    states: States | None,
) -> Raw:
    """`columns` have a leading frame axis. `states` are those that the file states, if any."""
    keys = find_keys(path, columns, options)
    given = {role: (key, columns[key]) for role, key in keys.items()}
    for role, (key, column) in given.items():
        if column.shape[:1] != positions.shape[:1] or column.dtype.kind not in "fiuc":
            raise InputError(
                f"{path}: {key} must hold numbers for each of {len(positions)} frames."
            )
        if np.iscomplexobj(column) and role != "socs" and column.imag.any():
            raise InputError(f"{path}: {key} is complex, which only SOCs can be.")
    states = states or infer_states(path, given["energies"][1], options)
    labels = {
        _LABEL_OF.get(r, r): v for r, v in given.items() if r not in ("socs_imag", *_BOOKKEEPING)
    }
    if (
        "socs_imag" in given
        and "socs" in given
        and given["socs_imag"][1].shape == given["socs"][1].shape
    ):
        labels["socs"] = (keys["socs"], given["socs"][1] + 1j * given["socs_imag"][1])
    arrays = arrange(path, labels, states, len(numbers), options) | {"positions": positions}
    for role in given.keys() & _BOOKKEEPING:
        column = given[role][1]
        if column.size == (positions.size if role == "velocities" else len(positions)):
            arrays[role] = _bookkeeping(role, column, positions)
    raw = Raw(path, kind, np.asarray(numbers, int), states, arrays)
    raw.usual = {"gradient_sign": -1 if "forces" in keys else 1, "dipole_sign": 1}
    if "scaled_nacs" in keys:
        raw.stated["nacs_are_scaled"] = True
    if "nacs" in arrays:
        # SPaiNN, whose name this is, multiplies by E_i - E_j for i < j.
        raw.usual["nac_sign"] = -1 if labels["nacs"][0].lower().endswith("smooth_nacs") else 1
    return raw


def _bookkeeping(role: str, column: Array, positions: Array) -> Array:
    if role in ("time", "velocities"):
        return column.real.astype(float).reshape(positions.shape if role == "velocities" else -1)
    whole = np.nan_to_num(column.real.ravel(), nan=-1).astype(int)
    return np.clip(whole, 0, len(SPLITS) - 1) if role == "split" else whole


def refuse_stray_labels(raw: Raw, unused: Mapping[str, Any], options: ReadOptions) -> None:
    """An unused array that looks like a label that `raw` lacks is most likely misspelt."""
    lacking = {"gradients", "nacs", "dipoles", "socs"} - raw.arrays.keys() - set(options.ignore)
    known = {name: role for role, names in NAMES.items() for name in names}
    for key, value in unused.items():
        plain = key.lower().removeprefix("ref_")
        if plain in known or plain in _NO_LABELS or not isinstance(value, list | np.ndarray):
            continue
        alike = get_close_matches(plain, known, 1, 0.75) or [
            n for n in known if n[3:] and n in plain
        ]
        role = known[alike[0]] if alike else ""
        if not role and np.asarray(value, object).size == len(raw.states) * len(raw.numbers) * 3:
            role = "forces"
        if (label := _LABEL_OF.get(role, role)) in lacking:
            raise InputError(
                f"{raw.path} has no {label} under a name that we know, but {key!r} looks like "
                f"them. Read it with --key {role}={key}, or go without with --ignore {label}."
            )


def stated_charge(path: Path | str, values: list[Any]) -> int | None:
    """The one whole charge among `values`, which are None where a frame states none."""
    charges = {str(np.squeeze(value)) for value in values if value is not None}
    if not charges:
        return None
    try:
        (charge,) = {float(text) for text in charges}
        if charge.is_integer():
            return int(charge)
    except ValueError:
        pass
    raise InputError(
        f"{path} gives the charge as {', '.join(sorted(charges)[:5])}; we need one whole number."
    )
