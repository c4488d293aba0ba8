"""Published files in ../shared/data: the check values and the traps of its README."""

import json
import lzma
import warnings
from functools import cache

import numpy as np
import pytest
from ase.units import Bohr, Hartree, invcm
from exact_data import with_random_signs, without

from ase_excited import InputError, read_dataset
from ase_excited.core.spin import socs_from_program
from ase_excited.data.neighbours import first_occurrences
from ase_excited.data.phases import correct_phases, sign_sets
from ase_excited.data.realigning import realigned
from ase_excited.data.report import DataWarning
from ase_excited.io.lvc_template import read_template

SCHNARC, FULVENE_DB = "schnarc/CH2NH2+_99points.db", "schnarc/Fulvene.db"
SPAINN, MRCI = "spainn/spainn_ch2nh2+.db", "sharc/ch2nh2_mrci"
SHNITSEL, NEWTONX = "shnitsel/cyclohexadiene.nc.xz", "newtonx/pyrazine"
EGS, EGN = "pyrai2md/egs.json.xz", "pyrai2md/egn.json.xz"
IN_HARTREE, IN_EV = "extxyz/ch2nh2_ev.xyz.xz", "extxyz/ch2nh2_test.xyz.xz"
CH3I = "extxyz/CH3I_valence_eV.xyz"
OPTIONS = {"pynnsmd": {"elements": "CCHHCFFFCFFF"}}
FORCE = -Hartree / Bohr
PAIRS = ((0, 1), (1, 2), (0, 2))

# source, array, index, the value as stored, and the factor to ours. Frame 0 of the CH2NH2+
# databases is their row 11, and the couplings of COLUMBUS change sign.
VALUES = [
    (SCHNARC, "energies", (0, 1), -94.38127093, Hartree),
    (SCHNARC, "gradients", (0, 1, 0, 0), -0.00748064, FORCE),
    (SCHNARC, "nacs", (0, 0, 1, 0, 1), -0.0634685, -1 / Bohr),
    (FULVENE_DB, "energies", (0, 0), -230.722311589, Hartree),
    (FULVENE_DB, "gradients", (0, 1, 0, 0), 0.096560794, Hartree / Bohr),
    (FULVENE_DB, "nacs", (0, 0, 1, 0, 0), -0.234751276, 1 / Bohr),
    (SPAINN, "gradients", (0, 1, 0, 0), -0.00748064, FORCE),
    (SPAINN, "scaled_nacs", (0, 0, 1, 0, 1), 0.0203026256, Hartree / Bohr),
    ("sharc/fulvene", "energies", (0, 1), -230.5272575802, Hartree),
    ("sharc/fulvene", "gradients", (0, 1, 0, 0), 0.065688996, Hartree / Bohr),
    ("sharc/fulvene", "nacs", (0, 0, 1, 0, 0), -0.166576679, 1 / Bohr),
    (MRCI, "energies", (0, 2), -94.3442071929, Hartree),
    (MRCI, "nacs", (0, 0, 1, 0, 1), 0.07904398, -1 / Bohr),
    (MRCI, "dipoles", (0, 0, 1, 2), -0.347723, -Bohr),
    ("sharc/ch2nh2_soc", "energies", (0, 4), -94.1711954905, Hartree),
    ("sharc/iconds_butene", "energies", (1, 0), -156.082832, Hartree),
    ("sharc/iconds_butene", "gradients", (1, 0, 0, 0), -0.02770955349, Hartree / Bohr),
    ("sharc/iconds_butene", "nacs", (1, 0, 1, 0, 1), -0.04067117587702, 1 / Bohr),
    (EGS, "energies", (0, 2), -420.42381019, Hartree),
    (EGS, "gradients", (0, 0, 0, 0), 0.0051159611205593, Hartree / Bohr),
    (EGS, "soc_norms", (0, 0, 3), 59.414115570291884, invcm),
    (EGN, "energies", (0, 1), -1232.74800234, Hartree),
    (EGN, "scaled_nacs", (0, 0, 1, 0, 0), -0.00552348120580237, Hartree / Bohr),
    ("pynnsmd", "energies", (0, 0), -20386.373, 1),
    ("pynnsmd", "gradients", (0, 0, 0, 0), 1.1187608, 1),
    ("pynnsmd", "scaled_nacs", (0, 0, 1, 0, 0), -0.0497426, Hartree),
    (NEWTONX, "energies", (0, 0), -263.936545390, Hartree),
    (NEWTONX, "active", 0, 4 - 1, 1),
    (NEWTONX, "positions", (0, 0, 1), 4.60790381, Bohr),
    (SHNITSEL, "energies", (0, 0), -232.5770077789, Hartree),
    (SHNITSEL, "gradients", (0, 1, 0, 0), -0.0131052, Hartree / Bohr),
    (SHNITSEL, "nacs", (0, 0, 1, 0, 0), -0.0383912, 1 / Bohr),
    (IN_HARTREE, "energies", (0, 0), -94.66686484, Hartree),
    (IN_HARTREE, "gradients", (0, 0, 0, 0), -0.141413, FORCE),
    (IN_EV, "energies", (0, 0), -2576.803174947978, 1),
    (IN_EV, "dipoles", (0, 0, 0, 2), 41.305353610010236, Bohr / 27.211386),
    (CH3I, "energies", (0, 0), -194594.07605577738, 1),
]


