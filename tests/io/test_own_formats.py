"""What we write comes back whole, in this release and from the kept files of earlier ones."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import ase.db
import ase.io
import numpy as np
import pytest
import reference_files as files
from exact_data import HOF, assert_same, cloud, run, without

from ase_excited import InputError, read_dataset
from ase_excited.data.reading import read_datasets
from ase_excited.data.storing import append_datasets
from ase_excited.io.ase_db import write_spainn_db
from ase_excited.io.dataset_file import write_dataset_file
from ase_excited.io.extxyz import write_extxyz

pytestmark = pytest.mark.filterwarnings("error")

WRITERS = {"a.npz": write_dataset_file, "a.xyz": write_extxyz, "a.db": write_spainn_db}


def everything():
    """Every array that a molecule's data set can hold, with one gradient missing."""
    data = replace(run(3, counts=(2, 0, 1)), charge=2, split=np.arange(3))
    data.labels.gradients[1, 2] = np.nan
    return data


@pytest.mark.parametrize("name", ["dataset_v1.npz", "dataset_v1.xyz"])
def test_kept_files_of_version_1(name):
    found = read_dataset(Path(__file__).parent / "fixtures" / name)
    assert found.charge == 2
    assert_same(found, everything())


@pytest.mark.parametrize("name", ["a.npz", "a.xyz"])
def test_several_molecules_come_back(tmp_path, name):
    datasets = [everything(), cloud(4, HOF)]
    WRITERS[name](tmp_path / name, datasets)
    for found, expected in zip(read_datasets(tmp_path / name), datasets, strict=True):
        assert_same(found, expected, atol=1e-9)
        assert found.charge == expected.charge


@pytest.mark.parametrize("name", WRITERS)
def test_a_periodic_cell_comes_back(tmp_path, name):
    cells = np.tile([[7.0, 0, 0], [1, 8, 0], [0, 0, 20]], (4, 1, 1))
    data = replace(cloud(4), cell=cells, pbc=np.array([True, True, False]))
    WRITERS[name](tmp_path / name, [data])
    found = read_dataset(tmp_path / name)
    assert_same(found, data)
    assert found[0].atoms.pbc.tolist() == [True, True, False]


def test_ase_finds_the_labels_of_our_xyz(tmp_path):
    data = everything()
    write_extxyz(tmp_path / "a.xyz", [data])
    atoms = ase.io.read(tmp_path / "a.xyz", 0)
    np.testing.assert_array_equal(atoms.info["gradients"], data.labels.gradients[0])


def test_the_database_has_spainn_s_axes_units_and_signs(tmp_path):
    data = run(4, counts=(3,))
    assert write_spainn_db(tmp_path / "a.db", [data]) == []
    with ase.db.connect(tmp_path / "a.db") as database:
        row = database.get(3)
    for key, values in files.spainn_columns(data).items():
        np.testing.assert_allclose(row.data[key], values[2], err_msg=key)


def test_the_database_goes_without_a_label_that_has_holes(tmp_path):
    data = everything()
    assert write_spainn_db(tmp_path / "a.db", [data]) == ["forces"]
    found = read_dataset(tmp_path / "a.db")
    assert found.labels.gradients is None and found.charge == 2
    assert_same(found, data, ["positions", "energies", "nacs", "dipoles", "socs"])


def test_a_later_version_asks_for_an_upgrade(tmp_path):
    header = np.frombuffer(json.dumps({"version": 99}).encode(), np.uint8)
    np.savez(tmp_path / "a.npz", ase_excited_dataset=header)
    with pytest.raises(InputError, match=r"data format 99.*Upgrade"):
        read_dataset(tmp_path / "a.npz")


def test_appends_at_the_same_time_lose_nothing_and_repeat_nothing(tmp_path):
    parts = [without(cloud(3, seed=seed % 6), "nacs") for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda part: append_datasets(tmp_path / "a.npz", [part]), parts))
    found = read_dataset(tmp_path / "a.npz").labels.energies[:, 0]
    assert sorted(found) == sorted(e for part in parts[:6] for e in part.labels.energies[:, 0])


def test_an_interrupted_append_leaves_the_old_file(tmp_path, monkeypatch):
    append_datasets(tmp_path / "a.npz", [cloud(3)])

    def interrupted(file, **_):
        file.write(b"PK")
        raise KeyboardInterrupt

    monkeypatch.setattr(np, "savez", interrupted)
    with pytest.raises(KeyboardInterrupt):
        append_datasets(tmp_path / "a.npz", [cloud(3, seed=1)])
    assert_same(read_dataset(tmp_path / "a.npz"), cloud(3))
    assert [path.name for path in tmp_path.glob("*.npz")] == ["a.npz"]
