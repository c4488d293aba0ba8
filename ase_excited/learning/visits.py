"""Where a round's trajectories went, and what its committee makes of those geometries."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.provider import Batch, Request
from ase_excited.dynamics.segment import GONE
from ase_excited.dynamics.store import Run
from ase_excited.dynamics.swarm import named_under
from ase_excited.runtime.committee import Committee

LOST = 4.0  # times a threshold; from there on a trajectory's path means nothing
_READ = ("trajectory", "step", "state", "untrusted", "spread", "saved_step", "positions")


@dataclass(eq=False)
class Visits:
    """V stored geometries of F trajectories, each up to where its committee was `LOST`.

    survival   (F,) the steps before each was first untrusted or ended
    positions  (V, N, 3); trajectory, step and state are (V,)
    """

    survival: Array
    positions: Array
    trajectory: Array
    step: Array
    state: Array


def gather_visits(run: Run, thresholds: Mapping[str, float]) -> Visits:
    never = run.manifest.steps + 1
    survival, lost = np.full((2, run.n_trajectories), never)
    limits, parts = LOST * np.array([thresholds["energies"], thresholds["gradients"]]), []
    for file in run.files():
        records = named_under("records", file.read(*(f"records.{name}" for name in _READ)))
        columns, steps, gone = records["trajectory"], records["step"], records["state"] == GONE
        events = (gone | records["untrusted"], gone | (records["spread"] > limits).any(2))
        for firsts, event in zip((survival, lost), events, strict=True):
            firsts[columns] = np.minimum(firsts[columns], np.where(event.T, steps, never).min(1))
        saved = records["saved_step"]
        rows, own = np.nonzero((saved[:, None] < lost[columns]) | (saved[:, None] == 0))
        state = records["state"][saved[rows] - steps[0], own].clip(0)
        parts.append((records["positions"][rows, own], columns[own], saved[rows], state))
    positions, *rest = map(np.concatenate, zip(*parts, strict=True))
    finite = np.isfinite(positions).all((1, 2))
    return Visits(survival, positions[finite].astype(float), *(part[finite] for part in rest))


def judge(
    model: Committee, numbers: Array, positions: Array, state: Array | None = None
) -> tuple[Array, Array]:
    """Per geometry, the largest spread over its threshold, and whether it is out of range.

    Of the gradients only that of each `state` counts, if given.
    """
    thresholds = model.thresholds
    request = Request(frozenset(thresholds), None if state is None else state[:, None])
    lenient = model.with_thresholds(dict.fromkeys(thresholds, np.inf))
    prediction, _ = lenient.evaluate(Batch(numbers, positions), request)
    ratios = np.max([prediction.spread[name] / limit for name, limit in thresholds.items()], 0)
    return np.nan_to_num(ratios), ~np.asarray(prediction.trusted) & np.isfinite(ratios)
