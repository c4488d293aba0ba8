"""Growing a fit outward from one geometry, so that its diabatic states cross where they should.

Fitted to all frames at once, a network keeps its states in the order of their energies, and rounds
off each crossing between them. Fitted first to a few neighbouring frames, its states run on
smoothly to the seam and through it. Those frames also show the symmetry of each state.
"""

from functools import lru_cache

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.signs import best_signs
from ase_excited.data.neighbours import descriptors
from ase_excited.models.symmetry import Element
from ase_excited.training.problem import Problem
from ase_excited.training.targets import packed_pairs

FIRST_FRAMES = 3
GROWTH_STEPS, GROWTH_SHARE = 600, 0.5  # of the schedule; all frames take part after either
TELLING_FRAMES = 12
NEARLY_SYMMETRIC = 0.06  # Å, root mean square; a frame's say falls by e with each third of it
CLEAR = 0.5  # the cosine between a state's couplings and their images that settles its sign
FAINT = 0.005  # squared, as the loss weighs it; a forbidden coupling shows the distortion's sign


def grows(problem: Problem) -> bool:
    """Only a new Hamiltonian of one molecule does, and only with slopes to go by."""
    return bool(
        problem.generators
        and problem.has_eigenvectors
        and problem.settings.start_from is None
        and len(problem.train.states.pairs[0])
        and "gradients" in problem.train.labels
    )


@lru_cache(maxsize=2)
def _outward(problem: Problem) -> Array:
    """The training frames by their distance from that of lowest energy."""
    train = problem.train
    points = descriptors(train.numbers[0], train.positions, None, sort=True)
    energies = np.where(train.known["energies"], train.labels["energies"], np.inf)
    return np.linalg.norm(points - points[energies.min((1, 2)).argmin()], axis=1).argsort()


def frames_so_far(problem: Problem, steps_done: int, share_done: float) -> Array | None:
    """The frames that a step may use; None for all."""
    progress = max(steps_done / GROWTH_STEPS, share_done / GROWTH_SHARE)
    if progress >= 1 or not grows(problem):
        return None
    order = _outward(problem)
    return order[: round(FIRST_FRAMES * (len(order) / FIRST_FRAMES) ** progress)]


def evident_signs(problem: Problem) -> list[Array | None]:
    """Per generator, each state's character, (S,), if the first frames leave no doubt.

    Close states change places from frame to frame, so one frame that tells all goes before a vote.
    """
    frames = _outward(problem)[:TELLING_FRAMES]
    witnesses = [*np.eye(len(frames)), np.ones(len(frames))]
    evidence = [_evidence(problem, frames, element) for element in problem.generators]
    verdicts = (
        [_characters(problem, *np.tensordot(weights, one, 1)) for one in evidence]
        for weights in witnesses
    )
    return max(verdicts, key=lambda found: sum(signs is not None for signs in found))


def _evidence(problem: Problem, frames: Array, element: Element) -> Array:
    """(F, 2, S, S): the couplings' products with their images, and with themselves.

    Where `element` only turns the molecule, it multiplies a coupling by its states' characters.
    """
    train = problem.train
    states, order = train.states, list(element.order)
    positions = train.positions[frames] - train.positions[frames].mean(1, keepdims=True)
    images = element.parity * positions[:, order]
    left, sizes, right = np.linalg.svd(images.mT @ positions)
    left[..., 2] *= np.linalg.det(left @ right)[:, None]
    turns = left @ right
    misfits = np.sqrt(((images @ turns - positions) ** 2).sum(2).mean(1))
    # About the axis of a linear molecule the turn is not fixed.
    telling = (misfits < NEARLY_SYMMETRIC) & (sizes[:, 1] > 0.01 * sizes[:, 0])
    say = telling * np.exp(-3 * misfits / NEARLY_SYMMETRIC)
    sums = np.zeros((len(frames), 2, len(states), len(states)))
    for name in train.labels.keys() & {"scaled_nacs", "dipoles", "socs"}:
        vectors = train.labels[name][frames].numpy() * problem.weights[name]
        vectors = vectors.mT if name == "scaled_nacs" else vectors[:, :, None]
        moved = vectors[:, :, order] if name == "scaled_nacs" else vectors
        moved = moved @ turns[:, None] * (1 if name == "socs" else element.parity)
        products = np.einsum("f,fpax,kfpax->fkp", say, vectors, [moved, vectors])
        sums[..., *packed_pairs(states, name)] += products
    return np.triu(sums, 1) + np.triu(sums, 1).mT


def _characters(problem: Problem, agreement: Array, total: Array) -> Array | None:
    """None unless each state is sure, and each multiplicity against the others."""
    states, signs = problem.train.states, best_signs(agreement)
    blocks = [np.isin(states.multiplicities, spin) for spin in states.blocks]
    groups = [*np.eye(len(states), dtype=bool), *(blocks if "socs" in problem.train.labels else ())]
    margins = agreement * np.outer(signs, signs) - CLEAR * total
    sure = all(group.all() or margins[np.ix_(group, ~group)].sum() > FAINT for group in groups)
    return signs.astype(int) if sure else None
