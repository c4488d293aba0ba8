"""Our class and files under SHARC 4's own Python programs, which need SHARC's dependencies."""

import os
import subprocess
import sys

import numpy as np
import pytest
from ase import Atoms, units
from sharc_output import assert_matches_reference, edit_input, populations, recorded
from vibronic import molecule, request_text, write_template

from ase_excited import States, load
from ase_excited.cli.main import main
from ase_excited.io.lvc_template import read_template
from ase_excited.io.lvc_writer import write_template as write_lvc
from ase_excited.io.qm_in import read_qm_in
from ase_excited.io.qm_out import read_blocks

pytestmark = pytest.mark.usefixtures("resident")

# Runs an interactive script. A question that holds none of the given words gets its default.
TYPIST = """
import builtins, runpy, sys
script, *answers = sys.argv[1:]
asked = []
def reply(question):
    asked.append(question)
    assert asked[-5:] != [question] * 5, question
    return next((a.split("=", 1)[1] for a in answers if a.split("=")[0] in question), "")
builtins.input, sys.argv = reply, [script]
runpy.run_path(script, run_name="__main__")
"""


class Sharc:
    """SHARC, with $SHARC pointing at a folder of links that holds our interface."""

    def __init__(self, programs, links):
        assert main(["interfaces", str(links)]) == 0
        (links / "sharc.x").symlink_to(programs / "sharc.x")
        library = programs.parent / "lib"
        paths = [links, programs, library, programs.parent / "pysharc"]
        self.programs = programs
        self.settings = {
            "SHARC": str(links),
            "PYTHONPATH": os.pathsep.join(map(str, paths)),
            "LD_LIBRARY_PATH": f"{library}:{os.environ.get('LD_LIBRARY_PATH', '')}",
        }

    def run(self, folder, *command, check=True):
        environment = os.environ | self.settings
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        assert not (check and done.returncode), done.stdout[-600:] + done.stderr
        return done

    def script(self, folder, name, *arguments):
        return self.run(folder, sys.executable, self.programs / name, *arguments)

    def dialogue(self, folder, name, *answers):
        return self.run(folder, sys.executable, "-c", TYPIST, self.programs / name, *answers)

    def require(self, module, reason):
        if self.run(None, sys.executable, "-c", f"import {module}", check=False).returncode:
            pytest.skip(reason)
        return self


@pytest.fixture(scope="module")
def sharc(sharc_bin, tmp_path_factory):
    installed = Sharc(sharc_bin, tmp_path_factory.mktemp("links"))
    return installed.require("SHARC_FAST, numba", "needs SHARC's Python dependencies")


@pytest.fixture(scope="module")
def pysharc(sharc):
    return sharc.require("sharc.sharc", "needs pysharc, built for this Python")


def add_child(folder, name, *lines):
    (folder / name).mkdir()
    (folder / name / "ASE_EXCITED.template").write_text("\n".join(lines))
    return {"label": name, "interface": "ASE_EXCITED", "args": [], "kwargs": {}}


def single_point(sharc, folder, interface, atoms, *keywords):
    (folder / "QM.in").write_text(request_text(atoms, "charge 0 1 0", *keywords))
    sharc.script(folder, f"SHARC_{interface}.py", "QM.in")
    return read_blocks(folder / "QM.out", read_qm_in(folder / "QM.in").states, len(atoms))


def test_the_driver_matches_the_reference_across_a_restart(pysharc, sample_run, samples):
    run = sample_run("overlap")
    for tmax, line in ((6, "output_format ascii"), (20, "restart")):
        edit_input(run, tmax, line)
        pysharc.script(run.folder, "driver.py", "-i", "ase_excited", "input")
    assert_matches_reference(run, samples, 41)


