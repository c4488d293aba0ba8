"""Uncertainty during a run: the log of the spread, untrusted geometries, and the STOP file."""

from pathlib import Path

import numpy as np
from ase.data import chemical_symbols

from ase_excited.core.errors import UntrustedGeometryError
from ase_excited.core.prediction import Prediction
from ase_excited.core.properties import UNITS
from ase_excited.io.qm_in import QMIn
from ase_excited.sharc.folders import Folders
from ase_excited.sharc.history import Place

MIN_OVERLAP_NORM = 0.75
_LOGGED = ("energies", "gradients", "scaled_nacs", "dipoles", "socs", "overlaps")
_HEADER = (
    "# The committee's spread at each call; nan where there is none.\n# step trusted "
    + " ".join(f"{name}({UNITS[name]})".removesuffix("()") for name in _LOGGED)
    + "\n"
)


def report(
    request: QMIn, place: Place, prediction: Prediction, action: str, folders: Folders
) -> str:
    """Record one call. Returns a warning if the user should hear of it now, else "".

    `action` is one of `settings.ACTIONS`.
    """
    doubt, leak = prediction.doubts.get(0), _leak(request, prediction)
    spreads = (
        prediction.spread[name][0] if name in prediction.spread else np.nan for name in _LOGGED
    )
    line = f"{place.number:6d} {not doubt:d}" + "".join(f" {value:10.3e}" for value in spreads)
    line += "".join(f"  # {note}" for note in (doubt, leak) if note)
    afresh = place.number == 0 and not place.answered
    with folders.log.open("wb" if afresh else "ab", buffering=0) as log:
        log.write(f"{'' if log.tell() else _HEADER}{line}\n".encode())
    if not doubt:
        return f"Step {place.number}: {leak}." if leak else ""
    if not (place.answered and place.answered.untrusted):
        _save_geometry(folders.untrusted, request, place.number, doubt)
    warning = f"Step {place.number} is untrusted: {doubt}"
    if action == "fail":
        raise UntrustedGeometryError(f"{warning}.")
    if action == "stop":
        folders.stop.write_text(f"{warning}.\n", encoding="utf-8")
        return f"{warning}; SHARC stops after it."
    return "" if place.previous and place.previous.untrusted else f"{warning}; see {folders.log}."


def _leak(request: QMIn, prediction: Prediction) -> str:
    """A note if the overlaps among the requested states are far from unitary."""
    mean = prediction.mean
    if mean.overlaps is None:
        return ""
    states = mean.states.indices_of(request.states)
    norms = (mean.overlaps[0][states[:, None], states] ** 2).sum(0)
    if norms.min() >= MIN_OVERLAP_NORM:
        return ""
    return (
        f"the overlaps are far from unitary, as only {norms.min():.0%} of "
        f"{request.states[norms.argmin()]} lies within the previous step's states"
    )


def _save_geometry(path: Path, request: QMIn, step: int, doubt: str) -> None:
    """Append one frame of extended xyz, in a single write."""
    charge = "" if request.charge is None else f" charge={request.charge}"
    lines = [
        str(len(request.numbers)),
        f'Properties=species:S:1:pos:R:3 step={step}{charge} reason="{doubt}" pbc="F F F"',
    ]
    for number, (x, y, z) in zip(request.numbers, request.positions, strict=True):
        lines.append(f"{chemical_symbols[number]:2} {x:15.8f} {y:15.8f} {z:15.8f}")
    with path.open("ab", buffering=0) as file:
        file.write(("\n".join(lines) + "\n").replace("Å", "Angstrom").replace("·", "*").encode())
