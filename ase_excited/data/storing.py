"""Saving data sets without losing what a file held before."""

from pathlib import Path

from filelock import FileLock

from ase_excited.core.dataset import Dataset
from ase_excited.data.merging import merge
from ase_excited.io.dataset_file import read_dataset_file, write_dataset_file


def append_dataset(path: str | Path, dataset: Dataset) -> Dataset:
    """Merge `dataset` into the file, which is made if need be, and return the whole.

    Processes that append at the same time take turns. A kill leaves the old file or the new.
    """
    path = Path(path)
    with FileLock(path.with_name(f".{path.name}.lock")):
        whole = merge([read_dataset_file(path), dataset] if path.exists() else [dataset])
        write_dataset_file(path, whole)
    return whole
