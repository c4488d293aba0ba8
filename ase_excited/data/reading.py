"""`read_dataset`: any supported source to one checked data set."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ase_excited.core.dataset import Dataset
from ase_excited.core.errors import InputError
from ase_excited.core.states import States
from ase_excited.data.checking import NoFrameLeftError, checked_dataset
from ase_excited.data.conventions import Conventions, common_units
from ase_excited.data.merging import by_system, concatenate, merge, name_of, system_of
from ase_excited.data.report import DataWarning, listed, what_was_left_out
from ase_excited.data.sources import batches, find_files, one_per_family, read_file
from ase_excited.io.dataset_file import is_dataset_file, read_dataset_file
from ase_excited.io.raw import Raw, ReadOptions

Source = str | PathLike[str] | Dataset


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
    return only_one(read_datasets(source, length_unit, energy_unit, **options))


def read_datasets(
    source: Source | Sequence[Source],
    length_unit: str | None = None,
    energy_unit: str | None = None,
    **options: Any,
) -> list[Dataset]:
    """As `read_dataset`, with one data set for each composition, charge and periodicity."""
    names = [field.name for field in fields(ReadOptions)]
    if unknown := options.keys() - set(names):
        raise InputError(f"{unknown.pop()} is no option; there are {', '.join(names)}.")
    settings = ReadOptions(length_unit=length_unit, energy_unit=energy_unit, **options)
    sources = [source] if isinstance(source, str | PathLike | Dataset) else list(source)
    paths = set(one_per_family([Path(one) for one in sources if not isinstance(one, Dataset)]))
    found = []
    for one in sources:
        if isinstance(one, Dataset):
            found.append(_as_asked(one, settings))
        elif Path(one) in paths:
            found += _read_source(Path(one), settings)
    if not found:
        raise InputError("No data were given.")
    return [merge(parts) if parts[1:] else parts[0] for parts in by_system(found)]


def only_one(datasets: list[Dataset]) -> Dataset:
    if datasets[1:]:
        found = ", ".join(f"{system_of(one)} in {name_of(one)}" for one in datasets[:3])
        raise InputError(
            f"The data hold {len(datasets)} different systems ({found}), where one is needed. "
            "Give the files of one alone; in Python, read_datasets returns a data set for each."
        )
    return datasets[0]


def _read_source(source: Path, options: ReadOptions) -> list[Dataset]:
    if not source.exists():
        raise InputError(f"{source} does not exist.")
    files = find_files(source) if source.is_dir() else [source]
    own = [path for path in files if is_dataset_file(path)]
    failures: list[str] = []
    levels: list[Dataset] = []
    raws = _readable([path for path in files if path not in own], options, failures, levels)
    # Absurd numbers overflow on the way, and their frames are then set aside.
    with np.errstate(over="ignore", invalid="ignore"):
        found = chain(
            *map(read_dataset_file, own), _checked(source, raws, options, failures), levels
        )
        systems = by_system(_as_asked(dataset, options) for dataset in found)
    if not systems:
        more = f" Nor can {len(failures) - 1} more be read." if failures[1:] else ""
        raise InputError(failures[0] + more)
    datasets = [merge(parts) if own and parts[1:] else concatenate(parts) for parts in systems]
    if failures:
        datasets[0].provenance.setdefault("losses", []).extend(failures)
    left_out = what_was_left_out(datasets, 3) if len(own) < len(files) else []
    if remarks := [*listed(datasets, "doubts")[:3], *left_out]:
        warnings.warn(" ".join(remarks), DataWarning, stacklevel=3)
    return datasets


def _checked(
    source: Path, raws: Iterator[Raw], options: ReadOptions, failures: list[str]
) -> Iterator[Dataset]:
    """The molecules of one file share its conventions, so the best sampled is checked first."""
    found = list(batches(source, raws))
    ranked = sorted(range(len(found)), key=lambda index: -len(found[index][0]))
    by_file: dict[Path, list[int]] = {}
    for index in ranked:
        by_file.setdefault(found[index][1][0], []).append(index)
    datasets = {}
    for indices in by_file.values():
        shown = common_units([found[index][0] for index in indices])
        for index in indices:
            raw, files = found[index]
            try:
                datasets[index] = checked_dataset(Conventions(raw, options, shown), files)
            except NoFrameLeftError as error:
                failures.append(str(error))
    yield from (datasets[index] for index in sorted(datasets))


def _readable(
    files: list[Path], options: ReadOptions, failures: list[str], levels: list[Dataset]
) -> Iterator[Raw]:
    """One damaged file among several is added to `failures`, and the others are read.

    What a reader has made a data set already is added to `levels`.
    """
    for path in files:
        try:
            raws = read_file(path, options)
        except (InputError, OSError) as error:
            if len(files) == 1:
                raise
            failures.append(str(error))
            continue
        for raw in raws:
            if isinstance(raw, Dataset):
                levels.append(raw)
                continue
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
