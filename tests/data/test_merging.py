"""Joining data sets, and splitting them so that nothing leaks."""

from dataclasses import replace

import numpy as np
import pytest
import reference_files as files
from ase import Atoms
from exact_data import H2CO, HOF, assert_same, cloud, label, run, with_random_signs, without
from scipy.spatial.transform import Rotation

from ase_excited import InputError, read_dataset
from ase_excited.data.merging import concatenate, merge
from ase_excited.data.reading import read_datasets
from ase_excited.data.splits import TEST, TRAIN, VAL, new_splits, with_joint_splits, with_splits

LABELS = ["positions", "energies", "gradients", "nacs", "dipoles"]


def reordered(data, order):
    per_atom = ("positions", "gradients", "nacs", "scaled_nacs")
    arrays = {k: v[..., order, :] if k in per_atom else v for k, v in data.arrays().items()}
    return replace(data.with_arrays(arrays), numbers=data.numbers[order])


@pytest.mark.parametrize("order", [[1, 0, 2, 3], [2, 1, 3, 0], [3, 2, 0, 1]])
def test_atoms_in_another_order_are_matched(order):
    data = cloud(20, width=0.005)
    assert_same(merge([data.select(slice(10)), reordered(data.select(slice(10, 20)), order)]), data)


def test_like_atoms_are_matched_by_their_bonds():
    """The H on O must not take the place of the H on C."""
    hcoh = Atoms("COHH", [[0, 0, 0], [1.3, 0, 0], [-0.3, 1.05, 0], [1.6, -0.9, 0.1]])
    data = cloud(8, hcoh, width=0.02)
    swapped = reordered(data.select(slice(4, 8)), [0, 1, 3, 2])
    assert_same(merge([data.select(slice(4)), swapped]), data)


def test_a_label_that_one_part_lacks_is_nan_there():
    merged = merge([without(cloud(3), "nacs"), cloud(2, seed=1)])
    assert np.isnan(merged.labels.nacs).all((1, 2, 3, 4)).tolist() == [True] * 3 + [False] * 2


def test_copies_become_one_frame_with_all_labels_in_one_set_of_signs():
    data = cloud(10)
    merged = merge([without(data, "nacs"), with_random_signs(data).select(np.arange(10)[::-1])])
    assert_same(merged, data)
    assert "10 repeated geometries" in merged.provenance["notes"][0]


def test_copies_with_other_energies_are_another_method():
    data = cloud(5)
    shifted = replace(data, labels=replace(data.labels, energies=data.labels.energies + 0.5))
    with pytest.raises(InputError, match=r"differ by 0\.5 eV"):
        merge([data, shifted])


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (cloud(3, HOF), "holds one molecule"),
        (cloud(3, counts=(2,)), "--states"),
        (replace(cloud(3, seed=1), charge=2), "charges differ"),
    ],
)
def test_what_cannot_be_merged(other, message):
    with pytest.raises(InputError, match=message):
        merge([replace(cloud(3), charge=0), other])


def test_several_molecules_give_several_data_sets():
    sources = [cloud(3), cloud(4, HOF), cloud(2, seed=1)]
    assert [len(one) for one in read_datasets(sources)] == [5, 4]
    with pytest.raises(InputError, match="2 different systems"):
        read_dataset(sources)


def test_a_test_frame_never_returns_to_training():
    data = new_splits(cloud(40))
    again = replace(data, split=np.full(40, TRAIN))
    np.testing.assert_array_equal(merge([again, data]).split, data.split)


def test_whole_runs_are_held_out_and_the_seed_picks_them():
    data = concatenate([run(10, seed=seed) for seed in range(10)])
    splits = [new_splits(data, seed).split.reshape(10, 10) for seed in (0, 0, 1)]
    for split in splits:
        assert (split == split[:, :1]).all()
        assert np.bincount(split[:, 0]).tolist() == [8, 1, 1]
    assert (splits[0] == splits[1]).all() and (splits[0] != splits[2]).any()


def test_of_a_single_run_the_end_is_held_out():
    assert new_splits(run(50)).split.tolist() == [TRAIN] * 40 + [TEST] * 5 + [VAL] * 5


def test_near_copies_share_a_part_however_they_are_turned(rng):
    positions = np.tile(cloud(50, width=0.1).positions, (3, 1, 1))
    positions += 1e-3 * rng.normal(size=positions.shape)
    data = without(label(positions @ Rotation.random(150, random_state=0).as_matrix()), "overlaps")
    split = new_splits(data).split.reshape(3, 50)
    assert (split == split[0]).all() and set(split[0]) == {TRAIN, VAL, TEST}


def test_a_stored_test_part_is_kept_when_validation_frames_are_added():
    split = with_splits(replace(cloud(50), split=np.repeat([TRAIN, TEST], [40, 10]))).split
    assert (split[40:] == TEST).all() and (split[:40] != TEST).all() and (split == VAL).any()


def test_one_frame_cannot_be_split():
    with pytest.raises(InputError, match="too few"):
        new_splits(cloud(1))


def test_the_only_molecule_with_an_element_stays_in_training():
    small = [cloud(1, seed=seed) for seed in range(19)] + [cloud(1, HOF)]
    for seed in range(20):
        parts = [one.split[0] for one in with_joint_splits(small, seed)]
        assert parts[-1] == TRAIN and np.bincount(parts).tolist() == [16, 2, 2]


def test_an_ion_s_permanent_dipoles_keep_their_origin(tmp_path):
    """Positions are never centred, so each dipole still belongs to its frame's origin."""
    shift = np.array([5.0, -2, 1])
    data = label(run(30).positions + shift, H2CO)
    data.labels.dipoles += np.eye(3)[..., None] * shift
    path = files.database(tmp_path / "a.db", data, files.schnarc_columns(data), charge=1)
    found = read_dataset(path)
    assert found.charge == 1
    assert_same(found, data, LABELS)
