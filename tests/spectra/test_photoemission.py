import subprocess
import sys

import ase.io
import numpy as np
import pytest
from ase import Atoms, units
from ase.calculators.calculator import PropertyNotImplementedError
from ase.dft.dos import DOS
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import null_space

from ase_excited import ExcitedStateCalculator, InputError, load
from ase_excited.cli.main import main
from ase_excited.io.tables import as_text, read_curve
from ase_excited.spectra.lines import pseudo_voigt
from ase_excited.spectra.photoemission import photoemission


def water(length=0.958):
    return Atoms("OH2", np.array([[0, 0, 0], [1, 0, 0], [-0.2504, 0.9681, 0]]) * length)


def table(path):
    return np.genfromtxt(path, delimiter=",", names=True)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    water().write("water.xyz")
    return lambda *flags: main(
        ["spectrum", "photoemission", "water", "water.xyz", "-o", "out.csv", *flags]
    )


def test_the_default_line_has_its_known_height_and_area():
    offsets = np.linspace(-5, 5, 10001)
    line = pseudo_voigt(offsets, 0.4, 0.3)
    assert line.max() == pytest.approx(2.1215, abs=1e-4)
    assert np.trapezoid(line, offsets) == pytest.approx(0.9924, abs=1e-4)


def test_the_bundled_model_gives_g0w0s_levels_and_keeps_its_baseline():
    model = load("water")
    found, base = model.predict(water()), model.baseline.predict(water())
    assert found.trusted and len(base.mean.levels) == 15
    np.testing.assert_allclose(-found.mean.levels[:3], [18.55, 14.35, 12.16], atol=0.05)
    assert base.mean.ip == pytest.approx(8.90, abs=0.02)
    assert found.mean.lumo > base.mean.lumo + 2


def test_two_distant_waters_have_the_levels_of_one():
    model, far = load("water"), water()
    far.translate([0, 0, 40])
    np.testing.assert_allclose(
        model.predict(water() + far).mean.levels, model.predict(water()).mean.levels, atol=1e-4
    )


def test_the_calculator_follows_its_atoms_and_feeds_ases_density_of_states():
    atoms = water()
    atoms.calc = calculator = ExcitedStateCalculator("water")
    wanted = load("water").predict(water())
    np.testing.assert_array_equal(calculator.get_eigenvalues(), wanted.mean.levels)
    np.testing.assert_array_equal(calculator.get_eigenvalue_spread(), wanted.std.levels)
    assert calculator.get_occupation_numbers().tolist() == [2] * 3 + [0] * 6
    assert calculator.get_homo_lumo() == (wanted.mean.homo, wanted.mean.lumo)
    density = DOS(calculator, width=0.3, npts=2001)
    below = density.get_dos()[density.get_energies() < 0].sum() * np.diff(density.get_energies())[0]
    assert below == pytest.approx(6, abs=0.01)
    atoms.positions *= 1.05
    assert calculator.get_homo_lumo()[0] > wanted.mean.homo + 0.05
    with pytest.raises(InputError, match="one-electron levels"):
        atoms.get_potential_energy()
    with pytest.raises(PropertyNotImplementedError):
        ExcitedStateCalculator("ch2nh2").get_eigenvalues()


@pytest.mark.parametrize(("inverse", "levels"), [(False, slice(3)), (True, slice(3, None))])
def test_each_level_is_a_line_of_unit_area_at_minus_its_energy(inverse, levels):
    model = load("water")
    binding = -model.predict(water()).mean.levels[levels]
    found = photoemission(model, water(), inverse, lorentzian=0)
    assert np.trapezoid(found.intensity, found.energies) == pytest.approx(len(binding))
    assert np.average(found.energies, weights=found.intensity) == pytest.approx(binding.mean())
    assert found.sampling_error is None and found.model_error.max() > 0


def test_an_ensemble_is_the_mean_of_its_frames():
    model, frames = load("water"), [water(0.92), water(1.0)]
    both = photoemission(model, frames)
    singles = [photoemission(model, atoms) for atoms in frames]
    one, other = (np.interp(both.energies, s.energies, s.intensity) for s in singles)
    np.testing.assert_allclose(both.intensity, (one + other) / 2, atol=1e-3)
    np.testing.assert_allclose(both.sampling_error, abs(one - other) / 2, atol=1e-3)


