"""What every family must get right, however little it was trained."""

import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from ase import Atoms
from scipy.spatial.transform import Rotation
from trained import fit, labelled, without
from vibronic import POSITIONS, request_text, write_template

from ase_excited import ExcitedStateCalculator, load
from ase_excited.cli.main import main
from ase_excited.core.provider import Batch, Request
from ase_excited.core.spin import soc_norms
from ase_excited.io.qm_in import read_qm_in
from ase_excited.io.qm_out import read_qm_out
from ase_excited.runtime.adiabatic import _derivatives

NEEDS_SCHNETPACK = pytest.mark.skipif(sys.version_info < (3, 12), reason="needs schnetpack")
FAMILIES = {
    "default": {"spare_states": 5},  # enough to get a graph of the Jacobian
    "single_state": {"head": "single_state"},
    "painn": {"backbone": "painn"},
    "schnet": {"backbone": "schnet", "head": "multi_state", "learning_rate": 0.1},
    "kernel": {"backbone": "kernel", "kernel": {"widths": [1], "ridges": [1e-3]}},
    "correction": {"backbone": "kernel", "kernel": {"widths": [1], "ridges": [1e-3]}},
}
MOLECULE = Atoms("COHH", POSITIONS * [[1], [0.85], [1], [0.8]])


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(name, marks=[NEEDS_SCHNETPACK] * (name in ("painn", "schnet")))
        for name in FAMILIES
    ],
)
def model(request, tmp_path_factory):
    """Labels of HFCO on the geometries of a formaldehyde, which has like atoms to swap."""
    folder, settings = tmp_path_factory.mktemp("family"), dict(FAMILIES[request.param])
    data = labelled(load(write_template(folder)), Atoms("COHF", MOLECULE.positions), 48)
    data = replace(data, numbers=MOLECULE.numbers)
    if request.param == "correction":
        settings["baseline"] = fit(
            without(data, "gradients"), folder / "base.aex", members=1, **settings
        )
    return fit(data, folder / "model.aex", steps=80, search_share=0, **settings)


@pytest.fixture
def atoms():
    atoms = MOLECULE.copy()
    atoms.rattle(0.04, seed=3)
    return atoms


def assert_same_physics(one, other, turn=np.eye(3), order=slice(None)):  # noqa: B008
    """`other` is for the atoms in `order`, turned. Signs of states may differ."""
    np.testing.assert_allclose(other.energies, one.energies, rtol=0, atol=2e-5)
    np.testing.assert_allclose(other.gradients, one.gradients[:, order] @ turn, atol=2e-4)
    for name in one.arrays().keys() & {"scaled_nacs", "dipoles"}:
        expected = getattr(one, name) @ turn
        expected = expected[:, :, order] if name == "scaled_nacs" else expected
        found, expected = (v.reshape(*v.shape[:2], -1) for v in (getattr(other, name), expected))
        signs = np.sign(np.vecdot(found, expected))[..., None]
        np.testing.assert_allclose(found, signs * expected, atol=2e-3 * np.abs(expected).max())
    if one.socs is not None:
        norms = [soc_norms(one.states, each.socs) for each in (one, other)]
        np.testing.assert_allclose(*norms, atol=1e-3 * norms[0].max())
        np.testing.assert_allclose(other.mixed_energies, one.mixed_energies, atol=2e-5)


def test_gradients_are_the_slope_of_every_state(model, atoms, rng):
    step = 2e-3 * rng.normal(size=(4, 3))
    frames = [Atoms(atoms.numbers, atoms.positions + k * step) for k in (-2, -1, 1, 2)]
    differences = np.array([1, -8, 8, -1]) / 12 @ model.predict(frames).mean.energies
    slopes = np.einsum("snx,nx->s", model.predict(atoms).mean.gradients, step)
    assert np.abs(slopes).max() > 1e-4
    np.testing.assert_allclose(differences, slopes, 3e-4, 5e-6)


@pytest.mark.parametrize("parity", [1, -1])
def test_results_turn_with_the_molecule_wherever_it_is(model, atoms, parity):
    turn = parity * Rotation.random(rng=0).as_matrix()
    moved = Atoms(atoms.numbers, atoms.positions @ turn + [300, -20, 1])
    assert_same_physics(model.predict(atoms).mean, model.predict(moved).mean, turn)


@pytest.mark.parametrize("order", [[0, 1, 3, 2], [3, 1, 2, 0]])
def test_results_follow_the_atoms_in_any_order(model, atoms, order):
    found = model.predict(atoms[order]).mean
    assert_same_physics(model.predict(atoms).mean, found, order=order)


