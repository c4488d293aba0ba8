"""Labels that were never computed, frames that cannot be right, and what merely looks odd."""

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.geometry import MAX_COORDINATE
from ase_excited.core.states import States
from ase_excited.data.evidence import bond_ratios, sample
from ase_excited.data.images import of_frames, shortest
from ase_excited.io.raw import Raw

SHORTEST_BOND = 0.45  # times the sum of covalent radii
ENERGY_REACH = 15.0  # eV from the median that are never an outlier
UNBALANCED = 0.01  # net force or torque, as a share of the sum over the atoms
JUMP = 0.3  # eV within one step that the gradients do not explain
KINK = 1.5  # eV of second difference, where there are no gradients
_BATCH = 2000


def mark_uncomputed(raw: Raw) -> None:
    """Turn zeros, and along a run exact copies of the step before, into NaN; drop empty labels."""
    arrays, states = raw.arrays, raw.states
    expected = {
        "gradients": np.full(len(states), len(raw.numbers) > 1),
        "nacs": states.same_spin & ~np.eye(len(states), dtype=bool),
        "dipoles": states.same_spin,
        "socs": np.array(True),
        "soc_norms": np.array(True),
        "overlaps": np.array(True),
    }
    moved = np.zeros(len(raw), bool)
    if "time" in arrays:
        moved[1:] = (arrays["positions"][1:] != arrays["positions"][:-1]).any((1, 2))
    for name in [name for name in expected if name in arrays]:
        values, wanted = arrays[name], expected[name]
        blank, stale = _blank_and_stale(values.reshape(len(values), wanted.size, -1))
        if name == "dipoles":
            # Symmetry makes single ones vanish; a method that lacks one does so throughout.
            zero = (values == 0).all(-1).reshape(blank.shape)
            blank &= ~zero | blank.all(0) | blank.all(1, keepdims=True)
        # A model's dipoles may never change, and its overlaps and SOCs may repeat.
        stale &= moved[:, None] & (name in ("gradients", "nacs", "dipoles")) & ~stale[1:].all(0)
        missing = (blank | stale).reshape(-1, *wanted.shape) & wanted
        values[missing] = np.nan
        if (missing | ~wanted).all():
            del arrays[name]
        elif name != "overlaps" and missing.any():
            raw.notes.append(
                f"{100 * missing.sum() / len(values) / wanted.sum():.3g}% of the {name} were not "
                "computed (absent, zeros, or copies of the step before) and are NaN."
            )


def _blank_and_stale(vectors: Array) -> tuple[Array, Array]:
    """For (F, K, D): which vectors are zero or hold a NaN, and which are ± those before."""
    blank, stale = np.zeros((2, *vectors.shape[:2]), bool)
    for start in range(0, len(vectors), _BATCH):
        sizes = np.abs(vectors[max(0, start - 1) : start + _BATCH])
        blank[start : start + _BATCH] = ~(sizes[start > 0 :].max(2) > 0)
        stale[max(1, start) : start + _BATCH] = (sizes[1:] == sizes[:-1]).all(2)
    return blank, stale


def impossible_geometries(
    numbers: Array, positions: Array, periods: Array | None
) -> dict[int, str]:
    """The cause, for each frame that no calculation can have had."""
    finite = (np.abs(positions) < MAX_COORDINATE).all((1, 2))
    causes = dict.fromkeys(np.flatnonzero(~finite).tolist(), "a position is not finite")
    if len(numbers) < 2:
        return causes
    ratios = bond_ratios(numbers, positions, periods)
    least, typical = ratios.min(1), np.median(ratios, axis=1)
    for frame in np.flatnonzero(finite & (least < SHORTEST_BOND)).tolist():
        causes[frame] = (
            f"atom {ratios[frame].argmin()} has a bond of {least[frame]:.0%} of the usual length"
        )
    if len(numbers) > 3 and finite.any() and 0.8 < np.median(typical[finite]) < 1.3:
        for frame in np.flatnonzero(finite & ((typical < 0.62) | (least > 1.55))).tolist():
            cause = f"its bonds are {typical[frame]:.2f} times their length, as if in another unit"
            causes.setdefault(frame, cause)
    return causes


def impossible_energies(energies: Array) -> dict[int, str]:
    usable = ~np.isinf(energies).any(1) & ~np.isnan(energies).all(1)
    causes = dict.fromkeys(
        np.flatnonzero(~usable).tolist(), "its energies are missing or not finite"
    )
    for state, values in enumerate(energies.T):
        known = usable & np.isfinite(values)
        if known.sum() >= 3:
            distance = np.abs(values - np.median(values[known]))
            reach = max(ENERGY_REACH, 15 * np.median(distance[known]))
            for frame in np.flatnonzero(known & (distance > reach)).tolist():
                causes[frame] = (
                    f"the energy of state {state} is {distance[frame]:.3g} eV from the median"
                )
    return causes


def imbalance(positions: Array, gradients: Array) -> Array:
    """Net force and net torque, (2, F, S), each as a share of the sum of the atoms' sizes."""
    shares = np.empty((2, *gradients.shape[:2]))
    for start in range(0, len(positions), _BATCH):
        batch = slice(start, start + _BATCH)
        arms = positions[batch] - positions[batch].mean(1, keepdims=True)
        vectors = gradients[batch]
        # The floor keeps the rounding errors at a minimum from counting.
        sizes = np.sqrt(np.vecdot(vectors, vectors)) + 0.5
        moment = arms.mT[:, None] @ vectors
        shares[0, batch] = np.linalg.norm(np.ones(arms.shape[1]) @ vectors, axis=-1) / sizes.sum(-1)
        reach = np.vecdot(sizes, np.linalg.norm(arms, axis=-1)[:, None] + 1e-9)
        shares[1, batch] = np.linalg.norm(moment - moment.mT, axis=(2, 3)) / np.sqrt(2) / reach
    return shares


