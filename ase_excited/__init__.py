"""Machine-learned excited states behind an ASE calculator and SHARC's files."""

from importlib import import_module
from typing import Any

# Resolved on first use, so that `--help` and the thin clients start without NumPy or ASE.
_HOMES = {
    "Committee": "runtime.committee",
    "Dataset": "core.dataset",
    "ExcitedStateCalculator": "calculator",
    "Fallback": "qm.fallback",
    "InputError": "core.errors",
    "Reference": "qm.reference",
    "States": "core.states",
    "SurfaceHopping": "dynamics.single",
    "UntrustedGeometryError": "core.errors",
    "UntrustedGeometryWarning": "core.errors",
    "analyze": "dynamics.analysis",
    "convert_spainn": "training.conversion",
    "evaluate": "training.evaluation",
    "label": "qm.labelling",
    "learn": "learning.loop",
    "load": "runtime.loading",
    "read_dataset": "data.reading",
    "read_datasets": "data.reading",
    "run_ensemble": "dynamics.ensemble",
    "train": "training.train",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
