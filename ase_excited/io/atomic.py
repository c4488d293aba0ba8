"""Writing a file so that a reader sees the old content or the new, never a part."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ase_excited.core.errors import InputError


def require_folder(path: Path) -> None:
    """Refuse an output that would fail only after the work is done."""
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"{path} cannot be written: name a file in a folder that exists.")


@contextmanager
def atomic_path(path: str | Path) -> Iterator[Path]:
    """Yield a scratch path, with the same suffix, that replaces `path` if the block succeeds."""
    path = Path(path)
    if path.exists() and not path.is_file():  # a device or pipe would be replaced, not written to
        raise InputError(f"{path} cannot be written: it is no plain file.")
    scratch = path.with_name(f".{os.urandom(6).hex()}.{path.name}")
    try:
        yield scratch
        scratch.replace(path)
    except OSError as error:
        if error.filename in (str(scratch), scratch, None):  # a full disk names no file
            error.filename = str(path)
        raise
    finally:
        scratch.unlink(missing_ok=True)
