"""What the readers of SHARC's results share: its conventions, and the files beside a result."""

from pathlib import Path
from typing import Any

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.core.states import States
from ase_excited.io.raw import ATOMIC_UNITS, Raw, keep_frames, program_conventions
from ase_excited.io.text import read_text, to_float

UNSET = -123.0  # what SHARC writes for an array that it has not filled


def usual_conventions(folder: Path) -> dict[str, Any]:
    """SHARC's signs, amended for the program whose template is in `folder` or its QM folder."""
    patterns = ("*.template*", "QM/*.template", "QM/QM/*.template", "restart/*-debug")
    names = " ".join(path.name for pattern in patterns for path in folder.glob(pattern))
    return {"nac_sign": 1, "dipole_sign": 1} | program_conventions(names)


def spin_free_gradients(states: States, gradients: Array) -> Array:
    """(F, n, N, 3) to (F, S, N, 3), from whichever sublevel was computed."""
    result = gradients[:, states.first_sublevels]
    if states.n_sublevels > len(states):
        frame, sublevel = np.nonzero(np.nan_to_num(gradients).any((2, 3)))
        result[frame, states.sublevel_states[sublevel]] = gradients[frame, sublevel]
    return result


def run_as_raw(
    path: Path, numbers: Array, states: States, arrays: dict[str, Array], zero: float
) -> Raw:
    """A trajectory whose steps are `arrays["frame"]` and whose energies count from `zero`."""
    settings = _input_settings(path.parent / "input")
    stated = ATOMIC_UNITS | {"gradient_sign": 1}
    raw = Raw(path, "SHARC run", numbers, states, arrays, stated, usual_conventions(path.parent))
    if charges := settings.get("charge"):
        present = {charges[min(spin, len(charges)) - 1] for spin in states.blocks}
        if len(present) > 1:
            raise InputError(f"{path} has states of the charges {sorted(present)}; we need one.")
        raw.charge = int(present.pop())
    scale, soc_scale = ((settings.get(name) or [1])[0] for name in ("scaling", "soc_scaling"))
    for name, factor in (("energies", scale), ("gradients", scale), ("socs", scale * soc_scale)):
        if name in arrays and factor != 1:
            arrays[name] /= factor
    arrays["energies"] += zero
    for name in {"gradients", "nacs", "dipoles", "overlaps"} & arrays.keys():
        arrays[name][np.abs(arrays[name]) == -UNSET] = np.nan
    if "overlaps" in arrays:
        arrays["overlaps"][np.diff(arrays["frame"], prepend=-2) != 1] = np.nan
    if redone := drop_redone_steps(arrays):
        raw.notes.append(f"{path}: {redone} steps that a restart repeated were read once.")
    return raw


def drop_redone_steps(arrays: dict[str, Array]) -> int:
    """Keep the first of the frames that share a step number and a geometry; count the others."""
    order = np.argsort(arrays["frame"], kind="stable")
    tie = np.flatnonzero(np.diff(arrays["frame"][order]) == 0)
    earlier, later = order[tie], order[tie + 1]
    moved = np.abs(arrays["positions"][earlier] - arrays["positions"][later]).max((1, 2))
    keep = np.ones(len(order), bool)
    keep[later[moved < 1e-6]] = False
    keep_frames(arrays, keep)
    return int((~keep).sum())


def _input_settings(path: Path) -> dict[str, list[float]]:
    """The keywords of a run's `input` that change the meaning of its output."""
    settings: dict[str, list[float]] = {}
    for number, line in enumerate(read_text(path, 1 << 20).split("\n") if path.is_file() else []):
        keyword, *words = line.partition("#")[0].lower().split() or [""]
        if keyword in ("charge", "scaling", "soc_scaling"):
            try:
                settings.setdefault(keyword, [to_float(word) for word in words])
            except ValueError as error:
                raise InputError(f"{path}, line {number + 1}: {error}.") from None
    return settings
