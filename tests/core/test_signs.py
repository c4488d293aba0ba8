import numpy as np
import pytest

from ase_excited.core.properties import nacs_from_scaled, scaled_from_nacs
from ase_excited.core.signs import best_signs


@pytest.mark.parametrize("n_states", [1, 2, 5, 10, 11, 30])
def test_flipped_states_are_found(n_states, rng):
    couplings = rng.normal(size=(20, n_states, n_states))
    signs = rng.choice([-1, 1], (20, n_states))
    flipped = couplings * signs[:, :, None] * signs[:, None]
    assert (best_signs(couplings * flipped) == signs * signs[:, :1]).all()


def test_nacs_are_finite_and_antisymmetric_at_a_degeneracy():
    scaled = (1 - np.eye(2))[:, :, None, None] * np.ones((1, 3))
    nacs = nacs_from_scaled(scaled, np.array([-5.0, -5.0]))
    assert 0 < nacs[0, 1, 0, 0] == -nacs[1, 0, 0, 0] < np.inf
    np.testing.assert_allclose(scaled_from_nacs(nacs, np.array([-5.0, -5.0])), scaled)
