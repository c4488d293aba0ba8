"""Runs of SHARC 4 itself. Its Python parts need this Python to have SHARC's dependencies."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

from ase_excited import States
from ase_excited.cli.main import main

pytestmark = pytest.mark.usefixtures("resident")


@pytest.fixture
def sample_run(samples, so2, set_up, tmp_path):
    def prepare(name, *options):
        folder = tmp_path / name
        folder.mkdir()
        for path in (samples / "trajectories" / name).iterdir():
            shutil.copyfile(path, folder / path.name)
        return set_up("--model", so2, *options, name=name)

    return prepare


@pytest.fixture
def sharc_python(sharc_bin, tmp_path):
    """Runs one of SHARC's scripts, with our interface among SHARC's own."""
    links = tmp_path / "bin"
    assert main(["interfaces", str(links)]) == 0
    paths = [links, sharc_bin, sharc_bin.parent / "lib", sharc_bin.parent / "pysharc"]
    environment = os.environ | {
        "SHARC": str(links),
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "LD_LIBRARY_PATH": f"{paths[2]}:{os.environ.get('LD_LIBRARY_PATH', '')}",
    }
    probe = [sys.executable, "-c", "import sharc.sharc, SHARC_FAST"]
    if subprocess.run(probe, env=environment, capture_output=True).returncode:
        pytest.skip("needs pysharc built for this Python, and SHARC's dependencies")

    def run(folder, script, *arguments, keys=""):
        command = [sys.executable, sharc_bin / script, *arguments]
        done = subprocess.run(
            command, cwd=folder, env=environment, input=keys, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr
        return done.stdout

    run.environment = environment
    return run


def sharc_x(sharc_bin, run):
    subprocess.run([sharc_bin / "sharc.x", "input"], cwd=run.folder, check=True, timeout=600)


def edit_input(run, tmax, *lines):
    text = re.sub(r"tmax \S+", f"tmax {tmax}", (run.folder / "input").read_text())
    (run.folder / "input").write_text("\n".join([text, *lines, ""]))


def recorded(run, heading):
    """Per step, the numbers under a heading of output.dat."""
    bodies = re.findall(rf"! {heading}.*\n([^!]*)", (run.folder / "output.dat").read_text())
    return np.array([body.split() for body in bodies], float)


def assert_matches_reference(run, samples, n_steps=101):
    reference, states = np.loadtxt(samples / "reference-overlap.txt")[:n_steps], States([3, 0, 3])
    h, u = (recorded(run, name).view(complex).reshape(-1, 12, 12) for name in ("1 Ham", "2 U"))
    amplitudes = np.einsum("fpa,fa->fp", u, recorded(run, "5 Coeff").view(complex))
    populations = np.abs(amplitudes) ** 2 @ np.eye(6)[states.sublevel_states]
    np.testing.assert_array_equal(recorded(run, "8 states")[:, 0], reference[:, 1])
    found = np.c_[h.diagonal(0, 1, 2).real[:, :6], recorded(run, "7 Ekin"), populations]
    np.testing.assert_allclose(found, reference[:, np.r_[3:9, 10:17]], rtol=0, atol=1e-6)
    plane = recorded(run, "11 Geometry").reshape(-1, 3, 3)[..., 1:].reshape(-1, 6)
    np.testing.assert_allclose(plane, reference[:, 17:], rtol=0, atol=1e-6)


@pytest.mark.parametrize("name", ["adaptive", "ktdc", "laser", "mch", "nacdr", "select"])
def test_the_short_samples_run_and_keep_their_energy(sharc_bin, sample_run, name):
    run = sample_run(name)
    sharc_x(sharc_bin, run)
    listing = np.loadtxt(run.folder / "output.lis")
    assert f"tmax {listing[-1, 1]:.1f}" in (run.folder / "input").read_text()
    assert np.ptp(listing[:, 6]) < 1e-3


@pytest.mark.parametrize("stops", [[50], [17, 50]])
def test_the_long_sample_matches_the_reference(sharc_bin, sample_run, samples, stops):
    run = sample_run("overlap")
    for index, tmax in enumerate(stops):
        edit_input(run, tmax, "restart" if index else "")
        sharc_x(sharc_bin, run)
    assert_matches_reference(run, samples)


def test_an_unsure_committee_stops_sharc_and_its_spread_is_recorded(
    sharc_bin, sample_run, so2, tmp_path
):
    shutil.copyfile(so2.with_name("V0.txt"), tmp_path / "V0.txt")
    (tmp_path / "other").write_text(so2.read_text().replace("1.21848e-02", "1.31848e-02"))
    options = "--model", tmp_path / "other", "--untrusted", "stop", "--threshold", "energies=0.004"
    run = sample_run("overlap", *options)
    edit_input(run, 50, "write_property1d")
    sharc_x(sharc_bin, run)
    log = np.loadtxt(run.qm / "ASE_EXCITED.log")
    assert 2 < len(log) < 50 and log[:-1, 1].all() and not log[-1, 1]
    spreads = recorded(run, r"\d+ Property vector")
    np.testing.assert_allclose(spreads[:, :6].mean(1), log[:, 2], rtol=1e-3)
    assert (run.folder / "restart.traj").is_file()


def test_the_driver_matches_the_reference_across_a_restart(sharc_python, sample_run, samples):
    run = sample_run("overlap")
    for tmax, line in ((6, "output_format ascii"), (20, "restart")):
        edit_input(run, tmax, line)
        sharc_python(run.folder, "driver.py", "-i", "ase_excited", "input")
    assert_matches_reference(run, samples, 41)


def test_the_class_runs_as_a_child_of_a_hybrid(sharc_python, sample_run, samples):
    run = sample_run("overlap")
    children = []
    for label in ("lead", "advisor"):
        (run.qm / label).mkdir()
        shutil.copy(run.qm / "ASE_EXCITED.template", run.qm / label)
        children.append({"label": label, "interface": "ASE_EXCITED", "args": [], "kwargs": {}})
    (run.qm / "ADAPTIVE.template").write_text(f"thresholds: {{h: 1e-9}}\ninterfaces: {children}\n")
    (run.qm / "ADAPTIVE.resources").write_text("ncpu 1\n")
    edit_input(run, 3, "output_format ascii")
    sharc_python(run.folder, "driver.py", "-i", "adaptive", "input")
    assert_matches_reference(run, samples, 7)
