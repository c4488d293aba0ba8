"""A data set in words."""

import warnings
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
from ase.symbols import Symbols

from ase_excited.core.dataset import SPLITS, Dataset
from ase_excited.data.conventions import INFERRED, USUAL
from ase_excited.data.merging import system_of
from ase_excited.data.phases import sign_sets
from ase_excited.io.raw import LABELS, flag

_MAX_LISTED = 5


class DataWarning(UserWarning):
    """Frames or files were left out of a data set, or its labels look wrong as a whole."""


def describe(data: Dataset | Sequence[Dataset]) -> str:
    """The molecules, states, labels and splits; how the sources were read; what was left out."""
    datasets = [data] if isinstance(data, Dataset) else data
    rows = _molecule_rows(datasets[0]) if len(datasets) == 1 else _collection_rows(datasets)
    splits = [dataset.split for dataset in datasets if dataset.split is not None]
    if splits:
        counts = np.bincount(np.concatenate(splits), minlength=len(SPLITS))
        rows.append(("split", ", ".join(map("{} {}".format, counts, SPLITS))))
    sources: dict[tuple[str, str], list[Any]] = {}
    for source in listed(datasets, "sources"):
        sources.setdefault((source["path"], source["format"]), []).append(source)
    for (path, kind), parts in list(sources.items())[:_MAX_LISTED]:
        rows.append(("source", f"{path}: {kind}, {sum(part['frames'] for part in parts)} frames"))
        conventions = max(parts, key=lambda part: part["frames"])["conventions"]
        rows += [("", f"  {name:<14}{text}") for name, text in conventions.items()]
    if len(sources) > _MAX_LISTED:
        rows.append(("source", f"and {len(sources) - _MAX_LISTED} more"))
    notes = [*listed(datasets, "notes"), *(note for one in datasets for note in _charge_note(one))]
    if len(sign_sets(max(datasets, key=len))) > 1:
        notes.append("The NACs do not share the state signs of the dipoles; each keep their own.")
    rows += [("note", note) for note in list(dict.fromkeys(notes))[:20]]
    rows += [("WARNING", doubt) for doubt in dict.fromkeys(listed(datasets, "doubts"))]
    rows += [("left out", line) for line in what_was_left_out(datasets, 20)]
    return "\n".join(f"{name:<10}{text}" for name, text in rows)


def _molecule_rows(dataset: Dataset) -> list[tuple[str, str]]:
    charge = "not stated" if dataset.charge is None else dataset.charge
    system = f"{Symbols(dataset.numbers).get_chemical_formula()}, charge {charge}"
    if dataset.pbc.any():
        system += f", periodic along {', '.join(compress('abc', dataset.pbc))}"
    frames = str(len(dataset))
    if dataset.groups is not None:
        kind = "runs" if dataset.time is not None and np.isfinite(dataset.time).all() else "groups"
        count = len(np.unique(dataset.groups))
        frames += f" in {count} {kind if count > 1 else kind[:-1]}"
    return [
        ("system", system),
        ("states", str(dataset.states)),
        ("frames", frames),
        ("labels", _labels(dataset)),
    ]


def _collection_rows(datasets: Sequence[Dataset]) -> list[tuple[str, str]]:
    rows = [("systems", f"{len(datasets)}, with {sum(map(len, datasets))} frames")]
    for one in sorted(datasets, key=len, reverse=True)[:_MAX_LISTED]:
        rows.append(("", f"  {system_of(one)}: {len(one)} frames; {one.states}; {_labels(one)}"))
    return rows + [("", "  ...")] * (len(datasets) > _MAX_LISTED)


def listed(datasets: Sequence[Dataset], key: str) -> list[Any]:
    """All that their provenance lists as "sources", "notes", "doubts", "losses" or "set_aside"."""
    return [entry for dataset in datasets for entry in dataset.provenance.get(key, [])]


def warn_of_assumptions(datasets: Sequence[Dataset]) -> None:
    """Name the units and signs that nothing confirmed, for a user who has not seen the report."""
    assumed = {
        f"{flag(name)} {text.partition(' (')[0]}"
        for source in listed(datasets, "sources")
        for name, text in source.get("conventions", {}).items()
        if text.endswith((f"({USUAL})", f"({INFERRED})"))
    }
    if assumed:
        warnings.warn(
            f"The data were read as if with {', '.join(sorted(assumed))}, which nothing confirms. "
            "A wrong unit or sign would be learnt, so check these against the files.",
            DataWarning,
            stacklevel=4,
        )


def what_was_left_out(datasets: Sequence[Dataset], limit: int) -> list[str]:
    """Sentences on unread files and steps, and on frames set aside: at most `limit` of each."""
    losses, frames = listed(datasets, "losses"), listed(datasets, "set_aside")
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
    if dataset.pbc.any() or (electrons + dataset.states.multiplicities[0]) % 2:
        return []
    return [
        f"{electrons} electrons cannot form the state {dataset.states[0]}: give the --charge of "
        "an ion, or the --states of a radical."
    ]