def test_a_molden_file_gives_a_thermal_ensemble_that_widens_with_temperature(tmp_path):
    atoms, axes = water(), np.eye(3)[:, None]
    rigid = np.r_[axes.repeat(3, 1), np.cross(axes, atoms.positions)]
    roots = np.sqrt(atoms.get_masses())[:, None]
    vectors = null_space((rigid * roots).reshape(6, 9)).T.reshape(3, 3, 3) / roots
    lines = ["[Molden Format]", "[FREQ]", *["2500"] * 3, "[FR-COORD]"]
    lines += ["{} {} {} {}".format(atom.symbol, *atom.position / units.Bohr) for atom in atoms]
    lines += ["[FR-NORM-COORD]", *("{} {} {}".format(*row) for row in vectors.reshape(9, 3))]
    (modes := tmp_path / "water.molden").write_text("\n".join(lines))
    heights = []
    for kelvin in (0, 3000):
        words = ["water", modes, "-o", tmp_path / "out.csv", "-n", 200, "--temperature", kelvin]
        assert main(["spectrum", "photoemission", *map(str, words), "--no-plot"]) == 0
        found = table(tmp_path / "out.csv")
        heights.append(found["intensity_per_eV"][abs(found["binding_energy_eV"] - 14.3) < 1].max())
    assert heights[1] < heights[0] < 1.5 and found["sampling_error_per_eV"].max() > 0


def test_the_command_writes_binding_energies_first_and_overlays_a_measurement(run, tmp_path):
    (tmp_path / "lab.csv").write_bytes(
        "\ufeffBE (eV);counts\r\n13;0\r\n12,5;800\r\n\r\n11,5;0\r\n".encode()
    )
    assert run("--measured", "lab.csv") == 0
    found = table("out.csv")
    assert found.dtype.names[:2] == ("binding_energy_eV", "intensity_per_eV")
    assert found["binding_energy_eV"].min() > 0 and (tmp_path / "out.png").exists()
    assert found["binding_energy_eV"][np.nanargmax(found["measured_scaled"])] == pytest.approx(
        12.5, abs=0.03
    )
    assert np.nanmax(found["measured_scaled"]) == pytest.approx(2.12, abs=0.1)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--temperature", "300"], "Molden"),
        (["--lorentzian", "2"], "from 0 to 1"),
        (["--measured", "negative.txt"], "binding energy"),
        (["--measured", "broken.txt"], "line 2"),
        (["--measured", "out.csv"], "another file"),
    ],
)
def test_a_bad_option_is_named(run, tmp_path, capsys, flags, cause):
    (tmp_path / "negative.txt").write_text("-12 1\n-13 2\n")
    (tmp_path / "broken.txt").write_text("12 1\n13 x\n14 2\n")
    assert run(*flags) == 1
    assert cause in capsys.readouterr().err and not (tmp_path / "out.csv").exists()


def test_a_spectrum_imports_no_torch(tmp_path):
    ase.io.write(tmp_path / "water.xyz", [water(), water(0.97)])
    code = (
        "import sys; from ase_excited.cli.main import main;"
        "assert main('spectrum photoemission water water.xyz -o out.csv --no-plot'.split()) == 0;"
        "assert not {'torch', 'schnetpack', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


@given(
    st.lists(st.tuples(st.floats(0, 99), st.floats(0, 1e6)), min_size=2, max_size=5),
    st.sampled_from([(",", "."), (", ", "."), ("\t", ","), (";", ","), ("  ", ".")]),
)
def test_a_curve_reads_the_same_in_any_dialect(tmp_path_factory, points, dialect):
    separator, mark = dialect
    rows = [separator.join(repr(value).replace(".", mark) for value in point) for point in points]
    path = tmp_path_factory.getbasetemp() / "curve.txt"
    path.write_text("\n".join(["energy counts", *rows, "end"]))
    np.testing.assert_array_equal(read_curve(path).T, sorted(points))


@pytest.mark.parametrize("header", ["Intensity,Binding energy (eV)", "counts / a.u.;BE"])
def test_a_header_can_put_the_intensity_first(tmp_path, header):
    (tmp_path / "curve.csv").write_text(f"Water\n{header}\n5,14\n900,12.6\n")
    assert read_curve(tmp_path / "curve.csv").tolist() == [[12.6, 14], [900, 5]]


def test_only_what_a_spreadsheet_would_change_is_marked_as_text():
    changed = ["=A1", "+x", "-x", "@x", " =1", "007", "1E5", "50-00-0", "1/2", "MARCH1", "True"]
    assert [name for name in changed if as_text(name) != f"'{name}"] == []
    kept = ["water", "1,3-butadiene", "C#N", "[NH4+]", "CC(=O)O", "H2O", ""]
    assert list(map(as_text, kept)) == kept
