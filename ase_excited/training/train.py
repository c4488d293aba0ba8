"""Training a committee: from reference data to a model file, within a time limit."""

import time
from concurrent.futures import Executor
from dataclasses import replace
from pathlib import Path
from typing import Any

from ase_excited.core.errors import InputError
from ase_excited.core.provider import Provider
from ase_excited.data.reading import read_datasets
from ase_excited.data.realigning import realigned
from ase_excited.data.report import warn_of_assumptions
from ase_excited.data.splits import with_joint_splits
from ase_excited.io.atomic import require_folder
from ase_excited.io.config import checked
from ase_excited.models.serving import require_device, single_precision
from ase_excited.runtime.committee import Committee
from ase_excited.runtime.loading import load
from ase_excited.training.checkpoint import Checkpoint
from ase_excited.training.differences import differences
from ase_excited.training.fine_tuning import adopt, mapped, open_start
from ase_excited.training.kernel import fit_kernel
from ase_excited.training.levels import are_levels, level_targets, slotted
from ase_excited.training.material import gather
from ase_excited.training.problem import prepare
from ase_excited.training.saving import network_file, save_model
from ase_excited.training.schedule import run_schedule
from ase_excited.training.settings import Settings


@single_precision()
def train(
    data: Any,
    output: str | Path,
    *,
    progress: bool = True,
    began: float | None = None,
    executor: Executor | None = None,
    **settings: Any,
) -> Committee:
    """Fit a committee, write it to `output` and return it.

    `data` is a `Dataset` or anything that `read_datasets` takes; its splits are kept, or else
    made. `settings` are the fields of `Settings`. `began` is the `time.monotonic()` from which
    `minutes` count, by default now. An `executor` takes the place of local processes. Called
    again after a kill, the fit resumes.
    """
    began = time.monotonic() if began is None else began
    chosen, output = checked(Settings, settings), Path(output)
    require_folder(output)
    require_device(chosen.device)
    datasets = with_joint_splits([realigned(one) for one in read_datasets(data)], chosen.seed)
    warn_of_assumptions(datasets)
    start = baseline = None
    if levels := are_levels(datasets, chosen):
        datasets, baseline = slotted(datasets, chosen)
    elif chosen.baseline is not None:
        baseline = _provider(chosen.baseline)
    if chosen.head == "hamiltonian" and (baseline is not None or chosen.backbone == "kernel"):
        if "head" in chosen.model_fields_set:
            raise InputError("Kernels and corrections have no hamiltonian head: leave head out.")
        chosen = chosen.model_copy(update={"head": "multi_state"})
    if chosen.start_from is not None:
        start, chosen = open_start(chosen, datasets)
        datasets = [mapped(one, start) for one in datasets]
    material = learned = gather(
        datasets, chosen, None if start is None else start.arrays.get("bonds")
    )
    chosen = chosen.model_copy(update={"backbone": material.backbone})
    if levels or baseline is not None:
        targets: Any = level_targets if levels else differences
        train, val = ([targets(d, baseline) for d in p] for p in (material.train, material.val))
        learned = replace(material, train=train, val=val, states=train[0].states)

    checkpoint = None
    if material.backbone == "kernel":
        model = fit_kernel(learned, chosen, began + 45 * chosen.minutes)
    else:
        problem = prepare(learned, chosen)
        network = None if start is None else adopt(start, problem)
        checkpoint = Checkpoint(output, problem)
        network, history = run_schedule(problem, network, checkpoint, began, progress, executor)
        model = network_file(network, problem, history, start)
    if start is not None:
        model.arrays["seen"] = start.arrays["seen"]
    save_model(output, model, material, chosen, baseline)
    if checkpoint is not None:
        checkpoint.path.unlink(missing_ok=True)
    return load(output, baseline=baseline)


def _provider(baseline: Any) -> Provider:
    return baseline if hasattr(baseline, "evaluate") else load(baseline)
