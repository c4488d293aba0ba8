"""The committee: the provider that serves the members of one or more Hamiltonians as one."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from typing import Any

import numpy as np
from ase import Atoms

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.core.geometry import screen
from ase_excited.core.prediction import Prediction
from ase_excited.core.properties import UNITS, Properties, nacs_from_scaled
from ase_excited.core.provider import Batch, Memory, Request, require_served
from ase_excited.runtime.hamiltonian import Hamiltonian
from ase_excited.runtime.members import Answer, answer, concatenate, require_molecule
from ase_excited.runtime.predict import predict
from ase_excited.runtime.single_member import SingleMember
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

    def __init__(self, hamiltonians: Sequence[Hamiltonian], sources: Sequence[str] = ()) -> None:
        if not hamiltonians:
            raise InputError("A committee needs at least one model.")
        first, *others = self.hamiltonians = tuple(hamiltonians)
        for other in others:
            require_molecule(other, first.numbers, first.charge)
            if other.states != first.states:
                raise InputError(
                    f"Members must serve the same states, not {first.states} and {other.states}."
                )
        self.sources = tuple(sources)
        self.states, self.numbers = first.states, first.numbers
        self.charge = next((h.charge for h in hamiltonians if h.charge is not None), None)
        self.quantities = first.quantities.intersection(*(h.quantities for h in others))
        self.notes = list(dict.fromkeys(n for h in hamiltonians for n in h.about.get("notes", [])))
        self.n_members = sum(h.n_members for h in hamiltonians)
        self.thresholds = {
            name: max(h.thresholds.get(name, 0.0) for h in hamiltonians)
            for name in UNITS
            if any(name in h.thresholds for h in hamiltonians)
        }
        # Factors fitted to one file's spread say nothing about the spread between files.
        self.calibration = {} if others else first.calibration

    def __repr__(self) -> str:
        return f"<Committee of {self.n_members} for {self.states}: {', '.join(self.sources)}>"

    def example(self) -> Atoms:
        """A geometry to start from: the training frame of lowest energy."""
        if "geometry" not in self.hamiltonians[0].about:
            raise InputError("This model holds no example geometry.")
        return Atoms(self.numbers, self.hamiltonians[0].about["geometry"])

    def with_thresholds(self, thresholds: Mapping[str, float]) -> "Committee":
        """The same committee, with some of its `thresholds` replaced."""
        require_served(thresholds, self.quantities)
        for name, limit in thresholds.items():
            if not (isinstance(limit, int | float) and limit >= 0):
                raise InputError(f"The threshold for {name} is {limit!r}: give a number from 0 up.")
        changed = copy(self)
        changed.thresholds = self.thresholds | dict(thresholds)
        return changed

    def member(self, index: int) -> "Committee":
        """One member as a model of its own, which has no spread."""
        members = [(h, k) for h in self.hamiltonians for k in range(h.n_members)]
        if index not in range(len(members)):
            raise InputError(f"There is no member {index}: choose from 0 to {len(members) - 1}.")
        return Committee([SingleMember(*members[index])])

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
        for hamiltonian in self.hamiltonians:
            require_molecule(hamiltonian, batch.numbers, batch.charge)
        positions, distances, problems = screen(batch.positions)
        joined = self._ask_members(batch.numbers, positions, distances, request, previous)
        failures = joined.failures | problems
        if failures:
            for values in joined.results.values():
                values[list(failures)] = np.nan
        prediction = self._reduce(joined.results, request)
        prediction.failures = failures
        prediction.doubts = self._doubts(prediction) | joined.doubts | failures
        if request.gradients is not None and "gradients" in request.quantities:
            for part in (prediction.mean, prediction.std, prediction.stacked):
                if part is not None:
                    part.gradients = _in_place_of_states(part, request.gradients)
        return prediction, joined.memory

    def _ask_members(self, *arguments: Any) -> Answer:
        """`answer` for each Hamiltonian, joined. The last argument is the previous memory."""
        if len(self.hamiltonians) == 1:
            return answer(self.hamiltonians[0], *arguments)
        *common, previous = arguments
        joined, parts = Answer({}, {}, {}, {}), []
        for index, hamiltonian in enumerate(self.hamiltonians):
            tag = f"{index}."
            own = previous and {
                key.removeprefix(tag): value
                for key, value in previous.items()
                if key.startswith(tag)
            }
            part = answer(hamiltonian, *common, own)  # type: ignore[call-arg]
            parts.append(part.results)
            joined.memory |= {tag + key: value for key, value in part.memory.items()}
            joined.doubts |= part.doubts
            joined.failures |= part.failures
        joined.results = concatenate(tuple(parts), 1)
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
            if lead is not None or name == "overlaps":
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
        gradients[frames, ..., wanted, :, :] = np.moveaxis(rows, -3, 1)
    return gradients
