"""A model in the place of quantum chemistry, to rehearse a study."""

from pathlib import Path
from typing import Any, Literal

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.core.provider import Batch, Provider, Request, require_served
from ase_excited.qm.method import CalculationError, Job, StateMethod
from ase_excited.runtime.cache import absolute_source, current_model


class StandIn(StateMethod):
    """`model` is a bundled name, a path or, from Python, any provider."""

    program: Literal["model"] = "model"
    model: Any

    @classmethod
    def of(cls, values: dict[str, Any], folder: Path) -> dict[str, Any]:
        """`values` with the model's own states, properties and charge where they have none."""
        source = values.get("model")
        if not hasattr(source, "evaluate"):
            source = absolute_source(str(source), folder)
        provider = _opened(source)
        own = {
            "states": provider.states.counts,
            "properties": provider.quantities & cls.offers,
            "charge": getattr(provider, "charge", None),
        }
        return own | values | {"model": source}

    def identity(self) -> dict[str, Any]:
        named = isinstance(self.model, str)
        model = current_model([self.model], Path())[1] if named else type(self.model).__name__
        return super(StandIn, self.model_copy(update={"model": model})).identity()

    def check(self, numbers: Array, charge: int) -> None:
        provider = _opened(self.model)
        require_served(self.wanted, provider.quantities)
        if provider.states != self.served:
            raise InputError(f"The model serves {provider.states}: leave states out.")

    def compute(self, job: Job) -> dict[str, Array]:
        batch = Batch(job.numbers, job.positions[None], job.charge)
        prediction, _ = _opened(self.model).evaluate(batch, Request(self.wanted))
        if prediction.failures:
            raise CalculationError(prediction.failures[0])
        found = prediction.mean[0].arrays()
        return {name: found[name] for name in {"energies", *self.wanted}}


def _opened(source: Any) -> Provider:
    return current_model([source], Path())[0] if isinstance(source, str) else source
