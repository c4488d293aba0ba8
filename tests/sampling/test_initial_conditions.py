import numpy as np
import pytest
from ase import Atoms, units
from hopping_models import bent, pair_matrix, springs

from ase_excited import InputError
from ase_excited.sampling.excitation import excite
from ase_excited.sampling.modes import modes_from_hessian, normal_modes
from ase_excited.sampling.molecule import HBAR, with_masses
from ase_excited.sampling.thermal import thermal
from ase_excited.sampling.wigner import ground_state_modes, wigner

WELL = springs([1], 0.0)


@pytest.mark.parametrize("mass", [1.008, 2.014])
def test_a_diatomic_has_one_mode_at_the_frequency_of_its_reduced_mass(mass):
    atoms = Atoms("HF", [[0, 0, 0], [0.5, 0.5, 0.6]], masses=[mass, 19])
    model = springs([1], 0.0, atoms=atoms.copy(), stiffness=60.0)
    atoms.positions[1] *= 1.1
    modes = ground_state_modes(model, atoms)
    assert modes.energies == pytest.approx([HBAR * np.sqrt(60 * (1 / mass + 1 / 19))], rel=1e-4)


def test_a_linear_molecule_has_3n_minus_5_modes():
    atoms = Atoms("OCO", np.outer([-1, 0, 1], [0.6, 0.6, 0.8]))
    assert len(modes_from_hessian(atoms, np.eye(9)).energies) == 4
    assert len(modes_from_hessian(bent(), np.eye(9)).energies) == 3


def test_a_saddle_is_refused():
    with pytest.raises(InputError, match="no minimum"):
        normal_modes(springs([1], 0.0, stiffness=-5.0), bent())


@pytest.mark.parametrize("temperature", [0, 1500])
def test_wigner_samples_share_the_quantum_energy_equally(temperature):
    stiff = springs([1], 0.0, stiffness=80.0)
    modes = normal_modes(stiff, with_masses(bent(), {0: 14.0}))
    samples = wigner(modes, 4000, temperature)
    quanta = 1 / np.expm1(modes.energies / (units.kB * temperature)) if temperature else 0
    half = (modes.energies * (quanta + 0.5)).sum() / 2
    potential = stiff.predict(samples, []).mean.energies.mean() + 1e4
    assert potential == pytest.approx(half, rel=0.04)
    assert np.mean([atoms.get_kinetic_energy() for atoms in samples]) == pytest.approx(
        half, rel=0.04
    )
    assert np.mean([a.info["harmonic_energy"] for a in samples]) == pytest.approx(
        potential, rel=0.01
    )
    momenta = samples[0].get_momenta()
    np.testing.assert_allclose(momenta.sum(0), 0, atol=1e-12)
    np.testing.assert_allclose(np.cross(bent().positions, momenta).sum(0), 0, atol=1e-12)
    assert wigner(modes, 2, temperature) == samples[:2]


def test_thermal_samples_have_the_classical_energies():
    samples = thermal(WELL, bent(), 120, 600, interval_fs=25)
    thermal_energy = units.kB * 600
    potential = WELL.predict(samples, []).mean.energies.mean() + 1e4
    assert potential == pytest.approx(1.5 * thermal_energy, rel=0.25)
    kinetic = np.mean([atoms.get_kinetic_energy() for atoms in samples])
    assert kinetic == pytest.approx(3 * thermal_energy, rel=0.2)


def test_light_picks_states_in_its_window_by_strength_over_the_squared_gap():
    dipoles = sum(pair_matrix(4, 0, k, [0, size, 0]) for k, size in ((1, 1), (2, 1), (3, 5)))
    model = springs([4], np.diag([0, 2.0, 4, 9]), dipoles=dipoles)
    states = [atoms.info["state"] for atoms in excite(model, [bent()] * 2000, (1, 5))]
    assert (states.count("S1"), states.count("S3")) == (2000, 0)
    assert states.count("S2") == pytest.approx(1000, abs=70)
    with pytest.raises(InputError, match=r"they absorb from 2\.00 to 9\.00 eV"):
        excite(model, [bent()], (5, 6))
    with pytest.raises(InputError, match="has no dipoles"):
        excite(WELL, [bent()], (1, 5))
