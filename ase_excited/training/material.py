"""The frames that a fit learns from and is validated on, checked, and the backbone they suit."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.dataset import Dataset
from ase_excited.core.errors import InputError
from ase_excited.core.geometry import screen
from ase_excited.core.levels import Orbitals
from ase_excited.core.neighbours import DENSE_ATOMS
from ase_excited.core.states import States
from ase_excited.data.merging import system_of
from ase_excited.training.coverage import commonest_bonds, in_model_order
from ase_excited.training.settings import Settings

MIN_FRAMES = 10
LARGE_MOLECULE = 30  # atoms; past it, distances between all pairs generalise poorly
MOLECULAR = ("descriptors", "kernel")


@dataclass(eq=False)
class Material:
    """One data set per system in each list, none of them empty.

    A backbone for one molecule has `bonds`, a mask over the pairs of atoms. Each frame's atoms are
    then in the order that serving maps them to.
    """

    train: list[Dataset]
    val: list[Dataset]
    backbone: str
    states: States
    charge: int | None
    bonds: Array | None


def gather(datasets: Sequence[Dataset], settings: Settings, bonds: Array | None = None) -> Material:
    """`datasets` must be split. Their test frames are not looked at.

    With a trained model's `bonds`, their atoms are in its order already.
    """
    train, val = ([data.part(name) for data in datasets] for name in ("train", "val"))
    train = training_frames(train, settings)
    train, val = ([data for data in part if len(data)] for part in (train, val))
    counts = [sum(map(len, part)) for part in (train, val)]
    if counts[0] < MIN_FRAMES or not counts[1]:
        raise InputError(
            f"There are {counts[0]} training and {counts[1]} validation frames, but a fit needs "
            f"at least {MIN_FRAMES} and 1: add data."
        )
    first = train[0]
    for other in datasets:
        if other.states != first.states or (other.charge or 0) != (first.charge or 0):
            raise InputError(
                f"One model has one charge and one set of states, but the data hold "
                f"{system_of(first)} with {first.states} and {system_of(other)} with "
                f"{other.states}: train a model for each, or choose states with --states."
            )
    _require_usable("training", train)
    _require_usable("validation", val, every_state=not isinstance(first.states, Orbitals))
    charge = next((data.charge for data in datasets if data.charge is not None), None)
    backbone = _backbone(datasets, settings.backbone)
    if backbone in MOLECULAR and bonds is None:
        bonds = commonest_bonds(first)
        train, val = ([in_model_order(part[0], first.numbers, bonds)] for part in (train, val))
    return Material(train, val, backbone, first.states, charge, bonds)


def training_frames(datasets: list[Dataset], settings: Settings) -> list[Dataset]:
    """A random choice of `settings.frames`, which a larger count contains."""
    if settings.frames is None:
        return datasets
    sizes = [len(data) for data in datasets]
    ranks = np.random.default_rng(settings.seed).permutation(sum(sizes))
    chosen = np.split(ranks < settings.frames, np.cumsum(sizes)[:-1])
    return [data.select(mask) for data, mask in zip(datasets, chosen, strict=True)]


def _require_usable(part: str, datasets: list[Dataset], every_state: bool = True) -> None:
    for data in datasets:
        for frame, cause in screen(data.positions)[2].items():
            raise InputError(f"In {part} frame {frame}, {cause}: remove that frame.")
    energies = np.concatenate([data.labels.energies for data in datasets])
    for label, known in zip(datasets[0].states, np.isfinite(energies).any(0), strict=True):
        if every_state and not known:
            raise InputError(
                f"No {part} frame has an energy for {label}: keep fewer states with --states."
            )


def _backbone(datasets: Sequence[Dataset], wanted: str) -> str:
    obstacle = None
    if isinstance(datasets[0].states, Orbitals):
        obstacle = "one-electron levels"
    elif datasets[1:]:
        obstacle = f"{len(datasets)} different systems"
    elif datasets[0].pbc.any():
        obstacle = "a periodic cell"
    elif not 2 <= len(datasets[0].numbers) <= DENSE_ATOMS:
        obstacle = f"{len(datasets[0].numbers)} atoms"
    if wanted == "auto":
        large = len(datasets[0].numbers) > LARGE_MOLECULE and find_spec("schnetpack")
        return "painn" if obstacle or large else "descriptors"
    if obstacle and wanted in MOLECULAR:
        raise InputError(
            f"The backbone {wanted} takes the states of one molecule of 2 to {DENSE_ATOMS} atoms, "
            f"but the data hold {obstacle}: choose painn or schnet."
        )
    return wanted
