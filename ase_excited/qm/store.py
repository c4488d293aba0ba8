"""A folder of reference results: one file per geometry, which appears whole or not at all.

`method.json` names the method. `KEY.npz` holds a geometry, its labels and the guess that it
leaves for its neighbours; `KEY.failed` holds the cause of a failure and the program's last words.
"""

import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.dataset import Dataset
from ase_excited.core.errors import InputError
from ase_excited.io.atomic import atomic_path
from ase_excited.qm.method import Job, Method
from ase_excited.runtime.model_file import reporting_damage

FORMAT_VERSION = 1
_ABOUT = ("numbers", "positions", "charge", "seconds")


def key_of(job: Job) -> str:
    """Equal for geometries that agree to the 1e-7 Å of SHARC's files."""
    grid = np.r_[job.charge, job.numbers, np.rint(job.positions * 1e7).ravel()]
    return hashlib.sha256(grid.astype("<i8").tobytes()).hexdigest()[:20]


def folder_beside(method_file: Path) -> Path:
    return method_file.expanduser().with_suffix(".labels")


class LabelStore:
    """Many processes may read and add at once."""

    def __init__(self, folder: str | Path, method: Method) -> None:
        self.folder, self.method = Path(folder).absolute(), method
        self._geometries: dict[str, Job] = {}
        self.checked: set[tuple[int, ...]] = set()  # charges and elements that the method takes
        own = json.loads(json.dumps(method.identity()))
        self._header = {"version": FORMAT_VERSION, "method": own}
        if not (path := self.folder / "method.json").exists():
            return
        with reporting_damage(path, remedy="restore it, or choose another folder"):
            stored = json.loads(path.read_bytes())
            newer = stored["version"] > FORMAT_VERSION
            changed = [
                name
                for name in own | stored["method"]
                if own.get(name) != stored["method"].get(name)
            ]
        if newer:
            raise InputError(f"{path} is from a newer release: upgrade ase_excited to open it.")
        if changed:
            raise InputError(
                f"{self.folder} holds labels of a method with another {', '.join(changed)}: "
                "restore the settings in its method.json, or move the folder away."
            )

    def create(self) -> None:
        if not (path := self.folder / "method.json").exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            with atomic_path(path) as scratch:
                scratch.write_text(json.dumps(self._header, indent=1), encoding="utf-8")

    def has(self, key: str) -> bool:
        return (self.folder / f"{key}.npz").exists()

    def failure(self, key: str) -> str | None:
        """The cause, if the calculation failed."""
        path = self.folder / f"{key}.failed"
        if self.has(key) or not path.exists():
            return None
        return path.read_text(encoding="utf-8").partition("\n")[0]

    def add(self, job: Job, outcome: dict[str, Array] | str) -> None:
        """Store labels, or the text of a failure."""
        key, failed = key_of(job), isinstance(outcome, str)
        with atomic_path(self.folder / f"{key}.{'failed' if failed else 'npz'}") as scratch:
            if isinstance(outcome, str):
                rows = [
                    f"{z} {x:.8f} {y:.8f} {w:.8f}"
                    for z, (x, y, w) in zip(job.numbers, job.positions, strict=True)
                ]
                scratch.write_text("\n".join([outcome, "", *rows, ""]), encoding="utf-8")
            else:
                about = {"numbers": job.numbers, "positions": job.positions}
                np.savez_compressed(
                    scratch, allow_pickle=False, charge=job.charge, **about, **outcome
                )

    def geometries(self) -> dict[str, Job]:
        """Every labelled geometry, by key."""
        names = os.listdir(self.folder) if self.folder.is_dir() else []  # noqa: PTH208, far faster
        for key in sorted(name[:-4] for name in names if name.endswith(".npz") and name[0] != "."):
            if key not in self._geometries:
                found = self._read(key)
                self._geometries[key] = Job(
                    found["numbers"], found["positions"], int(found["charge"]), {}
                )
        return self._geometries

    def guess(self, key: str) -> dict[str, Array]:
        return {name.removeprefix("guess."): v for name, v in self._read(key, guess=True).items()}

    def seconds(self, keys: Iterable[str]) -> float:
        """The CPU time that the labels among `keys` took."""
        return float(sum(self._read(key)["seconds"] for key in keys if self.has(key)))

    def datasets(self, keys: Iterable[str]) -> list[Dataset]:
        """The labels among `keys`, in their order, with one data set per list of elements."""
        molecules: dict[object, list[dict[str, Array]]] = {}
        for found in map(self._read, filter(self.has, keys)):
            molecules.setdefault((*found["numbers"], int(found["charge"])), []).append(found)
        datasets = []
        for frames in molecules.values():
            stacked = {name: np.array([frame[name] for frame in frames]) for name in frames[0]}
            numbers, positions, charges, _ = (stacked.pop(name) for name in _ABOUT)
            datasets.append(self.method.dataset(numbers[0], positions, int(charges[0]), stacked))
            datasets[-1].provenance["method"] = self._header["method"]
        return datasets

    def _read(self, key: str, guess: bool = False) -> dict[str, Array]:
        path = self.folder / f"{key}.npz"
        with (
            reporting_damage(path, remedy="delete it, and it is computed again"),
            path.open("rb") as file,
            np.load(file) as archive,
        ):
            return {name: archive[name] for name in archive if name.startswith("guess.") == guess}
