"""Drive CH2NH2+ with the bundled committee: through ASE, a SHARC request and surface hopping."""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from ase import Atoms, units

from ase_excited.calculator import ExcitedStateCalculator
from ase_excited.cli.predict import describe_prediction
from ase_excited.cli.table import table
from ase_excited.dynamics.analysis import Analysis, analyze
from ase_excited.dynamics.ensemble import run_ensemble
from ase_excited.dynamics.plots import plot_populations
from ase_excited.dynamics.summary import health_text, population_text
from ase_excited.io.figures import figure
from ase_excited.io.qm_in import QMIn, write_qm_in
from ase_excited.io.qm_out import read_qm_out
from ase_excited.runtime.committee import Committee
from ase_excited.runtime.loading import load
from ase_excited.sampling.optimize import minimum
from ase_excited.sampling.wigner import ground_state_modes, wigner
from ase_excited.sharc.files import answer_file

MODEL = "ch2nh2"
PATH_STATE, PATH_STEP_FS, PATH_STEPS = "S1", 0.25, 120
TRAJECTORIES, ENSEMBLE_FS = 100, 80


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("ase-excited-demo"), metavar="DIR"
    )


def run(arguments: argparse.Namespace) -> None:
    folder, model = arguments.output, load(MODEL)
    folder.mkdir(parents=True, exist_ok=True)
    atoms = minimum(model, model.example()).atoms
    atoms.write(folder / "start.xyz", columns=["symbols", "positions"])
    credit = model.parts[0].about["settings"]["credit"]
    print(f"CH2NH2+ with a committee of {model.n_members}, trained on the {credit}.")
    print(f"\n1. At the ground-state minimum: {describe_prediction(model.predict(atoms))}")
    path = _follow_state(model, atoms)
    _answer_sharc(model, atoms, folder)
    analysis = _hop(model, atoms)
    with figure(folder / "demo.png", 1, 2) as (left, right):
        _plot_path(left, model, path)
        plot_populations(right, analysis)
        right.set_title(f"{TRAJECTORIES} trajectories from S2")
    print(f"\nThe picture is {folder / 'demo.png'}.")


def _follow_state(model: Committee, start: Atoms) -> dict[str, Any]:
    from ase.md.verlet import VelocityVerlet

    atoms = wigner(ground_state_modes(model, start), 1)[0]
    atoms.calc = ExcitedStateCalculator(model, PATH_STATE, on_untrusted="ignore")
    dynamics = VelocityVerlet(atoms, PATH_STEP_FS * units.fs)
    atoms.calc.record(dynamics)
    steps = [dict(atoms.info) for _ in dynamics.irun(PATH_STEPS)]
    energies = np.array([step["state_energies"] for step in steps])
    path = {
        "time": PATH_STEP_FS * np.arange(len(steps)),
        "energies": energies - model.predict(start, ["energies"]).mean.energies[0],
        "std": np.array([step["state_energies_std"] for step in steps]),
    }
    rows = [["time/fs", *model.states.labels, "trusted"]]
    for step in range(0, len(steps), 20):
        values = zip(path["energies"][step], path["std"][step], strict=True)
        cells = (f"{energy:.3f} ± {std:.3f}" for energy, std in values)
        rows.append([f"{path['time'][step]:g}", *cells, "yes" if steps[step]["trusted"] else "no"])
    print(f"\n2. ASE's molecular dynamics on {PATH_STATE}, in eV above the minimum:\n{table(rows)}")
    return path


def _answer_sharc(model: Committee, atoms: Atoms, folder: Path) -> None:
    request = QMIn(
        atoms.numbers, atoms.positions, model.states, {"h", "dm", "grad", "nacdr"}, step=0
    )
    write_qm_in(folder / "QM.in", request)
    answer_file(folder / "QM.in", [MODEL])
    hartrees = read_qm_out(folder / "QM.out", request).energies / units.Hartree
    print(f"\n3. SHARC's request {folder / 'QM.in'} is answered in QM.out, with the energies")
    print(f"   {', '.join(f'{energy:.6f}' for energy in hartrees)} hartree.")


def _hop(model: Committee, atoms: Atoms) -> Analysis:
    began = time.perf_counter()
    with TemporaryDirectory() as scratch:
        stored = run_ensemble(
            model,
            atoms,
            scratch,
            state="S2",
            trajectories=TRAJECTORIES,
            time_fs=ENSEMBLE_FS,
            workers=1,
        )
        analysis = analyze(stored)
    seconds = time.perf_counter() - began
    print(f"\n4. Surface hopping: {TRAJECTORIES} trajectories from S2, in {seconds:.1f} s:")
    print(population_text(analysis), health_text(analysis), sep="\n")
    return analysis


def _plot_path(axes: Any, model: Committee, path: dict[str, Any]) -> None:
    half_widths = model.calibration["energies"] * path["std"]
    for label, energy, half in zip(model.states, path["energies"].T, half_widths.T, strict=True):
        axes.plot(path["time"], energy, label=label, linewidth=2 if label == PATH_STATE else 1)
        axes.fill_between(path["time"], energy - half, energy + half, alpha=0.3, linewidth=0)
    axes.set(xlabel="time / fs", ylabel="energy / eV")
    axes.set_title(f"A path on {PATH_STATE}, with 95% bands")
    axes.legend(frameon=False)
