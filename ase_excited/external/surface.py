"""One state of a model, for programs that know a single surface."""

from argparse import ArgumentParser, Namespace
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError, UntrustedGeometryError
from ase_excited.core.provider import Batch, Request
from ase_excited.runtime.cache import current_model
from ase_excited.runtime.committee import Committee
from ase_excited.runtime.derivatives import coupling_slopes
from ase_excited.runtime.predict import require_answered
from ase_excited.sampling.modes import hessian_of
from ase_excited.sharc.answer import with_thresholds
from ase_excited.sharc.settings import settings_in


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; {' '.join(self.format_usage().split())}.")


def parse_options(program: str, files: list[str], arguments: list[str]) -> Namespace:
    """`model`, `state`, and by name the `files` that the program adds to the command."""
    parser = _Parser(prog=f"ase-excited-{program}", add_help=False)
    parser.add_argument("--model", action="append")
    parser.add_argument("--state")
    for name in files:
        parser.add_argument(name)
    parser.add_argument("ignored", nargs="*")
    return parser.parse_intermixed_args(arguments)


@dataclass(slots=True, eq=False)
class Point:
    """In eV, Å and e·Å. Dipoles are zero if the model has none.

    gradient (N, 3), dipole (3,); for order 2 also hessian (3N, 3N) and dipole_slopes (3N, 3)
    """

    energy: float
    gradient: Array
    dipole: Array
    warning: str
    hessian: Array | None = None
    dipole_slopes: Array | None = None


def compute_point(
    options: Namespace, folder: Path, batch: Batch, multiplicity: int, with_hessian: bool = False
) -> Point:
    """The chosen state at the one geometry of `batch`."""
    settings = settings_in(folder, options.model)
    model = with_thresholds(current_model(settings.models, folder)[0], settings.thresholds)
    state = _choose_state(model, options.state, multiplicity)
    request = Request(model.quantities & {"gradients", "dipoles"}, np.array([state]))
    prediction, memory = model.evaluate(batch, request)
    require_answered(prediction)
    mean, doubt = prediction.mean[0], prediction.doubts.get(0)
    assert mean.gradients is not None
    warning = f"The geometry is untrusted: {doubt}." if doubt else ""
    dipole = np.zeros(3) if mean.dipoles is None else mean.dipoles[state, state]
    point = Point(mean.energies[state], mean.gradients[state], dipole, warning)
    finite = np.isfinite([point.energy, *point.gradient.flat, *dipole]).all()
    if not finite or (doubt and settings.untrusted != "log"):
        raise UntrustedGeometryError(warning)
    if with_hessian:
        size = batch.positions.size
        point.hessian = hessian_of(model, batch, memory, state)
        point.dipole_slopes = np.zeros((size, 3))
        if mean.dipoles is not None:
            slopes = coupling_slopes(model, batch, memory, "dipoles")[0, state, state]
            point.dipole_slopes = slopes.reshape(3, size).T
    return point


def _choose_state(model: Committee, name: str | None, multiplicity: int) -> int:
    """The named state, or else the lowest one of the program's multiplicity."""
    states = model.states
    if multiplicity not in states.blocks:
        raise InputError(f"Multiplicity {multiplicity} was given, but the model has only {states}.")
    state = states.blocks[multiplicity].start if name is None else states.index(name)
    if states.multiplicities[state] != multiplicity:
        raise InputError(
            f"{states[state]} has multiplicity {states.multiplicities[state]}, but the program's "
            f"input says {multiplicity}: make them agree."
        )
    return state
