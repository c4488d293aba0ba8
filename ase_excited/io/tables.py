"""Columns of results as a CSV file."""

import csv
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ase_excited.io.atomic import atomic_path


def write_csv(path: str | Path, columns: Mapping[str, Iterable[Any]]) -> None:
    """One column per entry, under its name; floats keep ten significant digits."""
    with atomic_path(path) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns)
        for row in zip(*columns.values(), strict=True):
            writer.writerow(f"{v:.10g}" if isinstance(v, float | np.floating) else v for v in row)
