"""A Newton-X trajectory: `RESULTS/dyn.out`, and the vectors in `nx.log` beside it."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from ase.units import _amu, _me

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.core.states import States
from ase_excited.io.raw import ATOMIC_UNITS, ATOMIC_VELOCITY, Raw, ReadOptions, pair_matrix
from ase_excited.io.sharc_folder import drop_redone_steps
from ase_excited.io.text import read_text, sibling, to_float

_STEP = re.compile(r"^STEP +(\S+) +Molecular dynamics on state +(\S+) +TIME = *(\S+) fs", re.M)
_TABLES = {
    name: re.compile(rf"{name}: *\n((?: *\S.*\n)+)")
    for name in ("geometry", "velocity", "acceleration")
}
_ENERGIES = re.compile(r"^%(.*)\n", re.M)
_COUPLING = "Nonadiabatic coupling"
_FINISH = re.compile(r"FINISHING STEP +(\d{1,12})")


def read_newtonx(path: Path, options: ReadOptions) -> list[Raw]:
    """Only the active state has a gradient: the log's, or else -mass × acceleration (3 digits)."""
    found = sibling(path, "dyn.out")
    if found is None:
        raise InputError(f"{path} needs the dyn.out of its run beside it, for the geometries.")
    path = found
    steps, losses = _steps(path)
    arrays = {name: np.array([step[name] for step in steps]) for name in steps[0]}
    numbers, masses = arrays.pop("numbers")[0], arrays.pop("masses")[0]
    size = arrays["energies"].shape[1]
    states = States(options.states if options.states and sum(options.states) == size else [size])
    gradients = -arrays.pop("accelerations") * masses[:, None] * _amu / _me
    if log := sibling(path, "nx.log"):
        texts = _step_texts(log, arrays["frame"])
        logged = _vectors(log, texts, "Gradient", len(numbers))
        gradients = np.where(np.isnan(logged), gradients, logged)
        coupled = any(f"{_COUPLING} vectors" in text for _, text in texts)
        if coupled and len(states.blocks) == 1 and size > 1:
            # The pairs run (2,1), (3,1), (3,2), (4,1), ...
            later, earlier = np.tril_indices(size, -1)
            nacs = _vectors(log, texts, _COUPLING, len(later) * len(numbers))
            nacs = nacs.reshape(len(steps), len(later), -1, 3)
            arrays["nacs"] = pair_matrix(nacs, (earlier, later), states, -1)
    arrays["gradients"] = np.full((len(steps), size, len(numbers), 3), np.nan)
    arrays["gradients"][np.arange(len(steps)), arrays["active"]] = gradients
    drop_redone_steps(arrays)
    stated = ATOMIC_UNITS | {"gradient_sign": 1}
    return [Raw(path, "Newton-X", numbers, states, arrays, stated, losses=losses)]


def _steps(path: Path) -> tuple[list[dict[str, Any]], list[str]]:
    _, *parts = _STEP.split(read_text(path))
    steps: list[dict[str, Any]] = []
    losses = []
    for number, state, time, text in zip(*[iter(parts)] * 4, strict=True):
        try:
            step = _step(int(number), int(state) - 1, float(time), text)
            if steps and any(np.shape(step[key]) != np.shape(steps[0][key]) for key in step):
                raise ValueError("its tables differ in size from those of the first step")
            steps.append(step)
        except ValueError as error:
            losses.append(f"{path}, step {number} was left out, as {error}.")
    if not steps:
        raise InputError(losses[0] if losses else f"{path} holds no steps of Newton-X.")
    return steps, losses


def _step(number: int, active: int, time: float, text: str) -> dict[str, Any]:
    if not 0 <= number < 10**12:
        raise ValueError("that is no step number")
    tables: dict[str, Array] = {}
    for name, pattern in _TABLES.items():
        if not (match := pattern.search(text)):
            if name == "geometry":
                raise ValueError("it has no geometry")
            tables[name] = np.full((len(tables["geometry"]), 3), np.nan)
            continue
        rows = [line.split()[name == "geometry" :] for line in match[1].splitlines()]
        if any(len(row) != (5 if name == "geometry" else 3) for row in rows):
            raise ValueError(f"a row of its {name} is damaged")
        tables[name] = np.array([[to_float(word) for word in row] for row in rows])
    match = _ENERGIES.search(text)
    energies = [to_float(word) for word in match[1].split()[3:]] if match else []
    if not 0 <= active < len(energies) or len({len(table) for table in tables.values()}) > 1:
        raise ValueError("it is cut short")
    return {
        "frame": number,
        "time": time,
        "active": active,
        "numbers": tables["geometry"][:, 0].round().astype(int),
        "masses": tables["geometry"][:, 4],
        "positions": tables["geometry"][:, 1:4],
        "velocities": tables["velocity"] * ATOMIC_VELOCITY,
        "accelerations": tables["acceleration"],
        "energies": energies,
    }


def _step_texts(path: Path, steps: Array) -> list[tuple[int, str]]:
    """What the log says before it finishes each of `steps`."""
    parts = _FINISH.split(read_text(path))
    texts = dict(zip(map(int, parts[1::2]), parts[::2], strict=False))
    return [(step, texts.get(step, "")) for step in steps.tolist()]


def _vectors(path: Path, texts: list[tuple[int, str]], title: str, n_rows: int) -> Array:
    """Each step's first table of that title, or NaN. A hop adds another, for the new state."""
    pattern = re.compile(rf"{title} vectors.*\n((?:(?: +-?\d*\.\d+(?:[ED].\d+)?){{3}} *\n)+)")
    tables = np.full((len(texts), n_rows, 3), np.nan)
    for table, (step, text) in zip(tables, texts, strict=True):
        if match := pattern.search(text):
            words = match[1].split()
            if len(words) != table.size:
                raise InputError(f"{path}, step {step}: expected {n_rows} rows of {title} vectors.")
            table.flat = [to_float(word) for word in words]
    return tables
