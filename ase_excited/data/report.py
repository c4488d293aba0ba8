"""A data set in words."""

import numpy as np
from ase.symbols import Symbols

from ase_excited.core.dataset import SPLITS, Dataset
from ase_excited.io.raw import LABELS

_MAX_SOURCES = 5


def describe(dataset: Dataset) -> str:
    """The molecule, states, labels and splits; how the sources were read; what was left out."""
    charge = "not stated" if dataset.charge is None else dataset.charge
    frames = str(len(dataset))
    if dataset.groups is not None:
        kind = "runs" if dataset.time is not None and np.isfinite(dataset.time).all() else "groups"
        count = len(np.unique(dataset.groups))
        frames += f" in {count} {kind if count > 1 else kind[:-1]}"
    rows = [
        ("molecule", f"{Symbols(dataset.numbers).get_chemical_formula()}, charge {charge}"),
        ("states", str(dataset.states)),
        ("frames", frames),
        ("labels", _labels(dataset)),
    ]
    if dataset.split is not None:
        counts = zip(np.bincount(dataset.split, minlength=len(SPLITS)), SPLITS, strict=True)
        rows.append(("split", ", ".join(f"{count} {name}" for count, name in counts)))
    sources = dataset.provenance.get("sources", [])
    for source in sources[:_MAX_SOURCES]:
        rows.append(("source", "{path}: {format}, {frames} frames".format(**source)))
        rows += [("", f"  {name:<14}{text}") for name, text in source["conventions"].items()]
    if sources[_MAX_SOURCES:]:
        rows.append(("source", f"and {len(sources) - _MAX_SOURCES} more"))
    notes = [*dataset.provenance.get("notes", [])[:20], *_charge_note(dataset)]
    rows += [("note", note) for note in dict.fromkeys(notes)]
    rows += [("WARNING", doubt) for doubt in dataset.provenance.get("doubts", [])]
    rows += [("left out", line) for line in what_was_left_out(dataset, 20)]
    return "\n".join(f"{name:<10}{text}" for name, text in rows)


def what_was_left_out(dataset: Dataset, limit: int) -> list[str]:
    """Sentences on unread files and steps, and on frames set aside: at most `limit` of each."""
    losses = dataset.provenance.get("losses", [])
    frames = dataset.provenance.get("set_aside", [])
    lines = losses[:limit]
    lines += ["{path}, frame {frame} was set aside: {cause}.".format(**f) for f in frames[:limit]]
    if rest := len(losses) + len(frames) - len(lines):
        lines.append(f"{rest} more are listed in the data set's provenance.")
    return lines


def _labels(dataset: Dataset) -> str:
    """Each label, with its number of frames if some frames lack it."""
    names = []
    for name in LABELS:
        if (values := dataset.arrays().get(name)) is not None:
            flat = values.reshape(len(values), int(np.prod(values.shape[1:]))).view(
                values.real.dtype
            )
            count = np.count_nonzero((np.fmax.reduce(flat, 1) > 0) | (np.fmin.reduce(flat, 1) < 0))
            names.append(name if count == len(dataset) else f"{name} ({count} frames)")
    return ", ".join(names)


def _charge_note(dataset: Dataset) -> list[str]:
    electrons = dataset.numbers.sum() - (dataset.charge or 0)
    if (electrons + dataset.states.multiplicities[0]) % 2:
        return []
    return [
        f"{electrons} electrons cannot form the state {dataset.states[0]}: give the --charge of "
        "an ion, or the --states of a radical."
    ]
