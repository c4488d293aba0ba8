"""Advancing several fits at once, one process each."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import loky
import torch

from ase_excited.training.fit import Fit, Stretch
from ase_excited.training.problem import Problem

IDLE_SECONDS = 120  # after which a worker whose parent was killed leaves too
_problem: Problem  # a worker process's copy, sent once


@dataclass
class Workers:
    problem: Problem
    count: int
    pool: loky.ProcessPoolExecutor | None = None

    def advance(self, fits: Sequence[Fit], stretch: Stretch) -> list[Fit]:
        if self.pool is None:
            return [fit.advance(self.problem, stretch) for fit in fits]
        return list(self.pool.map(_advance, fits, [stretch] * len(fits)))


def _start_worker(problem: Problem, threads: int) -> None:
    global _problem
    _problem = problem
    torch.set_num_threads(threads)


def _advance(fit: Fit, stretch: Stretch) -> Fit:
    return fit.advance(_problem, stretch)


@contextmanager
def start_workers(problem: Problem) -> Iterator[Workers]:
    """A process per core, up to one per member; cores beyond those become threads."""
    members, cores = problem.settings.members, problem.settings.workers or loky.cpu_count()
    count = min(members, cores) if problem.settings.device == "cpu" else 1
    if count == 1:
        threads = torch.get_num_threads()
        torch.set_num_threads(cores)
        try:
            yield Workers(problem, 1)
        finally:
            torch.set_num_threads(threads)
        return
    # loky, unlike multiprocessing, does not run the user's script again in each worker.
    pool = loky.ProcessPoolExecutor(
        count, timeout=IDLE_SECONDS, initializer=_start_worker, initargs=(problem, cores // count)
    )
    try:
        list(pool.map(abs, range(count)))  # start-up must not eat into the first timed stretch
        yield Workers(problem, count, pool)
    finally:
        pool.shutdown(kill_workers=True)
