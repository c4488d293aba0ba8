import numpy as np
import pytest
from ase import Atoms, units
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from vibronic import EPSILON, STATES, molecule, soc_matrix, write_template

from ase_excited import InputError, load
from ase_excited.core.signs import best_signs, with_signs
from ase_excited.core.spin import socs_from_vectors, vectors_from_socs
from ase_excited.runtime.committee import Committee
from ase_excited.runtime.lvc import open_template

TURN = Rotation.from_rotvec([1.0, -2.0, 0.7]).as_matrix()
SHIFT = np.array([3.0, -1.0, 8.0])


def moved(atoms):
    return Atoms(atoms.numbers, atoms.positions @ TURN.T + SHIFT)


def test_the_reference_has_the_templates_energies_and_socs(template):
    mean = load(template).predict(molecule()).mean
    np.testing.assert_allclose(mean.energies / units.Hartree, list(EPSILON.values()), atol=1e-12)
    np.testing.assert_allclose(mean.socs / units.Hartree, soc_matrix(), atol=1e-14)


@pytest.mark.parametrize("aligned", [True, False])
def test_gradients_are_the_slope(template, rng, aligned):
    vibronic = open_template(template)
    model = Committee([vibronic if aligned else vibronic.in_fixed_frame()])
    atoms = moved(molecule(0.15)) if aligned else molecule(0.15)
    step = 1e-5 * rng.normal(size=(4, 3))
    frames = [Atoms(atoms.numbers, atoms.positions + k * step) for k in (0, 1, -1)]
    mean = model.predict(frames).mean
    slope = (mean.gradients[0] * step).sum((1, 2))
    np.testing.assert_allclose((mean.energies[1] - mean.energies[2]) / 2, slope, rtol=1e-6)


def test_an_ion_that_is_moved_and_turned_takes_its_vectors_along(tmp_path):
    model, atoms = load(write_template(tmp_path, charge=2)), molecule(0.1)
    here, there = model.predict(atoms).mean, model.predict(moved(atoms)).mean
    np.testing.assert_allclose(there.energies, here.energies, atol=1e-10)
    np.testing.assert_allclose(there.gradients, here.gradients @ TURN.T, atol=1e-9)
    np.testing.assert_allclose(there.nacs, here.nacs @ TURN.T, atol=1e-8)
    origin = 2 * np.eye(5)[..., None] * SHIFT
    np.testing.assert_allclose(there.dipoles, here.dipoles @ TURN.T + origin, atol=1e-10)
    vectors = vectors_from_socs(STATES, here.socs) @ TURN.T
    np.testing.assert_allclose(there.socs, socs_from_vectors(STATES, vectors), atol=1e-12)


def test_a_diatomic_has_a_gradient_along_its_bond_in_any_direction(tmp_path):
    stretch = np.array([0, 0, -1, 0, 0, 1]) / np.sqrt(2)
    modes = "\n".join(f"0 0 0 0 0 {value}" for value in stretch)
    (tmp_path / "V0.txt").write_text(
        f"Geometry\nN 7 0 0 0 14\nN 7 0 0 2 14\nFrequencies\n0 0 0 0 0 0.01\nModes\n{modes}\n"
    )
    (tmp_path / "LVC.template").write_text("V0.txt\n1\nepsilon\n1\n1 1 0.0\n")
    axis = np.array([1, 2, -2]) / 3
    atoms = Atoms("N2", [[0, 0, 0], 2.1 * units.Bohr * axis])
    mean = load(tmp_path / "LVC.template").predict(atoms).mean
    stiffness = 7 * units._amu / units._me * 0.01**2
    assert mean.energies[0] == pytest.approx(stiffness * 0.1**2 / 2 * units.Hartree)
    expected = stiffness * 0.1 * axis * units.Hartree / units.Bohr
    np.testing.assert_allclose(mean.gradients[0], [-expected, expected], atol=1e-7)


