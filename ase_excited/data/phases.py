"""State signs that vary smoothly over a data set, for programs that cannot fit around them."""

import heapq
from dataclasses import replace

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.dataset import Dataset
from ase_excited.core.signs import best_signs, with_signs
from ase_excited.core.spin import vectors_from_socs
from ase_excited.data.close_pairs import close_pairs, lay_over
from ase_excited.data.images import of_frames
from ase_excited.data.neighbours import descriptors, nearest

MIN_OVERLAP = 0.5
NEAR_TIE = 0.3  # of full agreement, by which a state's sign must beat its opposite
_CLEAR_COSINE = 0.9
_UNRELATED = "unrelated_signs"
_NEIGHBOURS = 5
_BATCH = 2000


def correct_phases(dataset: Dataset) -> tuple[Dataset, Array]:
    """The data with consistent signs, and the indices of the frames whose signs are a near tie.

    Signs are carried along overlaps as far as those are clear. These stretches, and frames
    without overlaps, are then joined to a growing cluster, the best supported first. No choice is
    smooth all the way round a conical intersection. Each of the `sign_sets` is corrected by itself.
    """
    sets = sign_sets(dataset)
    arrays, doubtful = dataset.arrays(), np.zeros(len(dataset), bool)
    for names in sets:
        own = {
            name: arrays[name] for name in arrays.keys() & {"positions", "cell", "energies", *names}
        }
        signs, stretch = _follow_overlaps(dataset.with_arrays(own))
        part = _signed(dataset.with_arrays(own), signs)
        signs, ties = _grow_cluster(part, stretch)
        arrays |= _signed(part, signs[stretch]).arrays()
        doubtful |= ties[stretch]
    # Once both are smooth they look related, although one sign per state is still arbitrary.
    provenance = dataset.provenance | ({_UNRELATED: [True]} if sets[1:] else {})
    return replace(dataset.with_arrays(arrays), provenance=provenance), np.flatnonzero(doubtful)


def sign_sets(dataset: Dataset) -> list[list[str]]:
    """The labels that share their state signs: all, unless the NACs have their own.

    NAC · transition dipole does not depend on shared signs, so it then agrees between close
    frames. With unrelated signs it flips at random.
    """
    apart = [["nacs", "scaled_nacs"], ["dipoles", "socs", "overlaps"]]
    nacs, dipoles = dataset.labels.scaled_nacs, dataset.labels.dipoles
    # Our own reference methods take all labels of a frame from one set of wave functions.
    if nacs is None or dipoles is None or "method" in dataset.provenance:
        return [apart[0] + apart[1]]
    if dataset.provenance.get(_UNRELATED):
        return apart
    i, j = dataset.states.pairs
    frames = np.flatnonzero(np.isfinite(nacs[:, i, j, 0, 0] + dipoles[:, i, j, 0]).any(1))
    if len(frames) < 10:
        return [apart[0] + apart[1]]
    positions, periods = dataset.positions[frames], of_frames(dataset.periods, frames)
    pairs = close_pairs(dataset.numbers, positions, periods, len(dataset.states))
    before, after = (
        np.vecdot(nacs[end[:, None], i, j], dipoles[end[:, None], i, j, None])
        for end in (frames[pairs.first], frames[pairs.second])
    )
    agreement = np.vecdot(before, after)
    clear = _CLEAR_COSINE * np.sqrt(np.vecdot(before, before) * np.vecdot(after, after))
    flips, stays = (agreement < -clear).sum(), (agreement > clear).sum()
    return apart if flips > max(2, 0.1 * stays) else [apart[0] + apart[1]]


def _signed(dataset: Dataset, signs: Array) -> Dataset:
    labels = with_signs(dataset.labels, signs)
    if labels.overlaps is not None:
        labels.overlaps[1:] *= signs[:-1, :, None]
    return replace(dataset, labels=labels)


