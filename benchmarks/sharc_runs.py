"""Trajectory folders for the SHARC benchmarks, which need $SHARC: the folder of sharc.x."""

import itertools
import os
import re
import subprocess
from pathlib import Path

import numpy as np
from ase import Atoms, units

from ase_excited import load
from ase_excited.io.qm_in import ATOMIC_TIME
from ase_excited.resident.pipes import POINTER
from ase_excited.runtime.cache import absolute_source
from ase_excited.sampling.wigner import ground_state_modes, wigner
from ase_excited.sharc.settings import Settings
from ase_excited.sharc.setup import point_at_model

CH2NH2 = Atoms(
    "CNH4",
    [[0, 0, 0], [1.28, 0, 0], *([x, y, 0] for x in (-0.54, 1.81) for y in (0.9, -0.9))],
)
SO2 = Atoms("SO2", [[0, 0, 0], [0, -1.26, 0.72], [0, 1.26, 0.72]])


def starts(model, atoms, count):
    """Wigner samples of the model's own ground state."""
    return wigner(ground_state_modes(load(model), atoms), count, seed=1)


def vibrating(atoms):
    """An endless smooth path of positions near `atoms`, which never repeats."""
    rates = np.random.default_rng(0).uniform(0.05, 0.3, atoms.positions.shape)
    for step in itertools.count(1):
        yield atoms.positions + 0.03 * np.sin(step * rates)


def prepare(folder, model, atoms, time_fs, *lines, step_fs=0.5, seed=1, state="S2"):
    """A trajectory that starts in a singlet `state`, with further input `lines`."""
    committee = load(model)
    folder.mkdir(parents=True)
    table = np.c_[atoms.numbers, atoms.positions / units.Bohr, atoms.get_masses()]
    rows = (" ".join(f"{value:.10f}" for value in row) for row in table)
    (folder / "geom").write_text("".join(map("{} {}\n".format, atoms.symbols, rows)))
    np.savetxt(folder / "veloc", atoms.get_velocities() * ATOMIC_TIME / units.Bohr, "%.12f")
    counts = committee.states.counts
    settings = [
        'geomfile "geom"\nveloc external\nvelocfile "veloc"',
        f"nstates {' '.join(map(str, counts))}",
        "charge " + " ".join(str((committee.charge or 0) + k % 2) for k in range(len(counts))),
        f"state {committee.states.index(state) + 1} mch\ncoeff auto\nrngseed {seed}",
        f"ezero {committee.predict(atoms).mean.energies[0] / units.Hartree:.6f}",
        f"tmax {time_fs}\nstepsize {step_fs}\nnsubsteps 25\nsurf diagonal",
        "decoherence_scheme edc\ndecoherence_param 0.1\nekincorrect parallel_vel\nnogradcorrect",
    ]
    (folder / "input").write_text("\n".join([*settings, *lines, ""]))
    point_at_model(folder, Settings([absolute_source(str(model))]))
    return folder


def run_sharc(folder):
    """sharc.x exits with 0 even where it refuses to start, so its log decides."""
    command = [Path(os.environ["SHARC"], "sharc.x"), "input"]
    done = subprocess.run(command, cwd=folder, stderr=subprocess.PIPE, text=True)
    if done.returncode or "Total wallclock" not in (folder / "output.log").read_text():
        raise SystemExit(f"sharc.x failed in {folder}:\n{done.stderr}")


def pipes_of(folder):
    """The common stem of the two pipes to the resident process that serves a trajectory."""
    return (folder / "QM" / POINTER).read_text().splitlines()[1]


def resident_of(folder):
    """That process's folder in /proc."""
    return Path("/proc", Path(pipes_of(folder)).name.split(".")[1])


def recorded(folder, heading):
    """Per step, the numbers under a heading of output.dat."""
    bodies = re.findall(rf"! {heading}.*\n([^!]*)", (folder / "output.dat").read_text())
    return np.array([body.split() for body in bodies], float)
