"""Serving one-electron levels: the members, their correction, and their committee."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from ase import Atoms

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.core.levels import (
    LevelPrediction,
    Levels,
    Orbitals,
    ascending,
    closed_shell_electrons,
    listed_levels,
)
from ase_excited.core.neighbours import edges
from ase_excited.core.prediction import Prediction
from ase_excited.core.provider import Batch, Memory, Provider, Request, stated_charge
from ase_excited.io.level_labels import SHALLOWEST_HOMO
from ase_excited.runtime.atomistic import AtomisticHamiltonian
from ase_excited.runtime.committee import Committee
from ase_excited.runtime.graphs import Runner
from ase_excited.runtime.members import Answer, Members, require_molecule
from ase_excited.runtime.model_file import ModelFile
from ase_excited.runtime.predict import listed_frames, make_request, require_answered
from ase_excited.runtime.statistics import mean_and_std

SERVED = frozenset({"energies"})
ATOMS_PER_CALL = 4096


class LevelMembers(AtomisticHamiltonian):
    """Its "energies" are NaN in the slots that a molecule has too few electrons for."""

    states: Orbitals
    chunk_atoms = 128

    def __init__(self, model: ModelFile, runner: Runner | None = None) -> None:
        super().__init__(model, runner)
        self.states, self.quantities = Orbitals(**model.description["orbitals"]), SERVED
        self._is_correction = "baseline" in model.description

    def answer(
        self, batch: Batch, distances: Array | None, request: Request, previous: Memory | None
    ) -> Answer:
        numbers, parts = np.broadcast_to(batch.numbers, batch.positions.shape[:2]), []
        for frames in self.chunks(batch.positions):
            inputs = edges(numbers[frames], batch.positions[frames], None, self.cutoff)
            parts.append(self.runner.run("potential", inputs).swapaxes(0, 1))
        matrices = np.concatenate(parts).reshape(len(numbers), -1, *self.offsets.shape)
        matrices = matrices + self.offsets
        if self.couplings == "hamiltonian":
            levels = np.linalg.eigvalsh(matrices)[..., : len(self.states)]
        else:
            levels = matrices.diagonal(0, 2, 3)
        existing = self.states.existing(numbers.sum(1) - (self.charge or 0))
        levels = np.where(existing[:, None], levels, np.nan)
        levels = levels if self._is_correction else ascending(levels)
        return Answer({"energies": levels}, {}, self._outside(batch), {})


@dataclass
class SuppliedLevels:
    """The provider that reads the levels out of each frame's `info`."""

    states: Orbitals
    quantities = SERVED

    def evaluate(
        self, batch: Batch, request: Request, previous: Memory | None = None
    ) -> tuple[Prediction, Memory]:
        levels, failures = np.full((len(batch.positions), len(self.states)), np.nan), {}
        for frame, info in enumerate(batch.info or [{}] * len(levels)):
            key = "baseline_levels" if "baseline_levels" in info else "levels"
            try:
                if key not in info:
                    raise InputError("The model corrects DFT levels: give its baseline_levels.")
                given, occupied = listed_levels(info, key)
                if not (batch.charge or given[occupied - 1] < SHALLOWEST_HOMO):
                    raise InputError(f"Its {key} must be in eV, and include the HOMO.")
                levels[frame] = self.states.filled(given, occupied)
            except InputError as error:
                failures[frame] = error.clause
        return Prediction(Levels.of(self.states, levels), doubts=failures, failures=failures), {}


class CorrectedLevels(Members):
    """Each member corrects one of the baseline's, shifted so that their mean is the baseline's."""

    states: Orbitals

    def __init__(self, correction: Members, baseline: Provider | None) -> None:
        super().__init__(**correction.described())
        self._correction, self.baseline = correction, baseline or SuppliedLevels(self.states)

    def answer(
        self, batch: Batch, distances: Array | None, request: Request, previous: Memory | None
    ) -> Answer:
        if isinstance(self.baseline, Committee):
            base, _ = self.baseline.evaluate_checked(batch, request)
        else:
            base, _ = self.baseline.evaluate(batch, request)
        levels = base.mean.energies[:, None]
        if base.stacked is not None:
            paired = np.arange(self.n_members) % base.stacked.energies.shape[1]
            members = base.stacked.energies[:, paired]
            levels = levels + members - members.mean(1, keepdims=True)
        assert isinstance(self.baseline.states, Orbitals)
        own = self._correction.answer(batch, distances, request, None)
        levels = self.states.filled(levels, self.baseline.states.occupied) + own.results["energies"]
        return Answer({"energies": ascending(levels)}, {}, base.doubts | own.doubts, base.failures)


