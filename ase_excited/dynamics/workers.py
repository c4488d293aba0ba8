"""Segments as tasks, here or on an executor."""

from collections.abc import Generator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from dataclasses import dataclass, replace

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.dynamics.engine import Engine
from ase_excited.dynamics.segment import Segment, run_segment
from ase_excited.dynamics.swarm import Swarm
from ase_excited.parallel import Shared, local_processes

Segments = Generator[tuple[int, Segment], None, None]  # each with the first trajectory of its batch


@dataclass(eq=False)
class Task:
    """The next segment of the batch whose first trajectory is `batch`.

    `origin` is the swarm to go on from, or the batch's initial conditions.
    """

    batch: int
    origin: Swarm | dict[str, Array]
    last_step: int

    def run(self, engine: Engine) -> Segment:
        if isinstance(self.origin, Swarm):
            return run_segment(engine, self.origin, self.last_step, fresh=False)
        index = self.batch + np.arange(len(self.origin["state"]))
        return run_segment(engine, engine.start(index, **self.origin), self.last_step, fresh=True)

    def after(self, swarm: Swarm) -> "list[Task]":
        """The task that goes on from `swarm`, if any is left to do."""
        return [replace(self, origin=swarm)] if len(swarm) and swarm.step < self.last_step else []


def in_this_process(engine: Engine, tasks: list[Task]) -> Segments:
    """Each batch's segments in turn, until all are at their last step."""
    while tasks:
        task = tasks.pop(0)
        segment = task.run(engine)
        yield task.batch, segment
        tasks += task.after(segment.swarm)


def on_executor(executor: Executor, engine: Engine, tasks: list[Task]) -> Segments:
    """As `in_this_process`, in the order in which segments finish."""
    shared = Shared(executor, engine)
    running: dict[Future[Segment], Task] = {}
    while tasks or running:
        running |= {shared.submit(_run, task): task for task in tasks}
        tasks = []
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            task, segment = running.pop(future), future.result()
            yield task.batch, segment
            tasks += task.after(segment.swarm)


def on_local_processes(workers: int, engine: Engine, tasks: list[Task]) -> Segments:
    with local_processes(workers) as pool:
        yield from on_executor(pool, engine, tasks)


def _run(engine: Engine, task: Task) -> Segment:
    return task.run(engine)
