import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from ase import Atoms
from scipy.spatial.transform import Rotation

from ase_excited import InputError, evaluate, load, read_dataset
from ase_excited.core.spin import vectors_from_socs

# Test frames that are a training frame with its hydrogens swapped, which the source's split missed.
TWINS = {"ch2nh2_eg": 15, "ch2nh2_nac": 5, "fulvene": 0}


def planar_cation():
    x = [0, 1.29, -0.55, -0.55, 1.82, 1.82]
    return Atoms("CNH4", np.c_[x, [0, 0, 0.94, -0.94, 0.87, -0.87], np.zeros(6)])


def test_couplings_of_the_planar_cation_have_their_symmetry():
    scaled = load("ch2nh2").predict(planar_cation()).mean.scaled_nacs
    assert np.abs(scaled[0, 1, :, :2]).max() < 1e-3 and np.abs(scaled[0, 1, :, 2]).max() > 1
    assert np.abs(scaled[0, 2, :, 2]).max() < 1e-3 and np.abs(scaled[0, 2, :, :2]).max() > 1


def test_an_ions_permanent_dipoles_follow_the_origin():
    model, moved = load("ch2nh2"), planar_cation()
    moved.translate([3, -40, 500])
    change = model.predict(moved).mean.dipoles - model.predict(planar_cation()).mean.dipoles
    np.testing.assert_allclose(change, np.eye(3)[..., None] * [3, -40, 500], atol=1e-4)


def test_the_spread_rises_where_the_data_end():
    frames = [planar_cation() for _ in range(2)]
    frames[1].positions[2] *= 5
    prediction = load("ch2nh2").predict(frames)
    assert prediction.trusted.tolist() == [True, False]
    assert prediction.spread["energies"][1] > 10 * prediction.spread["energies"][0]


def spoilt(change):
    atoms = planar_cation()
    change(atoms)
    return atoms


@pytest.mark.parametrize(
    ("atoms", "cause"),
    [
        (spoilt(lambda a: a.numbers.put(2, 9)), "does not know F.*H, C, N"),
        (planar_cation()[:5], "is for CH4N, not CH3N"),
        (Atoms(), "no atoms"),
        (spoilt(lambda a: a.info.update(charge=0)), r"charge \+1, but charge \+0"),
        (spoilt(lambda a: a.set_initial_charges([1, 1, 0, 0, 0, 0])), r"charge \+2"),
        (spoilt(lambda a: a.info.update(charge="plus")), "whole number"),
        (spoilt(lambda a: a.positions.put(4, np.nan)), "atom 1 .* no position"),
        (spoilt(lambda a: a.positions.put(3, 0)), "atoms 0 and 1 coincide"),
        (spoilt(lambda a: (a.set_cell([9, 9, 9]), a.set_pbc(True))), "periodic"),
        (spoilt(lambda a: a.positions.put([12, 13], [0, 1.1]))[::-1], "cannot be mapped"),
    ],
)
def test_bad_atoms_are_refused_with_the_cause(atoms, cause):
    with pytest.raises(InputError, match=cause):
        load("ch2nh2").predict(atoms)


def test_what_a_model_lacks_is_refused_by_name():
    model = load("ch2nh2")
    with pytest.raises(InputError, match="no state 'T1'"):
        model.predict(planar_cation(), states=["T1"])
    with pytest.raises(InputError, match="has no socs"):
        model.predict(planar_cation(), ["socs"])


@pytest.mark.parametrize(
    "model", ["fulvene", str(Path(__file__).parent / "format-1" / "painn.aex")]
)
def test_serving_imports_nothing_heavy(model):
    script = (
        "import sys, ase_excited as ae; model = ae.load(sys.argv[1]); atoms = model.example();"
        "atoms.calc = ae.ExcitedStateCalculator(model); atoms.get_forces(); atoms.calc.predict();"
        "print(*sys.modules.keys() & {'torch', 'schnetpack', 'matplotlib', 'ase.io'})"
    )
    assert subprocess.check_output([sys.executable, "-c", script, model], text=True).split() == []


@pytest.mark.filterwarnings("ignore::ase_excited.data.report.DataWarning")
@pytest.mark.parametrize(
    ("model", "name", "limits"),
    [
        ("ch2nh2", "ch2nh2_eg", {"energies": 0.033, "gradients": 0.149}),
        ("ch2nh2", "ch2nh2_nac", {"energies": 0.066, "scaled_nacs": 0.184}),
        ("fulvene", "fulvene", {"energies": 0.019, "gradients": 0.073, "scaled_nacs": 0.064}),
    ],
)
def test_bundled_committees_are_right_on_frames_they_never_saw(shared, model, name, limits):
    data = read_dataset(shared / "data" / "clean" / f"{name}.npz")
    summary = evaluate(model, data, "test").summary
    assert summary["frames_seen_in_training"] == TWINS[name]
    for quantity, limit in limits.items():
        assert summary["errors"][quantity]["mae"] < limit


@pytest.mark.parametrize("seed", range(3))
def test_thioformaldehydes_s0_t1_coupling_lies_along_its_double_bond(seed):
    atoms = Atoms("CSH2", [[0, 0, 0], [0, 0, 1.63], [0, 0.92, -0.57], [0, -0.92, -0.57]])
    atoms.positions = atoms.positions @ Rotation.random(rng=seed).as_matrix() + seed
    mean = load("ch2s").predict(atoms).mean
    vector = vectors_from_socs(mean.states, mean.socs)[0, mean.states.index("T1")]
    bond = atoms.get_distance(0, 1, vector=True) / 1.63
    assert np.linalg.norm(np.cross(vector, bond)) < 1e-6
    assert abs(vector @ bond) == pytest.approx(0.02, abs=0.005)


def test_so2s_excited_singlets_cross_along_the_bend():
    halves = np.radians(np.linspace(56, 61, 501))
    oxygens = 1.44 * np.c_[0 * halves, np.sin(halves), np.cos(halves)]
    frames = [Atoms("SO2", [[0, 0, 0], one, one * [1, -1, 1]]) for one in oxygens]
    for member in load("so2").predict(frames, []).members:
        assert np.diff(member.energies[:, 1:3]).min() < 0.002
