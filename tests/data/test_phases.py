"""Scrambled state signs are recovered, up to one pattern for the whole data set."""

from dataclasses import replace

import numpy as np
import pytest
from exact_data import assert_same, run, with_random_signs, without

from ase_excited.core.signs import best_signs, with_signs
from ase_excited.data.phases import correct_phases, sign_sets

COUPLINGS = ["nacs", "scaled_nacs", "dipoles"]


def assert_recovered(found, exact, names):
    key = names[-1]
    products = found.arrays()[key][0] * exact.arrays()[key][0]
    signs = best_signs(products.reshape(*products.shape[:2], -1).sum(-1))
    assert_same(replace(found, labels=with_signs(found.labels, signs)), exact, names)


def test_overlaps_carry_the_signs_of_every_multiplicity():
    exact = run(60, counts=(3, 0, 2))
    scrambled = with_random_signs(exact)
    # The first frame sets the signs, so it is given those of the exact data.
    first = np.ones((60, 5))
    first[0] = np.random.default_rng(0).choice([-1.0, 1.0], (60, 5))[0]
    scrambled.labels = with_signs(scrambled.labels, first)
    scrambled.labels.overlaps[1] *= first[0][:, None]
    found, doubtful = correct_phases(scrambled)
    assert_same(found, exact)
    assert not len(doubtful)


def test_overlaps_follow_two_states_through_their_crossing():
    data = without(run(3, counts=(2,)), "nacs")
    data.labels.overlaps[1:] = [[[0.1, -0.99], [0.99, 0.1]], [[-1, 0], [0, 1]]]
    found = correct_phases(data)[0].labels.overlaps
    np.testing.assert_allclose(found[1:], [[[0.1, 0.99], [0.99, -0.1]], np.eye(2)])


def test_a_cluster_bridges_a_gap_in_the_overlaps():
    exact = run(60)
    scrambled = with_random_signs(exact)
    scrambled.labels.overlaps[[20, 41]] = np.nan
    assert_recovered(correct_phases(scrambled)[0], exact, COUPLINGS)


@pytest.mark.parametrize("names", [COUPLINGS, ["dipoles"]])
def test_a_cluster_grows_over_shuffled_frames_without_overlaps(rng, names):
    exact = without(run(60), "overlaps", "time", "groups", *{"nacs"} - set(names))
    exact = exact.select(rng.permutation(60))
    assert_recovered(correct_phases(with_random_signs(exact))[0], exact, names)


def test_a_frame_that_fits_no_signs_is_flagged():
    data = without(run(40, counts=(2,)), "overlaps", "dipoles")
    for values in (data.labels.nacs, data.labels.scaled_nacs):
        values[39] *= 1e-3
    assert correct_phases(with_random_signs(data))[1].tolist() == [39]


def test_nacs_with_signs_of_their_own_are_corrected_apart():
    exact = without(run(60), "overlaps")
    mixed = with_random_signs(exact)
    assert len(sign_sets(mixed)) == 1
    mixed.labels.dipoles = with_random_signs(exact, seed=1).labels.dipoles
    found = correct_phases(mixed)[0]
    assert sign_sets(mixed) == sign_sets(found)
    assert sign_sets(found)[0] == ["nacs", "scaled_nacs"]
    assert_recovered(found, exact, ["nacs", "scaled_nacs"])
    assert_recovered(found, exact, ["dipoles"])
