"""PySCF's labels against finite differences of its own energies and wave functions."""

import numpy as np
import pytest
from ase import Atoms, units
from ase.build import molecule
from scipy.spatial.transform import Rotation

from ase_excited import InputError, label
from ase_excited.qm import pyscf_casscf, pyscf_molecule
from ase_excited.qm.active_space import require_one_space
from ase_excited.qm.calculation import _attempt
from ase_excited.qm.method import CalculationError, Job
from ase_excited.qm.methods import open_method

pytestmark = [pytest.mark.usefixtures("pyscf"), pytest.mark.filterwarnings("ignore:::pyscf")]
LIH = {"basis": "STO-3G", "states": [2], "active_electrons": 2, "active_orbitals": 2}
WATER = {"basis": "sto-3g", "states": "2 0 2", "active_electrons": 4, "active_orbitals": 3}


def compute(settings, atoms, charge=0, guess=None):
    labels = _attempt(
        open_method(settings), Job(atoms.numbers, atoms.positions, charge, guess or {})
    )
    if isinstance(labels, str):
        raise CalculationError(labels)
    return labels


def guess_of(labels):
    return {k.removeprefix("guess."): v for k, v in labels.items() if k.startswith("guess.")}


def water():
    atoms = molecule("H2O")
    atoms.rattle(0.05, 1)
    return atoms


def test_the_nac_is_the_slope_of_the_overlap():
    from pyscf import fci, gto

    method, step, solved = open_method(LIH), 1e-3, []
    for length in (3 * units.Bohr, 3 * units.Bohr + step):
        positions = np.array([[0, 0, 0], [0, 0, length]])
        field = pyscf_molecule.molecule(np.array([3, 1]), positions, 0, "sto-3g").RHF().run()
        solved.append(method.solve(field, field.mo_coeff, 1))
    here, there = solved
    labels = method.blank_labels(2)
    pyscf_casscf._fill(labels, here, slice(0, 2))
    orbitals = here.mo_coeff.T @ gto.intor_cross("int1e_ovlp", here.mol, there.mol) @ there.mo_coeff
    active = orbitals[1:3, 1:3]
    overlaps = np.array(
        [[fci.addons.overlap(a, b, 2, (1, 1), active) for b in there.ci] for a in here.ci]
    )
    slope = overlaps[0, 1] * np.sign(overlaps[1, 1]) / step
    assert abs(slope) * units.Bohr == pytest.approx(0.078, abs=0.002)
    assert labels["nacs"][0, 1, 1, 2] == pytest.approx(slope, rel=0.01)


@pytest.mark.parametrize(
    "settings",
    [
        WATER,
        WATER | {"states": "1 0 1", "active_electrons": 2, "active_orbitals": 2},
        {"method": "TDA", "functional": "HF", "basis": "sto-3g", "states": [2, 0, 1]},
        {"method": "tddft", "functional": "lda", "basis": "sto-3g", "states": [2, 0, 1]},
    ],
)
def test_gradients_are_the_slope_of_every_state(settings, rng):
    atoms, step = water(), 2e-3 * rng.normal(size=(3, 3))
    here = compute(settings, atoms)
    cheap = settings | {"properties": []}
    ahead, behind = (compute(cheap, Atoms("OH2", atoms.positions + s * step)) for s in (1, -1))
    slopes = (ahead["energies"] - behind["energies"]) / 2
    np.testing.assert_allclose((here["gradients"] * step).sum((1, 2)), slopes, atol=3e-5)


def test_an_ion_that_is_turned_onto_its_guess_gets_the_labels_of_its_own_frame():
    settings = WATER | {"states": "0 2", "active_electrons": 3}
    atoms = water()
    moved = Atoms("OH2", -atoms.positions @ Rotation.random(rng=0).as_matrix() + [1, 2, 3])
    direct = compute(settings, moved, 1)
    guided = compute(settings, moved, 1, guess_of(compute(settings, atoms, 1)))
    np.testing.assert_allclose(guided["guess.positions"], atoms.positions, atol=1e-10)
    sign = np.sign((direct["nacs"] * guided["nacs"]).sum())
    signs = np.array([[1, sign], [sign, 1]])
    np.testing.assert_allclose(guided["gradients"], direct["gradients"], atol=2e-3)
    np.testing.assert_allclose(guided["nacs"] * sign, direct["nacs"], atol=2e-3)
    np.testing.assert_allclose(guided["dipoles"] * signs[..., None], direct["dipoles"], atol=1e-3)


def test_a_triplet_among_the_singlets_is_rejected(monkeypatch):
    monkeypatch.setattr(pyscf_casscf, "SPIN_PENALTY", 0.0)
    with pytest.raises(CalculationError, match="<S²> = 2"):
        compute(WATER | {"properties": []}, water())


def test_a_changed_active_space_is_rejected():
    settings = LIH | {"properties": []}
    method, atoms = open_method(settings), Atoms("LiH", [[0, 0, 0], [0, 0, 1.6]])
    guess = guess_of(compute(settings, atoms))
    guess["orbitals1"] = guess["orbitals1"] @ np.eye(6)[[1, 0, 2, 3, 4, 5]]
    guess["orbitals1"][:, :2] = guess["orbitals1"][:, :2] @ [[0.96, -0.28], [0.28, 0.96]]
    with pytest.raises(CalculationError, match="active space changed"):
        method.compute(Job(atoms.numbers, atoms.positions, 0, guess))


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"active_electrons": 3}, "active_electrons"),
        ({"states": [9]}, "too few"),
        ({"states": [0, 1]}, "multiplicity 2"),
        ({"active_orbitals": 9}, "only 7"),
        ({"basis": "nonsense"}, "no basis"),
        ({"basis": "sto-3g\n>>shell"}, "basis"),
        ({"properties": "socs"}, "no socs"),
        ({"first_orbitals": [3, 3, 4]}, "first_orbitals"),
        ({"method": "ccsd"}, "no method"),
    ],
)
def test_what_cannot_work_is_named_before_the_first_job(tmp_path, changes, named):
    with pytest.raises(InputError, match=named):
        label(WATER | changes, [water()], tmp_path / "labels")
    assert not list(tmp_path.iterdir())


def test_multiplicities_must_agree_more_closely_than_frames():
    space, turned = np.eye(3)[:, :2], np.array([[1, 0], [0, 0.7], [0, 0.51**0.5]])
    require_one_space(turned, space, space)
    with pytest.raises(CalculationError, match=r"0\.70 with those of another multiplicity"):
        require_one_space(space, space, turned)
