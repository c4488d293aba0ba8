"""A committee's predictions beside reference labels, with the labels' state signs fitted."""

from dataclasses import dataclass

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.dataset import Dataset
from ase_excited.core.elements import independent_elements
from ase_excited.core.errors import InputError
from ase_excited.core.properties import Properties
from ase_excited.core.provider import Batch, Request
from ase_excited.core.spin import norm_factors, soc_norms
from ase_excited.core.states import States
from ase_excited.runtime.committee import Committee
from ase_excited.runtime.members import concatenate
from ase_excited.runtime.statistics import COUPLINGS, aligned

FRAMES_PER_CALL = 256
# Raw NACs diverge at a cone, where one frame would outweigh all others.
COMPARED = ("energies", "gradients", "scaled_nacs", "dipoles", "socs")


@dataclass(eq=False)
class Pairs:
    """Arrays of shape (F, rows, components); `rows` names the state, or pair, of each row."""

    rows: list[str]
    predicted: Array
    reference: Array
    std: Array | None

    @property
    def errors(self) -> Array:
        """Absolute errors, NaN where there is no label."""
        return np.abs(self.predicted - self.reference)


@dataclass(eq=False)
class Comparison:
    """`spread` and `trusted` are as in `Prediction`."""

    quantities: dict[str, Pairs]
    spread: dict[str, Array]
    trusted: Array


def compare(committee: Committee, data: Dataset) -> Comparison:
    """For every quantity that both have. They must have the same states."""
    if data.states != committee.states:
        raise InputError(
            f"The model serves {committee.states} but the data has {data.states}: give --states "
            "to keep the model's."
        )
    parts = [
        _compare_some(committee, data.select(slice(start, start + FRAMES_PER_CALL)), start)
        for start in range(0, len(data), FRAMES_PER_CALL)
    ]
    joined = concatenate(tuple(parts), 0)
    quantities = {
        name: Pairs(
            _row_names(data.states, name),
            *(joined.get(f"{name} {part}") for part in ("predicted", "reference", "std")),  # type: ignore[arg-type]
        )
        for name in (*COMPARED, "soc_norms")
        if np.isfinite(joined.get(f"{name} reference", np.nan)).any()
    }
    spread = {name: joined[name] for name in COMPARED if name in joined}
    return Comparison(quantities, spread, joined["trusted"])


def _compare_some(committee: Committee, data: Dataset, first_frame: int) -> dict[str, Array]:
    states = data.states
    request = Request(committee.quantities.intersection(COMPARED))
    prediction, _ = committee.evaluate(Batch(data.numbers, data.positions, data.charge), request)
    for frame, cause in prediction.failures.items():
        raise InputError(f"Frame {first_frame + frame} of the data cannot be used: {cause}.")
    for frame in np.isnan(prediction.mean.energies).any(1).nonzero()[0].tolist():
        raise InputError(f"In frame {first_frame + frame}, {prediction.doubts[frame]}.")
    arrays = prediction.spread | {"trusted": np.asarray(prediction.trusted)}
    for name in request.quantities & data.labels.arrays().keys():
        predicted = getattr(prediction.mean, name)
        parts = {"predicted": predicted, "reference": _facing(predicted, data.labels, name)}
        if prediction.std is not None:
            parts["std"] = getattr(prediction.std, name)
        for part, values in parts.items():
            rows = values[:, independent_elements(states, name)]
            arrays[f"{name} {part}"] = rows.reshape(*rows.shape[:2], int(np.prod(rows.shape[2:])))
    if data.soc_norms is not None and prediction.mean.socs is not None:
        coupled = np.triu(norm_factors(states)) > 0
        arrays["soc_norms predicted"] = soc_norms(states, prediction.mean.socs)[:, coupled, None]
        arrays["soc_norms reference"] = data.soc_norms[:, coupled, None]
    return arrays


def _facing(predicted: Array, labels: Properties, name: str) -> Array:
    """The labels of one quantity, with the state signs that bring them closest to `predicted`."""
    reference = getattr(labels, name)
    if name not in COUPLINGS:
        return reference
    both = np.stack([predicted, np.nan_to_num(reference)], 1)
    return np.where(np.isnan(reference), np.nan, aligned(labels.states, name, both, None)[:, 1])


def _row_names(states: States, name: str) -> list[str]:
    mask = (
        np.triu(norm_factors(states)) if name == "soc_norms" else independent_elements(states, name)
    )
    owner = states.sublevel_states if name == "socs" else range(len(states))
    return ["/".join(states[k] for k in sorted(owner[i] for i in row)) for row in np.argwhere(mask)]
