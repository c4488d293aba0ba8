"""SHARC's request file, `QM.in`, of versions 3 and 4."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from ase import units
from ase.data import chemical_symbols

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.core.states import States
from ase_excited.io.atomic import atomic_path
from ase_excited.io.rows import Rows

MAX_BYTES = 50_000_000
ATOMIC_TIME = units.AUT
_LENGTHS = {"angstrom": 1.0, "bohr": units.Bohr}


@dataclass(slots=True, eq=False)
class QMIn:
    """One request, in ASE's units.

    numbers, positions  (N,) and (N, 3)
    tasks        the other keywords in lower case, such as "soc", "grad", "overlap" or "init"
    gradients    the spin-free indices that `GRAD` selects; None for all
    charges      one per multiplicity, as written, and `charge`, that of `states`; or None
    velocities   (N, 3), or None
    step, dt     None where the file has none
    savedir      as written; a relative path starts at the folder of the file
    """

    numbers: Array
    positions: Array
    states: States
    tasks: set[str] = field(default_factory=set)
    gradients: Array | None = None
    charges: list[int] | None = None
    charge: int | None = None
    velocities: Array | None = None
    step: int | None = None
    dt: float | None = None
    savedir: str | None = None


def spin_charge(states: States, charges: list[int]) -> int:
    """The charge of `states`, from SHARC's list, in which absent multiplicities have dummies."""
    if len(charges) == 1:
        return charges[0]
    if len(charges) < len(states.counts):
        raise InputError(f"Give {len(states.counts)} charges, one per multiplicity, not {charges}.")
    present = sorted({charges[multiplicity - 1] for multiplicity in states.blocks})
    if len(present) > 1:
        raise InputError(f"{states} are given the charges {present}, but a model has only one.")
    return present[0]


def charge_list(states: States, charge: int) -> list[int]:
    """SHARC's list for `states` of one charge; the inverse of `spin_charge`."""
    lowest = min(states.blocks) - 1
    return [charge + (k - lowest) % 2 for k in range(len(states.counts))]


def read_atoms(rows: Rows) -> tuple[Array, list[list[float]]]:
    """An xyz frame: the atomic numbers, and per atom its position and any velocity, as written."""
    if not rows:
        raise InputError(f"{rows.path} is empty, but should start with the number of atoms.")
    n_atoms = rows.count()
    if not n_atoms:
        raise rows.error("there are no atoms")
    rows.skip_line()
    numbers, table = [], []
    for _ in range(n_atoms):
        symbol, *words = rows.take("an atom")
        numbers.append(rows.element(symbol))
        table.append(rows.numbers(words[:6], 6 if len(words) > 3 else 3))
    return np.array(numbers), table


def read_qm_in(path: str | Path) -> QMIn:
    """Read a request. Unknown keywords are kept in `tasks`, for whoever answers to judge."""
    rows = Rows(Path(path), MAX_BYTES)
    numbers, table = read_atoms(rows)
    keywords = _keywords(rows)
    if "states" not in keywords:
        raise InputError(f"{path} lacks a line such as 'states 3 0 3'.")
    request = QMIn(
        numbers,
        np.array([row[:3] for row in table]),
        rows.states(rows.revisit(keywords.pop("states"))[1:]),
    )
    if all(len(row) == 6 for row in table):
        request.velocities = np.array(table)[:, 3:] * (units.Bohr / ATOMIC_TIME)
    for keyword, line in keywords.items():
        _apply(rows, request, keyword, rows.revisit(line)[1:])
    return request


def _keywords(rows: Rows) -> dict[str, int]:
    """The line of each keyword. Lists of selected pairs are passed over."""
    keywords: dict[str, int] = {}
    while rows:
        keyword, *words = (word.lower() for word in rows.take("a keyword"))
        if not keyword[0].isalpha():
            raise rows.error(f"expected a keyword, not {rows.line[:100]!r}")
        if keyword in keywords and [w.lower() for w in rows.words(keywords[keyword])[1:]] != words:
            raise rows.error(f"{keyword} was given differently in line {keywords[keyword]}")
        keywords[keyword] = rows.number
        if words[:1] == ["select"]:
            while rows.take(f"the END of {keyword.upper()} SELECT")[0].lower() != "end":
                pass
    return keywords


def _apply(rows: Rows, request: QMIn, keyword: str, words: list[str]) -> None:
    states = request.states
    if keyword == "unit":
        unit = " ".join(words).lower()
        if unit not in _LENGTHS:
            raise rows.error(f"the unit must be angstrom or bohr, not {unit[:40]!r}")
        request.positions *= _LENGTHS[unit]
    elif keyword == "charge":
        request.charges = rows.integers(words)
        request.charge = spin_charge(states, request.charges)
    elif keyword == "step":
        step = rows.integers(words)[0]
        if not -1 <= step < 2**53:
            raise rows.error(f"there is no step {step}")
        request.step = None if step == -1 else step  # SHARC 4's way to ask for the next one
    elif keyword == "dt":
        request.dt = rows.numbers(words, 1)[0] * ATOMIC_TIME
    elif keyword == "savedir":
        request.savedir = rows.line[len(keyword) :].strip()  # a path may hold spaces and #
    else:
        request.tasks.add(keyword)
        if keyword == "grad" and words and words[0].lower() != "all":
            sublevels = rows.indices(words, states.n_sublevels, "state")
            request.gradients = np.unique(states.sublevel_states[sublevels])


def write_qm_in(path: str | Path, request: QMIn) -> None:
    """Write a request that `read_qm_in` gives back."""
    table = request.positions
    if request.velocities is not None:
        table = np.c_[table, request.velocities * (ATOMIC_TIME / units.Bohr)]
    lines = [str(len(table)), ""]
    for number, row in zip(request.numbers, table, strict=True):
        lines.append(f"{chemical_symbols[number]:2}" + "".join(f" {x:16.10f}" for x in row))
    settings: dict[str, Sequence[object]] = {
        "unit": ["angstrom"],
        "states": request.states.counts,
        "charge": request.charges or [request.charge],
        "step": [request.step],
        "dt": [request.dt and request.dt / ATOMIC_TIME],
        "savedir": [request.savedir],
    }
    lines += [" ".join(map(str, [key, *v])) for key, v in settings.items() if v[0] is not None]
    for task in sorted(request.tasks):
        lines.append(task.upper())
        if task == "grad" and request.gradients is not None:
            chosen = np.isin(request.states.sublevel_states, request.gradients)
            lines[-1] += "".join(f" {index + 1}" for index in np.flatnonzero(chosen))
    with atomic_path(path) as scratch:
        scratch.write_text("\n".join(lines) + "\n", encoding="utf-8")
