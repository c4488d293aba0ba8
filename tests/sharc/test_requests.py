import shutil
from pathlib import Path

import numpy as np
import pytest
from ase import Atoms, units
from vibronic import STATES, molecule, write_template

from ase_excited import InputError, load
from ase_excited.cli.main import main
from ase_excited.io.qm_in import read_qm_in
from ase_excited.io.qm_out import read_blocks
from ase_excited.sharc.steps import FILE_NAME, KEPT_STEPS, Step, Steps

START = molecule(0.1)
DIRECTION = np.random.default_rng(3).normal(size=(4, 3))


def along(distance):
    return Atoms(START.numbers, START.positions + distance * DIRECTION)


def test_the_blocks_are_the_models_numbers_in_atomic_units(trajectory, template):
    blocks = trajectory.ask(START, "step 0", "SOC", "DM", "GRAD all", "NACDR")
    mean, bohr = load(template).predict(START).mean, 0.529177210903
    np.testing.assert_allclose(blocks["h"], mean.hamiltonian / 27.211386246, atol=1e-8)
    gradients = mean.gradients[[0, 1, 2, 3, 4, 3, 4, 3, 4]] * bohr / 27.211386246
    np.testing.assert_allclose(blocks["grad"], gradients, atol=1e-8)
    for name, spin_free in (("dm", mean.dipoles / bohr), ("nacdr", mean.nacs * bohr)):
        expected = STATES.over_sublevels(np.moveaxis(spin_free, (0, 1), (-2, -1)))
        found = blocks[name] if name == "dm" else np.moveaxis(blocks[name], (0, 1), (-2, -1))
        np.testing.assert_allclose(found, expected, atol=1e-7)


def test_overlaps_and_nacdt_agree_with_the_nacs_in_sign_and_size(trajectory):
    trajectory.ask(START, "step 0", "H")
    blocks = trajectory.ask(along(1e-6), "step 1", "dt 20", "OVERLAP", "NACDT", "NACDR", "PHASES")
    change = np.einsum("ijax,ax->ij", blocks["nacdr"], 1e-6 * DIRECTION / units.Bohr)
    assert np.abs(change).max() > 1e-6
    np.testing.assert_allclose(blocks["overlap"], np.eye(9) + change, atol=1e-9)
    np.testing.assert_allclose(blocks["nacdt"], change / 20, atol=1e-10)
    assert (blocks["phases"] == 1).all()


def test_dipole_derivatives_are_the_slope_of_the_dipoles(trajectory):
    behind = trajectory.ask(along(-1e-5), "step 0", "DM")["dm"]
    slopes = trajectory.ask(START, "step 1", "DMDR")["dmdr"]
    ahead = trajectory.ask(along(1e-5), "step 2", "DM")["dm"]
    expected = np.einsum("ijpax,ax->pij", slopes, 2e-5 * DIRECTION / units.Bohr)
    np.testing.assert_allclose((ahead - behind).real, expected, atol=2e-3 * np.abs(expected).max())


def test_signs_continue_without_overlaps_and_through_later_calls(trajectory, set_up, template):
    path = [along(distance) for distance in np.linspace(-0.3, 0.3, 60)]
    dipoles = [trajectory.ask(a, f"step {k}", "DM")["dm"].real for k, a in enumerate(path)]
    twin = set_up("--model", template, name="twin")
    twin.ask(path[0], "step 0", "H")
    for k in range(1, 60):
        blocks = twin.ask(path[k], f"step {k}", "DM", "OVERLAP")
        assert blocks["overlap"].diagonal().real.min() > 0
        np.testing.assert_array_equal(blocks["dm"].real, dipoles[k])
    afresh = [twin.ask(atoms, "step 0", "DM")["dm"].real for atoms in path]
    assert not np.allclose(afresh, dipoles)
    again = trajectory.ask(path[-1], "step 59", "DM", "GRAD 3")
    np.testing.assert_array_equal(again["dm"].real, dipoles[-1])
    assert again["grad"].any((1, 2)).tolist() == [False, False, True] + [False] * 6
    assert "h" not in again


