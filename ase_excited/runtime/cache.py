"""Models for a process that lives long: each is opened once, and anew when its files change."""

import hashlib
import os
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from ase_excited.io.lvc_template import modes_file
from ase_excited.runtime.committee import Committee
from ase_excited.runtime.loading import BUNDLED, SUFFIX, bundled_names, is_model_file, load, locate

MAX_MODELS = 8
_opened: dict[str, Committee] = {}


def current_model(sources: Sequence[str], folder: Path) -> tuple[Committee, str]:
    """The committee and a digest of its files' content, so copies share one committee.

    Relative paths start at `folder`. Callers must not change the committee.
    """
    paths = [_locate_from(folder, source) for source in sources]
    files = [file for path in paths for file in _files_of(path, _signature(path))]
    digest = "".join(_digest(file, _signature(file)) for file in files)
    _opened[digest] = _opened.pop(digest) if digest in _opened else load(paths)
    if len(_opened) > MAX_MODELS:
        del _opened[next(iter(_opened))]
    return _opened[digest], digest


def absolute_source(source: str, folder: Path = Path()) -> str:
    """A bundled name or a path from `folder`, spelt so that it means the same from any folder."""
    path = _from(folder, source)
    bundled = source.lower() in _bundled() and not path.is_file()
    return source.lower() if bundled else str(path.absolute())


def _from(folder: Path, source: str) -> Path:
    return folder / os.path.expanduser(source)  # noqa: PTH111, never raises


def _locate_from(folder: Path, source: str) -> Path:
    """The file of a path that starts at `folder` or, if there is none, of a bundled name."""
    path = _from(folder, source)
    if path.is_file():
        return path
    return _bundled().get(source.lower()) or locate(path)


@lru_cache(maxsize=1)
def _bundled() -> dict[str, Path]:
    return {name: BUNDLED / f"{name}{SUFFIX}" for name in bundled_names()}


def _signature(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@lru_cache(maxsize=4096)
def _files_of(path: Path, _: tuple[int, ...]) -> list[Path]:
    return [path] if is_model_file(path) else [path, modes_file(path)]


@lru_cache(maxsize=4096)
def _digest(path: Path, _: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