def _follow_overlaps(dataset: Dataset) -> tuple[Array, Array]:
    """Signs (F, S), and for each frame the number of the stretch that they are consistent in."""
    signs = np.ones(dataset.labels.energies.shape)
    if dataset.labels.overlaps is None:
        return signs, np.arange(len(dataset))
    overlaps = np.nan_to_num(dataset.labels.overlaps)
    rows = np.abs(overlaps).argmax(1)
    largest = np.take_along_axis(overlaps, rows[:, None], 1)[:, 0]
    clear = (np.abs(largest) >= MIN_OVERLAP).all(1) & (np.diff(np.sort(rows)) > 0).all(1)
    clear[0] = False
    for frame in np.flatnonzero(clear).tolist():
        signs[frame] = signs[frame - 1, rows[frame]] * np.sign(largest[frame])
    return signs, np.cumsum(~clear) - 1


def _couplings(dataset: Dataset) -> list[tuple[Array, float]]:
    """Each signed label as vectors (F, S, S, K, 3), with its say. NACs are the surest guide."""
    labels, found = dataset.labels, []
    if labels.scaled_nacs is not None:
        found.append((labels.scaled_nacs, 1.0))
    if labels.dipoles is not None:
        found.append((labels.dipoles[..., None, :], 0.1))
    if labels.socs is not None:
        found.append((vectors_from_socs(dataset.states, labels.socs)[..., None, :], 0.1))
    return found


def _links(dataset: Dataset, stretch: Array) -> tuple[Array, Array, Array]:
    """Pairs of stretches (L, 2); the agreement of their couplings, and its most, (L, S, S)."""
    points = descriptors(dataset.numbers, dataset.positions, dataset.periods, sort=False)
    found, frames = nearest(points, _NEIGHBOURS)[0], np.arange(len(dataset))
    # Linking each frame to the next one too leaves no island.
    links = np.r_[
        np.c_[frames.repeat(found.shape[1]), found.ravel()], np.c_[frames[:-1], frames[1:]]
    ]
    links = np.unique(np.sort(links[stretch[links[:, 0]] != stretch[links[:, 1]]]), axis=0)
    size = len(dataset.states)
    agreement, most = np.zeros((2, len(links), size, size))
    couplings = _couplings(dataset)
    for start in range(0, len(links), _BATCH):
        batch = slice(start, start + _BATCH)
        pairs = lay_over(dataset.positions, dataset.periods, *links[batch].T)
        closeness = 1 / (pairs.lengths[:, None, None] ** 2 + 1e-4)
        for vectors, say in couplings:
            before, after = (
                np.nan_to_num(end) * (1 - np.eye(size))[..., None, None]
                for end in pairs.ends(vectors)
            )
            sizes = (before**2 + after**2).sum((3, 4)) / 2
            weight = say * closeness / (sizes.sum((1, 2), keepdims=True) + 1e-300)
            agreement[batch] += weight * (before * after).sum((3, 4))
            most[batch] += weight * sizes
    return stretch[links], agreement, most


def _grow_cluster(dataset: Dataset, stretch: Array) -> tuple[Array, Array]:
    """Signs per stretch, and whether each was a near tie.

    The couplings of an outside stretch are predicted by a kernel mean over its neighbours inside.
    """
    count, size = stretch[-1] + 1, len(dataset.states)
    signs, doubtful = np.ones((count, size)), np.zeros(count, bool)
    if count == 1 or not _couplings(dataset):
        return signs, doubtful
    links, agreement, most = _links(dataset, stretch)
    touching: list[list[tuple[int, int]]] = [[] for _ in range(count)]
    for link, (first, second) in enumerate(links.tolist()):
        touching[first].append((link, second))
        touching[second].append((link, first))
    votes, possible = np.zeros((2, count, size, size))
    inside, queue = np.zeros(count, bool), [(0.0, 0)]
    while queue:
        new = heapq.heappop(queue)[1]
        if inside[new]:
            continue
        inside[new] = True
        signs[new] = best_signs(votes[new])
        pattern = np.outer(signs[new], signs[new])
        doubtful[new] = ((votes[new] * pattern).sum(1) < NEAR_TIE * possible[new].sum(1)).any()
        for link, other in touching[new]:
            if not inside[other]:
                votes[other] += agreement[link] * pattern
                possible[other] += most[link]
                heapq.heappush(queue, (-np.abs(votes[other]).sum(), other))
    return signs, doubtful
