"""The settings of a fit. Each default is written here and nowhere else."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Weights(_Strict):
    """Weights in the loss. Zero leaves a quantity out of the model.

    Those of energies, gradients and NACs apply to eV and eV/Å; those of dipoles and SOCs to
    their root mean square in the training data.
    """

    energies: float = Field(1.5, gt=0)
    gradients: float = Field(1.0, ge=0)
    scaled_nacs: float = Field(1.0, ge=0)
    dipoles: float = Field(0.4, ge=0)
    socs: float = Field(0.4, ge=0)


class Settings(_Strict):
    members: int = Field(4, ge=1, le=64)
    minutes: float = Field(6.0, gt=0, description="wall time for everything")
    steps: int | None = Field(None, ge=1, description="train this long instead: repeatable")
    seed: int = Field(0, ge=0)
    workers: int | None = Field(None, ge=1, description="cores to use; all by default")
    widths: tuple[Annotated[int, Field(ge=2, le=2048)], ...] = Field(
        (128, 128, 128, 128), min_length=1, max_length=12
    )
    spare_states: int = Field(2, ge=0, le=20)
    max_symmetries: int = Field(8, ge=2, le=64)
    search_share: float = Field(0.12, ge=0, lt=1, description="of the time, to find signs")
    batch_size: int = Field(48, ge=1)
    learning_rate: float = Field(0.03, gt=0)
    weight_decay: float = Field(0.01, ge=0)
    weights: Weights = Weights()
    credit: str = Field("", description="whose data this is; stored in the model")
