import csv
import json

import ase.io
import numpy as np
import pytest
import torch
from ase import Atoms
from toy_levels import WINDOW, chain, chains
from trained import cone_data, fit

from ase_excited import ExcitedStateCalculator, InputError, evaluate, load, read_datasets
from ase_excited.cli.main import main
from ase_excited.core.levels import Orbitals
from ase_excited.data.splits import with_joint_splits
from ase_excited.training.fit import Fit, Stretch
from ase_excited.training.levels import level_targets, slotted
from ase_excited.training.loss import adiabatic, member_losses
from ase_excited.training.material import gather
from ase_excited.training.problem import prepare
from ase_excited.training.settings import Settings

pytest.importorskip("schnetpack")
pytestmark = pytest.mark.filterwarnings("ignore::ase_excited.UntrustedGeometryWarning")
SMALL = {"backbone": "schnet", "features": 24, "cutoff": 4.0}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("levels")
    ase.io.write(folder / "dft.xyz", chains(400))
    ase.io.write(folder / "gw.xyz", chains(150, seed=1, better=True))
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return fit(folder / "dft.xyz", folder / "dft.aex", steps=300, window=WINDOW, **SMALL)


def problem_of(path, **settings):
    chosen = Settings(**SMALL | {"blocks": 1, "window": WINDOW} | settings)
    material = gather(slotted(with_joint_splits(read_datasets(path)), chosen)[0], chosen)
    material.train = [level_targets(data, None) for data in material.train]
    return prepare(material, chosen)


def test_one_model_learns_the_levels_of_new_molecules(folder, model):
    summary = evaluate(model, folder / "dft.xyz").summary
    assert summary["frames_left_out_as_seen"] > 300
    assert summary["errors"]["energies"]["mae"] < 0.3  # each slot's mean is off by 0.7 eV


def test_levels_below_the_window_and_beyond_the_electrons_are_absent(model, rng):
    atoms = chain("OOOO", rng)
    levels = model.predict(atoms).mean.levels
    exact = atoms.info["levels"]
    assert exact[0] < WINDOW - 1
    np.testing.assert_allclose(levels[levels > WINDOW + 0.4], exact[exact > WINDOW + 0.4], atol=0.4)
    assert np.nanmin(levels) >= WINDOW
    assert Orbitals(3, 1).existing(2).tolist() == [False, False, True, True]


def test_the_frontier_and_its_spread_follow_from_the_members(model, rng):
    found = model.predict(chain("COC", rng))
    homo, lumo = (model.states.index(label) for label in ("HOMO", "LUMO"))
    members = np.array([member.levels for member in found.members])
    assert found.mean.ip == -found.mean.homo == pytest.approx(-members[:, homo].mean())
    assert found.mean.ea == -found.mean.lumo == pytest.approx(-members[:, lumo].mean())
    assert found.mean.gap == pytest.approx(found.mean.ip - found.mean.ea)
    assert found.std.gap == pytest.approx(np.std(members[:, lumo] - members[:, homo], ddof=1))
    assert found.std.ip == found.std.levels[homo] > 0
    alone = model.member(1).predict(chain("COC", np.random.default_rng(0)))
    assert alone.std is None and alone.trusted and alone.mean.homo == members[1, homo]


def test_a_mixed_list_gives_what_each_molecule_gives_alone(model):
    molecules = chains(9, seed=5)
    together = model.predict(molecules)
    for frame, atoms in enumerate(molecules):
        turned = atoms[::-1]
        turned.rotate(70, (1, 2, 3))
        np.testing.assert_allclose(
            model.predict(turned).mean.levels, together[frame].mean.levels, atol=1e-4
        )
    in_torch = load(model.sources[0], device="cpu").predict(molecules)
    np.testing.assert_allclose(in_torch.mean.levels, together.mean.levels, atol=1e-4)


