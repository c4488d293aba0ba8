"""The adaptive loop: label, fit, run trajectories, check, and pick what to label next.

Each step leaves a file in its round's folder and is skipped if that is there, so a loop that was
killed goes on where it stood.
"""

import os
import shutil
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms

from ase_excited.core.arrays import Array
from ase_excited.core.dataset import Dataset
from ase_excited.core.errors import InputError
from ase_excited.data.merging import merge
from ase_excited.data.reading import read_dataset
from ase_excited.data.splits import TRAIN, VAL
from ase_excited.dynamics.analysis import analyze
from ase_excited.dynamics.ensemble import run_ensemble
from ase_excited.dynamics.settings import Settings as DynamicsSettings
from ase_excited.dynamics.store import MANIFEST, Run, read_arrays, write_arrays
from ase_excited.io.atomic import atomic_path
from ase_excited.io.dataset_file import write_dataset_file
from ase_excited.io.locks import sole_writer
from ase_excited.learning.first_set import first_positions, rough_modes
from ase_excited.learning.fitting import MODEL, fit_round
from ase_excited.learning.picking import Picker, lenience
from ase_excited.learning.report import write_report
from ase_excited.learning.rounds import SUMMARY, Round, shortfalls
from ase_excited.learning.study import Study, open_study
from ase_excited.learning.visits import Visits, gather_visits, judge
from ase_excited.qm.labelling import require_possible, run_jobs
from ase_excited.qm.method import CalculationError, Job
from ase_excited.qm.store import LabelStore, key_of
from ase_excited.runtime.committee import Committee
from ase_excited.runtime.loading import load
from ase_excited.sampling.files import gather_geometries, start_of_dynamics
from ase_excited.sampling.modes import NormalModes
from ase_excited.sampling.molecule import require_count, require_free_molecule
from ase_excited.sampling.wigner import ground_state_modes
from ase_excited.training.comparison import compare

PICKS, CHECKS = "picks.npz", "checks.npz"
GROWTH, FEWEST_PICKS = 0.25, 10  # of a round, from the calculations so far
CHECK_SHARE, FEWEST_CHECKS = 0.04, 4  # likewise
VALIDATING_ROUNDS = 2  # their checks validate a fit; earlier checks are trained on
STORED_GEOMETRIES = 6000  # of a round's trajectories, about
POPULATION_TIMES = 41


@dataclass(eq=False)
class Learned:
    """`shortfalls` says why the last of the `rounds` has not converged; it is empty if it has."""

    model: Committee
    rounds: list[Round]
    shortfalls: list[str]
    folder: Path


def learn(
    study: Mapping[str, Any] | str | os.PathLike[str],
    folder: str | Path | None = None,
    *,
    workers: int | None = None,
    executor: Executor | None = None,
    on_round: Callable[[Round], object] | None = None,
    progress: bool = False,
) -> Learned:
    """Run a study, or go on with it, until it converges or its budget is spent.

    study     a YAML file, or the same settings
    folder    by default the file's name without its suffix
    workers   calculations, fits or batches of trajectories at a time; by default one per core
    executor  runs all of them in the place of local processes
    on_round  is called with each round, those of an earlier call too
    """
    if folder is None:
        if isinstance(study, Mapping):
            raise InputError("Name a folder for the study.")
        folder = Path(study).with_suffix("")
    require_count("workers", 1 if workers is None else workers)
    pool = {"workers": workers, "executor": executor}
    loop = _Loop(open_study(study), Path(folder), pool, progress)
    with sole_writer(loop.folder):
        loop.store.create()
        for number in count():
            here = loop.place(number)
            if not (here / PICKS).exists() and not loop.pick(number):
                break
            loop.rounds.append(Round.read(here) if (here / SUMMARY).exists() else loop.run(number))
            if not (loop.place(number + 1) / PICKS).exists():
                loop.publish()
            if on_round is not None:
                on_round(loop.rounds[-1])
    reasons = shortfalls(loop.study, loop.rounds)
    return Learned(load(loop.folder / MODEL), loop.rounds, reasons, loop.folder)