def test_a_repeated_step_is_compared_with_the_one_before(trajectory):
    trajectory.ask(START, "step 0", "H")
    direct = trajectory.ask(along(0.01), "step 1", "OVERLAP")["overlap"]
    trajectory.ask(along(0.05), "step 1", "OVERLAP")
    trajectory.ask(along(0.08), "step 2", "OVERLAP")
    repeated = trajectory.ask(along(0.01), "step 1", "OVERLAP")["overlap"]
    np.testing.assert_array_equal(repeated, direct)
    with pytest.raises(InputError, match="without step 2"):
        trajectory.ask(along(0.02), "step 3", "OVERLAP")


def test_initial_conditions_overlap_with_a_copy_of_the_reference(set_up, template):
    reference, other = (set_up("--model", template, name=name) for name in ("zero", "one"))
    reference.ask(START, "init", "H")
    shutil.copytree(reference.folder / "restart", other.folder / "restart")
    overlap = other.ask(along(0.3), "H", "overlap", "cleanup")["overlap"]
    np.testing.assert_array_equal(
        overlap, reference.ask(along(0.3), "step 1", "overlap")["overlap"]
    )
    assert not any((other.folder / "restart").iterdir())


def test_fewer_states_are_the_lowest_of_each_multiplicity(trajectory):
    whole = trajectory.ask(START, "step 0", "SOC", "GRAD")
    part = trajectory.ask(START, "step 0", "SOC", "GRAD 2 3", states="2 0 1")
    kept = [0, 1, 3, 5, 7]
    np.testing.assert_array_equal(part["h"], whole["h"][np.ix_(kept, kept)])
    np.testing.assert_allclose(part["grad"][1:], whole["grad"][kept[1:]], atol=1e-14)


def test_a_trajectory_that_leaves_the_templates_frame_is_aligned(trajectory):
    turned = molecule()
    turned.rotate(20, "x")
    first = trajectory.ask(molecule(), "step 0", "H")["h"]
    np.testing.assert_allclose(trajectory.ask(turned, "step 1", "H")["h"], first, atol=1e-12)


def test_a_model_without_socs_or_dipoles_serves_singlets_but_no_laser(set_up, tmp_path):
    bare = set_up("--model", write_template(tmp_path, socs=False, dipoles=False))
    assert not bare.ask(START, "step 0", "SOC", "DM", states="3")["dm"].any()
    with pytest.raises(InputError, match="no spin-orbit couplings"):
        bare.ask(START, "step 0", "SOC")
    with pytest.raises(InputError, match="DMDR"):
        bare.ask(START, "step 0", "DMDR")
    (bare.folder / "input").write_text("Laser external\n")
    with pytest.raises(InputError, match="laser"):
        bare.ask(along(0.1), "step 0", "DM")


def test_a_cation_is_taken_with_any_way_to_give_its_charge(set_up, tmp_path):
    cation = set_up("--model", write_template(tmp_path, charge=1))
    for line in ("", "charge 1", "charge 1 0 1"):
        cation.ask(START, "step 0", "H", line)
        assert "\ncharges 1 " in (cation.qm / "QM.out").read_text()
    with pytest.raises(InputError, match=r"charge \+1, but charge \+0"):
        cation.ask(START, "step 0", "H", "charge 0 1 0")


@pytest.mark.parametrize(
    ("atoms", "keywords", "states", "cause"),
    [
        (START, ["H", "ION"], "3", "ION cannot be answered"),
        (START, ["H", "point_charges q.dat"], "3", "POINT_CHARGES"),
        (START, ["H"], "3 1", "D0 asked for"),
        (START, ["H"], "4", "S3 asked for"),
        (START, ["GRAD 4"], "3", "no state 4"),
        (START, ["H", "unit nm"], "3", "angstrom or bohr"),
        (START, ["step 0", "OVERLAP"], "3", "OVERLAP cannot be answered"),
        (START, ["step 7", "NACDR"], "3", "without step 6"),
        (START, ["step 1", "NACDT"], "3", "needs the time step"),
        (START, ["NACDR SELECT", "1 2"], "3", "END"),
        (START, [], "3", "asks for nothing"),
        (Atoms("CSHF", START.positions), ["H"], "3", "does not know S"),
        (Atoms("COHF"), ["H"], "3", "coincide"),
        (along(np.nan), ["H"], "3", "finite"),
    ],
)
def test_a_refusal_is_one_sentence_and_leaves_no_answer(
    trajectory, capsys, atoms, keywords, states, cause
):
    trajectory.ask(molecule(), "step 0", "H")
    trajectory.write(atoms, *keywords, states=states)
    assert main(["sharc", str(trajectory.qm / "QM.in")]) == 1
    (message,) = capsys.readouterr().err.splitlines()
    assert cause in message
    assert not (trajectory.qm / "QM.out").exists()


