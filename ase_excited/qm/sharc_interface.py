"""Labels from any SHARC interface, through `QM.in` and `QM.out`."""

import hashlib
import shutil
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import field_validator

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.core.spin import (
    CARTESIAN_TRIPLETS,
    SPIN_AXES,
    socs_from_program,
    wigner_eckart_misfit,
)
from ase_excited.io.qm_in import QMIn, charge_list, write_qm_in
from ase_excited.io.qm_out import read_qm_out
from ase_excited.qm.method import (
    LOG_TAIL,
    CalculationError,
    Job,
    StateMethod,
    find_program,
    program_from,
    run_program,
)

TASKS = {"gradients": "grad", "nacs": "nacdr", "dipoles": "dm", "socs": "soc"}
WORST_SOC_MISFIT = 0.05


class SharcInterface(StateMethod):
    """A job continues, as the next step, from the save directory of the nearest frame."""

    program: Literal["sharc"]
    command: tuple[str, ...]
    files: tuple[Path, ...] = ()
    soc_convention: str | None = None
    sharc_version: Literal[3, 4] = 4

    uses_guess: ClassVar[bool] = True
    # A template may hold things with a direction, such as a field or a reference geometry.
    turnable: ClassVar[bool] = False

    @field_validator("command", "files", mode="before")
    @classmethod
    def _one_may_stand_alone(cls, value: Any) -> Any:
        return [value] if isinstance(value, str | Path) else value

    def located(self, folder: Path) -> "SharcInterface":
        command = tuple(program_from(folder, word) for word in self.command)
        files = tuple((folder / path.expanduser()).absolute() for path in self.files)
        return self.model_copy(update={"command": command, "files": files})

    def identity(self) -> dict[str, Any]:
        """Resources only say where and on how many cores a program runs."""
        contents = {
            path.name: hashlib.sha256(path.read_bytes()).hexdigest()
            for path in self.files
            if path.suffix != ".resources"
        }
        command = [Path(word).name for word in self.command]
        return super().identity() | {"command": command, "files": contents}

    def check(self, numbers: Array, charge: int) -> None:
        super().check(numbers, charge)
        find_program(self.command[0] if self.command else "", "correct the method's command")
        for path in self.files:
            if not path.is_file():
                raise InputError(f"{path} does not exist: correct the method's files.")
        known = [*SPIN_AXES, *CARTESIAN_TRIPLETS]
        if "socs" in self.wanted and (self.soc_convention or "").lower() not in known:
            raise InputError(
                "Programs differ in the axes of their SOCs: set soc_convention to one of "
                f"{', '.join(known)}, or leave socs out of properties."
            )

    def compute(self, job: Job) -> dict[str, Array]:
        saved, step = job.folder / "SAVE", int(job.guess.get("step", -1)) + 1
        saved.mkdir()
        for name, content in job.guess.items():
            if name.startswith("file."):
                (saved / Path(name.removeprefix("file.")).name).write_bytes(content.tobytes())
        for path in self.files:
            shutil.copy(path, job.folder)
        tasks = {TASKS[name] for name in self.wanted} | (
            {"h"} if "socs" not in self.wanted else set()
        )
        request = QMIn(
            job.numbers, job.positions, self.served, tasks, savedir=str(saved), step=step
        )
        if self.sharc_version == 4:
            request.charges = charge_list(self.served, job.charge)
        elif not step:
            tasks.add("init")
        write_qm_in(job.folder / "QM.in", request)
        log = run_program([*self.command, "QM.in"], job.folder, {})
        if not (job.folder / "QM.out").is_file():
            raise CalculationError(f"the interface wrote no QM.out\n{log[-LOG_TAIL:]}")
        answer = read_qm_out(job.folder / "QM.out", request).arrays()
        if missing := self.wanted - answer.keys():
            raise CalculationError(f"QM.out has no {', '.join(sorted(missing))}")
        labels = {name: answer[name] for name in {"energies", *self.wanted}}
        if np.iscomplexobj(labels.get("dipoles", 0)):
            raise CalculationError("QM.out has complex dipoles, which spin-free states cannot have")
        if "socs" in labels:
            labels["socs"] = self._true_socs(labels["socs"])
        kept = {
            f"guess.file.{p.name}": np.fromfile(p, np.uint8) for p in saved.iterdir() if p.is_file()
        }
        return labels | kept | {"guess.step": np.array(step)}

    def _true_socs(self, socs: Array) -> Array:
        convention = str(self.soc_convention).lower()
        converted = socs_from_program(self.served, socs, convention)
        # Converting from true M_S projects onto that form, which would hide a wrong convention.
        tested = socs if convention in SPIN_AXES else converted
        if wigner_eckart_misfit(self.served, tested) > WORST_SOC_MISFIT:
            raise CalculationError(f"the SOCs are not in the spin basis of {convention}")
        return converted
