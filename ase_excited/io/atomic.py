"""Writing a file so that a reader sees the old content or the new, never a part."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic_path(path: str | Path) -> Iterator[Path]:
    """Yield a scratch path, with the same suffix, that replaces `path` if the block succeeds."""
    path = Path(path)
    scratch = path.with_name(f".{os.urandom(6).hex()}.{path.name}")
    try:
        yield scratch
        scratch.replace(path)
    except OSError as error:
        if error.filename in (str(scratch), scratch):
            error.filename = str(path)
        raise
    finally:
        scratch.unlink(missing_ok=True)
