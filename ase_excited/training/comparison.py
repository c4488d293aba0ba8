"""A committee's predictions beside reference labels, with the labels' state signs fitted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.dataset import Dataset
from ase_excited.core.elements import independent_elements
from ase_excited.core.errors import InputError
from ase_excited.core.levels import Orbitals, in_slots
from ase_excited.core.prediction import Prediction
from ase_excited.core.properties import Properties
from ase_excited.core.provider import Batch, Provider, Request, stated_cell
from ase_excited.core.spin import norm_factors, soc_norms
from ase_excited.core.states import States
from ase_excited.runtime.committee import Committee
from ase_excited.runtime.statistics import COUPLINGS, aligned

ATOMS_PER_CALL = 2048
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


def predictions(
    provider: Provider, data: Dataset, request: Request
) -> Iterator[tuple[Dataset, Prediction]]:
    """Runs of frames that share a cell, each with the provider's answer."""
    if isinstance(data.states, Orbitals) and isinstance(provider.states, Orbitals):
        data = in_slots(data, provider.states)
    if data.states != provider.states:
        raise InputError(
            f"The model serves {provider.states} but the data has {data.states}: the data "
            "must hold the model's states, and --states drops further ones."
        )
    starts = set(range(0, len(data), max(1, ATOMS_PER_CALL // len(data.numbers))))
    if data.cell is not None:
        starts.update(np.diff(data.cell, axis=0).any((1, 2)).nonzero()[0] + 1)
    for start, stop in pairwise([*sorted(starts), len(data)]):
        part = data.select(slice(start, stop))
        batch = Batch(part.numbers, part.positions, part.charge, stated_cell(part[0].atoms))
        batch.info = [part.info(frame) for frame in range(len(part))]
        prediction, _ = provider.evaluate(batch, request)
        for frame in np.isnan(prediction.mean.energies).all(1).nonzero()[0].tolist():
            cause = prediction.doubts[frame]
            raise InputError(f"Frame {start + frame} of the data cannot be used: {cause}.")
        yield part, prediction


def compare(committee: Committee, datasets: Sequence[Dataset]) -> Comparison:
    """For every quantity that both have. They must have the same states."""
    labelled = {"socs" for data in datasets if data.soc_norms is not None}
    labelled = labelled.union(*(data.labels.arrays() for data in datasets))
    request = Request(committee.quantities.intersection(COMPARED, labelled | {"gradients"}))
    parts = [_beside(*run) for data in datasets for run in predictions(committee, data, request)]
    joined = {name: _joined(name, parts) for name in set().union(*parts)}
    quantities = {
        name: Pairs(
            _row_names(committee.states, name),
            *(joined.get(f"{name} {part}") for part in ("predicted", "reference", "std")),  # type: ignore[arg-type]
        )
        for name in (*COMPARED, "soc_norms")
        if np.isfinite(joined.get(f"{name} reference", np.nan)).any()
    }
    spread = {name: joined[name] for name in COMPARED if name in joined}
    return Comparison(quantities, spread, joined["trusted"])


def _joined(name: str, parts: list[dict[str, Array]]) -> Array:
    """Along the frames, with NaN for what a part lacks and for a smaller molecule's atoms."""
    found = [part[name] for part in parts if name in part]
    if found[0].ndim == 1:
        return np.concatenate(found)
    blocks, width = [], max(values.shape[2] for values in found)
    for part in parts:
        blocks.append(
            np.full((len(part["trusted"]), found[0].shape[1], width), np.nan, found[0].dtype)
        )
        if name in part:
            blocks[-1][..., : part[name].shape[2]] = part[name]
    return np.concatenate(blocks)


def _beside(data: Dataset, prediction: Prediction) -> dict[str, Array]:
    states = data.states
    arrays = prediction.spread | {"trusted": np.asarray(prediction.trusted)}
    for name in prediction.mean.arrays().keys() & data.labels.arrays().keys() & set(COMPARED):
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
