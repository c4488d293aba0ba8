"""SHARC's vibronic coupling model: `LVC.template` and the file of normal modes that it names."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PureWindowsPath

import numpy as np
from ase import units

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.core.states import States
from ase_excited.io.qm_in import spin_charge
from ase_excited.io.rows import Rows

MAX_BYTES = 50_000_000
MAX_COEFFICIENTS = 50_000_000
# How many states and how many modes a row of each section names, after its multiplicity.
_SECTIONS = {"epsilon": (1, 0), "eta": (2, 0), "kappa": (1, 1), "lambda": (2, 1), "gamma": (2, 2)}

Term = tuple[int, ...]


@dataclass(eq=False)
class Reference:
    """numbers (N,), positions (N, 3) in Å, masses (N,) in u, frequencies (3N,) in eV.

    The rows of `vectors`, (3N, 3N), are the modes, in mass-weighted coordinates.
    """

    numbers: Array
    positions: Array
    masses: Array
    frequencies: Array
    vectors: Array

    @cached_property
    def projection(self) -> Array:
        """(3N, 3N) in 1/Å; it turns a displacement into the dimensionless coordinates Q."""
        weights = np.sqrt(self.masses.repeat(3) * units._amu / units._me) / units.Bohr
        return np.sqrt(self.frequencies / units.Hartree)[:, None] * self.vectors * weights


@dataclass(eq=False)
class Template:
    """A model in eV and e·Å. A *term* is a product of Q: () is 1, (k,) is Q_k, (k, l) Q_k Q_l.

    potential  term -> (S, S), which adds to the harmonic well of the modes
    socs       term -> (n, n), in the spin basis of the program that made the template
    dipoles    (3, n, n), or None
    """

    modes: Reference
    states: States
    charge: int | None = None
    potential: dict[Term, Array] = field(default_factory=dict)
    socs: dict[Term, Array] = field(default_factory=dict)
    dipoles: Array | None = None


def read_template(path: Path) -> Template:
    """Read a template and its normal modes."""
    modes_name, rows, states = _read_head(path)
    template = Template(_read_modes(_find_modes(path, modes_name)), states)
    while rows:
        name, *rest = rows.take("a section")
        name = name.lower()
        if name == "charge":
            template.charge = spin_charge(states, rows.integers(rest))
        elif name in _SECTIONS:
            _read_potential(rows, template, *_SECTIONS[name])
        elif name == "lambda_soc":
            _read_soc_slopes(rows, template)
        elif name in ("soc", "dmx", "dmy", "dmz"):
            _read_matrix(rows, template, name, _phase(rows, rest[-1] if rest else "R"))
        elif name == "multipolar":  # couples to point charges only
            for _ in range(rows.count()):
                rows.take("a multipole")
        else:
            raise rows.error(f"{name[:40]!r} is no section of an LVC template")
    if not template.potential:
        raise InputError(f"{path} has no epsilon, kappa or lambda section, so it is no model.")
    return template


def modes_file(template: Path) -> Path:
    """The file of normal modes that belongs to a template."""
    return _find_modes(template, _read_head(template)[0])


def _read_head(path: Path) -> tuple[str, Rows, States]:
    try:
        rows = Rows(path, MAX_BYTES)
        rows.take("the name of the normal modes")
        modes_name = rows.line
        return modes_name, rows, rows.states(rows.take("the numbers of states"))
    except InputError as error:
        raise InputError(
            f"{path} is neither a model file nor a SHARC LVC template, which starts with the "
            f"name of its V0.txt and the numbers of states ({str(error).rstrip('.')})."
        ) from None


def _find_modes(template: Path, written: str) -> Path:
    """The path is often from another computer; then the file of that name beside it is meant."""
    name = PureWindowsPath(written).name
    expanded = os.path.expanduser(os.path.expandvars(written))  # noqa: PTH111, never raises
    for folder in (template.parent, template.resolve().parent):
        for candidate in (folder / expanded, folder / name):
            if os.path.isfile(candidate):  # noqa: PTH113, never raises
                return candidate
    raise InputError(
        f"{template} is no model file, and as an LVC template it needs the normal modes "
        f"{written[:200]!r}: put that file beside it."
    )


def _read_modes(path: Path) -> Reference:
    rows = Rows(path, MAX_BYTES)
    rows.take("the heading 'Geometry'")
    numbers, atoms = [], []
    while (words := rows.take("the heading 'Frequencies'"))[0].lower() != "frequencies":
        numbers.append(rows.element(words[0]))
        atoms.append(rows.numbers(words[2:], 4))
        if atoms[-1][3] <= 0:
            raise rows.error("the mass must be positive")
    if not atoms:
        raise rows.error("no atoms come before the frequencies")
    size, table = 3 * len(atoms), np.array(atoms)
    frequencies = np.array(rows.numbers(rows.take("the frequencies"), size))
    if frequencies.min() < 0:
        raise rows.error("a frequency is negative, but the model needs a minimum")
    rows.take("the heading of the normal modes")
    columns = rows.table(size, size, "the normal modes")
    positions = table[:, :3] * units.Bohr
    return Reference(
        np.array(numbers), positions, table[:, 3], frequencies * units.Hartree, columns.T
    )


def _coefficients(rows: Rows, terms: dict[Term, Array], term: Term, size: int, kind: type) -> Array:
    if term not in terms:
        if (len(terms) + 1) * size**2 > MAX_COEFFICIENTS:
            raise rows.error(f"the model exceeds the limit of {MAX_COEFFICIENTS} coefficients")
        terms[term] = np.zeros((size, size), kind)
    return terms[term]


def _read_potential(rows: Rows, template: Template, n_states: int, n_modes: int) -> None:
    states = template.states
    for _ in range(rows.count()):
        words = rows.take("a coefficient")
        value = rows.numbers(words, 2 + n_states + n_modes)[-1] * units.Hartree
        (spin,) = rows.indices(words[:1], len(states.counts), "multiplicity")
        levels = rows.indices(words[1 : 1 + n_states], states.counts[spin], "state")
        term = rows.indices(words[1 + n_states : -1], len(template.modes.frequencies), "mode")
        bra, ket = (states.blocks[spin + 1].start + levels[side] for side in (0, -1))
        matrix = _coefficients(rows, template.potential, tuple(term), len(states), float)
        matrix[bra, ket] = matrix[ket, bra] = value


def _read_soc_slopes(rows: Rows, template: Template) -> None:
    size = template.states.n_sublevels
    for _ in range(rows.count()):
        words = rows.take("a slope of the SOCs")
        value = rows.numbers(words[4:], 1)[0] * units.Hartree * _phase(rows, words[3])
        bra, ket = rows.indices(words[:2], size, "sublevel")
        term = rows.indices(words[2:3], len(template.modes.frequencies), "mode")
        matrix = _coefficients(rows, template.socs, tuple(term), size, complex)
        matrix[bra, ket] += value
        matrix[ket, bra] += value.conjugate()


def _read_matrix(rows: Rows, template: Template, name: str, phase: complex) -> None:
    size = template.states.n_sublevels
    matrix = rows.table(size, size, name.upper())
    if name == "soc":
        _coefficients(rows, template.socs, (), size, complex)[:] += matrix * units.Hartree * phase
    elif phase == 1:
        if template.dipoles is None:
            template.dipoles = np.zeros((3, size, size))
        template.dipoles["xyz".index(name[2])] += matrix * units.Bohr
    elif matrix.any():
        raise rows.error("the dipoles are imaginary, but those of spin-free states are real")


def _phase(rows: Rows, letter: str) -> complex:
    if letter.upper() not in ("R", "I"):
        raise rows.error(f"expected R or I, for real or imaginary, not {letter[:40]!r}")
    return 1j if letter.upper() == "I" else 1 + 0j
