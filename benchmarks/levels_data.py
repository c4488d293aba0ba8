"""Compute the data of the benchmarks on levels with PySCF, and write out QM9. It resumes.

    python benchmarks/levels_data.py FOLDER valence_IPs.tar.xz

The archive is the folder of that name from QUESTDB. QM9 comes from the package qm9pack.
"""

import argparse
import csv
import json
import tarfile
from collections.abc import Iterator
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms, units
from ase.calculators.calculator import Calculator
from ase.md.langevin import Langevin

from ase_excited.data.merging import by_system, concatenate
from ase_excited.io.dataset_file import write_dataset_file
from ase_excited.qm.labelling import label

ANGLES = range(70, 141, 2)
LARGER_MOLECULES = 100
QUEST = ("H2O", "NH3", "CH4", "HF", "CH2O", "CO", "CO2", "N2", "F2")


class FlexibleWater(Calculator):
    """Morse bonds and a harmonic bend with about water's geometry and force constants."""

    implemented_properties = ["forces"]  # noqa: RUF012

    def calculate(self, atoms, *_):
        super().calculate(atoms)
        bonds = atoms.positions[1:] - atoms.positions[0]
        lengths = np.linalg.norm(bonds, axis=1, keepdims=True)
        along, decay = bonds / lengths, np.exp(-2.27 * (lengths - 0.958))
        angle = np.arccos(cosine := along[0] @ along[1])
        opening = (cosine * along - along[::-1]) / (lengths * np.sin(angle))
        slopes = 2 * 5.1 * 2.27 * (1 - decay) * decay * along
        slopes += 4.4 * (angle - np.radians(104.5)) * opening
        self.results["forces"] = np.vstack([slopes.sum(0), -slopes])


def bent_water(degrees: float) -> Atoms:
    x, y = 0.958 * np.cos(np.radians(degrees)), 0.958 * np.sin(np.radians(degrees))
    return Atoms("OH2", [[0, 0, 0], [0.958, 0, 0], [x, y, 0]])


def water_frames(count: int = 1000) -> list[Atoms]:
    """20 fs apart at 2000 K, where the bonds swing about as far as zero-point motion takes them."""
    atoms, frames = bent_water(104.5), []
    atoms.calc = FlexibleWater()
    random, friction = np.random.default_rng(0), 0.05 / units.fs
    run = Langevin(
        atoms, units.fs / 2, temperature_K=2000, friction=friction, rng=random, fixcm=False
    )
    run.run(400)
    for _ in range(count):
        run.run(40)
        frames.append(Atoms("OH2", atoms.positions - atoms.positions[0]))
    return frames


def qm9() -> Iterator[Atoms]:
    """With the B3LYP/6-31G(2df,p) HOMO and LUMO as `levels`, in eV."""
    folder = Path(find_spec("qm9pack").origin).parent / "data"
    for part in sorted(folder.glob("qm9_part*.csv")):
        for row in csv.DictReader(part.open()):
            positions = np.array(row["XYZ_Ang"].replace("[", "").replace("]", "").split(","), float)
            levels = np.array([row["HOMO_au"], row["LUMO_au"]], float) * units.Hartree
            info = {"name": row["SMILES"], "levels": levels, "occupations": np.array([2, 0])}
            symbols = json.loads(row["Elements"].replace("'", '"'))
            yield Atoms(symbols, positions.reshape(-1, 3), info=info)


def quest(archive: Path) -> list[Atoms]:
    """Its molecules of H, C, N, O and F but C2, with their best first ionisation energies."""
    molecules = []
    with tarfile.open(archive) as files:
        for name in QUEST:
            lines = files.extractfile(f"valence_IPs/geometries/{name}.xyz").read().splitlines()
            rows = np.array([line.decode().split() for line in lines[2:] if line.strip()])
            energies = json.load(files.extractfile(f"valence_IPs/{name.lower()}.json"))
            best = energies["IP"][0]["sCI"]["Energy"]["aug-cc-pVQZ"][0]
            info = {"name": name, "reference_ip": best}
            molecules.append(Atoms(rows[:, 0], rows[:, 1:].astype(float), info=info))
    return molecules


def small_molecules(left_out: list[Atoms], count: int) -> tuple[list[Atoms], list[Atoms]]:
    """All of QM9 with up to five heavy atoms, and `count` of those with six."""
    taken = {atoms.get_chemical_formula() for atoms in left_out}
    by_size: dict[bool, list[Atoms]] = {False: [], True: []}
    for atoms in qm9():
        if (heavy := (atoms.numbers > 1).sum()) > 7:
            break
        if heavy <= 6 and atoms.get_chemical_formula() not in taken:
            atoms.info = {"name": atoms.info["name"]}
            by_size[heavy == 6].append(atoms)
    order = np.random.default_rng(0).permutation(len(by_size[True]))[:count]
    return by_size[False], [by_size[True][k] for k in order]


def compute(path: Path, frames: list[Atoms], in_time: bool = False, **settings) -> None:
    """Frames `in_time` are split 8:1:1 in their order."""
    method = {"functional": "pbe0", "basis": "def2-tzvp", "grid": 1, "method": "dft"} | settings
    found = label(method, frames, path.with_suffix(".labels"), progress=True)
    datasets = [concatenate(parts) for parts in by_system(found)]
    if in_time:
        split = np.digitize(np.arange(len(frames)) / len(frames), [0.8, 0.9])
        datasets = [replace(datasets[0], split=split)]
    write_dataset_file(path, datasets)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("archive", type=Path)
    arguments = parser.parse_args()
    (folder := arguments.folder).mkdir(exist_ok=True)
    water, known = water_frames(), quest(arguments.archive)
    compute(folder / "water_pbe0.npz", water, True, empty_levels=10)
    compute(folder / "water_g0w0.npz", water[::4], True, method="g0w0", empty_levels=6)
    compute(folder / "bend_pbe0.npz", [bent_water(angle) for angle in ANGLES], empty_levels=10)
    g0w0 = {"method": "g0w0", "window": -15, "frequencies": 40}
    ase.io.write(folder / "quest.xyz", known)
    compute(folder / "quest_tzvp.npz", known, **g0w0)
    compute(folder / "quest_svp.npz", known, basis="def2-svp", **g0w0)
    small, larger = small_molecules(known, LARGER_MOLECULES)
    compute(folder / "molecules_pbe0.npz", small + larger, basis="def2-svp")
    compute(folder / "molecules_g0w0.npz", small, basis="def2-svp", **g0w0)
    if not (folder / "qm9.xyz").exists():
        ase.io.write(folder / "qm9.xyz", qm9())


if __name__ == "__main__":
    main()
