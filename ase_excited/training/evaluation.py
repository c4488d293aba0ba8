"""A committee's errors on reference data that it has not seen."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.dataset import SPLITS, Dataset
from ase_excited.core.errors import InputError
from ase_excited.core.geometry import pair_distances
from ase_excited.core.properties import UNITS
from ase_excited.data.reading import read_dataset
from ase_excited.runtime.committee import Committee
from ase_excited.runtime.loading import load
from ase_excited.runtime.members import require_molecule
from ase_excited.training.comparison import Comparison, Pairs, compare

GAP_EDGES = (0.0, 0.5, 1.0, 2.0, np.inf)  # eV
WILD_ERROR = 5  # times the MAE


@dataclass(eq=False)
class Evaluation:
    """`summary` holds JSON values, in eV, Å and e·Å; `comparison` has every number behind it."""

    summary: dict[str, Any]
    comparison: Comparison


def evaluate(model: Any, data: Any, part: str | None = None) -> Evaluation:
    """Compare anything that `load` takes with anything that `read_dataset` takes.

    `part` is "train", "val", "test" or "all". By default it is the test split or, without one,
    all of the data; frames that the model was fitted on are then left out, if any others remain.
    """
    committee, dataset = load(model), read_dataset(data)
    if part not in (None, "all", *SPLITS):
        raise InputError(f"There is no part {part!r}: choose from all, {', '.join(SPLITS)}.")
    require_molecule(committee.hamiltonians[0], dataset.numbers, dataset.charge)
    name = part or ("test" if len(dataset.part("test")) else "all")
    frames = dataset if name == "all" else dataset.part(name)
    if not len(frames):
        raise InputError(f"The data has no {name} frames: choose another part.")
    seen = _seen(committee, frames)
    left_out = 0 if part or seen.all() else int(seen.sum())
    if left_out:
        frames, seen = frames.select(~seen), seen[~seen]
    comparison = compare(committee, frames)
    gaps = _smallest_gaps(frames)
    summary = {
        "part": name,
        "frames": len(frames),
        "frames_seen_in_training": int(seen.sum()),
        "frames_left_out_as_seen": left_out,
        "trusted": float(comparison.trusted.mean()),
        "errors": {
            quantity: {"unit": UNITS.get(quantity, UNITS["socs"])}
            | _errors(pairs, gaps, comparison.trusted, committee.calibration.get(quantity))
            for quantity, pairs in comparison.quantities.items()
        },
    }
    return Evaluation(summary, comparison)


def _seen(committee: Committee, data: Dataset) -> Array:
    seen = np.zeros(len(data), bool)
    for hamiltonian in committee.hamiltonians:
        if hamiltonian.domain is not None:
            seen |= hamiltonian.domain.has_seen(pair_distances(data.positions))
    return seen


def _smallest_gaps(data: Dataset) -> Array:
    first, second = data.states.pairs
    gaps = np.abs(data.labels.energies[:, second] - data.labels.energies[:, first])
    return np.fmin.reduce(gaps, 1, initial=np.inf)


def _errors(pairs: Pairs, gaps: Array, trusted: Array, factor: float | None) -> dict[str, Any]:
    errors = pairs.errors
    known = np.isfinite(errors)
    mae = float(errors[known].mean())
    by_state = {row: errors[:, np.equal(pairs.rows, row)] for row in pairs.rows}
    by_gap = {
        f"{low:g}-{high:g} eV": errors[(low <= gaps) & (gaps < high)]
        for low, high in pairwise(GAP_EDGES)
    }
    wild = np.nansum(errors, (1, 2)) > WILD_ERROR * mae * known.sum((1, 2))
    covered = None
    if factor is not None and pairs.std is not None:
        covered = float((errors <= factor * pairs.std)[known].mean())
    return {
        "mae": mae,
        "rmse": float(np.sqrt(np.mean(errors[known] ** 2))),
        "max": float(errors[known].max()),
        "covered_by_95_interval": covered,
        "wild_frames": int(wild.sum()),
        "wild_frames_untrusted": int((wild & ~trusted).sum()),
        "mae_by_state": _means(by_state),
        "mae_by_smallest_gap": _means(by_gap),
    }


def _means(groups: dict[str, Array]) -> dict[str, float]:
    return {
        name: float(np.nanmean(part)) for name, part in groups.items() if np.isfinite(part).any()
    }
