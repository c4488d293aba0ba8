"""SA-CASSCF energies, gradients, NACs, dipoles and RASSI's SOCs from OpenMolcas."""

import os
import re
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import numpy as np
from ase import units
from ase.data import chemical_symbols

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.qm.active_space import Casscf, overlap_power, require_one_space
from ase_excited.qm.method import (
    CalculationError,
    Job,
    find_program,
    program_from,
    run_program,
)

# A heading, which scales a large NAC down, then a row per atom between the second and third rule.
_TABLE = r"\* +{}(?: \(divided by ([^)]+)\))? +\*.*?\n -{{20,}}\n.*?\n -{{20,}}\n(.*?)\n -{{20,}}"


class OpenMolcas(Casscf):
    program: Literal["openmolcas"]
    command: str = "pymolcas"

    def identity(self) -> dict[str, Any]:
        return {name: v for name, v in super().identity().items() if name != "command"}

    def located(self, folder: Path) -> "OpenMolcas":
        return self.model_copy(update={"command": program_from(folder, self.command)})

    def check(self, numbers: Array, charge: int) -> None:
        super().check(numbers, charge)
        apart = 2.0 * np.arange(len(numbers)).repeat(3).reshape(-1, 3)
        with TemporaryDirectory() as folder:
            try:
                log = self._run(self._gateway(numbers, apart), Path(folder))
            except CalculationError as error:
                raise InputError(
                    f"OpenMolcas does not start, or has no basis {self.basis} for these elements. "
                    f"Its output ends:\n{str(error)[-1200:]}"
                ) from None
        size = re.search(r"Basis functions +(\d+)", log)
        if size is not None:
            self.require_room(numbers, charge, int(size[1]))

    def compute(self, job: Job) -> dict[str, Array]:
        import h5py

        lowest = min(self.served.blocks)
        if job.guess:
            (job.folder / "guess").write_bytes(job.guess[f"file{lowest}"].tobytes())
        log = self._run(self._input(job), job.folder)
        labels, spaces = self.blank_labels(len(job.numbers)), []
        active = self.active(job.numbers, job.charge)
        for multiplicity in self.served.blocks:
            with h5py.File(job.folder / f"spin{multiplicity}.h5") as file:
                size = len(file["MO_ENERGIES"])
                overlap, rows = (file[k][:].reshape(size, size) for k in _ORBITALS)
            spaces.append(overlap_power(overlap, 0.5) @ rows[active].T)
        require_one_space(job.guess.get(f"active{lowest}"), *spaces)
        labels[f"guess.active{lowest}"] = spaces[0]
        labels[f"guess.file{lowest}"] = np.fromfile(job.folder / f"spin{lowest}.orbitals", np.uint8)
        with h5py.File(job.folder / "job.rassi.h5") as file:
            labels |= self._from_rassi(file)
        if "gradients" in labels:
            gradients = _tables(log, "Molecular gradients", len(self.served))
            labels["gradients"][:] = gradients * units.Hartree / units.Bohr
        if "nacs" in labels:
            # NAC=i j is <j|d/dR i>.
            first, second = self.served.pairs
            backward = _tables(log, "Total derivative coupling", len(first)) / units.Bohr
            labels["nacs"][second, first], labels["nacs"][first, second] = backward, -backward
        return labels

    def _from_rassi(self, file: Any) -> dict[str, Array]:
        states = self.served
        labels = {"energies": file["SFS_ENERGIES"][:] * units.Hartree}
        if "dipoles" in self.wanted:
            moments = file["SFS_EDIPMOM"][:].T * units.Bohr
            labels["dipoles"] = (moments + moments.swapaxes(0, 1)) / 2 * states.same_spin[..., None]
        if "socs" in self.wanted:
            # RASSI keeps the sublevels of a state together, and its file is in Fortran's order.
            # Its axes are the true ones, unlike those in SHARC's files from OpenMolcas.
            place = states.sublevel_states.argsort(kind="stable").argsort()
            matrix = (file["HSO_MATRIX_REAL"][:] + 1j * file["HSO_MATRIX_IMAG"][:]).T
            labels["socs"] = (matrix - np.diag(matrix.diagonal()))[
                np.ix_(place, place)
            ] * units.Hartree
        return labels

    def _gateway(self, numbers: Array, positions: Array) -> list[str]:
        lines = ["&GATEWAY"]
        for index, (number, (x, y, z)) in enumerate(
            zip(numbers, positions / units.Bohr, strict=True), 1
        ):
            symbol = chemical_symbols[number]
            lines += ["Basis set", f"{symbol}.{self.basis}", "Spherical all"]
            lines += [f"{symbol}{index} {x:.10f} {y:.10f} {z:.10f}", "End of basis"]
        return [*lines, *(["AMFI", "AngMom=0 0 0"] if "socs" in self.wanted else [])]

    def _input(self, job: Job) -> list[str]:
        lines = [*self._gateway(job.numbers, job.positions), "&SEWARD"]
        start = ["FileOrb=$CurrDir/guess"]
        if not job.guess:
            # A radical starts from the orbitals of its closed-shell cation.
            lines += ["&SCF", f"Charge={job.charge + self.active_electrons % 2}"]
            start = ["FileOrb=$Project.ScfOrb"]
            if swaps := self.swaps(job.numbers, job.charge):
                start += [f"Alter={len(swaps)}", *(f"1 {a + 1} {b + 1}" for a, b in swaps)]
        counts = [self.states[multiplicity - 1] for multiplicity in self.served.blocks]
        for number, (spin, count) in enumerate(zip(self.served.blocks, counts, strict=True), 1):
            lines += [
                "&RASSCF",
                *start,
                f"Spin={spin}",
                f"NActEl={self.active_electrons} 0 0",
                f"Inactive={self.active(job.numbers, job.charge).start}",
                f"Ras2={self.active_orbitals}",
                f"CIRoot={count} {count} 1",
                "OrbListing=Nothing",
                f">>COPY $Project.JobIph JOB{number:03d}",
                f">>COPY $Project.RasOrb $CurrDir/spin{spin}.orbitals",
                f">>COPY $Project.rasscf.h5 $CurrDir/spin{spin}.h5",
            ]
            start = [f"FileOrb=$CurrDir/spin{min(self.served.blocks)}.orbitals"]
            roots = range(1, count + 1)
            if "gradients" in self.wanted:
                lines += [f"&ALASKA\nRoot={root}\nShow" for root in roots]
            if "nacs" in self.wanted:
                lines += [f"&ALASKA\nNAC={i} {j}\nShow" for i, j in combinations(roots, 2)]
        lines += ["&RASSI", f"NrOfJobIphs={len(counts)} all", "EJob"]
        return [*lines, *(["SpinOrbit"] if "socs" in self.wanted else [])]

    def _run(self, lines: list[str], folder: Path) -> str:
        driver = find_program(self.command, "install OpenMolcas, or set command to its pymolcas")
        (folder / "job.input").write_text("\n".join(lines) + "\n", encoding="utf-8")
        variables = {
            # Its first line asks for any python3, but it needs the one that it came with.
            "PATH": f"{driver.parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": "",
            "Project": "job",
            "WorkDir": str(folder / "work"),
            "MOLCAS_OUTPUT": str(folder),
            "MOLCAS_PRINT": "2",
            "MOLCAS_MOLDEN": "OFF",
            "MOLCAS_NPROCS": "1",
        }
        return run_program([str(driver), "job.input"], folder, variables)


_ORBITALS = ("AO_OVERLAP_MATRIX", "MO_VECTORS")


def _tables(log: str, heading: str, count: int) -> Array:
    """The `count` tables of vectors under `heading`, (count, N, 3)."""
    found = re.findall(_TABLE.format(heading), log, re.DOTALL)
    if len(found) != count:
        raise CalculationError(f"OpenMolcas printed '{heading}' {len(found)} times, not {count}")
    rows = np.array([[row.split()[1:] for row in table.splitlines()] for _, table in found], float)
    return (rows.T * [float(divisor or 1) for divisor, _ in found]).T
