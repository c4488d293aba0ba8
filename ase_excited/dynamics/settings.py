"""The choices that decide a trajectory, each with its default."""

from typing import Literal

from ase import units
from pydantic import BaseModel, ConfigDict, Field

from ase_excited.core.errors import InputError
from ase_excited.core.provider import Provider, require_served
from ase_excited.sampling.molecule import count_members

Hopping = Literal["overlaps", "nacs", "landau-zener", "zhu-nakamura"]


class Settings(BaseModel):
    """The descriptions are also the help of the command line's flags."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    timestep_fs: float = Field(default=0.5, ge=1e-6, le=10, description="the nuclear time step")
    hopping: Hopping | None = Field(
        default=None, description="the hopping scheme; by default the first that the model serves"
    )
    substeps: int = Field(default=25, ge=1, le=1000, description="electronic steps per time step")
    decoherence: bool = Field(default=True, description="energy-based decoherence")
    decoherence_c_ev: float = Field(
        default=round(0.1 * units.Hartree, 6), ge=0, description="its constant, 0.1 hartree"
    )
    rescaling: Literal["nac", "gradient-difference", "velocity"] = Field(
        default="nac", description="the direction in which a hop changes the momenta"
    )
    frustrated: Literal["keep", "reverse"] = Field(
        default="keep", description="what a frustrated hop does to the momenta in that direction"
    )
    spin_orbit: bool = Field(default=True, description="use the model's SOCs, if it has any")
    gradient_correction: bool = Field(
        default=True, description="include NACs in the gradient of a spin-mixed state"
    )
    members: bool = Field(
        default=False, description="run each trajectory on one member in turn, not on the mean"
    )
    untrusted: Literal["flag", "stop"] = Field(
        default="flag", description="what an untrusted geometry does to its trajectory"
    )
    max_drift_ev: float = Field(
        default=1.0, gt=0, description="end a trajectory whose total energy has changed by more"
    )
    temperature_k: float = Field(default=0.0, ge=0, description="of the Wigner distribution")
    save_every: int = Field(default=10, ge=1, description="steps between stored geometries")
    seed: int = Field(default=0, ge=0, lt=2**63, description="of all random numbers")

    def resolved(self, provider: Provider) -> "Settings":
        """These settings as they apply to `provider`; refuses what it cannot serve."""
        served = provider.quantities
        hopping = self.hopping or next(
            (name for name in ("overlaps", "nacs") if name in served), "landau-zener"
        )
        require_served({"gradients"} | {hopping} & {"overlaps", "nacs"}, served)
        if self.members and count_members(provider) < 2:
            raise InputError("members: this model has one member; use a committee of two or more.")
        spin_orbit = self.spin_orbit and "socs" in served and max(provider.states.blocks) > 1
        return self.model_copy(update={"hopping": hopping, "spin_orbit": spin_orbit})
