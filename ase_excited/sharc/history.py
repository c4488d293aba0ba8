"""Which saved step a request continues from."""

from dataclasses import dataclass

import numpy as np

from ase_excited.core.errors import InputError
from ase_excited.io.qm_in import QMIn
from ase_excited.sharc.steps import Step, Steps

NEED_OVERLAPS = frozenset({"overlap", "nacdt"})
_NEED_SIGNS = NEED_OVERLAPS | {"soc", "dm", "nacdr", "dmdr", "phases"}
UNRELATED_SHIFT = 0.5  # Å


@dataclass(slots=True, eq=False)
class Place:
    """number: the request's step. previous: the step whose signs it keeps; None to start afresh.

    `answered` is this same step and geometry, if SHARC has asked about it before.
    """

    number: int
    previous: Step | None
    answered: Step | None = None


def find_place(request: QMIn, steps: Steps, owner: str) -> Place:
    """Step k continues from k - 1, however often it is repeated; step 0 starts afresh."""
    number = 0 if "init" in request.tasks else request.step
    newest = steps.newest if steps.owner == owner else None
    if number and newest is None and steps.newest is not None:
        raise InputError(
            f"The model or the atoms have changed since step {steps.newest} was saved in "
            f"{steps.path}, so the states cannot be followed: restore the model, or start the "
            "trajectory from step 0."
        )
    if newest is None:
        place = Place(number or 0, None)
    else:
        place = _among_saved(request, steps, number, newest)
    needs = _NEED_SIGNS if place.number else NEED_OVERLAPS
    if place.previous is None and request.tasks & needs:
        which = f"step {place.number - 1}" if place.number else "an earlier step"
        raise InputError(
            f"{', '.join(sorted(request.tasks & needs)).upper()} cannot be answered without "
            f"{which} of this model, which is not in {steps.path}: restore that file, or start "
            "from step 0 (which has no overlaps)."
        )
    return place


def _among_saved(request: QMIn, steps: Steps, number: int | None, newest: int) -> Place:
    overlaps = bool(request.tasks & NEED_OVERLAPS)
    if number is None:
        number = newest if "samestep" in request.tasks else newest + 1
        last = steps.get(newest)
        # Single points that only share a folder may list like atoms in different orders.
        if not overlaps and (not last or _shift(request, last) > UNRELATED_SHIFT):
            return Place(0, None)
    answered = steps.get(number) if number == newest else None
    if answered and _shift(request, answered):
        answered = None
    if answered and not overlaps:
        return Place(number, answered, answered)
    if number == 0 and "phases" in request.tasks:  # phases_at_zero: those of the initial condition
        return Place(0, steps.get(newest))
    return Place(number, steps.get(number - 1), answered)


def _shift(request: QMIn, step: Step) -> float:
    return np.abs(request.positions - step.positions).max()
