import ase.io
import numpy as np
import pytest
from ase import Atoms, units
from vibronic import molecule, write_template

from ase_excited import InputError

SPREAD = 0.002 * units.Hartree / np.sqrt(2)  # of each excited state, between the two members


@pytest.fixture
def members(tmp_path, template):
    return "--model", template, "--model", write_template(tmp_path, "other", shift=0.002)


def test_every_call_is_logged_and_block_21_has_the_spread(set_up, members):
    run = set_up(*members)
    for step in range(3):
        run.ask(molecule(), f"step {step}", "dt 20", "H")
    log = np.loadtxt(run.folder / "output.spread")
    np.testing.assert_allclose(log[:, :3], [[k, 1, 0.8 * SPREAD] for k in range(3)], rtol=1e-3)
    lines = (run.qm / "QM.out").read_text().partition("! 21")[2].splitlines()
    assert lines[3] == "energy_spread_eV"
    np.testing.assert_allclose(np.array(lines[6:15], float), [0] + [SPREAD] * 8, atol=1e-7)
    assert not run.warning and not (run.folder / "output.untrusted.xyz").exists()


def test_untrusted_geometries_are_saved_once_each_and_the_run_goes_on(set_up, members):
    run, warnings = set_up(*members, "--threshold", "energies=0.01"), []
    for step, keyword in ((0, "H"), (1, "H"), (1, "GRAD 2")):
        run.ask(molecule(0.05, seed=step), f"step {step}", keyword)
        warnings.append(run.warning)
    assert "spread of the energies" in warnings[0] and not any(warnings[1:])
    frames = ase.io.read(run.folder / "output.untrusted.xyz", ":")
    assert [(frame.info["step"], frame.info["charge"]) for frame in frames] == [(0, 0), (1, 0)]
    np.testing.assert_allclose(frames[1].positions, molecule(0.05, seed=1).positions, atol=1e-8)
    assert not (run.folder / "STOP").exists()


def test_stop_still_answers_the_step(set_up, members):
    run = set_up(*members, "--threshold", "energies=0.01", "--untrusted", "stop")
    assert "h" in run.ask(molecule(), "step 0", "H")
    assert "Step 0 is untrusted" in (run.folder / "STOP").read_text()


def test_one_folders_thresholds_do_not_reach_another(set_up, members):
    strict = set_up(*members, "--threshold", "energies=0.01", name="strict")
    lenient = set_up(*members, name="lenient")
    for run in (strict, lenient):
        run.ask(molecule(), "step 0", "H")
    assert strict.warning and not lenient.warning


def test_a_state_that_leaves_the_requested_ones_is_reported(trajectory):
    start = molecule(0.15, seed=2)
    trajectory.ask(start, "step 0", "H", states="2")
    opposite = Atoms(start.numbers, 2 * molecule().positions - start.positions)
    overlap = trajectory.ask(opposite, "step 1", "OVERLAP", states="2")["overlap"]
    assert abs(overlap[1, 1]) < 0.8
    assert "far from unitary" in trajectory.warning


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("untrusted halt", "is none of"),
        ("threshold energy 0.1", "one of energies"),
        ("threshold energies 0,1", "finite numbers"),
        ("threshold energies 0.1", "no spread"),
        ("model gone.aex", "no model file"),
    ],
)
def test_faulty_settings_are_refused(trajectory, line, cause):
    with (trajectory.qm / "ASE_EXCITED.template").open("a") as file:
        file.write(line)
    with pytest.raises(InputError, match=cause):
        trajectory.ask(molecule(), "H")