@pytest.mark.parametrize("head", ["hamiltonian", "multi_state", "single_state"])
@pytest.mark.parametrize("backbone", ["schnet", "painn"])
def test_every_head_trains_and_a_distant_copy_shifts_no_level(folder, backbone, head):
    problem = problem_of(folder / "dft.xyz", backbone=backbone, head=head, features=8)
    run = Fit(problem.new_network([()], [0]), [0], 32, "cpu")
    problem.val = problem.train
    before = run.validate(problem)
    assert run.advance(problem, Stretch(0, 1, 0, 40)).val_loss < before
    one = problem.train.batch(np.array([0]))
    two = problem.train.batch(np.array([0]))
    two.numbers = np.tile(one.numbers, 2)
    two.positions = np.concatenate([one.positions, one.positions + 50], 1)
    found = (
        adiabatic(run.network, t, set(), problem.has_eigenvectors)["energies"] for t in (one, two)
    )
    torch.testing.assert_close(*found)


def test_empty_slots_cost_nothing_unless_they_rise_into_the_window(folder):
    problem = problem_of(folder / "dft.xyz", head="multi_state")
    network, batch = problem.new_network([()], [0]), problem.train.batch(np.arange(200))
    bounded = (batch.labels["energies"][:, 0, 0] == WINDOW - 0.5).numpy()
    batch = batch.batch(np.flatnonzero(bounded))

    def loss(deepest):
        batch.levels = torch.cat([torch.tensor([deepest]), batch.levels[1:]])
        return member_losses(network, batch, problem.weights, False).item()

    assert loss(-20.0) == loss(-30.0) < loss(WINDOW + 1)


def test_the_matrix_keeps_a_crossing_that_separate_outputs_round_off(tmp_path):
    def frame(length):
        info = {"levels": -9 + 5 * np.array([-1, 1]) * abs(length - 1.3), "n_occupied": 2}
        return Atoms("CO", [[0, 0, 0], [length, 0, 0]], info=info)

    lengths = np.r_[np.linspace(1.0, 1.2, 20), np.linspace(1.4, 1.6, 20)]
    ase.io.write(tmp_path / "line.xyz", [frame(length) for length in lengths])
    gaps = {}
    for head in ("hamiltonian", "multi_state"):
        problem = problem_of(tmp_path / "line.xyz", head=head, spare_states=0, radial_functions=8)
        run = Fit(problem.new_network([()], [0]), [0], 32, "cpu").advance(
            problem, Stretch(0, 1, 0, 400)
        )
        middle = problem.train.batch(np.array([0]))
        middle.positions = frame(1.3).positions[None, ::-1]
        levels = adiabatic(run.network, middle, set(), problem.has_eigenvectors)["energies"]
        gaps[head] = levels.flatten().diff().abs().item()
    assert gaps["hamiltonian"] < gaps["multi_state"] / 2


def test_a_correction_travels_in_one_file_with_its_baseline(folder, model, tmp_path):
    copy = tmp_path / "copy.aex"
    copy.write_bytes((folder / "dft.aex").read_bytes())
    fit(folder / "gw.xyz", tmp_path / "gw.aex", steps=40, baseline=copy, **SMALL)
    copy.unlink()
    corrected, molecules = load(tmp_path / "gw.aex"), chains(20, seed=7)
    base, better = corrected.baseline.predict(molecules).mean, corrected.predict(molecules).mean
    np.testing.assert_array_equal(base.levels, model.predict(molecules).mean.levels)
    opening = [2 * (1.5 + 1 / len(atoms)) for atoms in molecules]
    np.testing.assert_allclose(better.gap - base.gap, opening, atol=0.45)


