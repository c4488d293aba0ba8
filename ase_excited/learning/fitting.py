"""A round's committee: fine-tuned from the last, and now and then also fitted afresh."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ase_excited.core.dataset import Dataset
from ase_excited.learning.study import Study
from ase_excited.runtime.loading import load
from ase_excited.runtime.model_file import read_model_file, write_model_file
from ase_excited.training.train import train

MODEL = "model.aex"
# A fine-tuning takes more steps with more data, and where the new labels were dear.
LEAST_STEPS, STEPS_PER_LABEL, STEPS_PER_REFERENCE_SECOND, MOST_STEPS = 400, 2, 2, 20_000
FRESH_EFFORT = 2  # times as many
DEFAULTS = {"widths": (96, 96, 96), "batch_size": 24}
WARM_LEARNING_RATE = 0.015


def fit_round(
    study: Study,
    data: Dataset,
    folder: Path,
    last: Path | None,
    label_seconds: float,
    pool: Mapping[str, Any],
) -> None:
    """Write `MODEL` into `folder`. `last` is the previous round's; `pool` has the workers.

    Early data can mislead the search for signs, and fine-tuning cannot undo that. So whenever the
    data have doubled, a fresh fit competes on the validation frames. So it does in the second
    round, as the first scales its inputs to a set that is far narrower than any trajectory.
    """
    size = len(data.part("train"))
    steps = max(LEAST_STEPS + STEPS_PER_LABEL * size, STEPS_PER_REFERENCE_SECOND * label_seconds)
    steps = min(round(steps), MOST_STEPS)
    fresh_size = 0 if last is None else load(last).parts[0].about["fresh_fit_frames"]
    plans: dict[str, tuple[int, dict[str, Any]]] = {}
    if last is not None:
        plans["warm.aex"] = steps, {"start_from": last, "learning_rate": WARM_LEARNING_RATE}
    if size >= 2 * fresh_size:
        plans["fresh.aex"], fresh_size = (FRESH_EFFORT * steps, {}), size
    for name, (effort, own) in plans.items():
        if not (folder / name).exists():
            settings: dict[str, Any] = DEFAULTS | own
            settings |= {} if "minutes" in study.training else {"steps": effort}
            settings |= study.training | {"seed": study.seed + size}
            train(data, folder / name, progress=False, **pool, **settings)
    fits = [read_model_file(folder / name) for name in plans]
    best = min(fits, key=lambda fit: fit.description["about"]["loss_curve"][-1][2])
    limits = study.thresholds.model_dump()
    best.description["thresholds"] = {name: limits[name] for name in best.description["thresholds"]}
    best.description["about"]["fresh_fit_frames"] = 0 if last is None else fresh_size
    write_model_file(folder / MODEL, best)
    for name in plans:
        (folder / name).unlink()