@pytest.fixture(scope="module")
def read(shared):
    @cache
    def read_once(name):
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            return read_dataset(shared / "data" / "raw" / name, **OPTIONS.get(name, {}))

    return read_once


@pytest.mark.parametrize(("name", "array", "index", "stored", "factor"), VALUES)
def test_check_values(read, name, array, index, stored, factor):
    last_digit = 10.0 ** -len(str(stored).partition(".")[2])
    found = read(name).arrays()[array][index] / factor
    assert found == pytest.approx(stored, abs=0.6 * last_digit, rel=1e-12)


@pytest.mark.parametrize(
    ("name", "counts", "frames", "set_aside"),
    [
        (SCHNARC, (3,), 99, 10),
        (SPAINN, (3,), 99, 10),
        (FULVENE_DB, (2,), 100, 0),
        ("sharc/fulvene", (2,), 241, 0),
        (MRCI, (3,), 201, 0),
        ("sharc/ch2nh2_soc", (4, 0, 3), 201, 0),
        ("sharc/iconds_butene", (3,), 4, 0),
        (EGS, (2, 0, 2), 200, 0),
        (EGN, (2,), 200, 0),
        ("pynnsmd", (2,), 2701, 2),
        (NEWTONX, (7,), 201, 0),
        (SHNITSEL, (3,), 3 * 801, 0),
        (IN_HARTREE, (3,), 2905, 0),
        (IN_EV, (3,), 290, 0),
        (CH3I, (3,), 117, 0),
    ],
)
def test_states_and_frames(read, name, counts, frames, set_aside):
    data = read(name)
    assert data.states.counts == counts
    assert (len(data), len(data.provenance["set_aside"])) == (frames - set_aside, set_aside)


def test_the_soc_of_sharc_4(read):
    data = read("sharc/ch2nh2_soc")
    stored = socs_from_program(data.states, data.labels.socs[0], "openmolcas") / Hartree
    assert stored[0, 4] == pytest.approx(4.111798970588e-7 - 6.617089584976e-6j, abs=1e-16)
    assert data.labels.gradients is None and data.labels.nacs is None


def test_the_vibronic_model_of_so2(shared):
    template = read_template(shared / "data" / "raw" / "lvc_so2" / "LVC.template_3d_ST")
    assert template.potential[()][3, 3] / Hartree == pytest.approx(0.1341247878, abs=1e-12)
    assert template.potential[7,][1, 1] / Hartree == pytest.approx(1.21848e-02, abs=1e-12)
    assert template.socs[()][0, 6] / Hartree == pytest.approx(6.1214361e-04, abs=1e-12)


def test_the_bond_of_methyl_iodide(read):
    atoms = read(CH3I)[0].atoms
    carbon, iodine = (atoms.symbols.index(symbol) for symbol in "CI")
    assert atoms.get_distance(carbon, iodine) == pytest.approx(3.19999, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "convention", "sign"),
    [
        *((name, "nac_sign", -1) for name in (SCHNARC, SPAINN, MRCI)),
        *((name, "dipole_sign", -1) for name in (SCHNARC, SPAINN, MRCI)),
        ("sharc/fulvene", "nac_sign", 1),
        ("sharc/ch2nh2_soc", "dipole_sign", 1),
    ],
)
def test_trap_1_the_data_show_the_sign_of_their_couplings(read, name, convention, sign):
    assert (
        read(name)
        .provenance["sources"][0]["conventions"][convention]
        .startswith(f"{sign} (shown by")
    )


@pytest.mark.parametrize("name", [SCHNARC, SPAINN, IN_EV])
def test_trap_1_signs_and_units_match_the_clean_set(read, shared, name):
    """The product of the three couplings of a frame does not depend on the signs of its states."""
    data, clean = read(name), np.load(shared / "data" / "clean" / "ch2nh2_nac.npz")
    size = len(clean["R"])
    twins = first_occurrences(np.r_[clean["R"] * Bohr, data.positions])[size:]
    shared_frames = twins < size
    assert shared_frames.sum() > 80

    def loop(matrix):
        first, second, third = (matrix[:, i, j].reshape(len(matrix), -1) for i, j in PAIRS)
        return first * np.roll(second, 1, 1) * np.roll(third, 2, 1)

    for key, found in (("nac", data.labels.nacs * Bohr), ("dipole", data.labels.dipoles / Bohr)):
        expected = loop(clean[key][twins[shared_frames]])
        np.testing.assert_allclose(loop(found[shared_frames]), expected, rtol=1e-4, atol=1e-10)


