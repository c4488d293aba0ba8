"""What the numbers themselves say about their units and signs.

Each function returns None when the data do not tell. Arrays are in eV and Å unless stated.
"""

import numpy as np
from ase.data import covalent_radii

from ase_excited.core.arrays import Array
from ase_excited.core.geometry import MAX_COORDINATE, atom_pairs, pair_table
from ase_excited.core.signs import best_signs
from ase_excited.core.states import States
from ase_excited.data.close_pairs import ClosePairs
from ase_excited.data.images import image_distances, of_frames, shortest
from ase_excited.io.units import unit_factor

# Elements that are all but always bonded, at close to the sum of the covalent radii.
_COVALENT = (1, 5, 6, 7, 8, 9, 14, 15, 16, 17, 34, 35, 53)
_MIN_VOTES = 6


def sample(values: Array, count: int = 1000) -> Array:
    """At most `count` evenly spaced frames."""
    return values[:: len(values) // count + 1]


def bond_ratios(numbers: Array, positions: Array, periods: Array | None) -> Array:
    """Each atom's distance to its neighbour over the sum of their covalent radii, (F, N)."""
    first, second = (covalent_radii[numbers[atoms]] for atoms in atom_pairs(len(numbers)))
    ratios = np.empty(positions.shape[:2])
    batch = max(1, 200_000 // len(numbers) ** 2)
    for start in range(0, len(positions), batch):
        frames = slice(start, start + batch)
        stretch = image_distances(positions[frames], of_frames(periods, frames)) / (first + second)
        table = stretch[:, pair_table(len(numbers))]
        table[:, *np.diag_indices(len(numbers))] = np.inf
        ratios[frames] = table.min(2)
    return ratios


def length_unit(numbers: Array, positions: Array, periods: Array | None) -> str | None:
    """From bond lengths, in the file's unit. A diatomic molecule may be stretched to any."""
    covalent = np.isin(numbers, _COVALENT)
    if covalent.sum() < 3:
        return None
    frames = sample(np.arange(len(positions)), 200)
    frames = frames[(np.abs(positions[frames]) < MAX_COORDINATE).all((1, 2))]
    ratios = bond_ratios(numbers, positions[frames], of_frames(periods, frames))[:, covalent]
    typical = np.median(np.median(ratios, axis=1)) if len(ratios) else 0
    return "angstrom" if 0.8 < typical < 1.3 else "bohr" if 1.6 < typical < 2.3 else None


def energy_unit(numbers: Array, energies: Array) -> str | None:
    """From the size of all-electron total energies, in the file's unit."""
    # Thomas and Fermi's energy of an atom with Scott's and Schwinger's terms, in hartree.
    z = numbers.astype(float)
    expected = (-0.7687 * z ** (7 / 3) + z**2 / 2 - 0.2699 * z ** (5 / 3)).sum()
    known = sample(energies)
    known = known[np.isfinite(known).all(1)]
    if not len(known):
        return None
    total, gap = np.median(known.min(1)), np.median(np.ptp(known, axis=1))
    for unit in ("hartree", "eV", "kcal/mol", "kJ/mol"):
        factor = unit_factor(unit, "energy")
        if 0.97 < total * factor / unit_factor("hartree", "energy") / expected < 1.08:
            return unit if gap * factor < 40 else None
    return None


def predicted_changes(pairs: ClosePairs, energies: Array, gradients: Array) -> tuple[Array, Array]:
    """Energy changes by the trapezoid rule and as stored, for the closest pairs with a slope."""
    pairs = pairs[np.argsort(pairs.lengths)]
    start, end = (np.einsum("psnx,pnx->ps", one, pairs.step) for one in pairs.ends(gradients))
    actual = energies[pairs.second] - energies[pairs.first]
    sloped = (np.abs(start + end) > 0.3 * np.abs(start - end)) & (np.abs(actual) > 1e-4)
    closest = slice(max(20, np.count_nonzero(sloped) // 3))
    return (start + end)[sloped][closest] / 2, actual[sloped][closest]


def gradient_factor(pairs: ClosePairs, energies: Array, gradients: Array) -> float | None:
    """The signed factor that makes `gradients`, in any unit, the slope of `energies`."""
    predicted, actual = predicted_changes(pairs, energies, gradients)
    return _consensus(actual / predicted, 0.15)


def gradients_disagree(pairs: ClosePairs, energies: Array, gradients: Array) -> bool:
    """Whether frames that are close enough to tell deny that these belong together."""
    predicted, actual = predicted_changes(pairs[pairs.lengths < 0.6], energies, gradients)
    return len(actual) >= 20 and bool(np.mean(np.abs(actual / predicted - 1) < 0.3) < 1 / 3)


def _consensus(values: Array, tolerance: float) -> float | None:
    """The median, if two thirds of enough values are that close to it."""
    if len(values) < _MIN_VOTES:
        return None
    median = float(np.median(values))
    return median if np.mean(np.abs(values - median) < tolerance * abs(median)) > 2 / 3 else None


def _verdict(plus: int, minus: int) -> int | None:
    """The side with a large majority that chance would hardly give: 6 to 0 is the least."""
    if max(plus, minus) > 2.5 * min(plus, minus) and (plus - minus) ** 2 >= 6 * (plus + minus):
        return 1 if plus > minus else -1
    return None


def nacs_are_scaled(nacs: Array, gaps: Array) -> bool | None:
    """Plain NACs (F, P, N, 3) grow as their `gaps` (F, P) close; those times the gap do not."""
    slopes = []
    for sizes, gap in zip(np.linalg.norm(nacs, axis=(2, 3)).T, gaps.T, strict=True):
        known = (sizes > 0) & (gap > 1e-3)
        if known.sum() >= 20 and np.ptp(np.quantile(np.log(gap[known]), [0.05, 0.95])) > np.log(4):
            slopes.append(np.polyfit(np.log(gap[known]), np.log(sizes[known]), 1)[0])
    slope = np.median(slopes) if slopes else -0.45
    return True if slope > -0.3 else False if slope < -0.6 else None


class CouplingSteps:
    """NACs at both ends of close pairs, with the state signs of the second matched to the first.

    `before` and `after` (P, S, S, N, 3) are (E_j - E_i) <i|d/dR j>, and `angles` (P, S, S) is
    <i|d/dR j> times the step; all three lack the same unknown factor.
    """

    def __init__(self, pairs: ClosePairs, nacs: Array, gaps: tuple[Array, Array], scaled: bool):
        # `nacs` is antisymmetric in either form; the gaps carry the sign that makes it symmetric.
        start, end = (gap[..., None, None] for gap in gaps)
        before, after = pairs.ends(nacs)
        before *= np.sign(start) if scaled else start
        after *= np.sign(end) if scaled else end
        self.known = np.isfinite(before + after).all((3, 4))
        before, after = np.nan_to_num(before), np.nan_to_num(after)
        signs = best_signs(_dot(before, after))
        after *= (signs[:, :, None] * signs[:, None])[..., None, None]
        self.before, self.after = before, after
        self.angles = np.einsum("pijnx,pnx->pij", before / start + after / end, pairs.step) / 2
        self.steady = _cosines(before, after) > 0.8


def _dot(first: Array, second: Array) -> Array:
    return np.einsum("...nx,...nx->...", first, second)


def _cosines(first: Array, second: Array) -> Array:
    return _dot(first, second) / np.sqrt(_dot(first, first) * _dot(second, second) + 1e-300)


def nac_factor(
    states: States, steps: CouplingSteps, gradients: tuple[Array, Array]
) -> float | None:
    """The factor to eV and Å, from how gradients turn where states mix: dg_i = -2 Σ h_ik D_ik."""
    i, j = states.pairs
    turning = -np.einsum("piknx,pik->pinx", steps.before + steps.after, steps.angles)
    expected, change = turning[:, j] - turning[:, i], gradients[1] - gradients[0]
    observed = change[:, j] - change[:, i]
    clear = (_cosines(expected, observed) > 0.9) & steps.steady[:, i, j]
    squares = _dot(expected, observed)[clear] / _dot(expected, expected)[clear]
    return _consensus(np.sqrt(squares), 0.25)


def nac_sign(states: States, steps: CouplingSteps) -> int | None:
    """From how two states that mix trade their couplings to a third: dh_ij = Σ h_ik D_kj + ...

    Negating all NACs negates the left side, but not the right.
    """
    i, j = states.pairs
    traded = np.einsum("piknx,pkj->pijnx", steps.before + steps.after, steps.angles)
    traded = (traded + traded.swapaxes(1, 2))[:, i, j]
    cosines = _cosines(traded, (steps.after - steps.before)[:, i, j])
    clear = (steps.steady | ~steps.known)[:, i, j].all(1, keepdims=True) & steps.known[:, i, j]
    return _verdict(int((clear & (cosines > 0.7)).sum()), int((clear & (cosines < -0.7)).sum()))


def overlap_factor(
    positions: Array, periods: Array | None, nacs: Array, overlaps: Array
) -> float | None:
    """The signed factor that makes plain NACs, in any unit, times the step equal (O - Oᵀ) / 2."""
    frames = sample(np.flatnonzero(np.isfinite(overlaps[1:]).all((1, 2)))) + 1
    signs = np.sign(overlaps[frames].diagonal(0, 1, 2))
    overlap = overlaps[frames] * signs[:, None]
    after = nacs[frames] * (signs[:, :, None] * signs[:, None])[..., None, None]
    step = shortest(positions[frames] - positions[frames - 1], of_frames(periods, frames))
    angles = np.einsum("pijnx,pnx->pij", nacs[frames - 1] + after, step) / 2
    turn = (overlap - overlap.mT) / 2
    clear = (np.abs(turn) > 0.01) & (np.abs(turn) < 0.3) & (np.abs(angles) > 0)
    return _consensus(turn[clear] / angles[clear], 0.25)


def dipole_sign(states: States, pairs: ClosePairs, dipoles: Array) -> int | None:
    """The sign of transition dipoles under which a mixing of states explains a step's change."""
    plus = minus = 0
    for block in states.blocks.values():
        block = slice(block.start, min(block.stop, block.start + 5))
        before, after = pairs.ends(dipoles[:, block, block])
        known = np.isfinite(before + after).all((1, 2, 3))
        if before.shape[1] < 3 or not known.any():
            continue
        before, after = before[known], after[known]
        signs = best_signs(np.einsum("pijx,pijx->pij", before, after))
        after *= (signs[:, :, None] * signs[:, None])[..., None]
        negation = 2 * np.eye(before.shape[1])[..., None] - 1
        own = _unexplained(before, after)
        negated = _unexplained(before * negation, after * negation)
        plus += int((own < 0.6 * negated).sum())
        minus += int((negated < 0.6 * own).sum())
    return _verdict(plus, minus)


def _unexplained(before: Array, after: Array) -> Array:
    """What remains of each change of (P, S, S, 3) after the best small mixing of the states."""
    size = before.shape[1]
    i, j = np.triu_indices(size, 1)
    mixings = np.zeros((len(i), size, size))
    mixings[np.arange(len(i)), i, j] = 1
    effects = np.einsum("pikx,gkj->pijxg", before + after, mixings - mixings.mT)
    effects = (effects + effects.swapaxes(1, 2)).reshape(len(before), -1, len(i))
    change = after - before
    change -= np.eye(size)[..., None] * change.trace(0, 1, 2)[:, None, None] / size
    change = change.reshape(len(before), -1, 1)
    return np.linalg.norm(change - effects @ (np.linalg.pinv(effects) @ change), axis=(1, 2))