def test_a_changed_model_serves_new_runs_and_ends_old_ones(trajectory, tmp_path):
    before = trajectory.ask(molecule(), "step 0", "H")["h"]
    write_template(tmp_path, shift=0.01)
    with pytest.raises(InputError, match="changed since step 0"):
        trajectory.ask(molecule(), "step 1", "H")
    after = trajectory.ask(molecule(), "step 0", "H")["h"]
    assert (after - before)[1, 1] == pytest.approx(0.01)


def test_saved_steps_take_bounded_room_and_a_torn_one_is_not_used(tmp_path):
    steps, sizes = Steps(tmp_path), []
    for number in range(3 * KEPT_STEPS):
        step = Step(number, START.positions, False, False, {"order": np.array([[number]])})
        if not number:
            steps.start("owner", step)
        steps.put(step)
        sizes.append(steps.path.stat().st_size)
    assert sizes[-1] == sizes[KEPT_STEPS]
    assert Steps(tmp_path).get(600).memory["order"].tolist() == [[600]]
    assert Steps(tmp_path).get(300) is None
    steps.path.write_bytes(steps.path.read_bytes()[:-9] + b"\xff" * 9)
    assert Steps(tmp_path).get(number) is None


def test_the_first_format_of_saved_steps_opens_and_a_newer_one_is_refused(tmp_path):
    kept = (Path(__file__).parent / "format-1.steps").read_bytes()
    (tmp_path / FILE_NAME).write_bytes(kept)
    step = Steps(tmp_path).get(0)
    np.testing.assert_allclose(step.positions, molecule().positions)
    np.testing.assert_allclose(step.memory["vectors"][0, 0], np.eye(5), atol=1e-12)
    (tmp_path / FILE_NAME).write_bytes(kept.replace(b"steps 1", b"steps 2", 1))
    with pytest.raises(InputError, match=r"format 2.*Upgrade"):
        Steps(tmp_path)


@pytest.mark.parametrize("numbers", ["01 02", "01 03", "04 05 06", "01 02 07", "08 09", "01 10"])
def test_sharcs_own_requests_get_sharcs_own_answers(samples, so2, set_up, numbers):
    run = set_up("--model", so2)
    for number in numbers.split():
        (folder,) = (samples / "requests").glob(f"{number}-*")
        if number == "07":  # refers to step 2 of the reference run
            plane = np.loadtxt(samples / "reference-overlap.txt")[2, -6:].reshape(3, 2)
            atoms = Atoms("SO2", np.c_[np.zeros(3), plane * units.Bohr].round(7))
            run.ask(atoms, "step 2", "H", states="3 0 3")
        shutil.copyfile(folder / "QM.in", run.qm / "QM.in")
        assert main(["sharc", str(run.qm / "QM.in")]) == 0
    ours, request = run.blocks(), read_qm_in(folder / "QM.in")
    if number == "10":
        assert np.abs(ours["dmdr"]).max() > 0.1
        return
    for name, theirs in read_blocks(folder / "QM.out", request.states, 3).items():
        found = ours[name]
        if name == "h":  # their triplets are Cartesian
            found, theirs = np.linalg.eigvalsh([found, theirs])
        elif name != "grad":  # their signs are arbitrary
            found, theirs = np.abs([found, theirs])
        elif request.gradients is not None:
            theirs[~np.isin(request.states.sublevel_states, request.gradients)] = 0
        np.testing.assert_allclose(found, theirs, atol=1e-6, err_msg=name)
