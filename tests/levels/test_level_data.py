import ase.db
import ase.io
import numpy as np
import pytest
from ase import Atoms, units
from ase.build import molecule
from hypothesis import given
from hypothesis import strategies as st
from toy_levels import chains

from ase_excited import InputError, read_dataset, read_datasets
from ase_excited.cli.main import main
from ase_excited.core.bonds import graph_hashes
from ase_excited.core.levels import Orbitals, ascending
from ase_excited.data.report import DataWarning
from ase_excited.data.splits import with_joint_splits
from ase_excited.qm.method import Job
from ase_excited.qm.methods import open_method

WATER = "3\n{}\nO 0 0 0\nH 0.96 0 0\nH -0.24 0.93 0\n"
LEVELS = 'levels="-14.9 -11 -8.9 0.9" occupations="2 2 2 0"'


def written(tmp_path, *comments, name="water.xyz"):
    (tmp_path / name).write_text("".join(map(WATER.format, comments)))
    return tmp_path / name


def homos(datasets):
    return sorted(e for d in datasets for e in d.labels.energies[:, d.states.index("HOMO")])


def test_lists_of_different_lengths_meet_at_the_gap(tmp_path):
    other = 'Levels="3 1 -9" Occupations="0 0 2"'
    data = read_dataset(written(tmp_path, LEVELS, other))
    assert data.states.labels == ("HOMO-2", "HOMO-1", "HOMO", "LUMO", "LUMO+1")
    wanted = [[-14.9, -11, -8.9, 0.9, np.nan], [np.nan, np.nan, -9, 1, 3]]
    np.testing.assert_array_equal(data.labels.energies, wanted)


def test_files_with_different_slots_merge(tmp_path):
    one = written(tmp_path, LEVELS, name="a.xyz")
    (tmp_path / "b.xyz").write_text(
        WATER.format('levels="-9 1 3" n_occupied=1').replace("96", "99")
    )
    data = read_dataset([one, tmp_path / "b.xyz"])
    np.testing.assert_array_equal(data.labels.energies[:, 2:4], [[-8.9, 0.9], [-9, 1]])


@pytest.mark.parametrize("route", ["db", "traj", "npz", "exported"])
def test_every_format_gives_the_same_levels(tmp_path, route):
    frames, source = chains(12, better=True), tmp_path / "chains.xyz"
    ase.io.write(source, frames)
    path = tmp_path / f"other.{route.replace('exported', 'xyz')}"
    if route == "db":
        with ase.db.connect(path) as database:
            for atoms in frames:
                database.write(Atoms(atoms.numbers, atoms.positions), data=atoms.info)
    elif route == "traj":
        ase.io.write(path, frames)
    else:
        assert main(["import" if route == "npz" else "export", str(source), "-o", str(path)]) == 0
    found = read_datasets(path)
    np.testing.assert_allclose(homos(found), sorted(a.info["levels"][-3] for a in frames))
    for data in found:
        shift = (data.labels.energies - data.baseline_levels)[:, data.states.index("LUMO")]
        np.testing.assert_allclose(shift, 1.5 + 1 / len(data.numbers))


def test_hartree_and_bohr_are_converted_but_never_guessed(tmp_path):
    atoms = molecule("H2O")
    atoms.positions /= units.Bohr
    atoms.info = {"eigenvalues": np.array([-0.4, -0.33, 0.03]), "n_occupied": 2}
    atoms.write(path := tmp_path / "au.xyz")
    with pytest.raises(InputError, match="--length-unit"):
        read_dataset(path)
    with pytest.raises(InputError, match="--energy-unit"):
        read_dataset(path, length_unit="bohr")
    frame = read_dataset(path, length_unit="bohr", energy_unit="hartree")[0]
    assert frame.energies[1] == pytest.approx(-0.33 * units.Hartree)
    assert frame.atoms.get_distance(0, 1) == pytest.approx(molecule("H2O").get_distance(0, 1))


def test_total_energies_stay_the_labels_unless_levels_are_asked_for(tmp_path):
    path = written(tmp_path, "energy=-2080.1 " + LEVELS.replace("levels", "eigenvalues"))
    assert str(read_dataset(path).states) == "S0"
    assert str(read_dataset(path, keys={"levels": "eigenvalues"}).states) == "HOMO-2 to LUMO"


