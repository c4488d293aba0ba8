"""Starting, resuming and extending an ensemble of trajectories."""

import math
import warnings
from concurrent.futures import Executor
from contextlib import closing
from itertools import pairwise
from pathlib import Path
from typing import Any

import loky
import numpy as np
from tqdm import tqdm

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.core.provider import Batch, Provider, Request
from ase_excited.dynamics import workers as pools
from ase_excited.dynamics.engine import Engine
from ase_excited.dynamics.schemes import make_engine
from ase_excited.dynamics.settings import Settings
from ase_excited.dynamics.starts import Start, Starts
from ase_excited.dynamics.store import MANIFEST, MAX_STEPS, Manifest, Run, write_run, write_segment
from ase_excited.io.config import checked
from ase_excited.io.locks import sole_writer
from ase_excited.qm.providers import open_provider
from ase_excited.runtime.committee import Committee
from ase_excited.runtime.loading import ModelSource
from ase_excited.runtime.predict import require_answered
from ase_excited.sampling.molecule import count_members, require_count

BATCH_SIZE = 128
MAX_PROPAGATOR_ELEMENTS = 2**20  # of a batch; with many levels, small ones stay in the cache
STEPS_PER_WORKER = 20_000  # trajectory steps that repay the start of a process
SAME_MODEL = 1e-4  # eV


