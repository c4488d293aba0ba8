"""The vibrations in a Molden file: its [FREQ], [FR-COORD] and [FR-NORM-COORD] sections."""

import re
from pathlib import Path

import numpy as np
from ase import Atoms, units

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.io.text import finite_numbers, read_text
from ase_excited.io.xyz import atomic_number

MAX_BYTES = 200_000_000
_SECTIONS = ("FREQ", "FR-COORD", "FR-NORM-COORD")
_HEADER = re.compile(r"\s*\[\s*([^\]]*?)\s*\]")

Lines = list[tuple[int, list[str]]]


def read_molden(path: str | Path) -> tuple[Atoms, Array, Array]:
    """The geometry; ħω in eV, (K,), negative if imaginary; and the vectors as given, (K, N, 3)."""
    frequencies, geometry, modes = _sections(path)
    numbers = []
    for line, words in geometry:
        try:
            numbers.append(atomic_number(words[0]))
        except ValueError as error:
            raise InputError(f"{path}, line {line}: {error}.") from None
    positions = _table(path, [(line, words[1:]) for line, words in geometry], 3) * units.Bohr
    signed = [
        (line, [re.sub(r"^[iI](.+)|^(.+)[iI]$", r"-\1\2", w) for w in words])
        for line, words in frequencies
    ]
    energies = _table(path, signed, 1)[:, 0] * units.invcm
    rows = _table(path, [entry for entry in modes if entry[1][0].lower() != "vibration"], 3)
    if len(rows) != len(energies) * len(numbers):
        raise InputError(
            f"{path} has {len(energies)} frequencies and {len(numbers)} atoms, but {len(rows)} "
            "rows of [FR-NORM-COORD]: the file is incomplete, so write it again."
        )
    return Atoms(numbers, positions), energies, rows.reshape(len(energies), -1, 3)


def _sections(path: str | Path) -> list[Lines]:
    sections: dict[str, Lines] = {name: [] for name in _SECTIONS}
    current = None
    for number, line in enumerate(read_text(path, MAX_BYTES).split("\n"), 1):
        if header := _HEADER.match(line):
            current = sections.get(header[1].upper())
        elif current is not None and (words := line.split()):
            current.append((number, words))
    if missing := [f"[{name}]" for name, lines in sections.items() if not lines]:
        raise InputError(
            f"{path} has no {' or '.join(missing)}: give the Molden file of a frequency "
            "calculation, not one of orbitals."
        )
    return list(sections.values())


def _table(path: str | Path, lines: Lines, width: int) -> Array:
    table = np.empty((len(lines), width))
    for row, (line, words) in zip(table, lines, strict=True):
        try:
            row[:] = finite_numbers(words, width)
        except ValueError as error:
            raise InputError(f"{path}, line {line}: {error}.") from None
    return table