@pytest.mark.parametrize(
    ("comment", "cause"),
    [
        ('levels="-9 1"', "add occupations"),
        ('levels="-9 1" occupations="2 0 0"', "2 levels, but 3 occupations"),
        ('levels="-9 -5" occupations="2 1"', "open-shell"),
        (f"{LEVELS} charge=1", "open-shell, with 9 electrons"),
        (f"{LEVELS} multiplicity=3", "multiplicity 3"),
        ('levels="9 -1" occupations="2 0"', "check the sign"),
        ('levels="a b" occupations="2 0"', "must be numbers"),
        ('levels="-9 -8 -7 -6 -5 -4" n_occupied=6', "cannot fill"),
        (f'{LEVELS} Lattice="9 0 0 0 9 0 0 0 9"', "periodic"),
    ],
)
def test_an_unusable_frame_is_set_aside_with_its_cause(tmp_path, comment, cause):
    with pytest.warns(DataWarning, match=f"frame 1 was set aside: .*{cause}"):
        assert len(read_dataset(written(tmp_path, LEVELS, comment))) == 1
    with pytest.raises(InputError, match=cause):
        read_dataset(written(tmp_path, comment))


@given(st.lists(st.floats(-30, 30) | st.just(np.nan), min_size=1, max_size=8), st.data())
def test_slots_keep_each_levels_distance_from_the_gap(levels, data):
    occupied = data.draw(st.integers(1, len(levels)))
    orbitals = Orbitals(data.draw(st.integers(1, 9)), data.draw(st.integers(0, 9)))
    own = dict(zip(Orbitals(occupied, len(levels) - occupied), levels, strict=True))
    wanted = [own.get(label, np.nan) for label in orbitals]
    np.testing.assert_array_equal(orbitals.filled(np.array(levels), occupied), wanted)
    ordered = ascending(np.array(levels))
    np.testing.assert_array_equal(np.isnan(ordered), np.isnan(levels))
    assert ordered[~np.isnan(ordered)].tolist() == sorted(v for v in levels if v == v)


def test_a_molecule_keeps_its_part_in_every_conformer_and_data_set(tmp_path):
    parts = {}
    for seed in (0, 1):
        ase.io.write(tmp_path / "chains.xyz", chains(200, seed))
        for data in with_joint_splits(read_datasets(tmp_path / "chains.xyz")):
            for frame, part in enumerate(data.split):
                along = "".join(data[frame].atoms.symbols[data.positions[frame, :, 0].argsort()])
                parts.setdefault(min(along, along[::-1]), set()).add(part)
    assert {tuple(found) for found in parts.values()} == {(0,), (1,), (2,)}


def test_isomers_differ_in_their_hash():
    ethanol, ether = (molecule(name) for name in ("CH3CH2OH", "CH3OCH3"))
    hashes = [graph_hashes(a.numbers, a.positions[None]) for a in (ethanol, ethanol[::-1], ether)]
    assert hashes[0] == hashes[1] != hashes[2]


def test_g0w0_opens_waters_gap_to_the_measured_ionisation_energies():
    pytest.importorskip("pyscf")
    settings = {"method": "G0W0", "basis": "def2-TZVP", "functional": "PBE0", "grid": 1}
    method, atoms = (
        open_method(settings),
        Atoms("OH2", [[0, 0, 0], [0.958, 0, 0], [-0.24, 0.927, 0]]),
    )
    labels = method.compute(Job(atoms.numbers, atoms.positions, 0, {}))
    shifts = labels["levels"] - labels["baseline_levels"]
    assert np.isnan(shifts[:2]).all() and (shifts[2:5] < -3).all() and (shifts[5:] > 2).all()
    np.testing.assert_allclose(-labels["levels"][[4, 3, 2]], [12.6, 14.8, 18.7], atol=0.5)
    with pytest.raises(InputError, match="closed shell"):
        method.check(atoms.numbers, 1)


def test_label_writes_levels_of_mixed_molecules(tmp_path, monkeypatch):
    pytest.importorskip("pyscf")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "hf.yaml").write_text("method: dft\nbasis: sto-3g\nfunctional: hf\n")
    ase.io.write("two.xyz", [Atoms("H2", [[0, 0, 0], [1.4 * units.Bohr, 0, 0]]), molecule("H2O")])
    assert main(["label", "hf.yaml", "two.xyz", "-o", "two.npz", "--workers", "1"]) == 0
    hydrogen, water = sorted(read_datasets("two.npz"), key=lambda data: len(data.numbers))
    # Szabo and Ostlund's values; the basis has no second empty orbital.
    wanted = np.array([-0.578, 0.670, np.nan]) * units.Hartree
    np.testing.assert_allclose(hydrogen[0].energies, wanted, atol=0.05)
    assert str(water.states) == "HOMO-4 to LUMO+1"
