"""Keeping a second process out of a folder that a long job writes to."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import filelock

from ase_excited.core.errors import InputError


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Make the folder if need be, and hold it. If the job is refused, an empty new one goes."""
    if folder.is_file():
        raise InputError(f"{folder} is a file: name a folder.")
    new, lock = not folder.exists(), folder / ".lock"
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(lock, timeout=0))
        except filelock.Timeout:
            raise InputError(
                f"Another run is writing to {folder}: wait for it, or stop it."
            ) from None
        try:
            yield
        except InputError:
            if new and list(folder.iterdir()) == [lock]:
                lock.unlink()
                folder.rmdir()
            raise
