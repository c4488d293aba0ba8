"""The provider that a command's MODEL and --fallback stand for."""

import os
from functools import lru_cache
from pathlib import Path
from typing import Any

from ase_excited.core.provider import Provider
from ase_excited.runtime.loading import load

METHOD_SUFFIXES = (".yaml", ".yml")


def open_provider(model: Any, fallback: Any = None) -> Provider:
    """`model` is a provider, what `load` takes, or a reference method's YAML file.

    With a `fallback`, which is such a file or a `Reference`, that answers where `model` is unsure.
    """
    if fallback is not None:
        from ase_excited.qm.fallback import Fallback

        return Fallback(model, _reference(fallback) if _is_method_file(fallback) else fallback)
    if _is_method_file(model):
        return _reference(model)
    return model if hasattr(model, "evaluate") else load(model)


def _is_method_file(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and str(source).lower().endswith(METHOD_SUFFIXES)


def _reference(source: str | os.PathLike[str]) -> Any:
    path = Path(source).expanduser().absolute()
    return _opened(path, path.stat().st_mtime_ns)


@lru_cache(maxsize=8)
def _opened(path: Path, _: int) -> Provider:
    """SHARC asks anew at each step, and checking a method may start its program."""
    from ase_excited.qm.reference import Reference

    return Reference(path)
