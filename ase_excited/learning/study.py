"""A study: the molecule, its reference method, the dynamics to be trusted, and the budget."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator

from ase_excited.core.errors import InputError
from ase_excited.dynamics.settings import Settings as DynamicsSettings
from ase_excited.io.config import checked, read_config
from ase_excited.qm.method import StateMethod
from ase_excited.qm.methods import open_method
from ase_excited.training.settings import Settings as TrainingSettings

Paths = Annotated[
    tuple[Path, ...], BeforeValidator(lambda v: [v] if isinstance(v, str | Path) else v)
]
# The loop sets these itself.
_OWN = {
    "dynamics": ("untrusted", "members", "save_every", "seed"),
    "training": ("start_from", "baseline", "frames", "seed", "workers"),
}


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Thresholds(_Strict):
    """The spreads, in eV, Å and e·Å, up to which the finished committee trusts a geometry."""

    energies: float = Field(default=0.3, gt=0)
    gradients: float = Field(default=0.9, gt=0)
    scaled_nacs: float = Field(default=0.9, gt=0)
    dipoles: float = Field(default=0.3, gt=0)
    socs: float = Field(default=0.003, gt=0)


class Study(_Strict):
    """docs/adaptive-sampling.md explains each. `open_study` makes `reference` a `Method`."""

    geometry: Any
    reference: Any
    state: int | str
    time_fs: float = Field(gt=0)
    trajectories: int = Field(default=100, ge=2, le=10_000)
    dynamics: dict[str, Any] = {}
    training: dict[str, Any] = {}

    max_labels: int = Field(default=1000, ge=20)
    first_labels: int | None = Field(default=None, ge=16)
    labels_per_round: int | None = Field(default=None, ge=1)
    picks: Literal["adaptive", "random"] = "adaptive"
    geometries: Paths = ()
    flagged: Paths = ()
    data: Paths = ()
    seed: int = Field(default=0, ge=0, lt=2**31)

    thresholds: Thresholds = Thresholds()
    trusted_share: float = Field(default=0.95, gt=0, le=1)
    population_tolerance: float = Field(default=0.05, gt=0)

    @field_validator("picks", mode="before")
    @classmethod
    def _any_letter_case(cls, value: Any) -> Any:
        return value.lower() if isinstance(value, str) else value

    def goal(self) -> str:
        """What a round's verdict depends on."""
        names = {"state", "time_fs", "trajectories", "dynamics", "thresholds", "seed"}
        return self.model_dump_json(include=names)


def open_study(source: Mapping[str, Any] | str | os.PathLike[str]) -> Study:
    """From a YAML file, at whose folder relative paths start, or from the same settings."""
    if isinstance(source, Mapping):
        study, folder, where = checked(Study, source), Path(), ""
    else:
        study, folder, where = read_config(Path(source), Study), Path(source).parent, f"{source}: "
    if not isinstance(study.reference, Mapping | StateMethod):
        raise InputError(f"{where}reference must hold the method's settings, indented below it.")
    method = open_method(study.reference, folder, f"{where}reference: ")
    if not isinstance(method, StateMethod) or "gradients" not in method.wanted:
        raise InputError(f"{where}the reference must give electronic states and their gradients.")
    method.served.index(study.state)
    for name, schema in (("dynamics", DynamicsSettings), ("training", TrainingSettings)):
        values = getattr(study, name)
        if own := values.keys() & _OWN[name]:
            raise InputError(f"{where}{name}: the loop sets {own.pop()} itself; leave it out.")
        parsed = checked(schema, values, f"{where}{name}: ")
        if isinstance(parsed, TrainingSettings) and (
            parsed.members < 2 or parsed.backbone == "kernel"
        ):
            raise InputError(f"{where}training: the loop needs two or more networks.")
    changes: dict[str, Any] = {"reference": method}
    for name in ("geometries", "flagged", "data"):
        changes[name] = tuple(folder / path.expanduser() for path in getattr(study, name))
        for path in changes[name]:
            if not path.exists():
                raise InputError(f"{where}{name}: {path} does not exist.")
    if isinstance(study.geometry, str | os.PathLike):
        changes["geometry"] = folder / Path(study.geometry).expanduser()
    return study.model_copy(update=changes)
