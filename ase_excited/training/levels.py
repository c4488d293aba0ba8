"""What a fit to one-electron levels adds: its slots, its window and its differences."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.dataset import Dataset
from ase_excited.core.errors import InputError
from ase_excited.core.levels import SUPPLIED, Orbitals, in_slots, widest_slots
from ase_excited.core.properties import Properties
from ase_excited.core.provider import Provider, Request
from ase_excited.runtime.levels import LevelCommittee, SuppliedLevels
from ase_excited.runtime.loading import load
from ase_excited.training.comparison import predictions
from ase_excited.training.material import training_frames
from ase_excited.training.settings import Settings
from ase_excited.training.targets import WINDOW_MARGIN

MAX_LEVELS = 64
_OWN_SETTINGS = ("window", "occupied_levels", "empty_levels")


def are_levels(datasets: Sequence[Dataset], settings: Settings) -> bool:
    kinds = {isinstance(data.states, Orbitals) for data in datasets}
    if len(kinds) > 1:
        raise InputError("The data hold both states and levels: train a model for each.")
    asked = [name for name in _OWN_SETTINGS if getattr(settings, name) is not None]
    if kinds == {False} and (asked or settings.baseline == SUPPLIED):
        raise InputError(
            f"{(asked or ['A supplied baseline'])[0]} is for one-electron levels, but the data "
            "hold states: name the levels with --key levels=NAME."
        )
    return kinds.pop()


def slotted(
    datasets: Sequence[Dataset], settings: Settings
) -> tuple[list[Dataset], Provider | None]:
    """All in the slots that the training frames fill within the window; and the baseline."""
    model = None if settings.baseline in (None, SUPPLIED) else _learned(settings.baseline)
    if settings.start_from is None:
        train = training_frames([data.part("train") for data in datasets], settings)
        orbitals = _slots(train, settings, model)
    elif not isinstance(orbitals := load(settings.start_from).states, Orbitals):  # type: ignore[assignment]
        raise InputError(f"{settings.start_from} serves states, but the data hold levels.")
    datasets = [in_slots(data, orbitals) for data in datasets]
    return datasets, SuppliedLevels(orbitals) if settings.baseline == SUPPLIED else model


def _learned(baseline: Any) -> LevelCommittee:
    model = load(baseline) if not hasattr(baseline, "evaluate") else baseline
    if not isinstance(model, LevelCommittee) or not model.sources:
        raise InputError(f"The baseline of levels is a model file of levels, or {SUPPLIED!r}.")
    if hasattr(model.parts[0], "baseline"):
        raise InputError("The baseline is a correction itself: give the model that it corrects.")
    return model


def _slots(train: list[Dataset], settings: Settings, model: LevelCommittee | None) -> Orbitals:
    limits = [widest_slots(train), *([model.states] if model else [])]
    occupied, empty = min(one.occupied for one in limits), min(one.empty for one in limits)
    occupied = min(occupied, settings.occupied_levels or occupied)
    empty = empty if settings.empty_levels is None else min(empty, settings.empty_levels)
    widest = Orbitals(occupied, empty, settings.window)
    train = [in_slots(data, widest) for data in train if len(data)]
    levels = np.concatenate([data.labels.energies for data in train])
    electrons = np.concatenate([[d.numbers.sum() - (d.charge or 0)] * len(d) for d in train])
    known = np.isfinite(levels) & ~widest.below_window(levels)
    if settings.baseline is not None:
        baseline = model or SuppliedLevels(widest)
        known &= np.isfinite(np.concatenate([_baseline_levels(d, baseline) for d in train]))
    used = known.any(0)
    first, last = int(used.argmax()), len(used) - int(used[::-1].argmax())
    orbitals = Orbitals(occupied - first, last - occupied, settings.window)
    if len(orbitals) > MAX_LEVELS:
        raise InputError(
            f"The data hold {orbitals}, over the limit of {MAX_LEVELS} levels: keep fewer with "
            "--window, --occupied-levels or --empty-levels."
        )
    cut_short = (widest.existing(electrons) & np.isnan(levels))[:, first]
    if settings.window is None and settings.baseline is None and cut_short.any():
        raise InputError(
            f"Only some molecules list {orbitals[0]}. Give the --window, in eV, down to which all "
            "lists are complete, or the --occupied-levels that all have."
        )
    return orbitals


def _baseline_levels(data: Dataset, baseline: Provider) -> Array:
    """In the slots of `data`."""
    assert isinstance(data.states, Orbitals) and isinstance(baseline.states, Orbitals)
    levels = [answer.mean.energies for _, answer in predictions(baseline, data, Request())]
    return data.states.filled(np.concatenate(levels), baseline.states.occupied)


def level_targets(data: Dataset, baseline: Provider | None) -> Dataset:
    """What the network learns: the levels less the baseline's, or else the levels themselves.

    Those far below the window, and those that a list leaves out there, stand at `WINDOW_MARGIN`
    under it, where the loss takes them to mean "at most".
    """
    orbitals, levels = data.states, data.labels.energies
    assert isinstance(orbitals, Orbitals)
    if baseline is not None:
        levels = levels - _baseline_levels(data, baseline)
        orbitals = Orbitals(orbitals.occupied, orbitals.empty)
    elif orbitals.window is not None:
        left_out = np.isfinite(levels).cumsum(1) == 0
        left_out &= orbitals.existing(data.numbers.sum() - (data.charge or 0))
        deep = orbitals.below_window(np.where(left_out, -np.inf, levels + WINDOW_MARGIN))
        levels = np.where(deep, orbitals.window - WINDOW_MARGIN, levels)
    return replace(data, labels=Properties(orbitals, levels))
