"""Training a committee: from reference data to a model file, within a time limit."""

import time
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from ase_excited.core.errors import InputError
from ase_excited.data.reading import read_dataset
from ase_excited.data.splits import with_splits
from ase_excited.io.config import checked
from ase_excited.models.network import joined, reordered
from ase_excited.runtime.committee import Committee
from ase_excited.runtime.loading import load
from ase_excited.training.checkpoint import Checkpoint, Progress
from ase_excited.training.fit import Fit, Stretch
from ase_excited.training.problem import prepare
from ase_excited.training.saving import save_model
from ase_excited.training.settings import Settings
from ase_excited.training.sign_search import search_signs
from ase_excited.training.workers import Workers, start_workers

SAVING_SECONDS = 12.0  # kept back for tracing, checking and calibrating
STRETCH_SECONDS = 5.0  # between checkpoints
STRETCH_STEPS = 500


def train(
    data: Any,
    output: str | Path,
    *,
    progress: bool = True,
    began: float | None = None,
    **settings: Any,
) -> Committee:
    """Fit a committee, write it to `output` and return it.

    `data` is a `Dataset` or anything that `read_dataset` takes; its splits are kept, or else
    made. `settings` are the fields of `Settings`. `began` is the `time.monotonic()` from which
    `minutes` count, by default now. Called again after a kill, the fit resumes.
    """
    began = time.monotonic() if began is None else began
    chosen, output = checked(Settings, settings), Path(output)
    if output.is_dir() or not output.parent.is_dir():
        raise InputError(f"{output} cannot be written: name a file in a folder that exists.")
    dataset = with_splits(read_dataset(data), chosen.seed)
    problem = prepare(dataset, chosen)
    checkpoint = Checkpoint(output, problem)
    bar = tqdm(total=1, disable=not progress, bar_format="{l_bar}{bar}| {elapsed}{postfix}")
    with start_workers(problem) as workers, bar:
        budget, state = 60 * chosen.minutes, checkpoint.read()
        if state is not None:
            budget *= (1 - chosen.search_share) * (1 - state.done)
        # However short the time, a quarter of it goes to training.
        deadline = max(began + budget - SAVING_SECONDS, time.monotonic() + budget / 4)
        state = state or _start(workers, deadline, bar)
        _finish(workers, state, deadline, checkpoint, bar)
        bar.set_description("saving")
        losses = np.concatenate([fit.val_loss for fit in state.fits])
        # The first member gives the overlaps, so the best one goes first.
        network = reordered(joined([fit.network for fit in state.fits]), losses.argsort().tolist())
        history = {"steps": min(fit.steps_done for fit in state.fits), "loss_curve": state.curve}
        save_model(output, network, problem, dataset, history)
    checkpoint.path.unlink(missing_ok=True)
    return load(output)


def _start(workers: Workers, deadline: float, bar: tqdm) -> Progress:
    """Find the signs, and share untrained members out among the workers."""
    problem, settings = workers.problem, workers.problem.settings
    bar.set_description("finding signs")
    seconds = settings.search_share * (deadline - time.monotonic())
    steps = settings.steps and max(1, round(settings.search_share * settings.steps * 4))
    for done, signed in search_signs(workers, seconds, steps):
        bar.update(done * settings.search_share - bar.n)
        best = signed
    fits = []
    for worker, share in enumerate(np.array_split(range(settings.members), workers.count)):
        seed = [settings.seed, 0, worker]
        network = problem.new_network([best] * len(share), settings.widths, seed)
        fits.append(Fit(network, seed, settings.batch_size))
    return Progress(fits)


def _finish(
    workers: Workers, state: Progress, deadline: float, checkpoint: Checkpoint, bar: tqdm
) -> None:
    """Advance `state` to the end of the schedule, one checkpointed stretch at a time."""
    settings = workers.problem.settings
    bar.set_description("training")
    overhead = 0.0
    while state.done < 1:
        started = time.monotonic()
        if settings.steps is None:
            count = max(1, int((deadline - started) / (STRETCH_SECONDS + 10 * overhead)))
            seconds = max((deadline - started) / count - overhead, 0.1)
            stop = state.done + (1 - state.done) / count if count > 1 else 1.0
            stretch = Stretch(state.done, stop, seconds, None)
        else:
            steps = min(STRETCH_STEPS, settings.steps - state.fits[0].steps_done)
            stretch = Stretch(
                state.done, (state.fits[0].steps_done + steps) / settings.steps, 0, steps
            )
        state.fits, state.done = workers.advance(state.fits, stretch), stretch.stop
        train_loss = float(np.concatenate([fit.train_loss for fit in state.fits]).mean())
        val_loss = float(np.concatenate([fit.val_loss for fit in state.fits]).mean())
        state.curve.append([round(value, 5) for value in (state.done, train_loss, val_loss)])
        if state.done < 1:
            checkpoint.write(state)
        overhead = time.monotonic() - started - stretch.seconds
        bar.set_postfix_str(f"loss {train_loss:.3f}, validation {val_loss:.3f}", refresh=False)
        bar.update(settings.search_share + (1 - settings.search_share) * state.done - bar.n)