class LevelCommittee(Committee):
    """A committee whose "energies" are one-electron levels, and whose results are `Levels`."""

    states: Orbitals

    @property
    def baseline(self) -> "LevelCommittee | None":
        """The learned model that this one corrects, if there is one."""
        baseline = getattr(self.parts[0], "baseline", None)
        return baseline if isinstance(baseline, LevelCommittee) else None

    def predict(
        self,
        atoms: Atoms | Sequence[Atoms],
        properties: Iterable[str] | None = None,
        states: Iterable[int | str] | None = None,
    ) -> LevelPrediction:
        """For one geometry, or for a list of any molecules, which adds a leading frame axis."""
        self._require_levels(make_request(self, properties, states))
        prediction = self.screen(listed_frames(atoms))
        require_answered(prediction)
        return prediction[0] if isinstance(atoms, Atoms) else prediction

    def screen(self, molecules: Sequence[Atoms]) -> LevelPrediction:
        """As `predict`, but a molecule that cannot be used is NaN and listed in `failures`."""
        failures: dict[int, str] = {}
        by_size: dict[int, list[int]] = {}
        for index, atoms in enumerate(molecules):
            try:
                self._require_usable(
                    atoms.numbers, stated_charge(atoms), atoms.pbc.any(), atoms.info
                )
                by_size.setdefault(len(atoms), []).append(index)
            except InputError as error:
                failures[index] = error.clause
        levels = np.full((len(molecules), self.n_members, len(self.states)), np.nan)
        doubts: dict[int, str] = {}
        for size, same in by_size.items():
            for frames in np.array_split(
                same, min(len(same), len(same) * size // ATOMS_PER_CALL + 1)
            ):
                some = [molecules[frame] for frame in frames]
                batch = Batch(
                    np.array([atoms.numbers for atoms in some]),
                    np.array([atoms.positions for atoms in some]),
                    self.charge,
                    info=[atoms.info for atoms in some],
                )
                part, _ = self.evaluate_checked(batch, Request())
                levels[frames] = np.stack([member.energies for member in part.members], 1)
                doubts |= {int(frames[k]): doubt for k, doubt in part.doubts.items()}
                failures |= {int(frames[k]): cause for k, cause in part.failures.items()}
        whole = self._reduce({"energies": levels}, Request())
        whole.doubts, whole.failures = doubts | failures, failures
        return whole

    def evaluate(
        self, batch: Batch, request: Request, previous: Memory | None = None
    ) -> tuple[Prediction, Memory]:
        """See `Provider.evaluate`."""
        self._require_levels(request)
        for info in batch.info or [{}]:
            self._require_usable(batch.numbers, batch.charge, batch.cell is not None, info)
        return self.evaluate_checked(batch, request)

    def _require_levels(self, request: Request) -> None:
        if others := sorted(request.quantities - SERVED):
            raise InputError(
                f"The model predicts one-electron levels, and so no {', '.join(others)}: use it "
                "with `predict`, `spectrum photoemission` or `get_eigenvalues`."
            )

    def _require_usable(
        self, numbers: Array, charge: int | None, periodic: bool, info: dict
    ) -> None:
        if periodic:
            raise InputError("It is periodic, and levels are for molecules: set pbc to False.")
        for part in self.parts:
            require_molecule(part, numbers, charge)
        closed_shell_electrons(numbers, self.charge, info)

    def _reduce(self, stacked: dict[str, Array], request: Request) -> LevelPrediction:
        orbitals, levels = self.states, stacked["energies"]
        levels = np.where(orbitals.below_window(levels.mean(1, keepdims=True)), np.nan, levels)
        members, mean = Levels.of(orbitals, levels), Levels.of(orbitals, levels.mean(1))
        if self.n_members == 1:
            return LevelPrediction(mean)
        std = {name: mean_and_std(values)[1] for name, values in members.fields().items()}
        counts = np.isfinite(std["energies"]).sum(1)
        spread = np.nansum(std["energies"], 1) / np.where(counts, counts, np.nan)
        return LevelPrediction(mean, Levels(states=orbitals, **std), members, {"energies": spread})

    def _doubts(self, prediction: Prediction) -> dict[int, str]:
        # For a lone member the test is whether all is finite, which empty slots are not.
        return {} if prediction.stacked is None else super()._doubts(prediction)
