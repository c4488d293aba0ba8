"""Columns of numbers in text files: results as CSV, and a measured curve."""

import csv
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.io.atomic import atomic_path
from ase_excited.io.text import read_text, to_float

MAX_CURVE_BYTES = 64 << 20
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}+"
# What a spreadsheet takes for a formula, a number, a date, a time or a truth value.
_NOT_TEXT = re.compile(
    rf"\s*([=+\-@'].*|true|false|(?=.*\d)([\d\s.,:/%()$€£+\-et]|[ap]m|{_MONTH})+)\s*",
    re.IGNORECASE | re.DOTALL,
)

_INTENSITY_FIRST = re.compile(r"(intens|count|signal|cps).*[,;\s](binding|energy|be\b)", re.I)


def as_text(text: str) -> str:
    """With an apostrophe in front if a spreadsheet would otherwise evaluate or convert it."""
    return f"'{text}" if _NOT_TEXT.fullmatch(text) else text


def write_csv(path: str | Path, columns: Mapping[str, Iterable[Any]]) -> None:
    """One column per entry, under its name; floats keep ten significant digits."""
    with atomic_path(path) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns)
        for row in zip(*columns.values(), strict=True):
            writer.writerow(f"{v:.10g}" if isinstance(v, float | np.floating) else v for v in row)


def read_curve(path: Path) -> Array:
    """Energies and intensities, (2, P), from the first two columns, ordered by energy.

    Rows of text may stand around them, and the one just above may name the intensity first.
    Commas part the columns unless spaces, tabs or semicolons do; then they are decimal marks.
    """
    points: list[tuple[float, float]] = []
    stray, swapped = None, False
    for number, line in enumerate(read_text(path, MAX_CURVE_BYTES).split("\n"), 1):
        line = line.partition("#")[0].replace('"', " ").strip()
        if not line.strip(",; \t"):
            continue
        cells = [cell for word in re.split(r"[;\s]+", line) if (cell := word.strip(","))]
        cells = [cell.replace(",", ".") for cell in cells] if cells[1:] else line.split(",")
        try:
            x, y = map(to_float, cells[:2])
        except ValueError:
            x = y = np.nan
        if not np.isfinite(x + y):
            stray = stray or (number if points else None)
            swapped = swapped if points else bool(_INTENSITY_FIRST.match(line))
        elif stray:
            raise InputError(f"{path}, line {stray}: expected an energy and an intensity.")
        else:
            points.append((y, x) if swapped else (x, y))
    if len(points) < 2:
        raise InputError(f"{path} must hold rows of two numbers: an energy and an intensity.")
    return np.array(sorted(points)).T
