"""Saving data sets without losing what a file held before."""

from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from ase_excited.core.dataset import Dataset
from ase_excited.data.merging import by_system, merge
from ase_excited.io.dataset_file import read_dataset_file, write_dataset_file


def append_datasets(path: str | Path, datasets: Sequence[Dataset]) -> list[Dataset]:
    """Merge `datasets` into the file, which is made if need be, and return all that it holds.

    Processes that append at the same time take turns. A kill leaves the old file or the new.
    """
    path = Path(path)
    with FileLock(path.with_name(f".{path.name}.lock")):
        old = read_dataset_file(path) if path.exists() else []
        whole = [merge(parts) for parts in by_system([*old, *datasets])]
        write_dataset_file(path, whole)
    return whole
