"""Advancing several fits at once, one worker each."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import loky
import torch

from ase_excited.parallel import Shared, local_processes
from ase_excited.training.fit import Fit, Stretch
from ase_excited.training.problem import Problem


@dataclass
class Workers:
    problem: Problem
    count: int
    threads: int
    shared: Shared | None = None

    def advance(self, fits: Sequence[Fit], stretch: Stretch) -> list[Fit]:
        if self.shared is None:
            return [_advance(self.problem, fit, stretch, self.threads) for fit in fits]
        futures = [self.shared.submit(_advance, fit, stretch, self.threads) for fit in fits]
        return [future.result() for future in futures]


def _advance(problem: Problem, fit: Fit, stretch: Stretch, threads: int) -> Fit:
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        return fit.advance(problem, stretch)
    finally:
        torch.set_num_threads(before)


@contextmanager
def start_workers(problem: Problem, executor: Executor | None) -> Iterator[Workers]:
    """A worker per core, up to one per member; local cores beyond those become threads."""
    members, cores = problem.settings.members, problem.settings.workers or loky.cpu_count()
    count = min(members, cores) if problem.settings.device == "cpu" else 1
    workers = Workers(problem, count, 1 if executor else cores // count)
    with ExitStack() as stack:
        if executor is None and count > 1:
            executor = stack.enter_context(local_processes(count))
        if executor is not None:
            workers.shared = Shared(executor, problem)
            # Start-up must not eat into the first timed stretch.
            for future in [workers.shared.submit(id) for _ in range(count)]:
                future.result()
        yield workers
