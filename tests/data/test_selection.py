"""Picking frames."""

import numpy as np
import pytest
from exact_data import cloud
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from ase_excited import InputError
from ase_excited.data.neighbours import descriptors
from ase_excited.data.selection import select_frames


@pytest.mark.parametrize("n_known", [0, 7])
def test_each_pick_is_the_farthest_from_those_before(rng, n_known):
    points, known = rng.normal(size=(100, 4)), rng.normal(size=(n_known, 4))
    picks = select_frames(points, 12, known=known if n_known else None)
    for turn in range(not n_known, 12):
        assert picks[turn] == cdist(points, np.r_[known, points[picks[:turn]]]).min(1).argmax()


def test_each_cluster_gives_its_middle(rng):
    blobs = 20 * np.eye(3)[:, None] + rng.normal(size=(3, 30, 3))
    middles = np.linalg.norm(blobs - blobs.mean(1, keepdims=True), axis=2).argmin(1)
    picks = select_frames(blobs.reshape(90, 3), 3, "cluster")
    assert sorted(picks) == (middles + 30 * np.arange(3)).tolist()


@pytest.mark.parametrize("method", ["farthest", "cluster"])
def test_no_frame_is_picked_twice_even_among_copies(method):
    assert sorted(select_frames(np.ones((5, 2)), 5, method)) == list(range(5))


def test_turning_a_molecule_and_swapping_like_atoms_changes_no_descriptor():
    data = cloud(5)
    moved = data.positions[:, [0, 1, 3, 2]] @ Rotation.random(5, random_state=0).as_matrix() + 2
    before, after = (descriptors(data.numbers, x, None, sort=True) for x in (data.positions, moved))
    np.testing.assert_allclose(after, before, atol=1e-6)


@pytest.mark.parametrize("count", [0, 6])
def test_an_impossible_count(count):
    with pytest.raises(InputError, match=f"Cannot pick {count} of 5"):
        select_frames(np.ones((5, 2)), count)
