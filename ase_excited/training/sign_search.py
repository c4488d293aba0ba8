"""Finding which basis states are odd under each symmetry, by short trial fits.

What the labels show outright is not searched for. Generators join one at a time, so that few
candidates are needed. The candidates of a round are the members of one small network and see the
same batches.
"""

from collections.abc import Iterator
from itertools import islice, product

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.models.symmetry import Element, signs_are_consistent
from ase_excited.training.fit import Fit, Stretch
from ase_excited.training.growth import evident_signs
from ase_excited.training.problem import HEADS, Problem
from ase_excited.training.workers import Workers

TRIAL_WIDTHS = (32, 32, 32)
TRIAL_BATCH = 16
TRIAL_STEPS = 400  # shorter trials do not tell the signs of weak couplings apart
STATES_PER_ROUND = 3
BEAM = 2  # a near tie in one round is settled by the next
TIE = 1.05  # trial losses closer than this factor are left for the fit itself to settle

Signed = tuple[Element, ...]
Round = tuple[int, int, list[list[int]]]


def _rounds(problem: Problem, evident: list[bool]) -> list[Round]:
    """Per round: how many generators take part, the one that varies, and the groups that flip.

    Only relative signs count, so the lowest state stays even; so does the lowest of each other
    multiplicity unless SOCs tie it to the rest.
    """
    states, basis = problem.train.states, problem.basis
    tied = "socs" in problem.train.labels
    fixed = {0} if tied else {block.start for block in basis.blocks.values()}
    served = [state for state in basis.indices_of(states).tolist() if state not in fixed]
    spare = [state for state in range(len(basis)) if state not in {*served, *fixed}]
    total = len(problem.generators)
    # Inversion comes first, when little else is right yet, so it gets a second look.
    passes = [(k + 1, k, served) for k in range(total)] + [(total, 0, served)] * (total > 1)
    passes = [one for one in passes if not evident[one[1]]]
    passes += [(total, k, spare) for k in range(total)]
    rounds: list[Round] = [
        (active, generator, [[state] for state in own[k : k + STATES_PER_ROUND]])
        for active, generator, free in passes
        for own in ([s for s in free if basis.multiplicities[s] == m] for m in basis.blocks)
        for k in range(0, len(own), STATES_PER_ROUND)
    ]
    if tied or len(served) > STATES_PER_ROUND:
        # States that suit each other can all be wrong against the lowest, or the other spins.
        spins = [list(range(len(basis))[block]) for block in basis.blocks.values()][1:]
        groups = [served + spare, *(spins if tied else ())]
        rounds += [
            (total, generator, groups) for generator in range(total) if not evident[generator]
        ]
    return rounds


def _variations(
    signed: Signed, active: int, generator: int, groups: list[list[int]]
) -> Iterator[Signed]:
    for pattern in product((1, -1), repeat=len(groups)):
        signs = np.array(signed[generator].signs)
        for states, flip in zip(groups, pattern, strict=True):
            signs[states] *= flip
        varied = list(signed)
        varied[generator] = signed[generator]._replace(signs=tuple(signs.tolist()))
        if signs_are_consistent(varied[:active]):
            yield tuple(varied)


def _first_signs(problem: Problem) -> tuple[Signed, list[bool]]:
    """The evident signs, with all others even; and for which generators they are evident."""
    served, basis = problem.basis.indices_of(problem.train.states), problem.basis
    even = [g._replace(signs=(1,) * len(basis)) for g in problem.generators]
    signed, evident = list(even), []
    for index, (generator, found) in enumerate(zip(even, evident_signs(problem), strict=True)):
        signs = np.ones(len(basis), int)
        signs[served] = 1 if found is None else found
        signed[index] = generator._replace(signs=tuple(signs.tolist()))
        evident.append(found is not None)
    if not signs_are_consistent(signed):
        return tuple(even), [False] * len(even)
    return tuple(signed), evident


def search_signs(
    workers: Workers, seconds: float, steps: int | None
) -> Iterator[tuple[float, list[Signed]]]:
    """Yields the share done, and the best signs so far with their rival, if there is one.

    `steps` are those of the whole fit.
    """
    problem = workers.problem
    first, evident = _first_signs(problem)
    # Without eigenvectors, signs show in the couplings alone.
    matter = problem.has_eigenvectors or problem.train.labels.keys() & HEADS.keys()
    rounds = _rounds(problem, evident) if seconds and matter else []
    if steps is not None:
        # A trial's step costs about a quarter of a real one.
        share = round(4 * problem.settings.search_share * steps / max(1, len(rounds)))
        steps = max(1, share, min(steps // 4, TRIAL_STEPS))
    stretch = Stretch(0, 1, seconds / max(1, len(rounds)), steps, True, TRIAL_STEPS)
    ranked, served = [first], problem.basis.indices_of(problem.train.states)
    closest, doubtful = TIE, None
    yield float(not rounds), ranked
    for number, (active, generator, groups) in enumerate(rounds, 1):
        options = (
            list(_variations(signed, active, generator, groups)) for signed in [*ranked, first]
        )
        best_options = islice(filter(None, options), BEAM)
        candidates = list(dict.fromkeys(signed for some in best_options for signed in some))
        trials = [signed[:active] for signed in candidates]
        seeds = [[problem.settings.seed, number, worker] for worker in range(workers.count)]
        fits = [
            Fit(
                problem.new_network(trials, s, widths=TRIAL_WIDTHS),
                s,
                TRIAL_BATCH,
                problem.settings.device,
            )
            for s in seeds
        ]
        losses = np.sum([f.train_loss + f.val_loss for f in workers.advance(fits, stretch)], 0)
        ranked = [candidates[index] for index in np.argsort(losses)]
        best, second = (np.array([g.signs for g in one]) for one in (ranked * 2)[:2])
        if (best != second)[:, served].any() and np.sort(losses)[1] < closest * losses.min():
            closest, doubtful = np.sort(losses)[1] / losses.min(), best * second
        yield number / len(rounds), _with_rival(ranked[0], doubtful)


def _with_rival(best: Signed, flips: Array | None) -> list[Signed]:
    if flips is None:
        return [best]
    rival = tuple(
        g._replace(signs=tuple((g.signs * own).tolist()))
        for g, own in zip(best, flips, strict=True)
    )
    return [best, rival] if signs_are_consistent(rival) else [best]
