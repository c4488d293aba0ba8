"""OpenMolcas against PySCF, whose NAC sign is pinned, and against a turned copy of the molecule."""

import numpy as np
import pytest
from ase import Atoms
from ase.build import molecule
from scipy.spatial.transform import Rotation

from ase_excited import InputError, label
from ase_excited.core.signs import best_signs, with_signs
from ase_excited.core.spin import vectors_from_socs
from ase_excited.qm.openmolcas import _tables

CAS = {"basis": "sto-3g", "states": [2, 0, 2], "active_electrons": 4, "active_orbitals": 3}
MOLCAS = CAS | {"program": "OpenMolcas"}


@pytest.fixture(scope="module")
def atoms():
    bent = molecule("H2CO")
    bent.rattle(0.06, 1)
    return bent


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("labels")


@pytest.fixture(scope="module")
def labels(openmolcas, atoms, folder):
    return label(MOLCAS, [atoms], folder)[0].labels[0]


def test_it_agrees_with_pyscf_in_sign_and_unit(labels, pyscf, atoms, tmp_path):
    other = label(CAS, [atoms], tmp_path)[0].labels[0]
    other = with_signs(other, best_signs(np.vecdot(other.dipoles, labels.dipoles)))
    for name, tolerance in {
        "energies": 1e-4,
        "gradients": 2e-3,
        "dipoles": 1e-4,
        "nacs": 2e-3,
    }.items():
        np.testing.assert_allclose(getattr(labels, name), getattr(other, name), atol=tolerance)


@pytest.mark.parametrize("guided", [False, True])
def test_soc_vectors_are_axial(labels, atoms, folder, tmp_path, guided):
    turn = -Rotation.random(rng=1).as_matrix()
    settings = MOLCAS if guided else MOLCAS | {"properties": ["socs"]}
    turned = Atoms(atoms.numbers, atoms.positions @ turn)
    found = label(settings, [turned], folder if guided else tmp_path)[0].labels[0]
    wanted, got = (vectors_from_socs(one.states, one.socs) for one in (labels, found))
    wanted = -wanted @ turn
    signs = best_signs(np.vecdot(wanted, got))
    assert np.linalg.norm(wanted[0, 2]) == pytest.approx(0.006, abs=0.001)
    np.testing.assert_allclose(got * np.outer(signs, signs)[..., None], wanted, atol=1e-5)


def test_an_unknown_basis_is_named(openmolcas, atoms, tmp_path):
    with pytest.raises(InputError, match="no basis nonsense"):
        label(MOLCAS | {"basis": "nonsense"}, [atoms], tmp_path)


def test_a_missing_program_is_named(atoms, tmp_path):
    with pytest.raises(InputError, match="no program nowhere"):
        label(MOLCAS | {"command": "nowhere"}, [atoms], tmp_path)


def test_a_large_nac_is_scaled_back_up():
    rule = " " + "-" * 30
    table = f"\n{rule}\n X Y Z\n{rule}\n S1 0.1 -0.2 0.3\n O2 1.0E-01 0.0 4.0\n{rule}\n"
    log = f" *  Total coupling  *{table} *  Total coupling (divided by 1.0E+01)  *{table}"
    small, large = _tables(log, "Total coupling", 2)
    np.testing.assert_allclose(small, [[0.1, -0.2, 0.3], [0.1, 0, 4]])
    np.testing.assert_allclose(large, 10 * small)
