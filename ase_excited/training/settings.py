"""The settings of a fit. Each default is written here and nowhere else."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Weights(_Strict):
    """Weights in the loss. Zero leaves a quantity out of the model.

    Those of energies, gradients and NACs apply to eV and eV/Å; those of dipoles and SOCs to
    their root mean square in the training data.
    """

    energies: float = Field(default=1.5, gt=0)
    gradients: float = Field(default=1.0, ge=0)
    scaled_nacs: float = Field(default=1.0, ge=0)
    dipoles: float = Field(default=0.4, ge=0)
    socs: float = Field(default=0.4, ge=0)


Positive = Annotated[float, Field(gt=0)]


class Kernel(_Strict):
    """The values of σ (times the median distance), σ_s and λ to choose from."""

    widths: tuple[Positive, ...] = Field(default=(1.0, 2.0, 0.5, 4.0), min_length=1)
    state_widths: tuple[Positive, ...] = Field(default=(0.3, 1.0, 2.0), min_length=1)
    ridges: tuple[Positive, ...] = Field(default=(1e-8, 1e-6, 1e-4, 1e-2), min_length=1)


class Settings(_Strict):
    """docs/training.md explains each."""

    members: int = Field(4, ge=1, le=64)
    minutes: float = Field(6.0, gt=0, le=1e6)
    steps: int | None = Field(None, ge=1)
    patience: int | None = Field(None, ge=1)
    frames: int | None = Field(None, ge=1)
    seed: int = Field(0, ge=0)
    workers: int | None = Field(None, ge=1)
    device: str = "cpu"
    start_from: str | Path | None = None
    baseline: Any = None
    credit: str = ""

    backbone: Literal["auto", "descriptors", "painn", "schnet", "kernel"] = "auto"
    head: Literal["hamiltonian", "multi_state", "single_state"] = "hamiltonian"
    spare_states: int = Field(2, ge=0, le=20)
    widths: tuple[Annotated[int, Field(ge=2, le=2048)], ...] = Field(
        (128, 128, 128, 128), min_length=1, max_length=12
    )
    max_symmetries: int = Field(8, ge=2, le=64)
    search_share: float = Field(0.12, ge=0, le=0.3)
    features: int = Field(48, ge=2, le=1024)
    blocks: int = Field(3, ge=1, le=12)
    radial_functions: int = Field(20, ge=2, le=256)
    cutoff: float = Field(5.0, ge=1, le=20)
    kernel: Kernel = Kernel()

    window: float | None = Field(None, lt=0)
    occupied_levels: int | None = Field(None, ge=1)
    empty_levels: int | None = Field(None, ge=0)

    batch_size: int | None = Field(None, ge=1)
    learning_rate: float | None = Field(None, gt=0)
    weight_decay: float = Field(0.01, ge=0)
    weights: Weights = Weights()

    @field_validator("backbone", "head", "device", mode="before")
    @classmethod
    def _any_letter_case(cls, value: Any) -> Any:
        return value.lower().replace("-", "_") if isinstance(value, str) else value

    @field_validator("baseline")
    @classmethod
    def _is_a_model(cls, value: Any) -> Any:
        sources = value if isinstance(value, list | tuple) else [value]
        if not (
            value is None
            or hasattr(value, "evaluate")
            or all(isinstance(s, str | Path) for s in sources)
        ):
            raise ValueError("give a model's name or path")
        return value

    def recorded(self) -> dict[str, Any]:
        """As JSON values, without this computer's paths."""
        start = self.start_from and Path(self.start_from).name
        return self.model_dump(exclude={"baseline"}) | {"start_from": start}
