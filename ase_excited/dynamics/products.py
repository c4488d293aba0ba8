"""Branching ratios: the last geometry of each trajectory, sorted by bonds, angles and dihedrals."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.dynamics.analysis import wilson_interval
from ase_excited.dynamics.store import Run
from ase_excited.sampling.coordinates import measure

OTHER = "other"
_NAME = re.compile(r"[^\W\d_][\w+-]*")
_CONDITION = re.compile(r"(\d+(?:-\d+){1,3})([<>])(\d+\.?\d*|\.\d+)")


@dataclass(eq=False)
class Branching:
    """P products at `time_fs`, the last being `OTHER`.

    product      (F,) each trajectory's, as an index into `names`
    counts       (P,) over all trajectories
    ended_early  (P,) how many of those were judged by their last geometry before the end
    """

    time_fs: float
    names: list[str]
    product: Array
    counts: Array
    ended_early: Array

    @property
    def shares(self) -> Array:
        return self.counts / len(self.product)

    @property
    def intervals(self) -> tuple[Array, Array]:
        """The ends of the 95% intervals of `shares`."""
        return wilson_interval(self.shares, len(self.product))


def branching(run: Run, products: Mapping[str, str]) -> Branching:
    """Give each trajectory the first of `products` whose conditions its last geometry meets.

    Conditions read "0-1 > 2.5 and 2-0-1-4 < 90": atoms count from 0, bonds are in Å, angles in
    degrees, and a dihedral counts by its size, from 0 to 180.
    """
    if not run.complete:
        raise InputError(f"{run.folder} is unfinished and has no products yet: resume it first.")
    endings = run.events("endings")
    positions = np.empty((run.n_trajectories, len(run.manifest.numbers), 3))
    positions[endings["trajectory"]] = endings["positions"]
    for files in run.segments.values():
        swarm = files[-1].swarm()
        positions[swarm.index] = swarm.positions
    matches = [_meets(name, conditions, positions) for name, conditions in products.items()]
    product = np.argmax([*matches, np.ones(len(positions), bool)], 0)
    counts, early = (
        np.bincount(part, minlength=len(products) + 1)
        for part in (product, product[endings["trajectory"]])
    )
    time_fs = run.last_step * run.settings.timestep_fs
    return Branching(time_fs, [*products, OTHER], product, counts, early)


def _meets(name: str, conditions: str, positions: Array) -> Array:
    if not _NAME.fullmatch(name) or name == OTHER:
        raise InputError(f"{name!r} cannot name a product: use one word, other than {OTHER!r}.")
    met = np.ones(len(positions), bool)
    for condition in conditions.lower().split("and"):
        parts = _CONDITION.fullmatch(re.sub(r"\s*([-<>])\s*", r"\1", condition.strip()))
        if not parts:
            raise InputError(
                f"{condition.strip()!r} is no condition: write atoms, < or > and a value, as in "
                "'0-1 > 2.5 and 2-0-1-4 < 90'."
            )
        values = np.abs(measure(positions, [int(atom) for atom in parts[1].split("-")]))
        met &= values < float(parts[3]) if parts[2] == "<" else values > float(parts[3])
    return met
