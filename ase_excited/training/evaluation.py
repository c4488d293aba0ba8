"""A committee's errors on reference data that it has not seen."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.dataset import SPLITS, Dataset
from ase_excited.core.errors import InputError
from ase_excited.core.levels import Orbitals
from ase_excited.core.properties import UNITS
from ase_excited.data.reading import read_datasets
from ase_excited.data.realigning import realigned
from ase_excited.runtime.committee import Committee
from ase_excited.runtime.domain import fingerprints
from ase_excited.runtime.loading import load
from ase_excited.training.comparison import Comparison, Pairs, compare

GAP_EDGES = (0.0, 0.5, 1.0, 2.0, np.inf)  # eV
WILD_ERROR = 5  # times the MAE


@dataclass(eq=False)
class Evaluation:
    """`summary` holds JSON values, in eV, Å and e·Å; `comparison` has every number behind it."""

    summary: dict[str, Any]
    comparison: Comparison


def evaluate(model: Any, data: Any, part: str | None = None) -> Evaluation:
    """Compare anything that `load` takes with anything that `read_datasets` takes.

    `part` is "train", "val", "test" or "all". By default it is the test split or, without one,
    all of the data; frames that the model was fitted on are then left out, if any others remain.
    """
    committee, datasets = load(model), [realigned(one) for one in read_datasets(data)]
    if part not in (None, "all", *SPLITS):
        raise InputError(f"There is no part {part!r}: choose from all, {', '.join(SPLITS)}.")
    name = part or ("test" if any(len(one.part("test")) for one in datasets) else "all")
    datasets = [one for one in (d if name == "all" else d.part(name) for d in datasets) if len(one)]
    if not datasets:
        raise InputError(f"The data has no {name} frames: choose another part.")
    seen = [_seen(committee, one) for one in datasets]
    n_seen = int(sum(map(np.sum, seen)))
    left_out = 0 if part or n_seen == sum(map(len, datasets)) else n_seen
    if left_out:
        datasets = [one.select(~mask) for one, mask in zip(datasets, seen, strict=True)]
    comparison = compare(committee, datasets)
    gaps = np.concatenate([_smallest_gaps(one) for one in datasets])
    summary = {
        "part": name,
        "frames": len(gaps),
        "frames_seen_in_training": n_seen - left_out,
        "frames_left_out_as_seen": left_out,
        "trusted": float(comparison.trusted.mean()),
        "errors": {
            quantity: {"unit": UNITS.get(quantity, UNITS["socs"])}
            | _errors(pairs, gaps, comparison.trusted, committee.calibration.get(quantity))
            for quantity, pairs in comparison.quantities.items()
        },
    }
    if isinstance(committee.states, Orbitals):
        summary["levels_missed"] = _missed(committee.states, comparison.quantities["energies"])
    return Evaluation(summary, comparison)


def _missed(orbitals: Orbitals, pairs: Pairs) -> int:
    """Labelled levels within the window that the model puts below it, and so have no error."""
    wanted = pairs.reference[..., 0]
    inside = np.isfinite(wanted) & ~orbitals.below_window(wanted)
    return int(np.isnan(pairs.predicted[inside]).sum())


def _seen(committee: Committee, data: Dataset) -> Array:
    """Whether each frame, in any position and order of atoms, went into the model, (F,)."""
    from scipy.spatial import KDTree

    known = [part.seen for part in committee.parts if part.seen is not None]
    if not known:
        return np.zeros(len(data), bool)
    marks = np.nan_to_num(fingerprints(data.positions))
    return KDTree(np.concatenate(known)).query(marks)[0] < 1e-5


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