class _Loop:
    def __init__(self, study: Study, folder: Path, pool: dict[str, Any], progress: bool) -> None:
        self.study, self.folder, self.pool, self.progress = study, folder, pool, progress
        self.rounds: list[Round] = []
        start = study.geometry
        self.start = start_of_dynamics(start) if isinstance(start, Path) else start
        first = self.start[0] if isinstance(self.start, list) and self.start else self.start
        atoms = first.atoms if isinstance(first, NormalModes) else first
        if not isinstance(atoms, Atoms) or len(atoms) < 2:
            raise InputError("geometry must name the file of a molecule of two or more atoms.")
        self.atoms = atoms
        require_free_molecule(self.atoms)
        self.numbers, self.charge = self.atoms.numbers, study.reference.charge_of(self.atoms)
        if folder.is_dir() and not (folder / "labels").is_dir() and any(folder.glob("[!.]*")):
            raise InputError(f"{folder} holds other files and no study: choose an empty folder.")
        self.store = LabelStore(folder / "labels", study.reference)
        require_possible(self.store, self.jobs(self.atoms.positions[None]), pool["executor"])
        if any(self.differs(job.numbers, job.charge) for job in self.store.geometries().values()):
            raise InputError(f"{folder} is a study of another molecule: choose another folder.")
        self.given = self.geometries(study.geometries)
        self.flagged = self.geometries(study.flagged)
        self.extra = read_dataset(study.data, states=study.reference.states) if study.data else None

    def differs(self, numbers: Array, charge: int) -> bool:
        return numbers.tolist() != self.numbers.tolist() or charge != self.charge

    def geometries(self, paths: tuple[Path, ...]) -> Array:
        frames = []
        for path in paths:
            frames += gather_geometries([path])
            if any(atoms.numbers.tolist() != self.numbers.tolist() for atoms in frames):
                raise InputError(
                    f"{path} must list the atoms as the geometry does, {self.atoms.symbols}."
                )
        return np.reshape([atoms.positions for atoms in frames], (-1, len(self.numbers), 3))

    def place(self, number: int) -> Path:
        return self.folder / f"round_{number:03d}"

    def jobs(self, positions: Array) -> list[Job]:
        return [Job(self.numbers, frame, self.charge, {}) for frame in positions]

    def keys(self, positions: Array) -> list[str]:
        return list(map(key_of, self.jobs(positions)))

    def label(self, positions: Array) -> list[str]:
        return run_jobs(self.store, self.jobs(positions), progress=self.progress, **self.pool)

    def stored(self, name: str, numbers: range) -> Array:
        """The geometries of these rounds' `PICKS` or `CHECKS`."""
        files = [path for n in numbers if n >= 0 and (path := self.place(n) / name).exists()]
        parts = [part for path in files for part in read_arrays(path, ("",)).values()]
        return np.concatenate([self.given[:0], *parts])

    def tried(self, rounds: int) -> Array:
        return np.concatenate([self.stored(name, range(rounds)) for name in (PICKS, CHECKS)])

    def untried(self, positions: Array, tried: Array) -> Array:
        known = set(self.keys(tried))
        return positions[[key not in known for key in self.keys(positions)]]

    def picker(self, number: int, purpose: int) -> Picker:
        random = np.random.default_rng([self.study.seed, number, purpose])
        return Picker(
            load(self.place(number) / MODEL), self.numbers, self.tried(number + 1), random
        )

    def pick(self, number: int) -> bool:
        """Write the picks of a new round, unless the study has converged or the budget is spent."""
        study, tried = self.study, self.tried(number)
        room = study.max_labels - len(tried) - _n_checks(len(tried))
        given = self.untried(self.given, tried)
        if not number:
            size = min(study.first_labels or max(16, 6 * len(self.numbers)), room)
            picks = {"first": first_positions(self.start, size, study.seed)}
        else:
            picker, flagged = self.picker(number - 1, 0), self.untried(self.flagged, tried)
            if len(flagged):
                scores, outside = judge(picker.model, self.numbers, flagged)
                flagged = flagged[(scores > 1) | outside]
            if room < 1 or not (shortfalls(study, self.rounds) or len(flagged) or len(given)):
                return False
            size = min(
                study.labels_per_round or max(FEWEST_PICKS, round(GROWTH * len(tried))), room
            )
            visits = self.visits(number - 1)
            if study.picks == "random":
                picks = {"random": picker.at_random(visits, size)}
            else:
                picks = picker.adaptively(visits, flagged, size, lenience(number - 1))
        if len(given) > room - size:
            raise InputError(f"The {len(given)} frames of geometries do not fit into max_labels.")
        self.place(number).mkdir(exist_ok=True)
        write_arrays(self.place(number) / PICKS, picks | {"given": given})
        return True

    def data(self, number: int) -> Dataset:
        """All that round `number` is fitted to, with its splits."""
        held_out = self.stored(CHECKS, range(number - VALIDATING_ROUNDS, number))
        keys = self.keys(
            np.concatenate(
                [self.stored(PICKS, range(number + 1)), self.stored(CHECKS, range(number))]
            )
        )
        labelled = list(filter(self.store.has, dict.fromkeys(keys)))
        if len(labelled) < 12:
            cause = next(filter(None, map(self.store.failure, keys)), "")
            raise CalculationError(
                f"Only {len(labelled)} of the first {len(keys)} calculations succeeded; one failed "
                f"because {cause}. See the .failed files in {self.store.folder}."
            )
        validating = np.isin(labelled, self.keys(held_out))
        validating[-2:] |= not validating.any()
        (own,) = self.store.datasets(labelled)
        own = replace(own, split=np.where(validating, VAL, TRAIN))
        return own if self.extra is None else merge([own, self.extra])

    def run(self, number: int) -> Round:
        study, here = self.study, self.place(number)
        picks = read_arrays(here / PICKS, ("",))
        keys = self.label(np.concatenate(list(picks.values())))
        data = self.data(number)
        if not (here / MODEL).exists():
            last = self.place(number - 1) / MODEL if number else None
            with warnings.catch_warnings(action="ignore"):  # the model keeps them as notes
                fit_round(study, data, here, last, self.store.seconds(keys), self.pool)
        model = load(here / MODEL)
        true_start = self.explore(model, number)
        visits, analysis = self.visits(number), analyze(here / "run")
        if not (here / CHECKS).exists():
            picker = self.picker(number, 1)
            size = min(_n_checks(len(picker.known)), max(0, study.max_labels - len(picker.known)))
            write_arrays(here / CHECKS, {"check": picker.at_random(visits, size)})
        fresh = self.store.datasets(self.label(self.stored(CHECKS, range(number, number + 1))))
        compared = compare(model, fresh).quantities if fresh else {}
        keys, steps = self.keys(self.tried(number + 1)), analysis.run.manifest.steps
        rows = np.unique(
            np.linspace(0, len(analysis.steps) - 1, POPULATION_TIMES).round().astype(int)
        )
        summary = Round(
            number=number,
            calculations=len(keys),
            failures=sum(not self.store.has(key) for key in keys),
            reference_seconds=self.store.seconds(keys),
            trained_on=len(data),
            picked={source: len(frames) for source, frames in picks.items() if len(frames)},
            trusted=np.mean(visits.survival > steps),
            survival_fs=(
                visits.survival.clip(max=steps) * analysis.run.settings.timestep_fs
            ).tolist(),
            errors={name: np.nanmean(pairs.errors) for name, pairs in compared.items()},
            time_fs=analysis.time_fs[rows].tolist(),
            populations=np.nan_to_num(analysis.populations[rows]).tolist(),
            true_start=true_start,
            goal=study.goal(),
        )
        summary.write(here)
        return summary

    def explore(self, model: Committee, number: int) -> bool:
        """Run new trajectories; returns whether they began as those of the study should."""
        study, folder, start = self.study, self.place(number) / "run", self.start
        goal = folder / ".goal"
        if (folder / MANIFEST).exists() and not (
            goal.exists() and goal.read_text() == study.goal()
        ):
            shutil.rmtree(folder)
        folder.mkdir(exist_ok=True)
        goal.write_text(study.goal())
        seed, true_start = study.seed * 2**20 + number, True
        steps = study.time_fs / DynamicsSettings(**study.dynamics).timestep_fs
        spacing = round(steps * study.trajectories / STORED_GEOMETRIES)
        with warnings.catch_warnings(action="ignore"):  # early committees trust little
            if isinstance(start, list):
                order = np.random.default_rng(seed).permutation(len(start))
                start = [start[k] for k in np.resize(order, study.trajectories)]
            elif isinstance(start, Atoms):
                geometry = start
                try:
                    start = ground_state_modes(model, geometry)
                except InputError:
                    start, true_start = rough_modes(geometry), False
            run_ensemble(
                model,
                start,
                folder,
                time_fs=study.time_fs,
                state=study.state,
                trajectories=study.trajectories,
                seed=seed,
                save_every=max(1, min(spacing, int(steps / 10))),
                **study.dynamics,
                **self.pool,
            )
        return true_start

    def visits(self, number: int) -> Visits:
        return gather_visits(Run(self.place(number) / "run"), self.study.thresholds.model_dump())

    def publish(self) -> None:
        """Put the newest committee, all labels and the report at the top of the folder."""
        number = self.rounds[-1].number
        with atomic_path(self.folder / MODEL) as scratch:
            shutil.copyfile(self.place(number) / MODEL, scratch)
        labels = self.store.datasets(dict.fromkeys(self.keys(self.tried(number + 1))))
        write_dataset_file(self.folder / "data.npz", labels)
        write_report(self.folder, self.rounds, self.study.reference.served)


def _n_checks(calculations: int) -> int:
    return max(FEWEST_CHECKS, round(CHECK_SHARE * calculations))
