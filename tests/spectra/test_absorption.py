import numpy as np
import pytest
from ase import units
from hopping_models import bent, pair_matrix, springs
from vibronic import molecule, write_template

from ase_excited import InputError
from ase_excited.cli.main import main
from ase_excited.sampling.wigner import ground_state_modes, wigner
from ase_excited.spectra.absorption import MOLAR, absorption

DIPOLES = pair_matrix(2, 0, 1, [0.3, 0, 0.4])


def one_line(*gaps, **options):
    return springs([2], [np.diag([0, gap]) for gap in gaps], dipoles=DIPOLES, **options)


def test_a_line_has_the_area_of_its_oscillator_strength_and_the_asked_width():
    spectrum = absorption(one_line(5.0), [bent()], fwhm=0.05)
    strength = 2 / 3 * (5 / units.Hartree) * (0.5 / units.Bohr) ** 2
    area = np.trapezoid(spectrum.cross_section, spectrum.energies)
    assert area == pytest.approx(1.0976 * strength, rel=2e-4)
    assert spectrum.cross_section.max() == pytest.approx(0.93944 * area / 0.05, rel=1e-3)
    assert spectrum.model_error is None
    assert pytest.approx(1e-16 / 3.8235e-21, rel=1e-4) == MOLAR


def test_a_sloped_state_reflects_the_ground_states_distribution():
    model = one_line(6.0, linear=[np.diag([0, -5.0])], stiffness=60.0)
    modes = ground_state_modes(model, bent())
    spectrum = absorption(model, wigner(modes, 4000), fwhm=0.1)
    bond_variance = ((modes.displacements[:, 1, 0] - modes.displacements[:, 0, 0]) ** 2).sum() / 2
    variance = np.cov(spectrum.energies, aweights=spectrum.cross_section, ddof=0)
    assert variance == pytest.approx(25 * bond_variance + (0.1 / 2.3548) ** 2, rel=0.06)
    others = [absorption(model, wigner(modes, 250, seed=seed)) for seed in range(1, 25)]
    heights = [np.interp(6.0, other.energies, other.cross_section) for other in others]
    error = np.interp(6.0, spectrum.energies, spectrum.sampling_error)
    assert np.std(heights, ddof=1) == pytest.approx(4 * error, rel=0.35)


def test_the_band_is_the_spread_of_the_members_own_spectra():
    spectrum = absorption(one_line(5.0, 5.04), [bent()])
    alone = [absorption(one_line(gap), [bent()]) for gap in (5.0, 5.04)]
    first, second = (np.interp(spectrum.energies, s.energies, s.cross_section) for s in alone)
    np.testing.assert_allclose(spectrum.model_error, abs(first - second) / 2**0.5, atol=1e-6)


def test_a_model_without_dipoles_or_bright_states_is_refused():
    with pytest.raises(InputError, match="has no dipoles"):
        absorption(springs([2], np.diag([0, 5.0])), [bent()])
    with pytest.raises(InputError, match="can be reached"):
        absorption(springs([2], np.diag([0, 5.0]), dipoles=0 * DIPOLES), [bent()])


def test_the_command_writes_a_table_and_a_plot(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_template(tmp_path)
    molecule().write("start.xyz")
    command = ["spectrum", "uv", "LVC.template", "start.xyz", "-n", "50", "-o"]
    assert main([*command, "uv.csv"]) == 0
    table = np.genfromtxt("uv.csv", delimiter=",", names=True)
    assert table.dtype.names[-2:] == ("S1_A2", "S2_A2")
    np.testing.assert_allclose(table["S1_A2"] + table["S2_A2"], table["cross_section_A2"])
    np.testing.assert_allclose(table["energy_eV"] * table["wavelength_nm"], 1239.842, rtol=1e-6)
    assert (tmp_path / "uv.png").read_bytes().startswith(b"\x89PNG")
    assert main([*command, "uv.png"]) == 1
    assert "must end in .csv" in capsys.readouterr().err
    molecule(0.02).write("start.xyz", append=True)
    assert main([*command, "warm.csv", "--temperature", "300"]) == 1
    assert "used as they are" in capsys.readouterr().err
