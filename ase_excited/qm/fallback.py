"""A committee where it is trusted, and the reference where it is not."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.core.prediction import Prediction
from ase_excited.core.properties import Properties
from ase_excited.core.provider import Batch, Memory, Request, require_served, select_frames
from ase_excited.core.signs import with_signs
from ase_excited.qm.continuity import follow, remembered
from ase_excited.qm.methods import MethodSource
from ase_excited.qm.reference import Reference
from ase_excited.runtime.committee import Committee
from ase_excited.runtime.loading import ModelSource, load
from ase_excited.runtime.members import tagged, untagged

LOG = "fallback.log"
_COUPLED = frozenset({"gradients", "scaled_nacs", "dipoles", "socs"})


class Fallback:
    """A provider. A frame that the reference answered is trusted, and its spread is zero.

    If the reference fails too, the committee's answer stands, and stays untrusted. The memory
    holds the committee's, the "signs" that its states are given, and whether a frame was "exact";
    for those that were, also what `continuity.follow` needs.
    """

    def __init__(self, model: Committee | ModelSource, reference: Reference | MethodSource) -> None:
        self.model = load(model)
        self.reference = reference if isinstance(reference, Reference) else Reference(reference)
        if self.model.states != self.reference.states:
            raise InputError(
                f"The model serves {self.model.states}, but the reference computes "
                f"{self.reference.states}: give the method that the model was trained on."
            )
        self.states, self.n_members = self.model.states, self.model.n_members
        self.quantities = self.model.quantities & self.reference.quantities
        self.sources, self.notes = self.model.sources + self.reference.sources, self.model.notes
        self.reference.require_usable(self.model.numbers, self.model.charge)

    def with_thresholds(self, thresholds: Mapping[str, float]) -> "Fallback":
        return Fallback(self.model.with_thresholds(thresholds), self.reference)

    def evaluate(
        self, batch: Batch, request: Request, previous: Memory | None = None
    ) -> tuple[Prediction, Memory]:
        """See `Provider.evaluate`."""
        require_served(request.quantities, self.quantities)
        if batch.charge is None:
            batch = replace(batch, charge=self.model.charge)
        prediction, own = self.model.evaluate(batch, request, untagged("model", previous))
        signs = (
            np.ones(prediction.mean.energies.shape)
            if previous is None
            else previous["signs"].copy()
        )
        memory = remembered(Properties(self.states, prediction.mean.energies), batch.positions)
        exact, labels = self._ask_reference(batch, prediction, previous)
        memory |= tagged("model", own) | {
            "signs": signs,
            "exact": np.isin(range(len(signs)), exact),
        }
        _put(memory, exact, remembered(labels, batch.positions[exact]))
        overlaps = prediction.mean.overlaps
        if previous is not None:
            if overlaps is not None:
                overlaps = signs[:, :, None] * overlaps * signs[:, None]
            frames = np.flatnonzero(memory["exact"] | (previous["exact"] > 0))
            if len(frames):
                ends = [self._known(batch, request, end, frames) for end in (previous, memory)]
                flips, across = follow(self.states, *ends)
                signs[frames] *= flips
                if overlaps is not None:
                    overlaps[frames] = across
                labels = with_signs(labels, flips[np.isin(frames, exact)])
                _put(memory, exact, remembered(labels, batch.positions[exact]))
        prediction.mean = with_signs(prediction.mean, signs)
        prediction.mean.overlaps = overlaps
        if prediction.stacked is not None:
            prediction.stacked = with_signs(prediction.stacked, signs[:, None])
        _overwrite(prediction, exact, labels)
        return prediction, memory

    def _ask_reference(
        self, batch: Batch, prediction: Prediction, previous: Memory | None
    ) -> tuple[Array, Properties]:
        """The frames that it answered, and their labels."""
        again = np.zeros(len(batch.positions), bool)
        if previous is not None:
            # All calls for one geometry must have one source, or a hop would mix two surfaces.
            again = (previous["exact"] > 0) & (previous["positions"] == batch.positions).all((1, 2))
        frames = np.flatnonzero(again | ~np.asarray(prediction.trusted))
        labels, failures = self.reference.labels(replace(batch, positions=batch.positions[frames]))
        jumps = np.abs(labels.energies - prediction.mean.energies[frames]).max(1)
        for k, frame in enumerate(frames.tolist()):
            if k in failures:
                prediction.doubts[frame] = f"{prediction.doubts.get(frame)}; {failures[k]}"
            elif not again[frame]:
                with (self.reference.store.folder / LOG).open("ab", buffering=0) as log:
                    log.write(f"{jumps[k]:.4f} eV off, where {prediction.doubts[frame]}\n".encode())
        answered = np.delete(np.arange(len(frames)), list(failures))
        return frames[answered], labels[answered]

    def _known(self, batch: Batch, request: Request, memory: Memory, frames: Array) -> Memory:
        """What `follow` needs of `frames`; the committee computes it only now, at a switch."""
        part = select_frames(memory, frames)
        learned = np.flatnonzero(part["exact"] == 0)
        if len(learned):
            positions = part["positions"][learned]
            member = None if request.member is None else request.member[frames[learned]]
            full, _ = self.model.evaluate(
                replace(batch, positions=positions),
                Request(_COUPLED & self.quantities, None, member),
                untagged("model", select_frames(part, learned)),
            )
            _put(
                part, learned, remembered(with_signs(full.mean, part["signs"][learned]), positions)
            )
        return part


def _put(memory: Memory, frames: Array, part: Memory) -> None:
    for key, values in part.items():
        memory[key][frames] = values


def _overwrite(prediction: Prediction, frames: Array, labels: Properties) -> None:
    for name, values in prediction.mean.arrays().items():
        if name != "overlaps":
            values[frames] = getattr(labels, name)
        if prediction.stacked is not None and prediction.std is not None:
            getattr(prediction.stacked, name)[frames] = values[frames, None]
            getattr(prediction.std, name)[frames] = prediction.spread[name][frames] = 0
    for frame in frames.tolist():
        prediction.doubts.pop(frame, None)
        prediction.failures.pop(frame, None)