def impossible_labels(raw: Raw) -> dict[int, str]:
    """Frames with wild vectors, or with a net force or torque that the other frames lack."""
    arrays, causes = raw.arrays, {}
    for name in [
        name for name in ("gradients", "scaled_nacs", "dipoles", "soc_norms") if name in arrays
    ]:
        flat = arrays[name].reshape(len(raw), -1)
        largest = np.maximum(np.fmax.reduce(flat, 1), -np.fmin.reduce(flat, 1))
        known = largest[np.isfinite(largest) & (largest > 0)]
        limit = 10 * np.quantile(known, 0.75, method="lower") if len(known) else 0
        for frame in np.flatnonzero(
            largest > max(limit, 1 if name == "soc_norms" else 50)
        ).tolist():
            causes[frame] = f"its {name} reach {largest[frame]:.3g}, far beyond those of the others"
    if "gradients" in arrays and len(raw.numbers) > 1:
        shares = np.fmax.reduce(imbalance(arrays["positions"], arrays["gradients"]), 2)
        # A periodic cell does not turn freely, so its atoms can have a net torque.
        kinds = ("force",) if raw.pbc.any() or raw.misaligned else ("force", "torque")
        for kind, share in zip(kinds, shares, strict=False):
            typical = np.median(share[np.isfinite(share)]) if np.isfinite(share).any() else 0
            if typical > UNBALANCED:
                raw.doubts.append(
                    f"Most frames of {raw.path} have a net {kind} ({typical:.0%} of the sum over "
                    "the atoms), which no free molecule has. Were atoms fixed, or was a field on?"
                )
                break
            for frame in np.flatnonzero(share > max(UNBALANCED, 20 * typical)).tolist():
                causes.setdefault(
                    frame, f"it has a net {kind}, {share[frame]:.0%} of the sum over the atoms"
                )
    return causes


def row_shift(positions: Array, gradients: Array) -> int:
    """By how many rows to roll `positions` to end the torque of `gradients`: 1, -1, or else 0.

    Gradients, in any unit, have no torque only at the geometry that they were computed for.
    """
    frames = sample(np.arange(len(positions)), 200)
    frames = frames[np.isfinite(gradients[frames]).all((2, 3)).any(1)]
    if len(frames) < 10:
        return 0

    def torque(shift: int) -> float:
        shares = imbalance(positions[(frames - shift) % len(positions)], gradients[frames])[1]
        return float(np.nanmedian(shares))

    limit = torque(0) / 20
    return next((shift for shift in (1, -1) if limit > 1e-7 and torque(shift) < limit), 0)


def sort_states(raw: Raw) -> None:
    """Put the states of each multiplicity in ascending order, with all of their labels."""
    arrays, states = raw.arrays, raw.states
    within = np.diff(states.multiplicities) == 0
    frames = np.flatnonzero(((np.diff(arrays["energies"]) < 0) & within).any(1))
    frames = frames[np.isfinite(arrays["energies"][frames]).all(1)]
    for frame in frames.tolist():
        order = np.lexsort((arrays["energies"][frame], states.multiplicities))
        _reorder(arrays, states, frame, order)
    if len(frames):
        raw.notes.append(
            f"{len(frames)} frames had states out of order, and were sorted by energy."
        )


def _reorder(arrays: dict[str, Array], states: States, frame: int, order: Array) -> None:
    sublevels = (
        np.arange(states.n_sublevels) + (order - np.arange(len(order)))[states.sublevel_states]
    )
    for name, values in arrays.items():
        if name in ("energies", "gradients"):
            values[frame] = values[frame][order]
        elif name in ("nacs", "scaled_nacs", "dipoles", "soc_norms"):
            values[frame] = values[frame][np.ix_(order, order)]
        elif name == "socs":
            values[frame] = values[frame][np.ix_(sublevels, sublevels)]
        elif name == "overlaps":
            values[frame] = values[frame][:, order]
            values[frame + 1 : frame + 2] = values[frame + 1 : frame + 2, order]
        elif name == "active" and 0 <= values[frame] < len(order):
            values[frame] = np.argsort(order)[values[frame]]


def find_jumps(arrays: dict[str, Array], periods: Array | None) -> Array:
    """The steps of runs at which an energy jumps, as when an active space changes."""
    if "time" not in arrays or "groups" not in arrays or len(arrays["time"]) < 3:
        return np.arange(0)
    change = np.diff(arrays["energies"], axis=0)
    step = shortest(np.diff(arrays["positions"], axis=0), of_frames(periods, slice(1, None)))
    close = (np.diff(arrays["groups"]) == 0) & (np.abs(step).max((1, 2)) < 0.15)
    close &= np.diff(arrays["time"]) < 1.5 * np.median(
        sample(np.nan_to_num(np.diff(arrays["time"])))
    )
    change[~close] = np.nan
    unexplained = np.full(change.shape, np.nan)
    if "gradients" in arrays:
        ends = arrays["gradients"][:-1], arrays["gradients"][1:]
        unexplained = change - sum(np.einsum("fsnx,fnx->fs", end, step) for end in ends) / 2
    jumps = np.abs(unexplained) > JUMP
    jumps[1:] |= np.isnan(unexplained[1:]) & (np.abs(np.diff(change, axis=0)) > KINK)
    return np.flatnonzero(jumps.any(1)) + 1