def run_ensemble(
    model: Provider | ModelSource,
    start: Start,
    folder: str | Path,
    *,
    time_fs: float,
    state: int | str | None = None,
    trajectories: int | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    batch_size: int | None = None,
    progress: bool = False,
    **settings: Any,
) -> Run:
    """Run surface hopping into `folder`. The same call resumes it; larger numbers extend it.

    start      one `Atoms`, which is relaxed on its lowest state, or `NormalModes`, to draw
               Wigner conditions from; or a list of `Atoms` with momenta, used as they are
    state      the initial one; by default each start's `info["state"]`
    workers    local processes; by default as many as there are cores and work for
    executor   runs the batches in their place
    settings   the fields of `Settings`

    No result depends on `workers`, `executor` or `batch_size`.
    """
    provider = open_provider(model)
    folder, starts = Path(folder), Starts(provider, start, state)
    engine = make_engine(provider, starts.molecule, checked(Settings, settings))
    steps = _count_steps(time_fs, engine.settings.timestep_fs)
    sizes = {"trajectories": trajectories, "workers": workers, "batch_size": batch_size}
    for name, size in sizes.items():
        require_count(name, 1 if size is None else size)
    _require_run_or_empty(folder)
    for note in getattr(provider, "notes", ()):
        warnings.warn(note, stacklevel=2)
    with sole_writer(folder):
        stored = Run(folder) if (folder / MANIFEST).exists() else None
        count = starts.count(trajectories, stored.n_trajectories if stored else 0)
        engine.pairs_lone_frames = count > 1 and isinstance(provider, Committee)
        if workers is None:
            workers = max(1, min(loky.cpu_count(), count * steps // STEPS_PER_WORKER))
        batches = _batches(engine, stored, count, batch_size, 1 if executor else workers)
        run = _prepare(folder, stored, engine, starts, steps, batches)
        _finish(run, engine, workers, executor, progress)
    return Run(folder)


def _count_steps(time_fs: float, timestep_fs: float) -> int:
    if not 0 < time_fs <= MAX_STEPS * timestep_fs:
        raise InputError(f"The time is {time_fs} fs: give more than 0, up to {MAX_STEPS:,} steps.")
    return max(1, math.ceil(time_fs / timestep_fs - 1e-6))


def _require_run_or_empty(folder: Path) -> None:
    if folder.is_dir() and not (folder / MANIFEST).exists():
        own = ("segments", "initial.npz")
        if any(path.name[0] != "." and path.name not in own for path in folder.iterdir()):
            raise InputError(f"{folder} holds other files and no run: choose an empty folder.")


def _batches(
    engine: Engine, stored: Run | None, count: int, size: int | None, workers: int
) -> list[int]:
    """Stored batches stay; new trajectories are shared out evenly among the workers."""
    bounds = stored.manifest.batches if stored else [0]
    new = count - bounds[-1]
    if stored and new < 0:
        raise InputError(
            f"{stored.folder} already has {bounds[-1]} trajectories: ask for as many or more, or "
            "choose another folder."
        )
    if size is None:
        levels = engine.states.n_sublevels if engine.settings.spin_orbit else len(engine.states)
        size = min(BATCH_SIZE, MAX_PROPAGATOR_ELEMENTS // (engine.settings.substeps * levels**2))
    parts = min(new, math.ceil(new / max(size, 1) / workers) * workers)
    return bounds + [bounds[-1] + new * part // parts for part in range(1, parts + 1)]


def _prepare(
    folder: Path, stored: Run | None, engine: Engine, starts: Starts, steps: int, batches: list[int]
) -> Run:
    """Check the request against a stored run, and store what it adds."""
    count = batches[-1]
    if stored is None:
        initial = starts.conditions(count, engine.settings)
    else:
        initial = stored.initial_conditions()
        _require_same(stored, engine, starts, steps, _first_energies(engine, initial))
        if count > stored.n_trajectories:
            wider = starts.conditions(count, engine.settings)
            initial = {k: np.concatenate([v, wider[k][len(v) :]]) for k, v in initial.items()}
    manifest = Manifest(
        model=", ".join(getattr(engine.provider, "sources", ())) or type(engine.provider).__name__,
        n_members=count_members(engine.provider),
        states=list(engine.states.counts),
        numbers=engine.numbers.tolist(),
        masses=engine.masses.ravel().tolist(),
        charge=engine.charge,
        settings=engine.settings,
        steps=steps,
        batches=batches,
        start_digest=starts.digest(count),
        first_energies=_first_energies(engine, initial).tolist(),
    )
    return write_run(folder, manifest, initial)


def _first_energies(engine: Engine, initial: dict[str, Array]) -> Array:
    batch = Batch(engine.numbers, initial["positions"][:1], engine.charge)
    prediction, _ = engine.provider.evaluate(batch, Request())
    require_answered(prediction)
    return prediction.mean.energies[0]


def _require_same(run: Run, engine: Engine, starts: Starts, steps: int, energies: Array) -> None:
    old, new = run.settings.model_dump(), engine.settings.model_dump()
    changes = [f"{name} {old[name]}, not {new[name]}" for name in old if old[name] != new[name]]
    if engine.states != run.states or not np.allclose(
        energies, run.manifest.first_energies, rtol=0, atol=SAME_MODEL
    ):
        changes.append(f"another model ({run.manifest.model})")
    if starts.digest(run.n_trajectories) != run.manifest.start_digest:
        changes.append("another geometry, initial state or masses")
    reached = max((files[-1].last for files in run.segments.values() if files), default=0)
    if reached > steps:
        changes.append(f"a longer time, {reached * run.settings.timestep_fs:g} fs")
    if changes:
        raise InputError(
            f"{run.folder} holds a run with {'; '.join(changes)}. Repeat its options to go on, "
            "or choose another folder."
        )


def _finish(
    run: Run, engine: Engine, workers: int, executor: Executor | None, progress: bool
) -> None:
    initial, steps, tasks, left = run.initial_conditions(), run.manifest.steps, [], {}
    for first, end in pairwise(run.manifest.batches):
        task = pools.Task(first, {k: v[first:end] for k, v in initial.items()}, steps)
        if files := run.segments[first]:
            swarm = files[-1].swarm()
            tasks += task.after(swarm)
            left[first] = len(swarm) * (steps - swarm.step)
        else:
            tasks.append(task)
            left[first] = (end - first) * steps
    if executor is not None:
        segments = pools.on_executor(executor, engine, tasks)
    elif min(workers, len(tasks)) > 1:
        segments = pools.on_local_processes(min(workers, len(tasks)), engine, tasks)
    else:
        segments = pools.in_this_process(engine, tasks)
    hidden = None if progress else True  # None hides the bar where there is no terminal
    with (
        closing(segments),
        tqdm(total=sum(left.values()), unit="step", unit_scale=True, disable=hidden) as bar,
    ):
        for batch, segment in segments:
            write_segment(run.folder, batch, segment)
            before, left[batch] = left[batch], len(segment.swarm) * (steps - segment.swarm.step)
            bar.update(before - left[batch])
