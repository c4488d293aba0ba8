"""Molden files and SHARC's initconds."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from ase import Atoms, units
from ase.build import molecule
from ase.data import atomic_masses_common
from hopping_models import springs
from hypothesis import given
from hypothesis import strategies as st
from vibronic import molecule as vibronic_molecule
from vibronic import write_template

from ase_excited import InputError, load
from ase_excited.io.initconds import read_initconds, write_initconds
from ase_excited.sampling.files import read_start
from ase_excited.sampling.modes import modes_from_molden, normal_modes
from ase_excited.sampling.molecule import with_masses
from ase_excited.sampling.wigner import wigner

AMMONIA = molecule("NH3")
AMMONIA.set_masses(atomic_masses_common[AMMONIA.numbers])
AMMONIA.rattle(0.05)
MODEL = springs([1], 0.0, atoms=AMMONIA)
MODES = normal_modes(MODEL, AMMONIA)
ONE_CONDITION = """SHARC Initial conditions file, version 4.0   <Excited>
Ninit     1
Natom     1
Repr      MCH
States    1 0 2

Index     1
Atoms
 H   1.0   1.0 0.0 0.0   2.014   0.0 1.0D-3 0.0
States
001 -1.0 -1.0  0 0 0 0 0 0  0.0 0.0 False
005 -0.9 -1.0  0 0 0 0 0 0  2.7 0.0 True
Ekin 0.1 a.u.
"""


def molden_text(weighted=False, decimals=8, zero_modes=0):
    vectors = MODES.vectors if weighted else MODES.displacements
    vectors = vectors / np.linalg.norm(vectors, axis=(1, 2), keepdims=True)
    lines = ["[Molden Format]", "[FREQ]", *["0.0"] * zero_modes, *map(str, MODES.wavenumbers)]
    lines.append("[FR-COORD]")
    for symbol, (x, y, z) in zip(AMMONIA.symbols, AMMONIA.positions / units.Bohr, strict=True):
        lines.append(f"{symbol} {x} {y} {z}")
    lines.append("[FR-NORM-COORD]")
    for number, vector in enumerate([*np.zeros((zero_modes, 4, 3)), *vectors], 1):
        lines.append(f"vibration {number}")
        lines += [" ".join(f"{value:.{decimals}f}" for value in row) for row in vector]
    return "\n".join([*lines, "[INT]", *["1.0"] * len(vectors)]) + "\n"


def saved(folder, text, name="freq.molden"):
    (folder / name).write_bytes(text.encode())
    return folder / name


def assert_same_modes(found, expected, tolerance=1e-6):
    np.testing.assert_allclose(found.energies, expected.energies, rtol=tolerance)
    np.testing.assert_allclose(found.displacements, expected.displacements, atol=tolerance)
    np.testing.assert_allclose(found.atoms.positions, expected.atoms.positions, atol=1e-9)


@pytest.mark.parametrize("zero_modes", [0, 6])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.filterwarnings("error")
def test_molden_modes_are_read_however_they_are_weighted(tmp_path, weighted, zero_modes):
    path = saved(tmp_path, molden_text(weighted, zero_modes=zero_modes))
    assert_same_modes(read_start(path), MODES)
    deuterium = {1: 2.014, 2: 2.014}
    heavy = normal_modes(MODEL, with_masses(AMMONIA, deuterium))
    assert_same_modes(modes_from_molden(path, deuterium), heavy, 1e-4)


def test_modes_with_two_decimals_are_made_orthogonal_with_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="few decimals"):
        modes = modes_from_molden(saved(tmp_path, molden_text(decimals=2)))
    assert_same_modes(modes, MODES, 3e-3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (molden_text(decimals=0), "one orthogonal vector"),
        (molden_text().split("vibration 6")[0], "incomplete"),
        (molden_text().replace("[FREQ]\n", "[FREQ]\ni"), "no minimum"),
        (molden_text().replace("[FREQ]\n", "[FREQ]\nx"), "line 3"),
        ("[Molden Format]\n[MO]\n", "not one of orbitals"),
    ],
    ids=range(5),
)
def test_unusable_molden_files_are_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_start(saved(tmp_path, text))


def test_initconds_are_in_atomic_units_and_count_sublevels(tmp_path):
    (atoms,) = read_initconds(saved(tmp_path, ONE_CONDITION, "initconds"))
    assert (atoms.info["state"], atoms.get_masses()[0]) == ("T2", 2.014)
    assert atoms.positions[0, 0] == pytest.approx(0.529177, rel=1e-6)
    assert atoms.get_velocities()[0, 1] * units.fs == pytest.approx(0.02187691, rel=1e-6)  # Å/fs


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Ninit     1", "Ninit     2", "announces 2"),
        ("True", "False", "marks no state"),
        ("005", "009", "marks state 9"),
        ("MCH", "diag", "spin-mixed"),
        ("2.014", "nan", "line 9"),
    ],
)
def test_unusable_initconds_are_refused(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        read_initconds(saved(tmp_path, ONE_CONDITION.replace(old, new), "initconds"))


def test_written_atoms_can_be_cut_at_column_60_as_sharc_does(tmp_path):
    atoms = Atoms("HI", [[0, 0, -80], [1, 2, 3]], velocities=[[0, 0, 0], [-9, 0, 0]])
    write_initconds(tmp_path / "initconds", atoms, [atoms])
    lines = (tmp_path / "initconds").read_text().split("Atoms\n")[1].splitlines()[:2]
    geom = np.array([line[:60].split()[2:] for line in lines], float)
    veloc = np.array([line[60:].split() for line in lines], float)
    np.testing.assert_allclose(geom, np.c_[atoms.positions / units.Bohr, atoms.get_masses()])
    np.testing.assert_allclose(veloc * units.Bohr / units.AUT, atoms.get_velocities())


def test_excited_initconds_come_back_as_written(tmp_path):
    model = load(write_template(tmp_path))
    modes = normal_modes(model, with_masses(vibronic_molecule(), {2: 2.014}))
    frames, path = wigner(modes, 3), tmp_path / "initconds.excited"
    for atoms, state in zip(frames, ["S2", "T1", "T2"], strict=True):
        atoms.info["state"] = state
    write_initconds(path, modes.atoms, frames, model.predict([modes.atoms, *frames]).mean)
    stated = [line.split()[1] for line in path.read_text().splitlines() if line[:4] == "Ekin"]
    for found, atoms, kinetic in zip(read_start(path), frames, stated, strict=True):
        assert found.info["state"] == atoms.info["state"]
        np.testing.assert_allclose(found.positions, atoms.positions, atol=1e-8)
        np.testing.assert_allclose(found.get_momenta(), atoms.get_momenta(), atol=1e-8)
        assert found.get_kinetic_energy() == pytest.approx(float(kinetic) * units.Hartree)


def retyped(text):
    """`text` with other line ends, spacing, case and blank lines."""
    parts = (
        st.sampled_from(["\n", "\r\n", " \n\n"]),
        st.sampled_from([" ", "\t", "   "]),
        st.sampled_from([str, str.upper, str.lower]),
        st.sampled_from(["", "\ufeff", "\n"]),
    )
    return st.builds(
        lambda end, gap, case, lead: lead + case(text.replace(" ", gap).replace("\n", end)), *parts
    )


@given(retyped(molden_text()), retyped(ONE_CONDITION))
def test_retyping_changes_nothing(tmp_path_factory, molden, initconds):
    folder = tmp_path_factory.mktemp("retyped")
    assert_same_modes(read_start(saved(folder, molden, "modes")), MODES)
    (atoms,) = read_start(saved(folder, initconds, "initconds"))
    assert atoms.info["state"] == "T2"
    assert atoms.get_velocities()[0, 1] * units.fs == pytest.approx(0.02187691, rel=1e-6)


@given(st.sampled_from([molden_text(), ONE_CONDITION]), st.data())
@pytest.mark.filterwarnings("ignore:The modes in")
def test_a_damaged_file_is_read_or_refused_but_never_crashes(tmp_path_factory, text, data):
    words = text.split(" ")
    place = data.draw(st.integers(0, len(words) - 1))
    words[place] = data.draw(st.sampled_from(["", "x", "-1", "0", "1e999", "\n", "9" * 30]))
    path = saved(tmp_path_factory.mktemp("damaged"), " ".join(words), "start")
    try:
        start = read_start(path)
    except InputError as error:
        assert str(path) in str(error) or "no minimum" in str(error)
    else:
        frames = start if isinstance(start, list) else wigner(start, 1)
        assert np.isfinite(frames[0].get_kinetic_energy())


@pytest.mark.skipif("SHARC" not in os.environ, reason="needs SHARC's scripts, in $SHARC")
def test_sharcs_wigner_script_draws_from_the_same_distribution(tmp_path):
    path, script = saved(tmp_path, molden_text()), Path(os.environ["SHARC"], "wigner.py")
    library = {"PYTHONPATH": str(script.parents[1] / "lib")}
    command = [sys.executable, script, "-n", "600", path]
    subprocess.run(command, cwd=tmp_path, env=os.environ | library, check=True, capture_output=True)
    theirs, ours = read_start(tmp_path / "initconds"), wigner(MODES, 4000)
    for quantity in (lambda atoms: atoms.get_all_distances(), lambda atoms: atoms.get_momenta()):
        spreads = (np.std([quantity(atoms) for atoms in each], 0) for each in (theirs, ours))
        np.testing.assert_allclose(*spreads, rtol=0.12)
