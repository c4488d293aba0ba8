"""Joining data sets of one molecule, and fusing frames that they share."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
from ase.symbols import Symbols

from ase_excited.core.arrays import Array
from ase_excited.core.bonds import find_bonds, matching_orders
from ase_excited.core.dataset import Dataset
from ase_excited.core.errors import InputError
from ase_excited.core.geometry import pair_distances
from ase_excited.core.levels import Orbitals, in_slots, widest_slots
from ase_excited.core.signs import best_signs, with_signs
from ase_excited.data.neighbours import first_occurrences
from ase_excited.data.splits import TRAIN, clusters, groups_of

SAME_ENERGY = 0.01  # eV; copies of a geometry that differ by more are different calculations
_PER_ATOM = ("positions", "velocities", "gradients", "nacs", "scaled_nacs")
_SIGNED = ("nacs", "scaled_nacs", "dipoles", "socs")
_MAX_ORDERS = 200


def merge(datasets: Sequence[Dataset]) -> Dataset:
    """One data set, in the first one's order of atoms, with NaN where a part lacks a label.

    Copies of a geometry become one frame with the labels of all and the most guarded of their
    splits; only the steps of runs within one part are left as they are. Frames that had no
    split join that of their neighbours, or else "train".
    """
    origin = np.repeat(np.arange(len(datasets)), [len(part) for part in datasets])
    whole = concatenate(list(datasets))
    first = first_occurrences(whole.positions, whole.periods)
    if whole.split is not None:
        was_split = np.array([part.split is not None for part in datasets])[origin]
        whole = replace(whole, split=_guarded_split(whole, first, was_split))
    copies = np.flatnonzero(first != np.arange(len(whole)))
    if whole.time is not None:
        in_run = np.isfinite(whole.time[copies] + whole.time[first[copies]])
        copies = copies[~in_run | (origin[copies] != origin[first[copies]])]
    energies = whole.labels.energies
    misfit = np.nan_to_num(np.abs(energies[copies] - energies[first[copies]])).max(1)
    across = origin[copies] != origin[first[copies]]
    if across.any() and np.median(misfit[across]) > SAME_ENERGY:
        raise InputError(
            f"{' and '.join(name_of(part) for part in datasets[:5])} share geometries, but their "
            f"energies there differ by {np.median(misfit[across]):.3g} eV. Merge only data from "
            "one method and one zero of energy."
        )
    copies = copies[misfit <= SAME_ENERGY]
    return _fuse(whole, copies, first[copies]) if len(copies) else whole


def by_system(datasets: Iterable[Dataset]) -> list[list[Dataset]]:
    """Those that share composition, periodicity and charge. An unstated charge fits any one."""
    alike: dict[object, dict[int | None, list[Dataset]]] = {}
    datasets = list(datasets)
    for part in datasets:
        alike.setdefault(_composition(part), {}).setdefault(part.charge, [])
    for part in datasets:
        by_charge = alike[_composition(part)]
        if part.charge is None and len(by_charge) > 2:
            raise InputError(
                f"{name_of(part)} states no charge, and {system_of(part)} occurs with several. "
                "Import it alone first, with --charge."
            )
        by_charge[None if None in by_charge else part.charge].append(part)
    return [parts for by_charge in alike.values() for parts in by_charge.values() if parts]


def _composition(dataset: Dataset) -> tuple[int, ...]:
    return *sorted(dataset.numbers.tolist()), *dataset.pbc.tolist()


def system_of(dataset: Dataset) -> str:
    """Such as "CH4N (charge 1)" or "periodic Si8"."""
    name = "periodic " * int(dataset.pbc.any()) + Symbols(dataset.numbers).get_chemical_formula()
    return f"{name} (charge {dataset.charge})" if dataset.charge else name


def name_of(dataset: Dataset) -> str:
    """What to call a data set in a message."""
    sources = dataset.provenance.get("sources")
    return sources[0]["path"] if sources else "a data set"


def concatenate(parts: list[Dataset]) -> Dataset:
    """All frames of `parts`, which is emptied on the way so that their memory can be reused."""
    if not parts:
        raise InputError("No data were given.")
    if len(parts) == 1:
        return parts.pop()
    if all(isinstance(part.states, Orbitals) for part in parts):
        orbitals = widest_slots(parts)
        parts[:] = [in_slots(part, orbitals) for part in parts]
    for part in parts[1:]:
        _require_compatible(parts[0], part)
    head = replace(
        parts[0].select(np.arange(0)),
        charge=next((part.charge for part in parts if part.charge is not None), None),
        provenance=_joined_provenance(parts),
    )
    if len({part.charge for part in parts} - {None}) > 1:
        charged = {part.charge: name_of(part) for part in parts if part.charge is not None}
        found = ", ".join(f"{charge} in {name}" for charge, name in charged.items())
        raise InputError(f"The charges differ ({found}). A data set holds one charge.")
    sizes = [len(part) for part in parts]
    pieces = [_in_order_of(parts[0], part) for part in parts]
    if any(part.groups is not None for part in parts):
        start = 0
        for piece, part in zip(pieces, parts, strict=True):
            piece["groups"] = start + np.unique(groups_of(part), return_inverse=True)[1]
            start = piece["groups"].max(initial=start - 1) + 1
    parts.clear()
    names = dict.fromkeys(name for piece in pieces for name in piece)
    return head.with_arrays({name: _stacked(name, pieces, sizes) for name in names})


def _require_compatible(first: Dataset, other: Dataset) -> None:
    if _composition(first) != _composition(other):
        raise InputError(
            f"{name_of(other)} holds {system_of(other)}, but {name_of(first)} holds "
            f"{system_of(first)}. A data set holds one molecule."
        )
    if first.states != other.states:
        raise InputError(
            f"{name_of(other)} has the states {other.states}, but {name_of(first)} has "
            f"{first.states}. Keep those that they share with --states."
        )


def _joined_provenance(parts: list[Dataset]) -> dict[str, list[object]]:
    joined: dict[str, list[object]] = {}
    for part in parts:
        for key, value in part.provenance.items():
            joined.setdefault(key, []).extend(value if isinstance(value, list) else [value])
    if not all("method" in part.provenance for part in parts):
        joined.pop("method", None)  # it vouches for the signs of every frame
    return joined


def _stacked(name: str, pieces: list[dict[str, Array]], sizes: list[int]) -> Array:
    like = next(piece[name] for piece in pieces if name in piece)
    fill = {"split": TRAIN, "active": -1}.get(name, np.nan)
    result = np.empty((sum(sizes), *like.shape[1:]), like.dtype)
    for piece, end, size in zip(pieces, np.cumsum(sizes), sizes, strict=True):
        result[end - size : end] = piece.pop(name, fill)
    return result


def _in_order_of(reference: Dataset, part: Dataset) -> dict[str, Array]:
    arrays = part.arrays()
    order = _atom_order(reference, part)
    if (order != np.arange(len(order))).any():
        arrays |= {name: arrays[name][..., order, :] for name in _PER_ATOM if name in arrays}
    return arrays


def _atom_order(reference: Dataset, part: Dataset) -> Array:
    """Atom k of `reference` is atom order[k] of `part`: by their bonds, or else by element."""
    by_element = np.argsort(part.numbers, stable=True)[
        np.argsort(np.argsort(reference.numbers, stable=True))
    ]
    if len(part.numbers) < 3 or part.pbc.any() or not len(part) or not len(reference):
        return by_element
    target, own = pair_distances(reference.positions[0]), pair_distances(part.positions[0])
    bonds, own_bonds = find_bonds(reference.numbers, target), find_bonds(part.numbers, own)
    if (reference.numbers == part.numbers).all() and (bonds == own_bonds).all():
        return by_element
    orders = matching_orders(reference.numbers, bonds, part.numbers, own_bonds)
    return min(
        islice(orders, _MAX_ORDERS),
        key=lambda order: np.abs(pair_distances(part.positions[0, order]) - target).sum(),
        default=by_element,
    )


def _guarded_split(whole: Dataset, first: Array, was_split: Array) -> Array:
    """Test outranks val, and val outranks train, among copies and for newcomers in a cluster."""
    assert whole.split is not None
    split = whole.split
    if not was_split.all():
        split = np.where(was_split, split, _highest(split, clusters(whole)))
    return _highest(split, first)


def _highest(values: Array, labels: Array) -> Array:
    highest = np.zeros(labels.max() + 1, values.dtype)
    np.maximum.at(highest, labels, values)
    return highest[labels]


def _fuse(whole: Dataset, copies: Array, targets: Array) -> Dataset:
    """Drop the frames `copies`, after giving `targets` the labels that they lack."""
    keep = np.ones(len(whole), bool)
    keep[copies] = False
    fused = whole.select(keep)
    arrays = fused.arrays()
    places = (np.cumsum(keep) - 1)[targets]
    while len(copies):
        place, turn = np.unique(places, return_index=True)
        donors = whole.select(copies[turn])
        _align_signs(donors, fused.select(place))
        for name, given in donors.arrays().items():
            if name in _SIGNED:
                # Entries of one matrix share their signs, so it is taken whole or not at all.
                axes = tuple(range(1, given.ndim))
                better = np.isnan(given).sum(axes) < np.isnan(arrays[name][place]).sum(axes)
                arrays[name][place[better]] = given[better]
            elif name in ("energies", "gradients", "soc_norms", "baseline_levels"):
                own = arrays[name][place]
                arrays[name][place] = np.where(np.isnan(own), given, own)
        copies, places = np.delete(copies, turn), np.delete(places, turn)
    note = f"{len(whole) - len(fused)} repeated geometries were fused with their first frames."
    notes = [*whole.provenance.get("notes", []), note]
    return replace(fused, provenance=whole.provenance | {"notes": notes})


def _align_signs(donors: Dataset, targets: Dataset) -> None:
    """Give `donors` the state signs of `targets`, as far as the couplings of both tell."""
    agreement = np.zeros((len(donors), len(donors.states), len(donors.states)))
    given, own = donors.labels.arrays(), targets.labels.arrays()
    for name in {"scaled_nacs", "dipoles"} & given.keys():
        products = np.nan_to_num(given[name] * own[name])
        agreement += products.reshape(*agreement.shape, -1).sum(-1)
    donors.labels = with_signs(donors.labels, best_signs(agreement))
