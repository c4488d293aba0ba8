"""What `predict` prints or writes for a model of one-electron levels."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from ase import Atoms

from ase_excited.cli.table import table
from ase_excited.core.arrays import Array
from ase_excited.core.levels import FRONTIER, LevelPrediction, Levels
from ase_excited.io.tables import as_text
from ase_excited.runtime.members import formula


def name_of(atoms: Atoms) -> str:
    names = (value for key, value in atoms.info.items() if key.lower() == "name")
    return str(next(names, atoms.info.get("comment", "")))


def _status(prediction: LevelPrediction, frame: int) -> str:
    if frame in prediction.failures:
        return "failed"
    return "untrusted" if frame in prediction.doubts else "trusted"


def _by_name(levels: Levels) -> dict[str, Array]:
    """The frontier's numbers, then the other levels."""
    slots = dict(zip(levels.states, levels.levels.T, strict=True))
    return {name: getattr(levels, name) for name in FRONTIER} | {
        label.lower(): values for label, values in slots.items() if label.lower() not in FRONTIER
    }


def columns(molecules: Sequence[Atoms], prediction: LevelPrediction) -> dict[str, Any]:
    """A row per molecule. A number that is absent is an empty cell."""
    frames = range(len(molecules))
    result: dict[str, Any] = {
        "index": frames,
        "name": (as_text(name_of(atoms)) for atoms in molecules),
        "formula": (formula(atoms.numbers) for atoms in molecules),
        "status": (_status(prediction, frame) for frame in frames),
    }
    parts = {"": prediction.mean, "_std": prediction.std}
    numbers = {suffix: _by_name(part) for suffix, part in parts.items() if part is not None}
    for name in numbers[""]:
        for suffix, part in numbers.items():
            values = part[name].tolist()
            result[f"{name}{suffix}_eV"] = ("" if v != v else f"{v:.4f}" for v in values)
    return result | {"remark": (prediction.doubts.get(frame, "") for frame in frames)}


def json_lines(molecules: Sequence[Atoms], prediction: LevelPrediction) -> Iterator[str]:
    def listed(levels: Levels) -> dict[str, Any]:
        fields = {name: getattr(levels, name) for name in ("levels", *FRONTIER)}
        return {k: np.where(np.isnan(v), np.array(None), v).tolist() for k, v in fields.items()}

    orbitals = prediction.mean.states
    common = {"labels": orbitals.labels, "occupations": orbitals.occupations.tolist(), "unit": "eV"}
    for frame, atoms in enumerate(molecules):
        own = {
            "name": name_of(atoms),
            "status": _status(prediction, frame),
            "trusted": frame not in prediction.doubts,
            "doubt": prediction.doubts.get(frame),
            "mean": listed(prediction.mean[frame]),
            "std": prediction.std and listed(prediction.std[frame]),
        }
        yield json.dumps(own | common)


def _cell(prediction: LevelPrediction, name: str, index: int) -> str:
    values = (getattr(part, name)[index] for part in (prediction.mean, prediction.std) if part)
    return " ± ".join(f"{value:.4f}" for value in values if np.isfinite(value))


def describe_levels(molecules: Sequence[Atoms], prediction: LevelPrediction) -> str:
    """The frontier of each molecule; for a single one, every level too."""
    rows = [["molecule", *(f"{name} (eV)" for name in ("HOMO", "LUMO", "IP", "EA", "gap"))]]
    for frame, atoms in enumerate(molecules):
        cells = (_cell(prediction, name, frame) for name in FRONTIER)
        rows.append([f"{frame} {name_of(atoms)[:40] or formula(atoms.numbers)}", *cells])
    parts = [table(rows)]
    if len(molecules) == 1:
        orbitals, one = prediction.mean.states, prediction[0]
        rows = [["level", "energy (eV)", "occupation"]]
        for k in np.flatnonzero(np.isfinite(one.mean.levels))[::-1].tolist():
            rows.append([orbitals[k], _cell(one, "levels", k), f"{orbitals.occupations[k]:g}"])
        parts += ["", table(rows)]
    doubts = sorted(prediction.doubts.items())
    return "\n".join([*parts, *(f"{k} {_status(prediction, k).upper()}: {d}" for k, d in doubts)])


def tally(prediction: LevelPrediction) -> str:
    total, failed = len(prediction.mean.levels), len(prediction.failures)
    untrusted = len(prediction.doubts) - failed
    return f"{total - failed - untrusted} trusted, {untrusted} untrusted, {failed} failed"
