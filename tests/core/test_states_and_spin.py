import numpy as np
import pytest
from scipy.linalg import block_diag
from scipy.spatial.transform import Rotation

from ase_excited import InputError, States
from ase_excited.core.spin import (
    SPIN_AXES,
    soc_norms,
    socs_from_program,
    socs_from_vectors,
    spin_hamiltonian,
    vectors_from_socs,
    wigner_eckart_misfit,
)

MANIFOLDS = [[2, 0, 2], [0, 3], [0, 2, 0, 2], [1, 0, 2, 0, 1]]


def random_vectors(states, rng):
    vectors = rng.normal(size=(len(states), len(states), 3))
    return vectors - vectors.swapaxes(0, 1)


def test_states_run_in_sharcs_order():
    states = States([2, 0, 2, 0])
    assert states.labels == ("S0", "S1", "T1", "T2")
    assert states.sublevel_states.tolist() == [0, 1, 2, 3, 2, 3, 2, 3]
    assert states.sublevel_ms.tolist() == [0, 0, -1, -1, 0, 0, 1, 1]
    assert [states.index(name) for name in (" t1", "3", 1, np.int64(2))] == [2, 3, 1, 2]


@pytest.mark.parametrize("state", ["S2", "T0", 4, -1, 1.0, None, True])
def test_an_absent_state_is_named(state):
    with pytest.raises(InputError, match="choose from S0 S1 T1 T2"):
        States([2, 0, 2]).index(state)


@pytest.mark.parametrize("counts", [[], [0], [-1, 2], [1.5], [10**6]])
def test_impossible_counts_are_refused(counts):
    with pytest.raises(InputError):
        States(counts)


@pytest.mark.parametrize("counts", MANIFOLDS)
def test_socs_are_hermitian_and_give_their_vectors_back(counts, rng):
    states = States(counts)
    socs = socs_from_vectors(states, random_vectors(states, rng))
    np.testing.assert_allclose(socs, socs.conj().T, atol=1e-14)
    assert not socs.diagonal().any()
    again = socs_from_vectors(states, vectors_from_socs(states, socs))
    np.testing.assert_allclose(again, socs, atol=1e-13)
    assert wigner_eckart_misfit(states, socs) < 1e-12 < wigner_eckart_misfit(states, socs.real + 1)


@pytest.mark.parametrize("counts", MANIFOLDS)
def test_spin_mixed_energies_survive_a_rotation(counts, rng):
    states = States(counts)
    vectors, energies = random_vectors(states, rng), rng.normal(size=len(states))
    socs = [
        socs_from_vectors(states, vectors @ turn)
        for turn in (np.eye(3), Rotation.random(rng=1).as_matrix())
    ]
    assert np.abs(socs[0] - socs[1]).max() > 0.1
    np.testing.assert_allclose(*(soc_norms(states, one) for one in socs), atol=1e-12)
    levels = [np.linalg.eigvalsh(spin_hamiltonian(states, energies, one)) for one in socs]
    np.testing.assert_allclose(*levels, atol=1e-12)


def test_half_integer_spins_come_in_kramers_pairs(rng):
    states = States([0, 2, 0, 2])
    socs = socs_from_vectors(states, random_vectors(states, rng))
    levels = np.linalg.eigvalsh(spin_hamiltonian(states, rng.normal(size=4), socs))
    np.testing.assert_allclose(levels[::2], levels[1::2], atol=1e-12)


def test_an_atomic_triplet_p_term_follows_landes_interval_rule():
    states = States([0, 0, 3])
    orbital_momentum = -np.cross(np.eye(3)[:, None], np.eye(3))  # <a|L|b> = -i ε_abc
    levels = np.linalg.eigvalsh(socs_from_vectors(states, orbital_momentum))
    np.testing.assert_allclose(levels, [-2, -1, -1, -1, 1, 1, 1, 1, 1], atol=1e-12)


@pytest.mark.parametrize("program", [*SPIN_AXES, "columbus", "turbomole"])
def test_a_programs_axes_change_no_spin_mixed_energy(program, rng):
    states = States([2, 0, 2])
    socs = socs_from_vectors(states, random_vectors(states, rng))
    diagonal = block_diag(*rng.normal(size=4)[states.sublevel_states])
    converted = socs_from_program(states, socs, program)
    np.testing.assert_allclose(*(np.linalg.eigvalsh(diagonal + s) for s in (socs, converted)))
