import numpy as np
import pytest
from ase import Atoms, units
from scipy.spatial.transform import Rotation
from vibronic import molecule, write_template

from ase_excited import Dataset, InputError, load
from ase_excited.cli.main import main
from ase_excited.core.signs import best_signs, with_signs
from ase_excited.io import lvc_writer
from ase_excited.io.dataset_file import write_dataset_file
from ase_excited.io.lvc_template import read_template
from ase_excited.sampling.modes import normal_modes
from ase_excited.sampling.vibronic import fit_vibronic


@pytest.fixture
def linear(tmp_path):
    """An ion whose model is linear, and so can be recovered exactly."""
    path = write_template(tmp_path, charge=1)
    template = read_template(path)
    template.potential = {term: v for term, v in template.potential.items() if len(term) < 2}
    for matrix in template.potential.values():  # these would soften the modes of S0
        matrix[0, 1:] = matrix[1:, 0] = 0
    lvc_writer.write_template(path, template)
    return load(path)


@pytest.fixture
def calculation(linear):
    """Two frames; the second is the reference geometry, moved and turned, with other signs."""
    turn = Rotation.from_rotvec([0.4, -1.0, 2.0]).as_matrix()
    frames = [molecule(0.1), Atoms("COHF", molecule().positions @ turn + [2, -1, 4])]
    labels = with_signs(linear.predict(frames).mean, np.array([[1.0, -1, 1, -1, 1]] * 2))
    labels.energies -= 5000
    return Dataset(frames[0].numbers, np.array([f.positions for f in frames]), labels, 1)


def write_molden(path, modes):
    atoms = modes.atoms
    lines = ["[Molden Format]", "[FREQ]", *map(str, modes.wavenumbers), "[FR-COORD]"]
    for symbol, position in zip(atoms.symbols, atoms.positions / units.Bohr, strict=True):
        lines.append(" ".join(map(str, [symbol, *position])))
    lines.append("[FR-NORM-COORD]")
    for index, vector in enumerate(modes.displacements, 1):
        lines += [f"vibration {index}", *(" ".join(map(str, row)) for row in vector)]
    path.write_text("\n".join(lines))


def assert_same_model(path, exact, tolerance):
    """Far from the reference geometry, in every quantity, up to the signs of the states."""
    found, expected = (model.predict(molecule(0.1, seed=4)).mean for model in (load(path), exact))
    state = found.states.sublevel_states
    agreement = (found.dipoles * expected.dipoles).sum(-1)
    np.add.at(agreement, (state[:, None], state), (found.socs * expected.socs.conj()).real)
    found = with_signs(found, best_signs(agreement))
    for name, values in expected.arrays().items():
        limit = tolerance * np.abs(values).max()
        np.testing.assert_allclose(getattr(found, name), values, atol=limit, err_msg=name)


def test_a_template_that_is_written_is_read_back(template, tmp_path):
    model = read_template(template)
    model.potential[()][0, 1] = model.potential[()][1, 0] = 0.05
    model.socs[7,] = 0.3 * model.socs[()].conj()
    lvc_writer.write_template(tmp_path / "copy", model)
    back = read_template(tmp_path / "copy")
    assert (back.states, back.charge) == (model.states, 0)
    for mine, theirs in ((back.potential, model.potential), (back.socs, model.socs)):
        assert mine.keys() == theirs.keys()
        np.testing.assert_allclose([mine[term] for term in theirs], [*theirs.values()], atol=1e-11)
    np.testing.assert_allclose(back.dipoles, model.dipoles, atol=1e-11)
    np.testing.assert_allclose(back.modes.projection, model.modes.projection, atol=1e-10)


def test_a_linear_model_is_recovered_from_itself_and_its_modes_file_is_kept(linear, tmp_path):
    molecule().write(tmp_path / "start.xyz")
    before = (tmp_path / "V0.txt").read_bytes()
    files = [str(tmp_path / name) for name in ("LVC.template", "start.xyz", "fit")]
    assert main(["vibronic", *files[:2], "-o", files[2]]) == 0
    assert_same_model(files[2], linear, 1e-4)
    assert load(files[2]).charge == 1
    assert (tmp_path / "V0.txt").read_bytes() == before


def test_it_is_recovered_from_one_turned_calculation_and_a_molden_file(
    linear, calculation, tmp_path
):
    write_molden(tmp_path / "freq.molden", normal_modes(linear, molecule()))
    write_dataset_file(tmp_path / "data.npz", [calculation])
    data, molden, fit = (str(tmp_path / name) for name in ("data.npz", "freq.molden", "fit"))
    assert main(["vibronic", molden, "--data", data, "-o", fit]) == 0
    assert_same_model(fit, linear, 1e-3)


def test_states_whose_labels_are_missing_are_named_and_can_be_left_out(linear, calculation):
    modes = normal_modes(linear, molecule())
    calculation.labels.gradients[:, 4] = np.nan
    with pytest.raises(InputError, match="lacks gradients of T2:"):
        fit_vibronic(calculation, modes)
    fewer, whole = fit_vibronic(calculation, modes, [2, 0, 1]), fit_vibronic(linear, modes)
    kept = np.ix_([0, 1, 3], [0, 1, 3])
    for term, matrix in fewer.potential.items():
        np.testing.assert_allclose(np.abs(matrix), np.abs(whole.potential[term][kept]), atol=1e-9)
    calculation.labels.scaled_nacs = calculation.labels.nacs = None
    with pytest.raises(InputError, match="lacks NACs"):
        fit_vibronic(calculation, modes, [2])


def test_data_that_do_not_fit_the_modes_are_refused(linear, calculation):
    modes = normal_modes(linear, molecule())
    with pytest.raises(InputError, match="No frame of the data is at the geometry"):
        fit_vibronic(calculation.select(slice(1)), modes)
    with pytest.raises(InputError, match="Molden"):
        fit_vibronic(calculation, molecule())
    calculation.charge = None
    with pytest.raises(InputError, match="give the charge"):
        fit_vibronic(calculation, modes)
    calculation.numbers = calculation.numbers[::-1]
    with pytest.raises(InputError, match="in one order"):
        fit_vibronic(calculation, modes)
