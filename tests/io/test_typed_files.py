"""Files and units as people save and type them."""

import numpy as np
import pytest
from ase import units
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict

from ase_excited import InputError, read_dataset
from ase_excited.io.config import read_config
from ase_excited.io.geometry import read_geometries
from ase_excited.io.text import to_float
from ase_excited.io.units import unit_factor

WATER = [[0, 0, 0], [0.96, 0, 0], [-0.24, 0.93, 0.001]]
XYZ = '3\nenergies="-2070.5 -2063.25"\nO 0.0 0.0 0.0\nH 0.96 0.0 0.0\nH -0.24 0.93 0.001\n'
HABITS = {
    "Windows": lambda text: text.replace("\n", "\r\n"),
    "old Mac": lambda text: text.replace("\n", "\r"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "tabs": lambda text: text.replace(" ", "\t"),
    "no-break spaces": lambda text: text.replace(" ", "\xa0"),
    "blank rows": lambda text: text.replace("\nH", "\n\nH") + "\n \n",
    "no last line end": str.rstrip,
    "lower case": str.lower,
    "upper case": str.upper,
    "Fortran": lambda text: text.replace("0.001", "1.0D-3"),
    "typeset minus": lambda text: text.replace(" -0.24", " −0.24"),
    "numbered atoms": lambda text: text.replace("\nH", "\nH1"),
    "spaced entry": lambda text: text.replace("=", " = "),
}


@given(habits=st.lists(st.sampled_from(list(HABITS)), max_size=3, unique=True))
def test_habits_of_typing_do_not_change_an_xyz_file(tmp_path_factory, habits):
    path, text = tmp_path_factory.mktemp("typed") / "a.xyz", XYZ * 2
    for habit in sorted(habits, key=list(HABITS).index, reverse=True):
        text = HABITS[habit](text)
    path.write_bytes(text.encode())
    found = read_dataset(path)
    assert found.numbers.tolist() == [8, 1, 1]
    np.testing.assert_allclose(found.positions, [WATER] * 2)
    np.testing.assert_allclose(found.labels.energies, [[-2070.5, -2063.25]] * 2)
    np.testing.assert_allclose(read_geometries(path)[1].positions, WATER)


def test_a_geometry_without_count_or_comment_and_one_in_bohr(tmp_path):
    rows = XYZ.split("\n", 2)[2]
    for text, unit in ((rows, 1), ("3\n" + rows, 1), ("3\nunit=Bohr\n" + rows, units.Bohr)):
        (tmp_path / "a.xyz").write_text(text)
        (atoms,) = read_geometries(tmp_path / "a.xyz")
        np.testing.assert_allclose(atoms.positions / unit, WATER)


def test_utf16_is_named(tmp_path):
    (tmp_path / "a.xyz").write_text(XYZ, "utf-16")
    with pytest.raises(InputError, match="Save it as UTF-8"):
        read_dataset(tmp_path / "a.xyz")


@given(st.floats(allow_nan=False, allow_infinity=False), st.sampled_from("eEdD"))
def test_numbers_in_fortran_spelling(value, letter):
    assert to_float(f"{value:.17e}".replace("e", letter)) == value


@pytest.mark.parametrize(
    ("text", "kind", "factor"),
    [
        ("Hartree/Bohr", "gradient", units.Hartree / units.Bohr),
        ("kcal/mol/Å", "gradient", units.kcal / units.mol),
        ("eV Ang^-1", "gradient", 1),
        ("e*Bohr", "dipole", units.Bohr),
        ("e·Å", "dipole", 1),
        ("Debye", "dipole", 0.2081943),
        ("a.u.", "nac", 1 / units.Bohr),
        ("cm-1", "soc", 1 / 8065.544),
        ("Angstroms", "length", 1),
    ],
)
def test_units(text, kind, factor):
    assert unit_factor(text, kind) == pytest.approx(factor, rel=1e-6)


@pytest.mark.parametrize("text", ["", "eV", "e*", "0*debye", "debye/0"])
def test_what_is_no_dipole_unit(text):
    with pytest.raises(InputError, match="is no dipole unit"):
        unit_factor(text, "dipole")


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid")
    steps: int = 1
    minutes: float = 1.0


@pytest.mark.parametrize(
    "text", ["steps: 025\nminutes: 1e-1", "\ufeffsteps:\xa025\r\nminutes: '0.1' # short\r\n"]
)
def test_settings_as_typed(tmp_path, text):
    (tmp_path / "a.yaml").write_bytes(text.encode())
    assert read_config(tmp_path / "a.yaml", Settings) == Settings(steps=25, minutes=0.1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("steps: 1\nminutes: 2\nsteps: 3", "line 3 .*'steps' is given twice"),
        ("minutes: 1:30", "minutes: Input should be a valid number"),
        ("steps: 1\n\tminutes: 2", "line 2 is not valid YAML"),
        ("step: 1", "step is no setting; there are steps, minutes"),
        ("steps: !!python/object/apply:os.getpid []", "line 1 is not valid YAML"),
        ("#" * 200_000, "its limit"),
    ],
    ids=lambda value: value[:20],
)
def test_faults_in_settings(tmp_path, text, message):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(InputError, match=rf"a\.yaml.*{message}"):
        read_config(tmp_path / "a.yaml", Settings)