@pytest.mark.parametrize("name", ["nacdr", "select"])
def test_the_driver_gives_what_sharc_x_gives(pysharc, sample_run, name):
    run = sample_run(name)
    edit_input(run, 3, "output_format ascii")
    found = []
    for command in (["sharc.x"], ["driver.py", "-i", "ase_excited"]):
        (run.folder / "restart.ctrl").unlink(missing_ok=True)
        python = [sys.executable] * command[0].endswith(".py")
        pysharc.run(run.folder, *python, pysharc.programs / command[0], *command[1:], "input")
        found.append(np.c_[populations(run, States([3, 0, 3])), recorded(run, "11 Geometry")])
    np.testing.assert_allclose(*found, atol=1e-6)


def test_children_of_adaptive_run_in_the_driver_and_can_stop_it(
    pysharc, sample_run, samples, so2, other_so2
):
    run, model = sample_run("overlap"), f"model {so2}"
    unsure = model, f"model {other_so2}", "untrusted stop", "threshold energies 0.004"
    children = [add_child(run.folder, "lead", model), add_child(run.folder, "advisor", *unsure)]
    (run.qm / "ADAPTIVE.template").write_text(f"thresholds: {{h: 1.0}}\ninterfaces: {children}\n")
    (run.qm / "ADAPTIVE.resources").write_text("ncpu 1\n")
    edit_input(run, 50, "output_format ascii")
    pysharc.script(run.folder, "driver.py", "-i", "adaptive", "input")
    log = np.loadtxt(run.folder / "output.advisor.spread")
    assert 2 < len(log) < 50 and not log[-1, 1]
    assert_matches_reference(run, samples, len(log))


def test_numdiff_finds_our_gradients_from_our_energies(sharc, tmp_path, so2):
    atoms = Atoms("SO2", [[0.5, 0, 0], [0.5, -1.2, 0.7], [0.6, 1.3, 0.75]])
    add_child(tmp_path, "child", f"model {so2}")
    (tmp_path / "NUMDIFF.resources").write_text(f"ncpu 1\nscratchdir {tmp_path}/scratch\n")
    (tmp_path / "NUMDIFF.template").write_text(
        "qm-program ASE_EXCITED\nqm-dir child\nnumdiff_stepsize 0.001\n"
        "numdiff_representation adiabatic\n"
    )
    blocks = single_point(sharc, tmp_path, "NUMDIFF", atoms, "step 0", "H", "GRAD all")
    gradients = load(so2).predict(atoms).mean.gradients * units.Bohr / units.Hartree
    np.testing.assert_allclose(blocks["grad"][:5], gradients[:5], atol=1e-5)


def test_fallback_turns_to_its_second_child_where_the_first_fails(sharc, tmp_path, template):
    other = write_template(tmp_path, "other", shift=0.01)
    unsure = f"model {template}", f"model {other}", "untrusted fail", "threshold energies 0.01"
    (tmp_path / "job").mkdir()
    children = {
        "trial_interface": add_child(tmp_path / "job", "trial_interface", *unsure),
        "fallback_interface": add_child(tmp_path / "job", "fallback_interface", f"model {other}"),
    }
    (tmp_path / "job" / "FALLBACK.template").write_text(str(children))
    (tmp_path / "job" / "FALLBACK.resources").write_text("ncpu 1\n")
    blocks = single_point(sharc, tmp_path / "job", "FALLBACK", molecule(), "step 0", "H")
    assert blocks["h"][1, 1] == pytest.approx(0.15)


