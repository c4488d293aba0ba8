"""What a reference method is: checked settings that compute the labels of one geometry."""

import os
import shutil
import subprocess
from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
from ase import Atoms
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints

from ase_excited.core.arrays import Array
from ase_excited.core.dataset import Dataset
from ase_excited.core.errors import AseExcitedError, InputError
from ase_excited.core.properties import Properties, scaled_from_nacs
from ase_excited.core.provider import stated_charge
from ase_excited.core.spin import norm_factors
from ase_excited.core.states import States

LOG_TAIL = 6000  # bytes of a program's output that are kept with a failure


def _as_list(value: Any) -> Any:
    """Lists may be typed as in SHARC's input, "2 0 2", and one entry may stand alone."""
    if isinstance(value, str):
        return value.lower().replace(",", " ").split()
    return [value] if isinstance(value, int) else value


Words = BeforeValidator(_as_list)
# A name goes into a program's input, where other characters could act as commands.
Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][\w+*().,-]{0,60}$", to_lower=True)]


class CalculationError(AseExcitedError, RuntimeError):
    """One geometry has no result. The first line is the cause; more may follow."""


@dataclass(eq=False)
class Job:
    """`positions` are (N, 3), in Å. `guess` is that of a nearby frame, or empty.

    `folder` is empty, and is deleted afterwards.
    """

    numbers: Array
    positions: Array
    charge: int
    guess: dict[str, Array]
    folder: Path = Path()


class Method(BaseModel):
    """docs/reference.md explains the settings."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    charge: int | None = None
    timeout_minutes: float = Field(default=120.0, gt=0, le=1e6)

    uses_guess: ClassVar[bool] = False
    # Whether a molecule may be turned onto the frame that gave its guess.
    turnable: ClassVar[bool] = False

    @abstractmethod
    def check(self, numbers: Array, charge: int) -> None:
        """Raise `InputError` for what would fail at every geometry."""

    @abstractmethod
    def compute(self, job: Job) -> dict[str, Array]:
        """The labels by name, in eV and Å, and as "guess.<name>" what a later job starts from."""

    @abstractmethod
    def dataset(
        self, numbers: Array, positions: Array, charge: int, labels: dict[str, Array]
    ) -> Dataset:
        """From what `compute` gave for F frames of one molecule, stacked."""

    def identity(self) -> dict[str, Any]:
        """The settings that decide the labels, as JSON values."""
        return self.model_dump(mode="json", exclude={"timeout_minutes", "charge"})

    def located(self, folder: Path) -> "Method":
        """With relative paths that start at `folder`."""
        return self

    def charge_of(self, atoms: Atoms) -> int:
        stated = stated_charge(atoms)
        if None not in (stated, self.charge) and stated != self.charge:
            raise InputError(
                f"The geometry has charge {stated}, but the method has charge {self.charge}."
            )
        return stated or self.charge or 0


class StateMethod(Method):
    """A method for electronic states. `properties` limits what it `offers`."""

    states: Annotated[tuple[int, ...], Words]
    properties: Annotated[frozenset[str], Words] | None = None

    offers: ClassVar[frozenset[str]] = frozenset({"gradients", "nacs", "dipoles", "socs"})
    turnable: ClassVar[bool] = True

    @property
    def served(self) -> States:
        return States(self.states)

    @property
    def wanted(self) -> frozenset[str]:
        """What is computed besides energies; couplings need states that they can couple."""
        names = self.offers if self.properties is None else self.properties - {"energies"}
        if unknown := names - self.offers:
            raise InputError(
                f"This method has no {', '.join(sorted(unknown))}: list properties from "
                f"{', '.join(sorted(self.offers))}."
            )
        possible = {"nacs": len(self.served.pairs[0]), "socs": norm_factors(self.served).any()}
        return frozenset(name for name in names if possible.get(name, True))

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"properties": sorted(self.wanted)}

    def check(self, numbers: Array, charge: int) -> None:
        electrons = int(numbers.sum()) - charge
        for multiplicity in self.served.blocks:
            if electrons % 2 == multiplicity % 2 or electrons < multiplicity - 1:
                raise InputError(
                    f"With charge {charge} the molecule has {electrons} electrons, and so no "
                    f"state of multiplicity {multiplicity}: correct charge or states."
                )

    def blank_labels(self, n_atoms: int) -> dict[str, Array]:
        """Zeros for the energies, and for what else is wanted."""
        size = len(self.served)
        shapes = {
            "gradients": (size, n_atoms, 3),
            "nacs": (size, size, n_atoms, 3),
            "dipoles": (size, size, 3),
            "socs": (self.served.n_sublevels,) * 2,
        }
        wanted = {
            name: np.zeros(shapes[name], complex if name == "socs" else float)
            for name in self.wanted
        }
        return {"energies": np.zeros(size)} | wanted

    def dataset(
        self, numbers: Array, positions: Array, charge: int, labels: dict[str, Array]
    ) -> Dataset:
        properties = Properties(self.served, **labels)
        if properties.nacs is not None:
            properties.scaled_nacs = scaled_from_nacs(properties.nacs, properties.energies)
        return Dataset(numbers, positions, properties, charge)


def find_program(name: str, remedy: str) -> Path:
    found = shutil.which(name)
    if found is None:
        raise InputError(f"There is no program {name} that can be run: {remedy}.")
    return Path(found).absolute()


def run_program(arguments: list[str], folder: Path, variables: dict[str, str]) -> str:
    """Run a program in `folder`, without a shell, and return all that it printed."""
    done = subprocess.run(
        arguments,
        cwd=folder,
        env=os.environ | variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if done.returncode:
        raise CalculationError(
            f"{Path(arguments[0]).name} ended with status {done.returncode}\n"
            f"{done.stdout[-LOG_TAIL:]}"
        )
    return done.stdout


def program_from(folder: Path, name: str) -> str:
    """A path from `folder`; a bare name stays one, to be found on the PATH."""
    own = folder / os.path.expanduser(name)  # noqa: PTH111, never raises
    return str(own.absolute()) if os.sep in name or own.is_file() else name
