"""Faults that users of related programs have met, where no other test covers them."""

import json
import warnings
import zipfile
from dataclasses import replace

import ase.io
import numpy as np
import pytest
import torch
from analytic import cone, cone_molecule
from ase import units
from exact_data import assert_same, run
from trained import cone_data, fit, labelled, without
from vibronic import EPSILON, molecule, write_template

from ase_excited import ExcitedStateCalculator, load, read_dataset
from ase_excited.core.spin import soc_norms
from ase_excited.data.report import DataWarning
from ase_excited.io.extxyz import write_extxyz
from ase_excited.io.geometry import read_geometries
from ase_excited.runtime.loading import locate


def test_a_calculator_that_moves_to_other_atoms_gives_their_numbers():
    model = load("ch2nh2")
    first, second = model.example(), model.example()[::-1]
    second.rattle(0.02)
    first.calc = second.calc = ExcitedStateCalculator(model)
    for atoms in (first, second, first):
        expected = model.predict(atoms).mean.gradients[0]
        np.testing.assert_allclose(atoms.get_forces(), -expected, atol=1e-4)


def test_a_model_trained_on_a_gpu_opens_without_one(tmp_path):
    with zipfile.ZipFile(locate("ch2nh2")) as old, zipfile.ZipFile(tmp_path / "a.aex", "w") as new:
        description = json.loads(old.read("model.json"))
        description["about"]["settings"]["device"] = "cuda:3"
        new.writestr("model.json", json.dumps(description))
        for name in set(old.namelist()) - {"model.json"}:
            new.writestr(name, old.read(name))
    atoms = load("ch2nh2").example()
    found, expected = (load(m).predict(atoms).mean.nacs for m in (tmp_path / "a.aex", "ch2nh2"))
    np.testing.assert_array_equal(found, expected)


def test_every_quantity_has_a_spread_and_members_of_its_documented_shape(tmp_path):
    model = load([write_template(tmp_path), write_template(tmp_path, "other", shift=0.01)])
    prediction = model.predict(molecule(0.05))
    shapes = {"energies": (5,), "gradients": (5, 4, 3), "dipoles": (5, 5, 3), "socs": (9, 9)}
    shapes |= dict.fromkeys(("nacs", "scaled_nacs"), (5, 5, 4, 3))
    for part in (prediction.mean, prediction.std, *prediction.members):
        assert {name: values.shape for name, values in part.arrays().items()} == shapes


def test_the_spread_of_members_in_hartree_is_in_electronvolts(tmp_path):
    model = load([write_template(tmp_path), write_template(tmp_path, "other", shift=0.01)])
    expected = [bool(level) * 0.01 * units.Hartree / np.sqrt(2) for level in EPSILON.values()]
    np.testing.assert_allclose(model.predict(molecule()).std.energies, expected, atol=1e-9)


def test_the_variance_has_the_slope_that_the_members_gradients_give(rng):
    model, atoms = cone(shifts=(0, 0.05, -0.02), sides=(0.03, 0, -0.04)), cone_molecule()
    atoms.rattle(0.05)
    step, found = 1e-4 * rng.normal(size=(3, 3)), model.predict(atoms)
    slope = sum(
        (member.energies - found.mean.energies) * (member.gradients * step).sum((1, 2))
        for member in found.members
    ) * (2 / (3 - 1))
    ahead, behind = (
        model.predict(cone_molecule(atoms.positions + shift)).std.energies ** 2
        for shift in (step, -step)
    )
    np.testing.assert_allclose((ahead - behind) / 2, slope, rtol=1e-3)


@pytest.mark.parametrize("name", ["a.xyz", "a.extxyz", "A.XYZ"])
def test_the_ending_of_an_xyz_file_changes_nothing(tmp_path, name):
    write_extxyz(tmp_path / name, [data := run(4)])
    assert_same(read_dataset(tmp_path / name), data)
    np.testing.assert_allclose(read_geometries(tmp_path / name)[3].positions, data.positions[3])


def test_another_seed_gets_another_split_in_the_same_place(tmp_path):
    data = replace(cone_data(60), split=None)
    seen = [
        fit(data, tmp_path / "a.aex", backbone="kernel", seed=seed).parts[0].seen
        for seed in (0, 1, 0)
    ]
    assert np.array_equal(seen[0], seen[2]) and not np.array_equal(seen[0], seen[1])


def test_a_fit_names_the_units_that_nothing_confirms(tmp_path):
    frames = []
    for frame in cone_data(30):
        frames.append(frame.atoms)
        frames[-1].info = {"energies": frame.energies, "dipoles": np.full((2, 2, 3), 0.1)}
    ase.io.write(tmp_path / "a.xyz", frames)
    with pytest.warns(DataWarning, match=r"--dipole-unit e\*angstrom.*nothing confirms"):
        fit(tmp_path / "a.xyz", tmp_path / "a.aex", backbone="kernel")
    flags = {"length_unit": "angstrom", "energy_unit": "eV", "ignore": ["dipoles"]}
    with warnings.catch_warnings(action="error", category=DataWarning):
        fit(read_dataset(tmp_path / "a.xyz", **flags), tmp_path / "a.aex", backbone="kernel")


def test_a_spread_that_nothing_judges_is_pointed_out(tmp_path):
    files = [write_template(tmp_path), write_template(tmp_path, "other", shift=0.01)]
    assert "no thresholds" in load(files).notes[0] and not load(files[0]).notes
    with pytest.warns(UserWarning, match="no effect"):
        ExcitedStateCalculator(files[0], thresholds={"energies": 0.1})


@pytest.mark.parametrize("label", ["D", "d", "D1", "D_2"])
def test_deuterium_has_its_mass_however_it_is_spelt(tmp_path, label):
    (tmp_path / "a.xyz").write_text(f"2\n\nH 0 0 0\n{label} 0 0 0.74\n")
    (atoms,) = read_geometries(tmp_path / "a.xyz")
    np.testing.assert_allclose(atoms.get_masses(), [1.008, 2.014], atol=1e-3)


@pytest.fixture
def double_precision():
    """As other calculators in the same process leave torch."""
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def test_torch_serves_beside_a_program_in_double_precision(double_precision):
    atoms = load("ch2nh2").example()
    found, expected = (load("ch2nh2", device=d).predict(atoms).mean for d in ("cpu", None))
    np.testing.assert_allclose(found.gradients, expected.gradients, atol=1e-3)
    assert torch.get_default_dtype() == torch.float64


def test_members_that_learnt_socs_from_norms_do_not_cancel(tmp_path, double_precision):
    data = labelled(load(write_template(tmp_path)), molecule(), 120, width=0.015)
    norms = soc_norms(data.states, data.labels.socs)
    data = replace(without(data, "socs", "dipoles", "nacs", "scaled_nacs"), soc_norms=norms)
    model = fit(data, tmp_path / "norms.aex", members=4, steps=150, search_share=0)
    found = soc_norms(model.states, model.predict([frame.atoms for frame in data]).mean.socs)
    assert found.mean() == pytest.approx(norms.mean(), rel=0.1)
