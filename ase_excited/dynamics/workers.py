"""Segments as tasks for any `concurrent.futures.Executor`.

A task carries all that it needs and returns its result, so workers need no shared files.
"""

import os
import threading
import time
from collections.abc import Generator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from dataclasses import dataclass, replace
from functools import lru_cache

import cloudpickle
import loky
import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.errors import AseExcitedError
from ase_excited.dynamics.engine import Engine
from ase_excited.dynamics.segment import Segment, run_segment
from ase_excited.dynamics.swarm import Swarm

Segments = Generator[tuple[int, Segment], None, None]  # each with the first trajectory of its batch
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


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
    packed = cloudpickle.dumps(engine)
    running: dict[Future[Segment], Task] = {}
    while tasks or running:
        running |= {executor.submit(_run_packed, packed, task): task for task in tasks}
        tasks = []
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            task, segment = running.pop(future), future.result()
            yield task.batch, segment
            tasks += task.after(segment.swarm)


def on_local_processes(workers: int, engine: Engine, tasks: list[Task]) -> Segments:
    """As `on_executor`. Unlike the standard pool, loky's does not import the user's script."""
    pool = loky.ProcessPoolExecutor(
        workers, initializer=_follow_parent, initargs=(os.getpid(),), env=_ONE_THREAD
    )
    try:
        yield from on_executor(pool, engine, tasks)
    except BrokenExecutor:
        raise AseExcitedError(
            "A worker process was killed, perhaps for lack of memory. Run the same command again "
            "to go on, with fewer workers if it recurs."
        ) from None
    finally:
        pool.shutdown(kill_workers=True)


def _run_packed(packed: bytes, task: Task) -> Segment:
    return task.run(_unpacked(packed, threading.get_ident()))


@lru_cache(maxsize=32)
def _unpacked(packed: bytes, thread: int) -> Engine:
    """One engine per thread, which opens its model once."""
    return cloudpickle.loads(packed)


def _follow_parent(parent: int) -> None:
    """End this worker when the run is killed; it would wait for its next task for ever."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