def test_a_correction_to_supplied_levels_needs_them_and_follows_them(folder, tmp_path):
    corrected = fit(folder / "gw.xyz", tmp_path / "gw.aex", steps=100, baseline="supplied", **SMALL)
    assert (
        evaluate(tmp_path / "gw.aex", folder / "gw.xyz").summary["errors"]["energies"]["mae"] < 0.06
    )
    atoms, bare, in_hartree = chains(3, seed=8)
    bare.info, in_hartree.info["levels"] = {}, in_hartree.info["levels"] / 27.2
    failures = corrected.screen([atoms, bare, in_hartree]).failures
    assert failures.keys() == {1, 2} and "baseline_levels" in failures[1] and "eV" in failures[2]
    atoms.calc = ExcitedStateCalculator(tmp_path / "gw.aex")
    before = atoms.calc.get_eigenvalues()
    atoms.info["levels"] -= 0.25
    np.testing.assert_allclose(atoms.calc.get_eigenvalues(), before - 0.25)


def test_fine_tuning_starts_from_the_models_own_levels(folder, model, tmp_path):
    settings = {"start_from": folder / "dft.aex", "steps": 1, "learning_rate": 1e-6}
    tuned = fit(folder / "dft.xyz", tmp_path / "tuned.aex", **settings | SMALL)
    found, wanted = (one.predict(chains(5)).mean.levels for one in (tuned, model))
    np.testing.assert_allclose(found, wanted, atol=1e-3)


def test_screening_reports_bad_molecules_in_their_rows(model, tmp_path, capsys):
    rows = {
        'name="=1+1"': "C 0 0 0\nO 1.4 0 0",
        "name=007": "C 0 0 0\nS 1.6 0 0",
        'name="50-00-0"': "C 0 0 0\nQq 1.4 0 0",
        "name=triplet multiplicity=3": "O 0 0 0\nO 1.4 0 0",
        "name=cation charge=1": "C 0 0 0\nO 1.4 0 0",
        "name=squashed": "C 0 0 0\nO 0 0 0",
        "a plain title": "C 0 0 0\nO 3 0 0",
    }
    (source := tmp_path / "many.xyz").write_text("".join(f"2\n{k}\n{v}\n" for k, v in rows.items()))
    assert main(["predict", model.sources[0], str(source), "-o", str(tmp_path / "out.csv")]) == 0
    assert "5 failed" in capsys.readouterr().out
    table = list(
        csv.DictReader((tmp_path / "out.csv").read_text(encoding="utf-8-sig").splitlines())
    )
    assert [row["name"] for row in table[:3]] == ["'=1+1", "'007", "'50-00-0"]
    assert (table[-1]["name"], table[-1]["status"]) == ("a plain title", "untrusted")
    causes = ["know S", "know X", "open-shell", "charge", "coincide"]
    for row, cause in zip(table[1:6], causes, strict=True):
        assert (row["status"], row["ip_eV"]) == ("failed", "") and cause in row["remark"]
    wanted = model.predict(Atoms("CO", [[0, 0, 0], [1.4, 0, 0]]))
    assert float(table[0]["ip_eV"]) == pytest.approx(wanted.mean.ip, abs=1e-4)
    assert float(table[0]["gap_std_eV"]) == pytest.approx(wanted.std.gap, abs=1e-4)
    assert main(["predict", model.sources[0], str(source), "--json"]) == 0
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert (
        lines[0]["mean"]["ip"] == pytest.approx(wanted.mean.ip) and lines[1]["mean"]["ip"] is None
    )


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({}, "Give the --window"),
        ({"window": WINDOW, "backbone": "descriptors"}, "painn or schnet"),
        ({"baseline": "ch2nh2"}, "model file of levels"),
        ({"baseline": "supplied"}, "baseline_levels"),
    ],
)
def test_a_fit_that_cannot_work_says_why(folder, tmp_path, settings, cause):
    with pytest.raises(InputError, match=cause):
        fit(folder / "dft.xyz", tmp_path / "no.aex", steps=1, **settings)


def test_settings_for_levels_are_refused_for_states(tmp_path):
    with pytest.raises(InputError, match="window is for one-electron levels"):
        fit(cone_data(40), tmp_path / "no.aex", window=-10)
