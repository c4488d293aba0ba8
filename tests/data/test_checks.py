"""Faults are planted in exact data. The checks must mend each, set it aside, or name the flag."""

from dataclasses import replace

import numpy as np
import pytest
import reference_files as files
from ase import Atoms, units
from ase.units import Bohr, Hartree
from exact_data import assert_same, cloud, label, run, with_random_signs
from scipy.spatial.transform import Rotation

from ase_excited import InputError, read_dataset
from ase_excited.data.realigning import realigned
from ase_excited.data.report import DataWarning, describe

pytestmark = pytest.mark.filterwarnings("error")

DATA = with_random_signs(run(80))
KCAL = units.kcal / units.mol


@pytest.fixture
def read(tmp_path):
    """Write `data` in eV and Å with `changes`, to a file that states no unit, and read it."""

    def write_and_read(data=DATA, changes=None, **options):
        labels = data.labels
        arrays = {"positions": data.positions, "energies": labels.energies}
        arrays |= {"gradients": labels.gradients} | (changes or {})
        kept = {name: values for name, values in arrays.items() if values is not None}
        np.savez(tmp_path / "a.npz", numbers=data.numbers, **kept)
        return read_dataset(tmp_path / "a.npz", **options)

    return write_and_read


@pytest.mark.parametrize("length", [1, Bohr])
@pytest.mark.parametrize("energy", [1, Hartree, KCAL])
@pytest.mark.parametrize("gradient", [1, -1, Hartree / Bohr, -Hartree])
def test_the_data_show_their_units_and_the_sign_of_gradients(read, length, energy, gradient):
    changes = {"positions": DATA.positions / length, "energies": DATA.labels.energies / energy}
    changes["gradients"] = DATA.labels.gradients / gradient
    assert_same(read(changes=changes), DATA, changes)


def test_the_sign_shows_in_independent_frames_that_are_turned(read):
    data = cloud(100)
    turns = Rotation.random(100, random_state=0).as_matrix()
    data = label(data.positions @ turns + 3)
    assert_same(read(data, {"gradients": -data.labels.gradients}), data, ["gradients"])


def test_relative_energies_need_their_unit(read):
    changes = {"energies": (DATA.labels.energies - DATA.labels.energies.min()) / Hartree}
    with pytest.raises(InputError, match="--energy-unit"):
        read(changes=changes)
    found = read(changes=changes, energy_unit="hartree")
    np.testing.assert_allclose(found.labels.energies, changes["energies"] * Hartree)


def test_a_diatomic_molecule_needs_its_length_unit(read):
    data = cloud(20, Atoms("CO", [[0, 0, 0], [0, 0, 1.1]]))
    with pytest.raises(InputError, match="--length-unit"):
        read(data)
    assert_same(read(data, length_unit="angstrom"), data, ["positions", "gradients"])


@pytest.mark.parametrize("option", [{"length_unit": "bohr"}, {"energy_unit": "hartree"}])
def test_a_flag_that_the_data_deny_is_refused_unless_the_user_insists(read, option):
    with pytest.raises(InputError, match=r"says that.* but the .* show.*--no-checks"):
        read(**option)
    source = read(**option, check=False).provenance["sources"][0]
    assert all("as given" in source["conventions"][name] for name in option)


def test_a_flag_yields_to_a_file_whose_names_and_numbers_agree(read):
    found = read(gradient_sign=-1)
    assert_same(found, DATA, ["gradients"])
    assert "--gradient-sign -1 was not applied to" in describe(found)


def test_gradients_in_no_known_unit(read):
    with pytest.raises(InputError, match=r"multiplied by 0\.1.*--gradient-unit"):
        read(changes={"gradients": 10 * DATA.labels.gradients})


def test_gradients_of_the_wrong_states_are_doubted(read):
    with pytest.warns(DataWarning, match="do not match its energy differences"):
        read(changes={"gradients": DATA.labels.gradients[:, [1, 2, 0]] * [[[1]], [[-1]], [[3]]]})


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("form", "unit"),
    [("nacs", 1), ("nacs", 1 / Bohr), ("scaled_nacs", 1), ("scaled_nacs", Hartree)],
)
def test_the_data_show_the_sign_unit_and_scaling_of_nacs(read, sign, form, unit):
    stored = sign * DATA.arrays()[form][:, *DATA.states.pairs] / unit
    assert_same(read(changes={"nacs": stored}), DATA, ["nacs", "scaled_nacs"])


def test_overlaps_show_the_sign_of_nacs_between_two_states(tmp_path):
    data = run(counts=(2,))
    negated = replace(data, labels=replace(data.labels, nacs=-data.labels.nacs))
    found = read_dataset(files.sharc_run(tmp_path, negated))
    assert_same(found, data)
    assert "-1 (shown by the overlaps)" in describe(found)


def test_nacs_of_too_few_frames_need_their_unit_and_sign(read):
    data = DATA.select(slice(2))
    changes = {"nacs": -data.labels.nacs}
    with pytest.raises(InputError, match="--nac-unit"):
        read(data, changes)
    with pytest.raises(InputError, match="--nac-sign"):
        read(data, changes, nac_unit="1/Å")
    assert_same(read(data, changes, nac_unit="1/Å", nac_sign=-1), data, ["nacs"])


