"""The committee: the provider that serves the members of one or more models as one."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np
from ase import Atoms

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.core.geometry import screen
from ase_excited.core.prediction import Prediction
from ase_excited.core.properties import UNITS, Properties, nacs_from_scaled
from ase_excited.core.provider import Batch, Memory, Request, require_served
from ase_excited.runtime.members import (
    Answer,
    Members,
    SingleMember,
    concatenate,
    require_molecule,
    tagged,
    untagged,
)
from ase_excited.runtime.predict import predict
from ase_excited.runtime.statistics import COUPLINGS, aligned, mean_and_std, mean_spread, of_member


class Committee:
    """Members whose sign-aligned mean propagates and whose spread is the uncertainty.

    Overlaps are the first member's and not a mean: members cross at slightly different places,
    and a mean of their overlaps would leave a state halfway through a cone.

    states, numbers, charge, quantities  what it serves, and for which molecule
    thresholds   per quantity, the spread above which a geometry is untrusted; may be changed
    calibration  per quantity, the factor that turns `std` into a 95% interval
    notes        what the training labels could not establish
    sources      the bundled names or paths that `load` was given
    """

    def __init__(self, parts: Sequence[Members], sources: Sequence[str] = ()) -> None:
        if not parts:
            raise InputError("A committee needs at least one model.")
        self.parts, self.sources = tuple(parts), tuple(sources)
        first = self._strictest = min(parts, key=lambda part: part.elements is not None)
        self.states, self.numbers = first.states, first.numbers
        self.charge = next((part.charge for part in parts if part.charge is not None), None)
        for part in parts:
            require_molecule(part, self.numbers, self.charge)
            if part.states != self.states:
                raise InputError(
                    f"Members must serve the same states, not {self.states} and {part.states}."
                )
        self.quantities = first.quantities.intersection(*(part.quantities for part in parts))
        self.notes = list(dict.fromkeys(n for part in parts for n in part.about.get("notes", [])))
        self.n_members = sum(part.n_members for part in parts)
        self.thresholds = {
            name: max(part.thresholds.get(name, 0.0) for part in parts)
            for name in UNITS
            if any(name in part.thresholds for part in parts)
        }
        if sources[1:] and not self.thresholds:
            self.notes.append(
                "These files bring no thresholds: give some, or no spread is too large."
            )
        # Factors fitted to one file's spread say nothing about the spread between files.
        self.calibration = {} if parts[1:] else first.calibration
        self._unaveraged = {"overlaps"}
        for labels in (part.about.get("labels", ()) for part in parts):
            # SOCs fitted to norms point another way in each member, so their mean is too short.
            if "soc_norms" in labels and "socs" not in labels:
                self._unaveraged.add("socs")

    def __repr__(self) -> str:
        return f"<Committee of {self.n_members} for {self.states}: {', '.join(self.sources)}>"

    def example(self) -> Atoms:
        """A geometry to start from: the training frame of lowest energy."""
        about = self._strictest.about
        if "geometry" not in about:
            raise InputError("This model holds no example geometry.")
        cell = np.array(about.get("cell", np.zeros((3, 3))))
        return Atoms(self.numbers, about["geometry"], cell=cell, pbc=cell.any(1))

    def with_thresholds(self, thresholds: Mapping[str, float]) -> Self:
        """The same committee, with some of its `thresholds` replaced."""
        require_served(thresholds, self.quantities)
        for name, limit in thresholds.items():
            if not (isinstance(limit, int | float) and limit >= 0):
                raise InputError(f"The threshold for {name} is {limit!r}: give a number from 0 up.")
        if thresholds and self.n_members == 1:
            warnings.warn("Thresholds have no effect: one member has no spread.", stacklevel=2)
        changed = copy(self)
        changed.thresholds = self.thresholds | dict(thresholds)
        return changed

    def member(self, index: int) -> Self:
        """One member as a model of its own, which has no spread."""
        members = [(part, k) for part in self.parts for k in range(part.n_members)]
        if index not in range(len(members)):
            raise InputError(f"There is no member {index}: choose from 0 to {len(members) - 1}.")
        return type(self)([SingleMember(*members[index])])

    def predict(
        self,
        atoms: Atoms | Sequence[Atoms],
        properties: Iterable[str] | None = None,
        states: Iterable[int | str] | None = None,
    ) -> Prediction:
        """Predict for one geometry, or for a list, which adds a leading frame axis.

        `properties` limits the quantities; energies always come. `states` limits the gradients,
        and leaves the others NaN.
        """
        return predict(self, atoms, properties, states)

    def evaluate(
        self, batch: Batch, request: Request, previous: Memory | None = None
    ) -> tuple[Prediction, Memory]:
        """See `Provider.evaluate`."""
        if not request.quantities <= self.quantities:
            require_served(request.quantities, self.quantities)
        if previous is None and "overlaps" in request.quantities:
            raise InputError("Overlaps need the previous geometry's memory; there is none yet.")
        for part in self.parts:
            require_molecule(part, batch.numbers, batch.charge, batch.cell is not None)
        return self.evaluate_checked(batch, request, previous)

    def evaluate_checked(
        self, batch: Batch, request: Request, previous: Memory | None = None
    ) -> tuple[Prediction, Memory]:
        """`evaluate` for a request and a molecule that are known to be served."""
        positions, distances, problems = screen(batch.positions, batch.cell)
        if problems:
            batch = replace(batch, positions=positions)
        joined = self._ask_members(batch, distances, request, previous)
        failures = joined.failures | problems
        if failures:
            for values in joined.results.values():
                values[list(failures)] = np.nan
        prediction = self._reduce(joined.results, request)
        prediction.failures = failures
        prediction.doubts = self._doubts(prediction) | joined.doubts | failures
        if request.gradients is not None and "gradients" in request.quantities:
            for fields in (prediction.mean, prediction.std, prediction.stacked):
                if fields is not None:
                    fields.gradients = _in_place_of_states(fields, request.gradients)
        return prediction, joined.memory

    def _ask_members(
        self, batch: Batch, distances: Array | None, request: Request, previous: Memory | None
    ) -> Answer:
        if len(self.parts) == 1:
            return self.parts[0].answer(batch, distances, request, previous)
        joined, results = Answer({}, {}, {}, {}), []
        for index, part in enumerate(self.parts):
            answer = part.answer(batch, distances, request, untagged(str(index), previous))
            results.append(answer.results)
            joined.memory |= tagged(str(index), answer.memory)
            joined.doubts |= answer.doubts
            joined.failures |= answer.failures
        joined.results = concatenate(results, 1)
        return joined

    def _reduce(self, stacked: dict[str, Array], request: Request) -> Prediction:
        states, lead = self.states, request.member
        if self.n_members > 1:
            for name in COUPLINGS:
                if name in stacked:
                    stacked[name] = aligned(states, name, stacked[name], lead)
        if "scaled_nacs" in stacked:
            stacked["nacs"] = nacs_from_scaled(stacked["scaled_nacs"], stacked["energies"])
        if self.n_members == 1:
            return Prediction(Properties(states, **{k: v[:, 0] for k, v in stacked.items()}))
        mean, std, spread = {}, {}, {}
        for name, values in stacked.items():
            mean[name], std[name] = mean_and_std(values)
            spread[name] = mean_spread(states, name, std[name])
            if lead is not None or name in self._unaveraged:
                mean[name] = of_member(values, lead)
        if "nacs" in mean:
            # One member's small gap would dominate a mean of the NACs themselves.
            mean["nacs"] = nacs_from_scaled(mean["scaled_nacs"], mean["energies"])
        return Prediction(
            Properties(states, **mean),
            Properties(states, **std),
            Properties(states, **stacked),
            spread,
        )

    def _doubts(self, prediction: Prediction) -> dict[int, str]:
        """The frames whose spread is over a threshold, or in which a member is not finite."""
        doubts: dict[int, str] = {}
        if prediction.stacked is None:
            checked = {
                k: np.vecdot(*[v.reshape(len(v), -1)] * 2).real
                for k, v in prediction.mean.arrays().items()
            }
            limits: dict[str, float] = {}
        else:
            checked, limits = prediction.spread, self.thresholds
        for name, values in checked.items():
            limit = limits.get(name, np.inf)
            if values.max() < limit:
                continue
            for frame in (~(values < limit)).nonzero()[0].tolist():
                if np.isfinite(values[frame]):
                    reason = (
                        f"the spread of the {name}, {values[frame]:.3g} {UNITS[name]}, is over "
                        f"the threshold of {limit:.3g}"
                    )
                else:
                    members = [getattr(m, name)[frame] for m in prediction.members]
                    broken = [str(k) for k, m in enumerate(members) if not np.isfinite(m).all()]
                    reason = f"member {', '.join(broken)} gave {name} that are not finite"
                doubts.setdefault(frame, reason)
        return doubts


def _in_place_of_states(part: Properties, wanted: Array) -> Array:
    """Move gradient rows, (F, ..., R, N, 3), to their states' places and fill up with NaN."""
    rows = part.gradients
    assert rows is not None
    gradients = np.full((*part.energies.shape, *rows.shape[-2:]), np.nan)
    if wanted.ndim == 1:
        gradients[..., wanted, :, :] = rows
    else:
        frames = np.arange(len(rows))[:, None]
        gradients[frames, ..., wanted, :, :] = rows.swapaxes(1, -3)
    return gradients
