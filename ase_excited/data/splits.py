"""Training, validation and test parts that do not share neighbouring frames."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.bonds import graph_hashes
from ase_excited.core.dataset import SPLITS, Dataset
from ase_excited.core.errors import InputError
from ase_excited.core.levels import Orbitals
from ase_excited.data.images import of_frames
from ase_excited.data.neighbours import components, descriptors, first_occurrences, nearest

TRAIN, VAL, TEST = range(len(SPLITS))
HELD_OUT_SHARE = 0.1  # for each of val and test
_LARGEST_SHARE = 0.35  # a larger group is never held out whole
_NEAR = 0.1  # frames closer than this share of the typical distance are neighbours


def with_splits(dataset: Dataset, seed: int = 0) -> Dataset:
    """`dataset` with its own splits if it has any, or else new ones; "val" is never empty."""
    if dataset.split is None:
        return new_splits(dataset, seed)
    if (dataset.split == VAL).any():
        return dataset
    return _hold_out(dataset, dataset.split.copy(), [VAL], seed)


def new_splits(dataset: Dataset, seed: int = 0) -> Dataset:
    """Hold out about a tenth each for "val" and "test", in whole trajectories or clusters.

    Where those are too few, the end of the largest one is held out.
    """
    parts = [VAL, TEST] if len(dataset) >= 1 / HELD_OUT_SHARE else [VAL]
    return _hold_out(dataset, np.full(len(dataset), TRAIN), parts, seed)


def with_joint_splits(datasets: Sequence[Dataset], seed: int = 0) -> list[Dataset]:
    """`with_splits` for the data sets of one model: "val" is never empty in all of them together.

    A system with ten or more distinct frames is split by itself. The others are held out whole,
    but never the last to teach an element or a charge. Levels of many molecules go `by_molecule`.
    """
    if isinstance(datasets[0].states, Orbitals) and (split := by_molecule(datasets, seed)):
        return split
    result = list(datasets)
    validated = any(_count(one, VAL) for one in result)
    small = []
    for index, one in enumerate(result):
        if one.split is not None and validated:
            continue
        if _distinct_training_frames(one) >= 1 / HELD_OUT_SHARE:
            result[index] = with_splits(one, seed)
        else:
            result[index] = replace(one, split=_parts(one))
            small += [index] if _count(one, TRAIN) == len(one) else []
    tested = any(one.split is not None for one in datasets)
    teachers = Counter(kind for one in result if _count(one, TRAIN) for kind in _kinds(one))
    target = round(HELD_OUT_SHARE * len(small))
    wanted = [VAL] * target + [TEST] * (0 if tested else target)
    for index in np.random.default_rng(seed).permutation(small).tolist():
        kinds = _kinds(result[index])
        if wanted and all(teachers[kind] > 1 for kind in kinds):
            teachers.subtract(kinds)
            result[index] = replace(result[index], split=np.full(len(result[index]), wanted.pop(0)))
    if not any(_count(one, VAL) for one in result):
        index = max(range(len(result)), key=lambda k: _distinct_training_frames(result[k]))
        spare = [k for k in small if all(teachers[kind] > 1 for kind in _kinds(result[k]))]
        if spare and _distinct_training_frames(result[index]) < 2:
            result[spare[-1]] = replace(result[spare[-1]], split=_parts(result[spare[-1]]) + VAL)
        else:
            result[index] = with_splits(result[index], seed)
    return result


def by_molecule(datasets: Sequence[Dataset], seed: int) -> list[Dataset] | None:
    """Hold out whole molecules; None if there are splits already, or under ten molecules.

    A molecule's part follows from its bond graph, so that other data sets agree on it.
    """
    if any(one.split is not None for one in datasets):
        return None
    graphs = [graph_hashes(one.numbers, one.positions) for one in datasets]
    molecules, which = np.unique(np.concatenate(graphs), return_inverse=True)
    if len(molecules) < 1 / HELD_OUT_SHARE:
        return None
    draws = molecules * np.uint64(2 * seed + 1) / 2.0**64
    parts = np.where(draws > 1 - HELD_OUT_SHARE, TEST, TRAIN)
    parts[draws <= max(HELD_OUT_SHARE, draws.min())] = VAL
    splits = np.split(parts[which], np.cumsum([len(one) for one in datasets])[:-1])
    result = [replace(one, split=split) for one, split in zip(datasets, splits, strict=True)]
    taught = {kind for one in result if _count(one, TRAIN) for kind in _kinds(one)}
    return [
        one if _kinds(one) <= taught else replace(one, split=np.full(len(one), TRAIN))
        for one in result
    ]


def _parts(dataset: Dataset) -> Array:
    return np.full(len(dataset), TRAIN) if dataset.split is None else dataset.split


def _count(dataset: Dataset, part: int) -> int:
    return int(np.count_nonzero(_parts(dataset) == part))


def _distinct_training_frames(dataset: Dataset) -> int:
    first = first_occurrences(dataset.positions, dataset.periods)
    return len(np.unique(first[_parts(dataset) == TRAIN]))


def _kinds(dataset: Dataset) -> set[object]:
    return {*dataset.numbers.tolist(), f"charge {dataset.charge or 0}"}


def groups_of(dataset: Dataset) -> Array:
    """The trajectory of each frame where that is known, or else its cluster, (F,)."""
    return clusters(dataset) if dataset.groups is None else dataset.groups


def clusters(dataset: Dataset) -> Array:
    """A label per frame, shared by chains of nearly equal geometries however they are turned."""
    if len(dataset) < 2 or len(dataset.numbers) < 2:
        return np.arange(len(dataset))
    positions, periods = dataset.positions, dataset.periods
    copies, copy_of = np.unique(first_occurrences(positions, periods), return_inverse=True)
    points = descriptors(dataset.numbers, positions[copies], of_frames(periods, copies), sort=True)
    first, second = np.random.default_rng(0).integers(len(points), size=(2, 1000))
    reach = _NEAR * np.median(np.linalg.norm(points[first] - points[second], axis=1))
    found, distances = nearest(points, 4)
    frames, rank = np.nonzero(distances <= reach)
    # The steps of a run that was saved without its times may be wider, but they are in order.
    steps = np.flatnonzero(np.linalg.norm(np.diff(points, axis=0), axis=1) <= 4 * reach)
    links = np.r_[frames, steps], np.r_[found[frames, rank], steps + 1]
    return components(len(points), *links)[copy_of]


def _hold_out(dataset: Dataset, split: Array, parts: list[int], seed: int) -> Dataset:
    """Move training frames to each of `parts`. Copies of a geometry follow its first frame."""
    groups = groups_of(dataset)
    first = first_occurrences(dataset.positions, dataset.periods)
    original = first == np.arange(len(dataset))
    pool = np.flatnonzero(original & (split == TRAIN))
    if len(pool) <= len(parts):
        raise InputError(
            f"The data have {len(pool)} distinct training frames, too few to hold any out for "
            "validation. Add frames."
        )
    _, unit, sizes = np.unique(groups[pool], return_inverse=True, return_counts=True)
    target = max(1, round(HELD_OUT_SHARE * len(pool)))
    order = np.random.default_rng(seed).permutation(len(sizes))
    order = order[sizes[order] <= _LARGEST_SHARE * len(pool)]
    for part in parts:
        taken = _fill(order, sizes, target)
        order = order[~np.isin(order, taken)]
        split[pool[np.isin(unit, taken)]] = part
        if (missing := target - sizes[taken].sum()) > target / 2:
            left = split[pool] == TRAIN
            largest = np.bincount(unit[left]).argmax()
            split[pool[left & (unit == largest)][-missing:]] = part
    split = np.where(split == TRAIN, split[first], split)
    return replace(dataset, split=split, groups=groups)


def _fill(order: Array, sizes: Array, target: int) -> Array:
    """Units from `order` that hold about `target` frames, or else the smallest that has more."""
    taken, total = [], 0
    for unit in order.tolist():
        if total < target and total + sizes[unit] <= 1.5 * target:
            taken.append(unit)
            total += sizes[unit]
    large = order[sizes[order] > target]
    if total < target / 2 and len(large):
        taken.append(large[sizes[large].argmin()])
    return np.array(taken, int)
