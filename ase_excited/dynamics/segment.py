"""A stretch of steps of one batch of trajectories: the unit of work and of storage."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.dynamics.engine import Engine
from ase_excited.dynamics.swarm import Swarm

MAX_RECORDS = 2**15  # trajectory steps in a segment, which bounds the memory of a run
MAX_SECONDS = 30.0  # of work that a kill can lose
GONE = -1  # the state of a trajectory that has ended


@dataclass(eq=False)
class Segment:
    """T steps of F trajectories; after a trajectory's end its state is `GONE` and the rest NaN.

    records   step (T,), trajectory (F,)
              state, untrusted, frustrated (T, F); energies, populations (T, F, S); spread (T, F, 2)
              potential, drift (T, F): the active level, and the total energy less that of step 0
              saved_step (G,); positions, velocities (G, F, N, 3)
    hops      trajectory, step, source, target, gap, positions: each change of the spin-free state
    endings   trajectory, step, kind, cause, positions: the last geometry before a failure or a
              drift, or the untrusted geometry itself
    swarm     the trajectories that go on
    """

    records: dict[str, Array]
    hops: dict[str, Array]
    endings: dict[str, Array]
    swarm: Swarm


def run_segment(engine: Engine, swarm: Swarm, last_step: int, fresh: bool) -> Segment:
    """Go on towards `last_step`. A `fresh` swarm's own step has yet to be recorded."""
    first = swarm.step + (not fresh)
    steps = np.arange(first, min(last_step + 1, first + max(1, MAX_RECORDS // len(swarm))))
    recorder = _Recorder(engine, swarm, steps)
    deadline = time.monotonic() + MAX_SECONDS
    # An exploding trajectory overflows on its way to being ended.
    with np.errstate(over="ignore", invalid="ignore"):
        for step in steps.tolist():
            swarm = recorder.add(swarm, swarm if step == swarm.step else engine.step(swarm))
            if not len(swarm) or time.monotonic() > deadline:
                break
    return recorder.finish(swarm)


class _Recorder:
    def __init__(self, engine: Engine, swarm: Swarm, steps: Array) -> None:
        self.engine, self.first = engine, int(steps[0])
        self.columns: Array | slice = slice(None)
        saved = steps[steps % engine.settings.save_every == 0]
        size = (len(steps), len(swarm))
        self.per_step = {
            "step": steps,
            "state": np.full(size, GONE, np.int16),
            "untrusted": np.zeros(size, bool),
            "frustrated": np.zeros(size, bool),
            "potential": np.full(size, np.nan),
            "drift": np.full(size, np.nan, np.float32),
            "energies": np.full((*size, len(engine.states)), np.nan),
            "populations": np.full((*size, len(engine.states)), np.nan, np.float32),
            "spread": np.full((*size, 2), np.nan, np.float32),
        }
        self.per_save = {
            "saved_step": saved,
            "positions": np.full((len(saved), *swarm.positions.shape), np.nan, np.float32),
            "velocities": np.full((len(saved), *swarm.positions.shape), np.nan, np.float32),
        }
        self.trajectories, self.n_saved = swarm.index, 0
        self.hops: list[tuple[Any, ...]] = []
        self.endings: list[tuple[Any, ...]] = []

    def add(self, before: Swarm, swarm: Swarm) -> Swarm:
        """Record a step, and return the trajectories that go on."""
        drift = self.engine.drift(swarm)
        if endings := self.engine.ended(swarm, drift):
            for frame, (kind, cause) in endings.items():
                positions = (swarm if kind == "untrusted" else before).positions[frame]
                self.endings.append((swarm.index[frame], swarm.step, kind, cause, positions))
            kept = np.delete(np.arange(len(swarm)), list(endings))
            before, swarm = before.select(kept), swarm.select(kept)
            drift = drift[kept]
            self.columns = self.trajectories.searchsorted(swarm.index)
        self._add_hops(before, swarm)
        row, records = swarm.step - self.first, self.per_step
        place = (row, self.columns)
        records["state"][place], records["frustrated"][place] = swarm.state, swarm.frustrated
        records["potential"][place], records["drift"][place] = swarm.potential, drift
        records["energies"][place], records["spread"][place] = swarm.energies, swarm.spread
        records["populations"][place] = self.engine.populations(swarm)
        if swarm.doubts:
            records["untrusted"][row, self.trajectories.searchsorted(list(swarm.doubts))] = True
        if swarm.step % self.engine.settings.save_every == 0:
            self.per_save["positions"][self.n_saved, self.columns] = swarm.positions
            self.per_save["velocities"][self.n_saved, self.columns] = swarm.velocities
            self.n_saved += 1
        return swarm

    def _add_hops(self, before: Swarm, swarm: Swarm) -> None:
        for frame in (swarm.state != before.state).nonzero()[0].tolist():
            source, target = before.state[frame], swarm.state[frame]
            site = self.engine.hop_site(before, swarm)
            gap = abs(site.energies[frame, target] - site.energies[frame, source])
            positions = site.positions[frame].copy()
            self.hops.append((swarm.index[frame], swarm.step, source, target, gap, positions))

    def finish(self, swarm: Swarm) -> Segment:
        n_steps = swarm.step + 1 - self.first
        records = {name: values[:n_steps] for name, values in self.per_step.items()}
        records |= {name: values[: self.n_saved] for name, values in self.per_save.items()}
        shared = {"trajectory": int, "step": int}
        hop_types = shared | {"source": int, "target": int, "gap": float, "positions": float}
        ending_types = shared | {"kind": str, "cause": str, "positions": float}
        events = [_columns(self.hops, hop_types), _columns(self.endings, ending_types)]
        for table in events:
            table["positions"] = table["positions"].reshape(-1, *swarm.positions.shape[1:])
        return Segment(records | {"trajectory": self.trajectories}, events[0], events[1], swarm)


def _columns(rows: list[tuple[Any, ...]], types: dict[str, type]) -> dict[str, Array]:
    return {
        name: np.array([row[column] for row in rows], kind)
        for column, (name, kind) in enumerate(types.items())
    }
