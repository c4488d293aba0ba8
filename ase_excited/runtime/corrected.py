"""Δ-learning: any provider, plus a learned correction to each of its levels."""

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.core.provider import Batch, Memory, Provider, Request
from ase_excited.core.states import States
from ase_excited.runtime.members import Answer, Members, tagged, untagged


def ladder(states: States) -> Array:
    """Added to the corrections, in eV, so that they keep their order as levels do."""
    return 20.0 * np.arange(len(states))


class Corrected(Members):
    """Each member corrects the baseline's mean levels, and deviates as one of its members does."""

    def __init__(self, correction: Members, baseline: Provider) -> None:
        if baseline.states != correction.states:
            raise InputError(
                f"The baseline serves {baseline.states}, but its correction {correction.states}."
            )
        super().__init__(**correction.described(quantities=baseline.quantities))
        self._correction, self._baseline = correction, baseline

    def answer(
        self, batch: Batch, distances: Array | None, request: Request, previous: Memory | None
    ) -> Answer:
        base, base_memory = self._baseline.evaluate(
            batch, Request(request.quantities), untagged("baseline", previous)
        )
        own_request = Request(request.quantities & {"gradients"})
        own = self._correction.answer(batch, distances, own_request, untagged("own", previous))
        results = {
            name: values[:, None].repeat(self.n_members, 1) + own.results.get(name, 0)
            for name, values in base.mean.arrays().items()
        }
        results["energies"] -= ladder(self.states)
        if "nacs" in results:
            # The states, and so the NACs themselves, stay the baseline's while the gaps change.
            gaps = results["energies"][:, :, None] - results["energies"][..., None]
            results["scaled_nacs"] = results.pop("nacs") * gaps[..., None, None]
        if base.stacked is not None:
            paired = np.arange(self.n_members) % base.stacked.energies.shape[1]
            for name in results.keys() - {"overlaps"}:
                values = getattr(base.stacked, name)[:, paired]
                results[name] += values - values.mean(1, keepdims=True)
        spins = np.broadcast_to(self.states.multiplicities, results["energies"].shape)
        order = np.lexsort((results["energies"], spins))
        before = order if previous is None else previous["levels"]
        results = {name: self._sorted(name, v, order, before) for name, v in results.items()}
        if request.gradients is not None and "gradients" in results:
            rows = np.atleast_2d(request.gradients)[:, None]
            results["gradients"] = _along(results["gradients"], rows, 2)
        memory = tagged("baseline", base_memory) | tagged("own", own.memory) | {"levels": order}
        return Answer(results, memory, base.doubts | own.doubts, base.failures | own.failures)

    def _sorted(self, name: str, values: Array, order: Array, before: Array) -> Array:
        """A correction may swap two levels, and everything else goes with them."""
        if name in ("energies", "gradients"):
            return _along(values, order, 2)
        if name == "socs":
            state = self.states.sublevel_states
            order = np.arange(len(state)) + order[..., state] - state
        return _along(_along(values, before if name == "overlaps" else order, 2), order, 3)


def _along(values: Array, indices: Array, axis: int) -> Array:
    """Take `indices`, (F, M, n), along an axis after those two."""
    others = [k for k in range(2, values.ndim) if k != axis]
    return np.take_along_axis(values, np.expand_dims(indices, others), axis)
