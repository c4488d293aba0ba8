"""Training a stack of members for a stretch of the schedule."""

import time
from dataclasses import dataclass

import numpy as np
import torch

from ase_excited.core.arrays import Array
from ase_excited.core.errors import TrainingError
from ase_excited.models.stack import Stack
from ase_excited.training.growth import frames_so_far
from ase_excited.training.loss import member_losses
from ase_excited.training.muon import Optimiser
from ase_excited.training.problem import Problem
from ase_excited.training.targets import Targets

WARM_UP_STEPS = 30
OVERTIME = 3
# Where the processor has bfloat16 products, all but the end of the schedule uses them.
FAST_BFLOAT16 = torch.cpu._is_avx512_bf16_supported()
EXACT_SHARE = 0.1
VALIDATION_BATCHES = 10


@dataclass(frozen=True)
class Stretch:
    """The schedule from fraction `start` to `stop`, covered in `steps`, or else in `seconds`.

    A `trial` of signs uses all of `Problem.with_couplings` from the start, since far frames tell
    most. To reach `fewest_steps`, it may take up to `OVERTIME` times the seconds.
    """

    start: float
    stop: float
    seconds: float
    steps: int | None
    trial: bool = False
    fewest_steps: int = 1


def divergence(problem: Problem, step: int) -> TrainingError:
    return TrainingError(
        f"The fit diverged by step {step}: lower learning_rate (now {problem.learning_rate:g}), "
        "and check the data's units."
    )


class Fit:
    """A network in training. The learning rate falls linearly to zero over the schedule."""

    def __init__(self, network: Stack, seed: list[int], batch_size: int, device: str) -> None:
        self.network, self.device = network.to(device), device
        self.optimiser = Optimiser(self.network)
        self.seed, self.batch_size, self.steps_done = seed, batch_size, 0
        self.train_loss = self.val_loss = np.full(network.n_members, np.nan)

    def adopt(self, network: Stack) -> None:
        """Go on with another network of the same shapes."""
        self.network = network.to(self.device)
        self.optimiser.parameters = dict(self.network.named_parameters())

    def advance(self, problem: Problem, stretch: Stretch) -> "Fit":
        if stretch.trial:
            problem = problem.with_couplings
        began, losses = time.monotonic(), []
        random = np.random.default_rng([*self.seed, self.steps_done])
        queue = np.empty(0, int)
        done = 0.0
        while done < 1:
            remaining = 1 - stretch.start - done * (stretch.stop - stretch.start)
            few = None if stretch.trial else frames_so_far(problem, self.steps_done, 1 - remaining)
            if few is not None:
                queue = random.permutation(few)[: self.batch_size]
            elif len(queue) < self.batch_size:
                queue = random.permutation(len(problem.train))
            frames, queue = queue[: self.batch_size], queue[self.batch_size :]
            order = random.choice(problem.orders) if problem.needs_augmentation else None
            batch = problem.train.batch(frames, order, self.device)
            losses.append(self._step(problem, batch, remaining))
            if stretch.steps is None:
                spent = (time.monotonic() - began) / stretch.seconds
                done = max(min(spent, len(losses) / stretch.fewest_steps), spent / OVERTIME)
            else:
                done = len(losses) / stretch.steps
        self.train_loss = np.mean(losses[len(losses) * 3 // 4 :], 0)
        self.val_loss = self.validate(problem)
        return self

    def _step(self, problem: Problem, batch: Targets, remaining: float) -> Array:
        self.steps_done += 1
        fast = FAST_BFLOAT16 and self.device == "cpu"
        coarse = fast and remaining > EXACT_SHARE
        try:
            losses = member_losses(
                self.network, batch, problem.weights, problem.has_eigenvectors, coarse
            )
            diverged = not losses.isfinite().all()
        except torch.linalg.LinAlgError:
            diverged = True
        if diverged:
            raise divergence(problem, self.steps_done)
        losses.sum().backward()
        rate = problem.learning_rate * remaining * min(1, self.steps_done / WARM_UP_STEPS)
        self.optimiser.step(self.steps_done, rate, problem.settings.weight_decay, fast)
        return losses.detach().cpu().numpy()

    @torch.no_grad()
    def validate(self, problem: Problem) -> Array:
        size = 2 * self.batch_size
        frames = np.arange(0, len(problem.val), len(problem.val) // (VALIDATION_BATCHES * size) + 1)
        total = np.zeros(self.network.n_members)
        for part in np.array_split(frames, -(-len(frames) // size)):
            batch = problem.val.batch(part, device=self.device)
            losses = member_losses(self.network, batch, problem.weights, problem.has_eigenvectors)
            total += losses.cpu().numpy() * len(part)
        return total / len(frames)
