"""The state of an unfinished fit, kept beside the model so that the same command resumes it."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch

from ase_excited.io.atomic import atomic_path
from ase_excited.models.storage import restore_network
from ase_excited.runtime.model_file import reporting_damage
from ase_excited.training.fit import Fit
from ase_excited.training.problem import Problem

VERSION = 1


@dataclass
class Progress:
    """`done` is the share of the schedule; `curve` has steps, training and validation loss."""

    fits: list[Fit]
    done: float = 0.0
    curve: list[list[float]] = field(default_factory=list)


class Checkpoint:
    """Its name holds a digest of the data and settings, so another job's is never picked up."""

    def __init__(self, output: Path, problem: Problem) -> None:
        digest = hashlib.sha256(json.dumps([VERSION, problem.settings.recorded()]).encode())
        for targets in (problem.train, problem.val):
            for values in (targets.positions, targets.levels, *targets.labels.values()):
                digest.update(np.asarray(values).tobytes())
        self.path = output.with_name(f"{output.name}.{digest.hexdigest()[:12]}.checkpoint")
        self.problem = problem

    def write(self, progress: Progress) -> None:
        arrays: dict[str, np.ndarray] = {}
        fits = []
        for index, fit in enumerate(progress.fits):
            moments = {name: value.cpu().numpy() for name, value in fit.optimiser.state.items()}
            for part, values in (("network", fit.network.arrays()), ("moments", moments)):
                arrays |= {f"{index}/{part}/{name}": value for name, value in values.items()}
            fits.append(fit.network.described() | {"seed": fit.seed, "steps": fit.steps_done})
        header = {"version": VERSION, "done": progress.done, "curve": progress.curve, "fits": fits}
        with atomic_path(self.path) as scratch, scratch.open("wb") as file:
            np.savez(file, header=json.dumps(header), allow_pickle=False, **arrays)

    def read(self) -> Progress | None:
        if not self.path.exists():
            return None
        with (
            reporting_damage(self.path, remedy="delete it to start afresh"),
            np.load(self.path) as stored,
        ):

            def part(prefix: str) -> dict[str, np.ndarray]:
                return {k.removeprefix(prefix): stored[k] for k in stored if k.startswith(prefix)}

            header = json.loads(stored["header"].item())
            fits = []
            for index, described in enumerate(header["fits"]):
                weights = part(f"{index}/network/")
                network = restore_network(described, self.problem.arrays, weights)
                fit = Fit(
                    network,
                    described["seed"],
                    self.problem.batch_size,
                    self.problem.settings.device,
                )
                fit.steps_done = described["steps"]
                for name, value in part(f"{index}/moments/").items():
                    fit.optimiser.state[name].copy_(torch.tensor(value))
                fits.append(fit)
            return Progress(fits, header["done"], header["curve"])
