"""Runs of sharc.x itself, through runQM.sh."""

import shutil
import subprocess

import numpy as np
import pytest
from sharc_output import assert_matches_reference, edit_input, populations, recorded

from ase_excited import States

pytestmark = pytest.mark.usefixtures("resident")


def sharc_x(sharc_bin, run):
    subprocess.run([sharc_bin / "sharc.x", "input"], cwd=run.folder, check=True, timeout=600)


@pytest.mark.parametrize("name", ["adaptive", "ktdc", "laser", "mch", "nacdr", "select"])
def test_the_short_samples_run_and_keep_their_energy(sharc_bin, sample_run, name):
    run = sample_run(name)
    sharc_x(sharc_bin, run)
    listing = np.loadtxt(run.folder / "output.lis")
    assert f"tmax {listing[-1, 1]:.1f}" in (run.folder / "input").read_text()
    assert np.ptp(listing[:, 6]) < 1e-3


def test_the_long_sample_matches_the_reference(sharc_bin, sample_run, samples):
    run = sample_run("overlap")
    sharc_x(sharc_bin, run)
    assert_matches_reference(run, samples)


def test_it_still_does_after_a_stop_a_move_and_an_interrupted_step(sharc_bin, sample_run, samples):
    run = sample_run("overlap")
    edit_input(run, 17)
    sharc_x(sharc_bin, run)
    run.folder = run.folder.rename(run.folder.with_name('moved, and it\'s "quoted"'))
    script = run.folder / "QM" / "runQM.sh"
    shutil.copy(script, script.with_name("model.sh"))
    script.write_text("sh QM/model.sh && ! grep -q '^step *60$' QM/QM.in")
    edit_input(run, 50, "restart")
    with pytest.raises(subprocess.CalledProcessError):
        sharc_x(sharc_bin, run)
    script.with_name("model.sh").replace(script)
    sharc_x(sharc_bin, run)
    assert_matches_reference(run, samples)


@pytest.mark.parametrize("coupling", ["nacdr", "ddt"])
def test_every_coupling_moves_the_same_population(sharc_bin, sample_run, coupling):
    run, found = sample_run("overlap"), []
    for name in ("overlap", coupling):
        settings = "stepsize 0.1", "surf mch", "no_hops", "decoherence_scheme none"
        edit_input(run, 10, f"coupling {name}", *settings)
        (run.folder / "restart.ctrl").unlink(missing_ok=True)
        sharc_x(sharc_bin, run)
        found.append(populations(run, States([3, 0, 3])))
    assert found[0][-1, 1] > 0.01
    np.testing.assert_allclose(found[1], found[0], atol=1e-3)


def test_an_unsure_committee_stops_sharc_and_its_spread_is_recorded(
    sharc_bin, sample_run, other_so2
):
    options = "--model", other_so2, "--untrusted", "stop", "--threshold", "energies=0.004"
    run = sample_run("overlap", *options)
    edit_input(run, 50, "write_property1d")
    sharc_x(sharc_bin, run)
    log = np.loadtxt(run.folder / "output.spread")
    assert 2 < len(log) < 50 and log[:-1, 1].all() and not log[-1, 1]
    spreads = recorded(run, r"\d+ Property vector")
    np.testing.assert_allclose(spreads[:, :6].mean(1), log[:, 2], rtol=1e-3)
    assert (run.folder / "restart.traj").is_file()