def test_real_cartesian_triplets_keep_their_spin_mixed_energies(tmp_path, rng):
    real = np.zeros((9, 9))
    real[:3, 3:] = rng.normal(size=(3, 6)) * 1e-3
    for p, q in ((0, 1), (0, 2), (1, 2)):  # slot p of T1 with slot q of T2, and the reverse
        real[3 + 2 * p, 4 + 2 * q] = rng.normal() * 1e-3
        real[3 + 2 * q, 4 + 2 * p] = -real[3 + 2 * p, 4 + 2 * q]
    real += real.T
    mean = load(write_template(tmp_path, socs=real)).predict(molecule()).mean
    diagonal = np.diag(np.array(list(EPSILON.values()))[STATES.sublevel_states])
    expected = np.linalg.eigvalsh(diagonal + real) * units.Hartree
    np.testing.assert_allclose(mean.mixed_energies, expected, atol=1e-10)


def test_socs_follow_their_slopes(tmp_path):
    path = write_template(tmp_path, socs=False)
    path.write_text(path.read_text() + "lambda_soc\n1\n1 6 7 I 1e-4\n")
    vibronic, atoms = open_template(path).in_fixed_frame(), molecule(0.1)
    coordinate = vibronic.modes.projection[6] @ (atoms.positions - molecule().positions).ravel()
    vector = vibronic.at(atoms.positions[None]).soc_vectors()[0, 0, 0, 3]
    np.testing.assert_allclose(vector, [0, 0, 1e-4 * coordinate * units.Hartree], atol=1e-14)


@pytest.mark.parametrize(
    ("socs", "cause"),
    [(np.ones((9, 9)) - np.eye(9), "fit neither"), (np.triu(soc_matrix()), "Hermitian|neither")],
)
def test_socs_in_no_known_form_are_refused(tmp_path, socs, cause):
    with pytest.raises(InputError, match=cause):
        load(write_template(tmp_path, socs=socs))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("1 2 0.14", "1 4 0.14", "line 7: there is no state 4"),
        ("1 2 0.14", "1 2 nan", "line 7: expected 3 finite"),
        ("kappa", "kapa", "'kapa' is no section"),
        ("computer/V0.txt", "computer/gone.txt", "gone.txt.*beside it"),
        ("charge 0 1 0", "charge 0 1 2", "only one"),
        ("3 0 2\n", "three\n", "neither a model file nor a SHARC LVC template"),
    ],
)
def test_a_faulty_template_is_refused_with_its_cause(template, old, new, cause):
    template.write_text(template.read_text().replace(old, new, 1))
    with pytest.raises(InputError, match=cause):
        load(template)


def test_a_template_saved_on_windows_gives_the_same_numbers(template):
    atoms = molecule(0.1)
    clean = load(template).predict(atoms).mean
    _, body = template.read_text().split("\n", 1)
    text = "C:\\work\\V0.txt\n" + body.upper().replace("E-0", "D-0").replace("\n", " \n\n")
    template.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    saved = load(template).predict(atoms).mean
    for name, value in clean.arrays().items():
        np.testing.assert_array_equal(getattr(saved, name), value, err_msg=name)


@given(st.binary(max_size=200) | st.text("0123 \n.epsilon", max_size=60).map(str.encode))
def test_any_other_file_is_an_input_error(tmp_path_factory, content):
    path = tmp_path_factory.mktemp("junk") / "model"
    path.write_bytes(b"x" + content)
    with pytest.raises(InputError):
        load(path)


def test_so2_gives_the_same_couplings_when_turned(so2):
    atoms = Atoms("SO2", [[0, 0, 0], [0, -1.2, 0.7], [0, 1.3, 0.75]])
    here, there = (load(so2).predict(frame).mean for frame in (atoms, moved(atoms)))
    there = with_signs(there, best_signs((there.dipoles * (here.dipoles @ TURN.T)).sum(-1)))
    np.testing.assert_allclose(there.mixed_energies, here.mixed_energies, atol=1e-10)
    np.testing.assert_allclose(there.dipoles, here.dipoles @ TURN.T, atol=1e-9)
