"""Choosing the geometries that a round has labelled."""

from dataclasses import dataclass

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.geometry import pair_distances
from ase_excited.core.provider import Batch, Request
from ase_excited.data.neighbours import descriptors
from ase_excited.data.selection import select_frames
from ase_excited.learning.disagreement import climb
from ase_excited.learning.visits import Visits, judge
from ase_excited.runtime.committee import Committee

FIRST_LENIENCE, SHRINKING = 3.0, 0.6
WINDOWS = 10  # per trajectory, each of which offers its worst geometry
SEARCHES = 100
# The most that each of these sources may have of a round's picks.
SHARES = {"sharc": 0.5, "range": 0.2, "search": 0.1}


def lenience(round_number: int) -> float:
    """The factor on the thresholds above which a round flags a geometry."""
    return max(1.0, FIRST_LENIENCE * SHRINKING**round_number)


@dataclass(eq=False)
class Picker:
    """`known`, (K, N, 3), are the geometries that were tried before; picks join them."""

    model: Committee
    numbers: Array
    known: Array
    random: np.random.Generator

    def at_random(self, visits: Visits, count: int) -> Array:
        size = len(visits.positions)
        return visits.positions[self.random.choice(size, min(count, size), replace=False)]

    def adaptively(
        self, visits: Visits, flagged: Array, count: int, factor: float
    ) -> dict[str, Array]:
        """Up to `count` geometries by their source. `flagged` are those from SHARC runs."""
        scores, outside = judge(self.model, self.numbers, visits.positions, visits.state)
        picks: dict[str, Array] = {}

        def take(source: str, candidates: Array) -> None:
            room = count - sum(map(len, picks.values()))
            room = min(room, int(np.ceil(SHARES.get(source, 1) * count)))
            picks[source] = self._diverse(candidates, room, by_distances=source == "range")

        take("sharc", flagged)
        take("range", visits.positions[outside])
        summits = self._summits(visits)
        take("search", summits[judge(self.model, self.numbers, summits)[0] > factor])
        window = visits.trajectory * WINDOWS + visits.step * WINDOWS // (visits.step.max() + 1)
        ranked = np.argsort(-scores, kind="stable")
        ranked = ranked[np.sort(np.unique(window[ranked], return_index=True)[1])]
        # Where too few are flagged, the next worst make up the number.
        enough = max(np.count_nonzero(scores[ranked] > factor), 2 * count)
        take("spread", visits.positions[ranked[:enough]])
        return picks

    def _diverse(self, candidates: Array, count: int, by_distances: bool) -> Array:
        """The farthest from all that is known. Inverse distances would miss far fragments."""
        if not (count := min(count, len(candidates))):
            return candidates[:0]
        both = np.concatenate([candidates, self.known])
        points = (
            np.sort(pair_distances(both))
            if by_distances
            else descriptors(self.numbers, both, None, sort=True)
        )
        chosen = candidates[
            select_frames(points[: len(candidates)], count, known=points[len(candidates) :])
        ]
        self.known = np.concatenate([self.known, chosen])
        return chosen

    def _summits(self, visits: Visits) -> Array:
        """Where the members disagree most, within the energies and distances that were visited."""
        some = self.at_random(visits, 10 * SEARCHES)
        energies = self.model.evaluate(Batch(self.numbers, some), Request())[0].mean.energies
        ceiling = float(np.nanquantile(energies.min(1), 0.99))
        starts = self.random.permutation(self.known)[:SEARCHES]
        return climb(self.model, self.numbers, starts, ceiling, pair_distances(some).min())
