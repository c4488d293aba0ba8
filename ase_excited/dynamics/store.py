"""A run's folder: `run.json`, `initial.npz`, and one file per segment under `segments/`.

A segment's file holds its records and the swarm at its end, and appears whole or not at all.
So whenever a run is killed, what is there is a shorter run that can go on.
"""

import json
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Self

import numpy as np
from ase import Atoms
from pydantic import BaseModel, ConfigDict, Field, model_validator

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError, newer_format
from ase_excited.core.states import States
from ase_excited.dynamics.segment import Segment
from ase_excited.dynamics.settings import Settings
from ase_excited.dynamics.swarm import Swarm, named_under
from ase_excited.io.atomic import atomic_path
from ase_excited.io.config import checked
from ase_excited.sampling.molecule import MAX_SAMPLES

FORMAT_VERSION = 1
MANIFEST = "run.json"
MAX_STEPS = 10**9
_SEGMENT_NAME = re.compile(r"(\d+)_(\d+)-(\d+)\.npz")


class Manifest(BaseModel):
    """What `run.json` holds.

    batches         the first trajectory of each batch, and last the number of trajectories
    start_digest    of what the initial conditions were made from
    first_energies  of trajectory 0 at step 0, by which the model is recognised
    """

    model_config = ConfigDict(extra="forbid")

    format_version: int = FORMAT_VERSION
    model: str
    n_members: int = Field(ge=1)
    states: list[int]
    numbers: list[Annotated[int, Field(ge=1, le=118)]]
    masses: list[float]
    charge: int | None
    settings: Settings
    steps: int = Field(ge=1, le=MAX_STEPS)
    batches: list[Annotated[int, Field(ge=0, le=MAX_SAMPLES)]] = Field(min_length=2)
    start_digest: str
    first_energies: list[float]

    @model_validator(mode="after")
    def _agrees_with_itself(self) -> Self:
        if len(self.numbers) != len(self.masses) or sum(self.states) != len(self.first_energies):
            raise ValueError("its atoms or states are damaged; restore it")
        if self.batches != sorted({0, *self.batches}):
            raise ValueError("its batches are damaged; restore it")
        return self


@dataclass(frozen=True, order=True)
class SegmentFile:
    """Steps `first` to `last` of the batch whose first trajectory is `batch`."""

    batch: int
    first: int
    last: int
    path: Path

    def read(self, *groups: str) -> dict[str, Array]:
        """The arrays whose names begin with one of `groups`, such as "hops." or "records.state"."""
        return read_arrays(self.path, groups)

    def swarm(self) -> Swarm:
        return Swarm.from_arrays(self.last, named_under("swarm", self.read("swarm.")))


class Run:
    """A stored ensemble, as it was when it was opened."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.manifest = _read_manifest(self.folder)
        self.settings, self.states = self.manifest.settings, States(self.manifest.states)
        self.n_trajectories = self.manifest.batches[-1]

    def molecule(self) -> Atoms:
        """The elements, masses and charge; the positions are zero."""
        info = {} if self.manifest.charge is None else {"charge": self.manifest.charge}
        return Atoms(self.manifest.numbers, masses=self.manifest.masses, info=info)

    def initial_conditions(self) -> dict[str, Array]:
        """The "positions" and "velocities", (F, N, 3), and "state", (F,), of step 0."""
        stored = read_arrays(self.folder / "initial.npz", ("positions", "velocities", "state"))
        return {name: values[: self.n_trajectories] for name, values in stored.items()}

    @cached_property
    def segments(self) -> dict[int, list[SegmentFile]]:
        """Per batch, in order of time."""
        files: dict[int, list[SegmentFile]] = {first: [] for first in self.manifest.batches[:-1]}
        for path in sorted((self.folder / "segments").glob("*.npz")):
            if not (name := _SEGMENT_NAME.fullmatch(path.name)):
                continue
            batch, first, last = map(int, name.groups())
            earlier = files.get(batch)
            if earlier is None or first != (earlier[-1].last + 1 if earlier else 0):
                raise InputError(
                    f"{path} does not follow on from the files before it: restore those, or "
                    "delete it and run the same command again."
                )
            earlier.append(SegmentFile(batch, first, last, path))
        return files

    @cached_property
    def last_step(self) -> int:
        """The last step that all trajectories have reached or ended before; -1 if none."""
        reached = [self.manifest.steps]
        for files in self.segments.values():
            if not files:
                return -1
            if len(files[-1].read("swarm.index")["swarm.index"]):
                reached.append(files[-1].last)
        return min(reached)

    @property
    def complete(self) -> bool:
        return self.last_step == self.manifest.steps

    def files(self) -> Iterator[SegmentFile]:
        """Every segment that begins by `last_step`."""
        for files in self.segments.values():
            yield from (file for file in files if file.first <= self.last_step)

    def events(self, kind: str) -> dict[str, Array]:
        """The "hops" or "endings" (see `Segment`) up to `last_step`, by trajectory and step."""
        self.require_started()
        parts = [named_under(kind, file.read(f"{kind}.")) for file in self.files()]
        table = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        order = np.lexsort((table["step"], table["trajectory"]))
        order = order[table["step"][order] <= self.last_step]
        return {name: values[order] for name, values in table.items()}

    def require_started(self) -> None:
        if self.last_step < 0:
            raise InputError(
                f"Some trajectories in {self.folder} have not started: run the same command "
                "again to finish them."
            )


def write_run(folder: Path, manifest: Manifest, initial: dict[str, Array]) -> Run:
    """Start a run, or widen one. The manifest comes last and makes the change count."""
    (folder / "segments").mkdir(exist_ok=True)
    write_arrays(folder / "initial.npz", initial)
    with atomic_path(folder / MANIFEST) as scratch:
        scratch.write_text(manifest.model_dump_json(indent=1), encoding="utf-8")
    return Run(folder)


def write_segment(folder: Path, batch: int, segment: Segment) -> None:
    groups = {"records": segment.records, "hops": segment.hops, "endings": segment.endings}
    arrays = {
        f"{group}.{name}": values
        for group, table in (groups | {"swarm": segment.swarm.arrays()}).items()
        for name, values in table.items()
    }
    name = f"{batch:06d}_{segment.records['step'][0]:010d}-{segment.swarm.step:010d}.npz"
    write_arrays(folder / "segments" / name, arrays)


def read_arrays(path: Path, prefixes: tuple[str, ...]) -> dict[str, Array]:
    try:
        with path.open("rb") as file, np.load(file) as archive:
            return {name: archive[name] for name in archive if name.startswith(prefixes)}
    except (zipfile.BadZipFile, ValueError, EOFError):
        raise InputError(
            f"{path} is damaged: restore it or, if it is a segment, delete it and run the same "
            "command again."
        ) from None


def write_arrays(path: Path, arrays: dict[str, Array]) -> None:
    with atomic_path(path) as scratch:
        np.savez(scratch, **arrays)  # type: ignore[arg-type]


def _read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if not path.is_file():
        raise InputError(f"{folder} is no run: it has no {MANIFEST}.")
    try:
        values = json.loads(path.read_bytes())
        version = int(values["format_version"])
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged: restore it, or start a new run.") from None
    if version > FORMAT_VERSION:
        raise InputError(newer_format(path, "run", version, FORMAT_VERSION))
    return checked(Manifest, values, f"{path}: ")
