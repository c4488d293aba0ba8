"""`read_dataset`: any supported source to one checked data set."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ase_excited.core.dataset import Dataset
from ase_excited.core.errors import InputError
from ase_excited.core.states import States
from ase_excited.data.checking import checked_dataset
from ase_excited.data.merging import concatenate, merge, name_of
from ase_excited.data.report import what_was_left_out
from ase_excited.data.sources import batches, find_files, one_per_family, read_file
from ase_excited.io.dataset_file import is_dataset_file, read_dataset_file
from ase_excited.io.raw import Raw, ReadOptions

Source = str | PathLike[str] | Dataset


class DataWarning(UserWarning):
    """Frames or files were left out of a data set, or its labels look wrong as a whole."""


def read_dataset(
    source: Source | Sequence[Source],
    length_unit: str | None = None,
    energy_unit: str | None = None,
    **options: Any,
) -> Dataset:
    """Read a file or a folder, or merge several, into one checked data set in eV, Å and e·Å.

    The units, and the further `options` of `ReadOptions`, are for files that do not state theirs.
    Frames that cannot be right are left out, with a `DataWarning`. A `Dataset` passes as it is.
    """
    names = [field.name for field in fields(ReadOptions)]
    if unknown := options.keys() - set(names):
        raise InputError(f"{unknown.pop()} is no option; there are {', '.join(names)}.")
    settings = ReadOptions(length_unit=length_unit, energy_unit=energy_unit, **options)
    sources = [source] if isinstance(source, str | PathLike | Dataset) else list(source)
    paths = one_per_family([Path(one) for one in sources if not isinstance(one, Dataset)])
    parts = []
    for one in sources:
        if isinstance(one, Dataset):
            parts.append(_as_asked(one, settings))
        elif Path(one) in paths:
            parts.append(_read_source(Path(one), settings))
    return parts[0] if len(parts) == 1 else merge(parts)


def _read_source(source: Path, options: ReadOptions) -> Dataset:
    if not source.exists():
        raise InputError(f"{source} does not exist.")
    files = find_files(source) if source.is_dir() else [source]
    own = [path for path in files if is_dataset_file(path)]
    parts = [_as_asked(read_dataset_file(path), options) for path in own]
    failures: list[str] = []
    raws = _readable([path for path in files if path not in own], options, failures)
    for raw, members in batches(source, raws):
        parts.append(_as_asked(checked_dataset(raw, members, options), options))
        del raw
    if not parts:
        more = f" Nor can {len(failures) - 1} more files be read." if failures[1:] else ""
        raise InputError(failures[0] + more)
    dataset = merge(parts) if own and len(parts) > 1 else concatenate(parts)
    if failures:
        dataset.provenance.setdefault("losses", []).extend(failures)
    left_out = what_was_left_out(dataset, 3) if len(own) < len(files) else []
    if remarks := [*dataset.provenance.get("doubts", []), *left_out]:
        warnings.warn(" ".join(remarks), DataWarning, stacklevel=3)
    return dataset


def _readable(files: list[Path], options: ReadOptions, failures: list[str]) -> Iterator[Raw]:
    """One damaged file among several is added to `failures`, and the others are read."""
    for path in files:
        try:
            raws = read_file(path, options)
        except (InputError, OSError) as error:
            if len(files) == 1:
                raise
            failures.append(str(error))
            continue
        for raw in raws:
            for label in options.ignore:
                raw.arrays.pop(label, None)
            yield raw


def _as_asked(dataset: Dataset, options: ReadOptions) -> Dataset:
    """With the user's charge, states and labels."""
    if options.charge is not None and options.charge != dataset.charge:
        if dataset.charge is not None:
            raise InputError(
                f"{name_of(dataset)} states the charge {dataset.charge}, but --charge says "
                f"{options.charge}."
            )
        dataset = replace(dataset, charge=options.charge)
    if options.ignore:
        ignored = {*options.ignore, *(["scaled_nacs"] if "nacs" in options.ignore else [])}
        kept = {name: values for name, values in dataset.arrays().items() if name not in ignored}
        dataset = dataset.with_arrays(kept)
    if options.states is not None and States(options.states) != dataset.states:
        dataset = _lowest_states(dataset, States(options.states))
    return dataset


def _lowest_states(dataset: Dataset, states: States) -> Dataset:
    try:
        kept = dataset.states.indices_of(states)
    except InputError as error:
        raise InputError(f"{name_of(dataset)}: {error}") from None
    sublevels = np.flatnonzero(np.isin(dataset.states.sublevel_states, kept))
    arrays = dataset.arrays()
    for name, values in arrays.items():
        if name in ("energies", "gradients"):
            arrays[name] = values[:, kept]
        elif name in ("nacs", "scaled_nacs", "dipoles", "overlaps", "soc_norms"):
            arrays[name] = values[:, *np.ix_(kept, kept)]
        elif name == "socs":
            arrays[name] = values[:, *np.ix_(sublevels, sublevels)]
        elif name == "active":
            arrays[name] = np.where(np.isin(values, kept), np.searchsorted(kept, values), -1)
    if states.n_sublevels == len(states):
        arrays = {name: arrays[name] for name in arrays if name not in ("socs", "soc_norms")}
    return replace(dataset, labels=replace(dataset.labels, states=states)).with_arrays(arrays)


def is_dataset(path: str | Path) -> bool:
    """Whether `path` is one of our own data files."""
    return is_dataset_file(Path(path))
