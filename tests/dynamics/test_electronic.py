import numpy as np
import pytest
from ase import units
from scipy.integrate import solve_ivp
from scipy.stats import unitary_group

from ase_excited.dynamics import electronic
from ase_excited.dynamics.draws import BLOCK, Draws, pick
from ase_excited.dynamics.electronic import decohered, hop_probabilities, lowdin, propagated
from ase_excited.dynamics.rescaling import dot, kinetic_energies, rescaled
from ase_excited.sampling.molecule import HBAR

STEP = 0.5 * units.fs


def test_hbar_is_in_electronvolts_and_ase_time():
    assert pytest.approx(0.6582119569, rel=1e-6) == HBAR / units.fs


@pytest.mark.parametrize("few_levels", [0, 3])
@pytest.mark.parametrize(("substeps", "tolerance"), [(25, 0.06), (1000, 0.0015)])
def test_the_propagator_solves_the_interpolated_equation_and_is_unitary(
    substeps, tolerance, few_levels, monkeypatch
):
    monkeypatch.setattr(electronic, "FEW_LEVELS", few_levels)
    old, new = np.array([0.0, 1.0, 3.0]), np.array([0.3, 0.8, 4.0])
    overlaps = unitary_group.rvs(3, random_state=1)
    end = overlaps * new @ overlaps.conj().T

    def slope(share, flat):
        hamiltonian = (1 - share) * np.diag(old) + share * end
        return (-1j * STEP / HBAR * hamiltonian @ flat.reshape(3, 3)).ravel()

    exact = solve_ivp(slope, (0, 1), np.eye(3, dtype=complex).ravel(), rtol=1e-9, atol=1e-11)
    exact = overlaps.conj().T @ exact.y[:, -1].reshape(3, 3)
    ends = old[None] - 2e6, new[None] - 2e6
    ours = propagated(np.eye(3)[None], *ends, overlaps[None], STEP, substeps)[0]
    phase = np.vdot(ours, exact)
    np.testing.assert_allclose(ours * phase / abs(phase), exact, atol=tolerance)
    np.testing.assert_allclose(ours @ ours.conj().T, np.eye(3), atol=1e-10)


def test_lowdin_takes_the_shrinkage_out_of_a_rotation():
    turn = np.array([[0.8, -0.6], [0.6, 0.8]])
    np.testing.assert_allclose(lowdin((turn @ [[0.9, 0.05], [0.05, 0.7]])[None])[0], turn)


def test_two_states_hop_with_the_relative_loss_and_never_against_it(rng):
    turns = unitary_group.rvs(2, 200, random_state=rng)
    old = unitary_group.rvs(2, 200, random_state=rng)[:, 0]
    new = (turns @ old[..., None])[..., 0]
    loss = 1 - abs(new[:, 0]) ** 2 / abs(old[:, 0]) ** 2
    chances = hop_probabilities(old, new, turns[..., 0], np.zeros(200, int))
    np.testing.assert_allclose(chances, np.c_[0 * loss, loss.clip(0)], atol=1e-12)


def test_an_inactive_population_decays_with_the_decoherence_time():
    amplitudes, levels, kinetic = np.sqrt([[0.5, 0.3, 0.2]]) * 1j, np.array([[0, 1.0, 3.0]]), 0.7
    damped = decohered(amplitudes, levels, np.array([1]), np.array([kinetic]), 2.7, STEP)
    lifetimes = HBAR * (1 + 2.7 / kinetic) / np.array([1.0, 2.0])
    np.testing.assert_allclose(abs(damped[0, ::2]) ** 2, [0.5, 0.2] * np.exp(-STEP / lifetimes))
    assert np.linalg.norm(damped) == pytest.approx(1, abs=1e-12)


@pytest.mark.parametrize("reverse", [False, True])
def test_a_hop_keeps_the_total_energy_and_a_frustrated_one_the_kinetic(rng, reverse):
    masses = rng.uniform(1, 16, (4, 1))
    velocities, direction = rng.normal(size=(2, 300, 4, 3)) * 0.2
    cost = rng.normal(size=300) * 0.3
    after, paid = rescaled(masses, velocities, direction, cost, reverse)
    assert 20 < (~paid).sum() < (cost > 0).sum()
    lost = kinetic_energies(masses, velocities) - kinetic_energies(masses, after)
    np.testing.assert_allclose(lost, cost * paid, atol=1e-10)
    kicks = masses * (after - velocities)
    np.testing.assert_allclose(np.cross(kicks, direction), 0, atol=1e-12)
    turned = dot(after, direction) * dot(velocities, direction) < 0
    np.testing.assert_array_equal(turned, ~paid & reverse)


def test_without_a_direction_the_velocities_are_scaled():
    velocities = np.array([[[2.0, 0, 0]], [[0, 0, 0]]])
    after, paid = rescaled(np.ones((1, 1)), velocities, 0 * velocities, np.array([1.5, 1]), False)
    np.testing.assert_allclose(after, velocities / 2)
    assert paid.tolist() == [True, False]


def test_each_trajectory_has_its_own_random_stream():
    steps, index = (0, 1, BLOCK, BLOCK + 1), np.arange(50)
    table = np.array([Draws(7).at(step, index) for step in steps])
    assert len(np.unique(table)) == table.size
    draws, part = Draws(7), np.array([3, 41])
    np.testing.assert_array_equal([draws.at(step, part) for step in steps], table[:, part])
    assert not np.isin(Draws(8).at(0, index), table).any()


def test_a_draw_picks_from_the_running_sum():
    chances = np.array([[0.0, 0.2, 0.3]] * 4)
    assert pick(chances, np.array([0.0, 0.19, 0.21, 0.51])).tolist() == [1, 1, 2, 3]