def test_a_growing_cluster_finds_the_signs_that_the_overlaps_give(read):
    data = with_random_signs(read("sharc/fulvene"))
    first, second = (
        correct_phases(one)[0].labels.nacs for one in (data, without(data, "overlaps"))
    )
    signs = np.sign((first * second).sum((1, 2, 3, 4)))
    assert abs(signs.mean()) > 0.95


def test_nacs_whose_signs_flip_without_the_dipoles(read):
    assert len(sign_sets(read(MRCI))) == 2
    assert len(sign_sets(read("sharc/fulvene"))) == 1


@pytest.mark.parametrize("name", [SCHNARC, SPAINN])
def test_trap_2_shrunken_rows_are_set_aside_and_zero_socs_dropped(shared, name):
    with pytest.warns(DataWarning, match="frame 1 was set aside.*of the usual length"):
        data = read_dataset(shared / "data" / "raw" / name)
    assert [entry["frame"] for entry in data.provenance["set_aside"]] == list(range(1, 11))
    assert data.labels.socs is None
    assert 1.2 < data[0].atoms.get_distance(0, 1) < 1.5


@pytest.mark.parametrize("name", [MRCI, SHNITSEL, NEWTONX])
def test_trap_3_gradients_that_were_not_computed_are_nan(read, name):
    data = read(name)
    sizes = np.linalg.norm(data.labels.gradients, axis=(2, 3))
    assert np.isnan(sizes).mean() > 0.3 and np.nanmin(sizes) > 0
    assert np.isfinite(sizes[np.arange(len(data)), data.active]).mean() > 0.95


def test_trap_3_stale_nacs_are_nan(read):
    data = read(SHNITSEL)
    sizes = np.linalg.norm(data.labels.nacs[:, *data.states.pairs], axis=(2, 3))
    assert np.isnan(sizes).any() and np.nanmin(sizes) > 0
    assert not (sizes[1:] == sizes[:-1]).any()


@pytest.mark.parametrize(
    ("name", "convention", "value"),
    [
        (SHNITSEL, "gradient_sign", "1"),
        ("pynnsmd", "gradient_sign", "1"),
        (IN_HARTREE, "energy_unit", "hartree"),
        (IN_HARTREE, "length_unit", "bohr"),
    ],
)
def test_trap_4_the_data_outvote_their_names(read, name, convention, value):
    reasons = read(name).provenance["sources"][0]["conventions"]
    assert reasons[convention].startswith(f"{value} (shown by")


def test_trap_5_both_orders_of_three_states_and_three_pairs(read):
    for name in ("gradients", "nacs", "dipoles"):
        np.testing.assert_allclose(read(SPAINN).arrays()[name], read(SCHNARC).arrays()[name])
    assert np.abs(read(SPAINN).labels.gradients.sum(2)).max() < 1e-2


def test_the_fulvene_database_holds_gradients_one_row_off(read):
    with pytest.warns(DataWarning, match="leaves 99 of 100 frames"):
        data = realigned(read(FULVENE_DB))
    torques = np.cross(data.positions[:, None], data.labels.gradients).sum(2)
    assert np.abs(torques).max() < 0.01
    slopes = (data.labels.gradients[1:] + data.labels.gradients[:-1]) / 2
    predicted = np.einsum("fsnx,fnx->fs", slopes, np.diff(data.positions, axis=0))
    assert np.median(np.diff(data.labels.energies, axis=0) / predicted) == pytest.approx(
        1, abs=0.05
    )


def test_the_older_list_layout_of_pyrai2md(read, shared, tmp_path):
    stored = json.loads(lzma.decompress((shared / "data" / "raw" / EGN).read_bytes()))
    keys = ("natom", "nstate", "xyz", "invr", "energy", "grad", "nac", "ci", "mo")
    (tmp_path / "old.json").write_text(json.dumps([stored.get(key, []) for key in keys]))
    found = read_dataset(tmp_path / "old.json")
    np.testing.assert_array_equal(found.labels.nacs, read(EGN).labels.nacs)


def test_arrays_without_elements_name_the_flag(shared):
    with pytest.raises(InputError, match="--elements"):
        read_dataset(shared / "data" / "raw" / "pynnsmd")


@pytest.mark.parametrize(
    "name",
    ["fulvene", "ch2nh2_eg", "ch2nh2_nac", "hexafluorobutene", "ch2nh2_soc", "c9h8o_soc"],
)
@pytest.mark.filterwarnings("error")
def test_clean_sets_pass_unchanged_with_their_splits(shared, name):
    path = shared / "data" / "clean" / f"{name}.npz"
    data, stored = read_dataset(path), np.load(path)
    factors = {"energy": Hartree, "gradient": Hartree / Bohr, "nac": 1 / Bohr, "dipole": Bohr}
    for key, label in zip(factors, ("energies", "gradients", "nacs", "dipoles"), strict=True):
        if key in stored:
            found = np.nan_to_num(data.arrays()[label])
            np.testing.assert_allclose(found, np.nan_to_num(stored[key]) * factors[key], atol=1e-9)
    np.testing.assert_allclose(data.part("test").positions, stored["R"][stored["test"]] * Bohr)
    assert data.charge == stored["charge"]
