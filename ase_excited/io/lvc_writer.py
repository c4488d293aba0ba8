"""Writing a vibronic model in the order and spelling that SHARC's own reader insists on."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from ase import units
from ase.data import chemical_symbols

from ase_excited.core.arrays import Array
from ase_excited.io.atomic import atomic_path
from ase_excited.io.lvc_template import Reference, Template
from ase_excited.io.qm_in import charge_list

MODES_FILE = "V0.txt"
# By the order in Q: the section for the diagonal, and that for the other elements.
_BY_ORDER = ("epsilon", "eta"), ("kappa", "lambda"), ("gamma", "gamma")


def write_template(path: str | Path, template: Template) -> Path:
    """Write a template and, beside it, its normal modes, whose path is returned.

    A different V0.txt may belong to another template, so then the modes get a name of their own.
    """
    path, modes = Path(path), _encoded(_modes_lines(template.modes))
    modes_path = path.with_name(MODES_FILE)
    if modes_path == path or (modes_path.exists() and modes_path.read_bytes() != modes):
        modes_path = path.with_name(f"{path.name}.{MODES_FILE}")
    lines = [str(modes_path.absolute()), " ".join(map(str, template.states.counts))]
    if template.charge is not None:
        charges = charge_list(template.states, template.charge)
        lines.append(" ".join(map(str, ["charge", *charges])))
    for name, rows in _sections(template).items():
        lines += [name, str(len(rows)), *rows] if rows else []
    if () in template.socs:
        socs = template.socs[()] / units.Hartree
        lines += ["SOC R", *_table(socs.real), "SOC I", *_table(socs.imag)]
    if template.dipoles is not None:
        for axis, matrix in zip("XYZ", template.dipoles, strict=True):
            lines += [f"DM{axis} R", *_table(matrix / units.Bohr)]
    with atomic_path(path) as scratch, atomic_path(modes_path) as modes_scratch:
        scratch.write_bytes(_encoded(lines))
        modes_scratch.write_bytes(modes)
    return modes_path


def _encoded(lines: list[str]) -> bytes:
    return os.fsencode("\n".join(lines) + "\n")


def _table(matrix: Array) -> list[str]:
    return [" ".join(f"{value: .12e}" for value in row) for row in matrix.tolist()]


def _modes_lines(modes: Reference) -> list[str]:
    rows = _table(np.c_[modes.positions / units.Bohr, modes.masses])
    return [
        "Geometry",
        *(f"{chemical_symbols[z]:2} {z:3} {r}" for z, r in zip(modes.numbers, rows, strict=True)),
        "Frequencies",
        *_table(modes.frequencies[None] / units.Hartree),
        "Mass-weighted normal modes",
        *_table(modes.vectors.T),
    ]


def _sections(template: Template) -> dict[str, list[str]]:
    names = "epsilon", "eta", "kappa", "lambda", "lambda_soc", "gamma"
    rows: dict[str, list[str]] = {name: [] for name in names}
    for term, matrix in template.potential.items():
        for spin, block in template.states.blocks.items():
            for bra, ket, value in _upper_triangle(matrix[block, block], keep_diagonal=not term):
                name = _BY_ORDER[len(term)][bra != ket]
                levels = [bra] if name in ("epsilon", "kappa") else [bra, ket]
                rows[name].append(_row([spin - 1, *levels, *term], "", value))
    for term, matrix in template.socs.items():
        for letter, part in (("R ", matrix.real), ("I ", matrix.imag)) if term else ():
            for bra, ket, value in _upper_triangle(part, keep_diagonal=False):
                rows["lambda_soc"].append(_row([bra, ket, *term], letter, value))
    return rows


def _upper_triangle(matrix: Array, keep_diagonal: bool) -> Iterator[tuple[int, int, float]]:
    """The elements that are not zero and, if asked, the whole diagonal."""
    listed = (matrix != 0) | (np.eye(len(matrix), dtype=bool) & keep_diagonal)
    for bra, ket in np.argwhere(np.triu(listed)).tolist():
        yield bra, ket, matrix[bra, ket]


def _row(indices: list[int], letter: str, value: float) -> str:
    return (
        "".join(f"{index + 1:3} " for index in indices) + f"{letter}{value / units.Hartree: .12e}"
    )