def test_a_batch_equals_its_frames_alone(model, atoms):
    frames = [atoms.copy() for _ in range(40)]
    for seed, frame in enumerate(frames):
        frame.rattle(0.03, seed)
    together = model.predict(frames)
    for index in (0, 23, 39):
        assert_same_physics(model.predict(frames[index]).mean, together[index].mean)


def test_served_equals_torch(model, atoms):
    in_torch = load(model.sources, device="cpu")
    assert_same_physics(in_torch.predict(atoms).mean, model.predict(atoms).mean)


@pytest.mark.parametrize("model", ["default"], indirect=True)
def test_many_states_get_the_same_derivatives_from_the_jacobian(model, tmp_path, rng):
    positions = MOLECULE.positions + rng.normal(0, 0.03, (2, 4, 3))
    for hamiltonian in (model.parts[0], load(write_template(tmp_path)).parts[0]):
        matrices, states = hamiltonian.at(positions), hamiltonian.states
        assert matrices.jacobian() is not None
        vectors = rng.normal(size=(2, hamiltonian.n_members, 5, len(hamiltonian.basis)))
        for rows in (None, np.array([1]), np.array([[4, 0], [2, 3]])):
            request = Request(frozenset({"gradients"}), rows)
            ways = (_derivatives(matrices, vectors, states, request, True, n) for n in (0, 99))
            for one, other in zip(*ways, strict=True):
                np.testing.assert_allclose(one, other, atol=1e-4 * np.abs(other).max())


@pytest.mark.parametrize("model", ["default"], indirect=True)
def test_training_on_many_rows_gets_the_same_derivatives(model):
    network = load(model.sources, device="cpu").parts[0].runner.network
    trunk = network.trunk({"positions": MOLECULE.positions[None]})
    cotangents = torch.randn(2, 1, 30, len(network.basis) ** 2, generator=torch.Generator())
    expected = network.backward_rows(trunk, cotangents)
    torch.testing.assert_close(network.pullback(trunk, cotangents), expected, rtol=1e-3, atol=1e-3)


def test_couplings_have_their_symmetry(model, atoms):
    prediction = model.predict(atoms)
    mean, same_spin = prediction.mean, model.states.same_spin
    np.testing.assert_allclose(mean.nacs, -mean.nacs.swapaxes(0, 1))
    assert not mean.nacs[~same_spin].any() and prediction.std.energies.all()
    if mean.socs is not None:
        np.testing.assert_allclose(mean.socs, mean.socs.conj().T, atol=1e-9)
        np.testing.assert_allclose(mean.dipoles, mean.dipoles.swapaxes(0, 1), atol=1e-9)
        assert np.abs(mean.socs).max() > 1e-7 and not mean.dipoles[~same_spin].any()


def test_overlaps_follow_the_nacs(model, atoms, rng):
    alone, step = model.member(0), 1e-3 * rng.normal(size=(1, 4, 3))
    before, memory = alone.evaluate(Batch.from_atoms([atoms]), Request.of("nacs"))
    moved = Batch(atoms.numbers, atoms.positions + step)
    after, _ = alone.evaluate(moved, Request.of("nacs", "overlaps"), memory)
    expected = np.einsum("fijnx,fnx->fij", before.mean.nacs + after.mean.nacs, step) / 2
    overlaps = after.mean.overlaps
    assert np.abs(expected).max() > 1e-5
    np.testing.assert_allclose((overlaps - overlaps.mT) / 2, expected, atol=0.02 * expected.max())


def test_the_calculator_and_sharcs_files_give_the_same_numbers(model, atoms, tmp_path):
    atoms.calc = ExcitedStateCalculator(model.sources[0], "T2", on_untrusted="ignore")
    (tmp_path / "QM").mkdir()
    request = tmp_path / "QM" / "QM.in"
    for step in (["step 0", "init"], ["step 1", "overlap"]):
        request.write_text(request_text(atoms, "unit angstrom", "H", "GRAD", *step))
        assert main(["sharc", str(request), "--model", model.sources[0]]) == 0
    answer = read_qm_out(request.with_suffix(".out"), read_qm_in(request))
    assert answer.energies[4] == pytest.approx(atoms.get_potential_energy(), abs=1e-5)
    np.testing.assert_allclose(answer.gradients[4], -atoms.get_forces(), atol=1e-4)
    np.testing.assert_allclose(answer.overlaps, np.eye(5), atol=1e-5)


def test_a_far_atom_is_finite_and_untrusted(model, atoms):
    atoms.positions[2] += 30
    prediction = model.predict(atoms)
    assert all(np.isfinite(values).all() for values in prediction.mean.arrays().values())
    assert "outside the training range" in prediction.doubts[0]