def test_sharcs_scripts_lead_from_initial_conditions_to_a_trajectory(sharc, tmp_path, template):
    molecule().write(tmp_path / "start.xyz")
    sample = ["sample", "wigner", template, tmp_path / "start.xyz", "-n", 3]
    assert main([*map(str, sample), "-o", str(tmp_path / "initconds")]) == 0
    common = "Number of states=3 0 2", "Interface number=1", f"Model (={template}"
    sharc.dialogue(tmp_path, "setup_init.py", *common, "Reference overlaps=yes")
    sharc.run(tmp_path, "bash", "all_run_init.sh")
    answers = "Path to ICOND=.", "be flagged=3", "RNG Seed=1", "ab initio calculation=yes"
    sharc.dialogue(tmp_path, "excite.py", *answers)

    request = read_qm_in(tmp_path / "ICOND_00001" / "QM.in")
    mean = load(template).predict(Atoms(request.numbers, request.positions)).mean
    gap = (mean.energies[1] - mean.energies[0]) / units.Hartree
    strength = 2 / 3 * gap * np.sum((mean.dipoles[0, 1] / units.Bohr) ** 2)
    row = (tmp_path / "initconds.excited").read_text().split("\nStates\n")[1].splitlines()[1]
    np.testing.assert_allclose(
        np.array(row.split()[9:11], float), [gap * units.Hartree, strength], rtol=1e-6
    )

    # On a cluster, run.sh works in a scratch folder and copies only some files back.
    cluster = "calculate here=no", f"Run directory={tmp_path}/scratch", "PYSHARC=no", "NetCDF=no"
    short = "Simulation time (=2", "Number of trajectories=1", "RNG Seed=1", "States to setup=2 3"
    sharc.dialogue(tmp_path, "setup_traj.py", *common, *cluster, *short)
    (trajectory,) = tmp_path.glob("Singlet_*/TRAJ_*")
    sharc.run(trajectory, "bash", "run.sh")
    assert np.loadtxt(trajectory / "output.spread")[-1, 0] == 4
    assert np.ptp(np.loadtxt(trajectory / "output.lis")[:, 6]) < 0.01


def test_sharcs_link_to_orca_gets_the_gradient(sharc, tmp_path, template):
    (tmp_path / "ASE_EXCITED.template").write_text(f"model {template}")
    (tmp_path / "otool_external.inp").write_text(
        "#SHARC: states 3 0 2\n#SHARC: charge 0 1 0\n#SHARC: interface ase_excited\n"
        "#SHARC: opt min 2\n"
    )
    (tmp_path / "job.extinp.tmp").write_text("job.xyz\n0\n1\n1\n1\n")
    for atoms in (molecule(0.05), molecule(0.1)):
        atoms.write(tmp_path / "job.xyz", format="xyz")
        sharc.script(tmp_path, "otool_external", "job.extinp.tmp")
    expected = load(template).predict(atoms).mean.gradients[1] * units.Bohr / units.Hartree
    np.testing.assert_allclose(np.loadtxt(tmp_path / "job.engrad")[2:], expected.ravel(), atol=1e-7)


def test_sharcs_own_lvc_interface_reads_our_template_and_agrees(sharc, trajectory, template):
    model, job = read_template(template), trajectory.folder
    model.potential[()][0, 1] = model.potential[()][1, 0] = 0.05
    model.socs[7,] = 0.3 * model.socs[()].conj()
    write_lvc(template, model)
    write_lvc(job / "LVC.template", model)
    atoms, tasks = molecule(), ("step 0", "SOC", "DM", "GRAD all", "NACDR")
    vibration = model.modes.vectors.sum(0).reshape(4, 3) / np.sqrt(model.modes.masses)[:, None]
    atoms.positions += 0.1 * vibration
    ours, theirs = trajectory.ask(atoms, *tasks), single_point(sharc, job, "LVC", atoms, *tasks)
    # Only the singlets have gamma terms, whose derivatives SHARC 4.0 counts once instead of twice.
    for name, rows in (("h", 0), ("dm", 0), ("grad", 3), ("nacdr", 3)):
        unsigned = np.abs([ours[name][rows:], theirs[name][rows:]])
        np.testing.assert_allclose(*unsigned, atol=1e-6, rtol=1e-5, err_msg=name)
    np.testing.assert_allclose(*np.linalg.eigvalsh([ours["h"], theirs["h"]]), atol=1e-8)
