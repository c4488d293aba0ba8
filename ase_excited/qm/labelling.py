"""Running a reference method over many geometries, in parallel and resumably."""

import warnings
from collections.abc import Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import loky
import numpy as np
from ase import Atoms
from tqdm import tqdm

from ase_excited.core.arrays import Array
from ase_excited.core.dataset import Dataset
from ase_excited.core.errors import InputError
from ase_excited.core.geometry import pair_distances, screen
from ase_excited.io.locks import sole_writer
from ase_excited.parallel import Shared
from ase_excited.qm.calculation import calculate
from ase_excited.qm.method import CalculationError, Job, Method
from ase_excited.qm.methods import MethodSource, open_method
from ase_excited.qm.store import LabelStore, key_of

HOPELESS = 5  # failures, without one success, after which the method itself must be at fault


def label(
    method: MethodSource,
    frames: Sequence[Atoms],
    folder: str | Path,
    *,
    workers: int | None = None,
    executor: Executor | None = None,
    retry: bool = False,
    progress: bool = False,
) -> list[Dataset]:
    """The labels of `frames`, with one data set per molecule. Failed frames are left out.

    folder    keeps every result; what it already holds is not computed again
    workers   calculations at a time; by default one per core or, on an `executor`, all
    retry     compute the frames that failed before again
    """
    store = LabelStore(folder, open_method(method))
    jobs = jobs_for(store.method, frames)
    if workers is not None and workers < 1:
        raise InputError(f"workers is {workers}: give 1 or more.")
    with sole_writer(store.folder):
        keys = run_jobs(store, jobs, workers, executor, retry, progress)
    failures = {k: cause for k, key in enumerate(keys) if (cause := store.failure(key))}
    if failures:
        frame = min(failures)
        message = (
            f"{len(failures)} of {len(keys)} frames have no labels; frame {frame} because "
            f"{failures[frame]}. The .failed files in {store.folder} say more."
        )
        if len(failures) == len(keys):
            raise CalculationError(message)
        warnings.warn(message, stacklevel=2)
    return store.datasets(dict.fromkeys(keys))


def jobs_for(method: Method, frames: Sequence[Atoms]) -> list[Job]:
    if isinstance(frames, Atoms):
        frames = [frames]
    for number, atoms in enumerate(frames):
        if atoms.pbc.any():
            raise InputError(f"Frame {number} is periodic, but reference methods take molecules.")
    return [Job(a.numbers.copy(), a.positions.copy(), method.charge_of(a), {}) for a in frames]


def run_jobs(
    store: LabelStore,
    jobs: Sequence[Job],
    workers: int | None = None,
    executor: Executor | None = None,
    retry: bool = False,
    progress: bool = False,
) -> list[str]:
    """Leave a result or a failure in `store` for each job, and return their keys."""
    keys = [key_of(job) for job in jobs]
    left = {
        key: job
        for key, job in zip(keys, jobs, strict=True)
        if not store.has(key) and (retry or store.failure(key) is None)
    }
    if not left:
        return keys
    require_possible(store, left.values(), executor)
    store.create()
    workers = workers or (len(left) if executor else loky.cpu_count())
    with (
        # Each calculation has a process of its own, so threads that wait for them are enough.
        nullcontext(executor) if executor else ThreadPoolExecutor(workers) as pool,
        tqdm(total=len(left), unit="frame", disable=None if progress else True) as bar,
    ):
        _work_off(store, _Queue(store, left), Shared(pool, store.method), workers, bar)
    return keys


def require_possible(store: LabelStore, jobs: Iterable[Job], executor: Executor | None) -> None:
    """Check the method for each molecule, once, and where the jobs will run."""
    for molecule in set(map(_molecule, jobs)) - store.checked:
        arguments = np.array(molecule[1:]), molecule[0]
        if executor is None:
            store.method.check(*arguments)
        else:
            Shared(executor, store.method).submit(_check, *arguments).result()
        store.checked.add(molecule)


def _check(method: Method, numbers: Array, charge: int) -> None:
    method.check(numbers, charge)


def _work_off(store: LabelStore, queue: "_Queue", shared: Shared, workers: int, bar: tqdm) -> None:
    running: dict[Future[Any], Job] = {}
    failures = 0
    while queue.left or running:
        while len(running) < workers and (job := queue.take(alone=not running)) is not None:
            if problem := screen(job.positions[None])[2]:
                store.add(job, problem[0])
            else:
                running[shared.submit(calculate, job)] = job
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            job, outcome = running.pop(future), future.result()
            store.add(job, outcome)
            bar.update()
            if not isinstance(outcome, str):
                queue.learn_of(key_of(job), job)
            elif (failures := failures + 1) == HOPELESS and not store.geometries():
                raise CalculationError(
                    f"The first {HOPELESS} calculations all failed, the last because "
                    f"{store.failure(key_of(job))}. See the .failed files in {store.folder}."
                )


def _molecule(job: Job) -> tuple[int, ...]:
    return job.charge, *job.numbers.tolist()


class _Queue:
    """Hands out the job that is closest to a labelled frame, with that frame's guess.

    So one active space spreads from the first frame of a molecule, which runs before the others.
    """

    def __init__(self, store: LabelStore, jobs: dict[str, Job]) -> None:
        self.store, self.jobs, self.left = store, list(jobs.values()), len(jobs)
        self.distances = np.full(len(jobs), np.inf)  # NaN once taken
        self.sources = np.full(len(jobs), "", object)
        self.molecules: dict[object, tuple[Array, Array]] = {}
        if store.method.uses_guess:
            members: dict[object, list[int]] = {}
            for index, job in enumerate(self.jobs):
                members.setdefault(_molecule(job), []).append(index)
            for molecule, indices in members.items():
                points = np.array([self._point(self.jobs[index]) for index in indices])
                self.molecules[molecule] = np.array(indices), points
            for key, job in store.geometries().items():
                self.learn_of(key, job)

    def _point(self, job: Job) -> Array:
        turnable = self.store.method.turnable
        return pair_distances(job.positions) if turnable else job.positions.ravel()

    def learn_of(self, key: str, job: Job) -> None:
        if _molecule(job) in self.molecules:
            indices, points = self.molecules[_molecule(job)]
            distances = np.linalg.norm(points - self._point(job), axis=1)
            closer = distances < self.distances[indices]
            self.distances[indices[closer]], self.sources[indices[closer]] = distances[closer], key

    def take(self, alone: bool) -> Job | None:
        """None if no job is left, or if all would lack a guess that a running one may bring."""
        if not self.left:
            return None
        if self.store.method.uses_guess:
            waiting = np.flatnonzero(~np.isnan(self.distances))
            index = int(waiting[self.distances[waiting].argmin()])
            if not (self.sources[index] or alone):
                return None
        else:
            index = len(self.jobs) - self.left
        self.distances[index], self.left = np.nan, self.left - 1
        source = self.sources[index]
        return replace(self.jobs[index], guess=self.store.guess(source) if source else {})
