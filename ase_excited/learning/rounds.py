"""What a round found, and the test of convergence."""

import json
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ConfigDict

from ase_excited.core.errors import InputError
from ase_excited.io.atomic import atomic_path
from ase_excited.learning.study import Study
from ase_excited.runtime.model_file import reporting_damage

FORMAT_VERSION = 1
SUMMARY = "round.json"
NOISE = 3  # standard errors by which populations may differ by chance


class Round(BaseModel):
    """
    calculations    so far, this round's checks included; `failures` are among them
    trained_on      frames, for training and validation
    picked          this round's new frames, by source
    trusted         the share of trajectories that stayed trusted to the end
    survival_fs     per trajectory, the time for which it did
    errors          per quantity, the MAE on fresh labels at random geometries of the trajectories
    populations     (times, S) at `time_fs`
    true_start      false if the committee had no minimum to draw Wigner conditions about
    goal            `Study.goal` at the time
    """

    model_config = ConfigDict(extra="forbid")

    format_version: int = FORMAT_VERSION
    number: int
    calculations: int
    failures: int
    reference_seconds: float
    trained_on: int
    picked: dict[str, int]
    trusted: float
    survival_fs: list[float]
    errors: dict[str, float]
    time_fs: list[float]
    populations: list[list[float]]
    true_start: bool
    goal: str

    def write(self, folder: Path) -> None:
        with atomic_path(folder / SUMMARY) as scratch:
            scratch.write_text(self.model_dump_json(), encoding="utf-8")

    @classmethod
    def read(cls, folder: Path) -> "Round":
        path = folder / SUMMARY
        with reporting_damage(path, remedy="delete it, and the round is summed up again"):
            values = json.loads(path.read_bytes())
            if values["format_version"] <= FORMAT_VERSION:
                return cls(**values)
        raise InputError(f"{path} is from a newer release: upgrade ase_excited to open it.")


def shortfalls(study: Study, rounds: list[Round]) -> list[str]:
    """Why the last of `rounds` has not converged; empty if it has."""
    last, reasons = rounds[-1], []
    if last.goal != study.goal():
        return ["the study has changed"]
    if not last.true_start:
        reasons.append("the committee has no minimum near the geometry")
    count = len(last.survival_fs)
    if last.trusted - np.sqrt(last.trusted * (1 - last.trusted) / count) < study.trusted_share:
        reasons.append(f"{last.trusted:.0%} of the trajectories stay trusted")
    for name in ("energies", "gradients"):
        if not last.errors.get(name, np.inf) <= getattr(study.thresholds, name) / 4:
            reasons.append(f"the error of the {name} is over a quarter of their threshold")
    if not rounds[1:] or rounds[-2].goal != last.goal:
        reasons.append("there are no earlier populations to compare with")
    else:
        old, new = (np.array(one.populations) for one in rounds[-2:])
        noise = NOISE * np.sqrt((old * (1 - old) + new * (1 - new)) / count)
        if (np.abs(new - old) > np.maximum(study.population_tolerance, noise)).any():
            reasons.append("the populations still change")
    return reasons