@pytest.mark.parametrize("sign", [1, -1])
def test_the_data_show_the_sign_of_transition_dipoles(read, sign):
    changes = {
        "dipoles": DATA.labels.dipoles * np.where(np.eye(3), 1, sign)[..., None] / units.Debye
    }
    with pytest.raises(InputError, match="--dipole-unit"):
        read(changes=changes)
    assert_same(read(changes=changes, dipole_unit="debye"), DATA, ["dipoles"])


def test_socs_need_the_program_whose_spin_axes_they_have(tmp_path):
    data = run(5, counts=(2, 0, 2))
    (files.sharc_run(tmp_path, data) / "QM" / "MOLCAS.template").unlink()
    with pytest.raises(InputError, match="--soc-program"):
        read_dataset(tmp_path)
    with pytest.raises(InputError, match="does not fit the states"):
        read_dataset(tmp_path, soc_program="columbus")
    assert_same(read_dataset(tmp_path, soc_program="openmolcas"), data, ["socs"], atol=1e-12)


def test_zeros_and_stale_copies_mean_not_computed(tmp_path):
    stored, expected = run(), run()
    stored.labels.gradients[10:, 0] = 0
    stored.labels.nacs[21:30, [0, 2], [2, 0]] = stored.labels.nacs[20, [0, 2], [2, 0]]
    expected.labels.gradients[10:, 0] = expected.labels.nacs[21:30, [0, 2], [2, 0]] = np.nan
    assert_same(read_dataset(files.sharc_run(tmp_path, stored)), expected, ["gradients", "nacs"])


def test_states_out_of_order_are_sorted_with_all_their_labels(tmp_path):
    stored, expected = (run(20, counts=(3, 0, 2)) for _ in range(2))
    labels, order = stored.labels, [1, 0, 2, 4, 3]
    sublevels = [1, 0, 2, 4, 3, 6, 5, 8, 7]
    labels.energies[7], labels.gradients[7] = labels.energies[7, order], labels.gradients[7, order]
    for values in (labels.nacs, labels.dipoles):
        values[7] = values[7][np.ix_(order, order)]
    labels.socs[7] = labels.socs[7][np.ix_(sublevels, sublevels)]
    labels.overlaps[7], labels.overlaps[8] = labels.overlaps[7][:, order], labels.overlaps[8][order]
    stored.active[7] = 0
    found = read_dataset(files.sharc_run(tmp_path, stored))
    assert_same(found, expected)
    assert "1 frames had states out of order" in describe(found)


def test_triplets_that_nothing_announces_need_the_states(read):
    data = run(20, counts=(3, 0, 2))
    with pytest.raises(InputError, match="--states"):
        read(data)
    assert_same(read(data, states=[3, 0, 2]), data, ["energies"])


def spin(data):
    return np.cross([0, 0, 1], data.positions[5] - data.positions[5].mean(0))


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("positions", lambda x: x * Bohr**2, "of the usual length"),
        ("positions", lambda x: x / Bohr, "as if in another unit"),
        ("positions", lambda x: x * np.nan, "a position is not finite"),
        ("energies", lambda x: 0 * x, "eV from the median"),
        ("energies", lambda x: x * np.nan, "missing or not finite"),
        ("gradients", lambda x: x * 1000, "far beyond those of the others"),
        ("gradients", lambda x: x + np.inf, "far beyond those of the others"),
        ("gradients", lambda x: x + 0.3, "net force"),
        ("gradients", lambda x: x + spin(DATA), "net torque"),
    ],
)
def test_an_impossible_frame_is_set_aside_and_listed(read, name, change, cause):
    values = DATA.arrays()[name].copy()
    values[5] = change(values[5])
    with pytest.warns(DataWarning, match=f"a.npz, frame 5 was set aside: .*{cause}"):
        found = read(changes={name: values})
    assert_same(found, DATA.select(np.arange(80) != 5), ["positions", "energies", "gradients"])
    assert [entry["frame"] for entry in found.provenance["set_aside"]] == [5]


def test_a_jump_in_a_run_is_reported_and_kept(tmp_path):
    data = run()
    data.labels.energies[30:, 2] += 0.5
    found = read_dataset(files.sharc_run(tmp_path, data))
    assert len(found) == 60
    assert f"jumps at 1 steps, first in {tmp_path / 'output.dat'}, frame 30" in describe(found)


@pytest.mark.parametrize("shift", [1, -1])
def test_labels_in_the_wrong_rows(read, shift):
    data = cloud(81)
    labelled, placed = (data.select(s) for s in (slice(0, 80), slice(1, 81))[::shift])
    changes = {"positions": placed.positions, "gradients": -labelled.labels.gradients}
    expected, names = data.select(slice(1, 80)), ["positions", "energies", "gradients"]
    with pytest.warns(DataWarning, match=f"wrong rows.*--roll-geometries {shift}"):
        found = read(labelled, changes)
    with pytest.warns(DataWarning, match="leaves 79 of 80 frames"):
        assert_same(realigned(found), expected, names)
    with pytest.warns(DataWarning, match="beyond the end of the file"):
        assert_same(read(labelled, changes, roll_geometries=shift), expected, names)
    with pytest.raises(InputError, match="Import that file alone first"):
        realigned(read_dataset([found, read()]))
    assert realigned(expected) is expected
