"""Saving data sets without losing what a file held before."""

from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from ase_excited.core.dataset import Dataset
from ase_excited.core.errors import InputError
from ase_excited.data.merging import by_system, merge
from ase_excited.data.report import listed
from ase_excited.io.dataset_file import read_dataset_file, write_dataset_file


def append_datasets(path: str | Path, datasets: Sequence[Dataset]) -> list[Dataset]:
    """Merge `datasets` into the file, which is made if need be, and return all that it holds.

    Processes that append at the same time take turns. A kill leaves the old file or the new.
    """
    path = Path(path)
    with _lock(path):
        old = read_dataset_file(path) if path.exists() else []
        whole = [merge(parts) for parts in by_system([*old, *datasets])]
        write_dataset_file(path, whole)
    return whole


def replace_datasets(path: Path, datasets: Sequence[Dataset], overwrite: bool) -> None:
    """Running an import again is harmless; the frames of other sources need `overwrite` to go."""
    with _lock(path):
        if path.exists() and not overwrite:
            old, new = (
                {source["path"] for source in listed(data, "sources")}
                for data in (read_dataset_file(path), datasets)
            )
            if not old or old - new:
                raise InputError(
                    f"{path} holds frames from other sources. Add to them with --append, or "
                    "replace them with --overwrite."
                )
        write_dataset_file(path, datasets)


def _lock(path: Path) -> FileLock:
    return FileLock(path.with_name(f".{path.name}.lock"))
