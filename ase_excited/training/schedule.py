"""Taking a network's members through the search for signs and the learning-rate schedule."""

import time
from concurrent.futures import Executor
from itertools import cycle
from typing import Any, cast

import numpy as np
import torch
from tqdm import tqdm

from ase_excited.models.network import Network
from ase_excited.models.stack import Stack, gathered
from ase_excited.training.checkpoint import Checkpoint, Progress
from ase_excited.training.fit import Fit, Stretch, divergence
from ase_excited.training.growth import grows
from ase_excited.training.problem import Problem
from ase_excited.training.sign_search import Signed, search_signs
from ase_excited.training.workers import Workers, start_workers

# Kept back for tracing, checking and calibrating.
SAVING_SECONDS = {"descriptors": 10.0, "schnet": 25.0, "painn": 40.0}
STRETCH_SECONDS = 5.0  # between checkpoints
STRETCH_STEPS = 250
DIVERGED = 2  # times the validation loss at the start
REVIEW_SHARE = 0.6  # of the schedule, when members are compared
STRAGGLING = 1.8  # times the best member's loss
SHAKE = 0.3  # of each weight of a copied member, so that it parts from its model
LAST_SHARE = 0.15  # of the effort so far, to let the learning rate fall after an early stop


def run_schedule(
    problem: Problem,
    start: Stack | None,
    checkpoint: Checkpoint,
    began: float,
    progress: bool,
    executor: Executor | None,
) -> tuple[Stack, dict[str, Any]]:
    """The trained members, the best first because it gives the overlaps, and their history."""
    settings = problem.settings
    bar = tqdm(total=1, disable=not progress, bar_format="{l_bar}{bar}| {elapsed}{postfix}")
    with start_workers(problem, executor) as workers, bar:
        budget, state = 60 * settings.minutes, checkpoint.read()
        saving = SAVING_SECONDS[problem.layout["family"]]
        if state is not None:
            budget = saving + (budget - saving) * (1 - settings.search_share) * (1 - state.done)
        # However short the time, a quarter of it goes to training.
        deadline = max(began + budget - saving, time.monotonic() + budget / 4)
        state = state or _begin(workers, start, deadline, bar)
        _finish(workers, state, deadline, checkpoint, bar)
        bar.set_description("saving")
    members = [(fit.network.cpu(), k) for fit in state.fits for k in range(fit.network.n_members)]
    losses = np.concatenate([fit.val_loss for fit in state.fits])
    if not losses.max() < DIVERGED * state.curve[0][2]:
        checkpoint.path.unlink(missing_ok=True)
        raise divergence(problem, state.fits[0].steps_done)
    history = {"steps": min(fit.steps_done for fit in state.fits), "loss_curve": state.curve}
    return gathered([members[k] for k in losses.argsort()]), history


def _begin(workers: Workers, start: Stack | None, deadline: float, bar: tqdm) -> Progress:
    """Find the signs, and share the members out among the workers."""
    problem, settings = workers.problem, workers.problem.settings
    contenders: list[Signed] = [()]
    if start is None and problem.generators:
        bar.set_description("finding signs")
        seconds = settings.search_share * (deadline - time.monotonic())
        for done, contenders in search_signs(workers, seconds, settings.steps):  # noqa: B007
            bar.update(done * settings.search_share - bar.n)
    fits = []
    for worker, share in enumerate(np.array_split(range(settings.members), workers.count)):
        seed = [settings.seed, 0, worker]
        if start is None:
            racing = len(contenders) if grows(problem) else 1
            network = problem.new_network([contenders[k % racing] for k in share], seed)
        else:
            network = gathered([(start, k) for k in share])
        fits.append(Fit(network, seed, problem.batch_size, settings.device))
    first = round(float(fits[0].validate(problem).mean()), 5)
    return Progress(fits, curve=[[0, first, first]])


def _finish(
    workers: Workers, state: Progress, deadline: float, checkpoint: Checkpoint, bar: tqdm
) -> None:
    """Advance `state` to the end of the schedule, one checkpointed stretch at a time."""
    settings = workers.problem.settings
    bar.set_description("training")
    began, overhead = time.monotonic(), 0.0
    while state.done < 1:
        started, steps_done = time.monotonic(), state.fits[0].steps_done
        if _has_stalled(state, settings.patience):
            steps = settings.steps and max(1, round(LAST_SHARE * steps_done))
            seconds = min(LAST_SHARE * (started - began), deadline - started)
            stretch = Stretch(state.done, 1.0, max(seconds, 0.1), steps)
        elif settings.steps is None:
            count = max(1, int((deadline - started) / (STRETCH_SECONDS + 20 * overhead)))
            seconds = max((deadline - started) / count - overhead, 0.1)
            stop = state.done + (1 - state.done) / count if count > 1 else 1.0
            stretch = Stretch(state.done, stop, seconds, None)
        else:
            steps = min(STRETCH_STEPS, -(-settings.steps // 10), settings.steps - steps_done)
            stretch = Stretch(state.done, (steps_done + steps) / settings.steps, 0, steps)
        state.fits, state.done = workers.advance(state.fits, stretch), stretch.stop
        if grows(workers.problem) and stretch.start < REVIEW_SHARE <= stretch.stop < 1:
            _replace_stragglers(state.fits)
        train_loss = float(np.concatenate([fit.train_loss for fit in state.fits]).mean())
        val_loss = float(np.concatenate([fit.val_loss for fit in state.fits]).mean())
        state.curve.append([state.fits[0].steps_done, round(train_loss, 5), round(val_loss, 5)])
        if state.done < 1:
            checkpoint.write(state)
        overhead = time.monotonic() - started - stretch.seconds
        bar.set_postfix_str(f"loss {train_loss:.3f}, validation {val_loss:.3f}", refresh=False)
        bar.update(settings.search_share + (1 - settings.search_share) * state.done - bar.n)


@torch.no_grad()
def _replace_stragglers(fits: list[Fit]) -> None:
    """Wrong signs or a wrong order of states never mend, so such members restart from others."""
    members = [(fit.network, k) for fit in fits for k in range(fit.network.n_members)]
    losses = np.concatenate([fit.train_loss for fit in fits])
    signs = [cast(Network, network).architecture.generators[k] for network, k in members]
    alike = np.array([[one == other for other in signs] for one in signs])
    sound = losses <= STRAGGLING * losses.min()
    means = [losses[row & sound].mean() if (row & sound).any() else np.inf for row in alike]
    sound &= alike[np.argmin(means)]
    models = cycle([members[k] for k in losses.argsort() if sound[k]])
    random = torch.Generator().manual_seed(fits[0].steps_done)
    ends = np.cumsum([fit.network.n_members for fit in fits])
    for fit, kept in zip(fits, np.split(sound, ends[:-1]), strict=True):
        picks = [(fit.network, k) if keep else next(models) for k, keep in enumerate(kept)]
        fit.adopt(gathered(picks))
        for parameter in fit.network.parameters():
            noise = torch.randn(parameter[~kept].shape, generator=random).to(parameter.device)
            parameter[~kept] *= 1 + SHAKE * noise


def _has_stalled(state: Progress, patience: int | None) -> bool:
    """Whether the best validation loss is `patience` checks ago."""
    losses = [loss for *_, loss in state.curve[1:]]
    return bool(patience and losses and len(losses) - 1 - np.argmin(losses) >= patience)
