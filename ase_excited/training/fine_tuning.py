"""Starting a fit from a trained model."""

import warnings
from collections.abc import Sequence

import numpy as np
import torch

from ase_excited.core.dataset import Dataset
from ase_excited.core.errors import InputError
from ase_excited.data.report import DataWarning
from ase_excited.models.stack import Stack
from ase_excited.models.storage import build_network
from ase_excited.runtime.loading import NETWORKS, is_model_file, load, locate
from ase_excited.runtime.members import require_molecule
from ase_excited.runtime.model_file import ModelFile, read_model_file
from ase_excited.training.coverage import in_model_order
from ase_excited.training.loss import adiabatic
from ase_excited.training.problem import Problem
from ase_excited.training.settings import Settings

INHERITED = (
    *("backbone", "head", "members", "spare_states", "widths", "max_symmetries"),
    *("features", "blocks", "radial_functions", "cutoff"),
)


def open_start(settings: Settings, datasets: Sequence[Dataset]) -> tuple[ModelFile, Settings]:
    """The model that `settings` start from, and those settings with what it fixes."""
    assert settings.start_from is not None
    path = locate(settings.start_from)
    committee = load(path)
    model = read_model_file(path) if is_model_file(path) else None
    if model is None or model.description["family"] not in NETWORKS:
        raise InputError(
            f"{path} is no network that `train` made, so it cannot be fine-tuned: give it as the "
            "baseline instead."
        )
    if ("baseline" in model.description) != (settings.baseline is not None):
        raise InputError(f"{path} and the new fit must both correct a baseline, or neither.")
    for data in datasets:
        require_molecule(committee.parts[0], data.numbers, data.charge, bool(data.pbc.any()))
        if data.states != committee.states:
            raise InputError(f"{path} serves {committee.states}, but the data have {data.states}.")
    own = Settings(**model.description["about"]["settings"]).model_dump()
    for name in settings.model_fields_set.intersection(INHERITED):
        if getattr(settings, name) != own[name]:
            raise InputError(f"{path} has {name} {own[name]}, which fine-tuning cannot change.")
    return model, settings.model_copy(update={name: own[name] for name in INHERITED})


def mapped(data: Dataset, start: ModelFile) -> Dataset:
    """`data` in the order of atoms that `start` has, if it has one."""
    if "bonds" not in start.arrays:
        return data
    kept = in_model_order(data, np.array(start.description["numbers"]), start.arrays["bonds"])
    if len(kept) < len(data):
        warnings.warn(
            f"{len(data) - len(kept)} frames are left out: with other bonds and another order of "
            "elements than the model's, their atoms cannot be mapped.",
            DataWarning,
            stacklevel=4,
        )
    return kept


def adopt(start: ModelFile, problem: Problem) -> Stack:
    """Its network with the heads that `problem` has labels for; `problem` takes its levels.

    A head without labels is dropped, as it would go stale while the layers under it change.
    """
    network = build_network(start.description | {"heads": problem.layout["heads"]}, start.arrays)
    fresh = problem.sized(network).state_dict()
    kept = {name: torch.tensor(value) for name, value in start.weights.items() if name in fresh}
    network.load_state_dict(fresh | kept)
    levels = problem.train.levels
    zero = 0 if problem.layout["intensive"] else start.arrays["levels"].min()
    levels.copy_(torch.tensor(start.arrays["levels"] - zero))
    # New labels may have another total energy. SchNet and PaiNN get theirs per element.
    if problem.generators:
        sample = problem.train.batch(np.arange(0, len(problem.train), len(problem.train) // 32 + 1))
        with torch.no_grad():
            found = adiabatic(network, sample, {"energies"}, problem.has_eigenvectors)["energies"]
        errors = sample.labels["energies"] - found.mean(0)
        # One far frame would shift a mean by more than a short fit can undo.
        levels += errors[sample.known["energies"]].median().nan_to_num()
    problem.val.levels.copy_(levels)
    return network
