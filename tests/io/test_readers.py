"""Each format, written from exact labels as its program would, comes back as those labels."""

import bz2
import gzip
import lzma
from dataclasses import replace

import ase.io
import h5py
import numpy as np
import pytest
import reference_files as files
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from ase.units import Bohr, Hartree, _amu, _me
from exact_data import HOF, assert_same, cloud, run, with_random_signs

from ase_excited import InputError, read_dataset

pytestmark = pytest.mark.filterwarnings("error")

BASICS = ("positions", "energies", "gradients")
COUPLED = (*BASICS, "nacs", "scaled_nacs", "dipoles")
SINGLETS = with_random_signs(run())
MIXED = with_random_signs(run(12, counts=(3, 0, 2)))


@pytest.mark.parametrize("version", ["2.0", "2.2", "3.0", "4.0"])
def test_output_dat(tmp_path, version):
    assert_same(read_dataset(files.sharc_run(tmp_path, MIXED, version)), MIXED)


@pytest.mark.parametrize(("version", "adaptive"), [("3.0", True), ("2.2", False)])
def test_output_dat_with_an_adaptive_step(tmp_path, version, adaptive):
    data = replace(MIXED, time=MIXED.time**1.5)
    assert_same(read_dataset(files.sharc_run(tmp_path, data, version, adaptive)), data, ["time"])


@pytest.mark.parametrize(("suffix", "module"), [("xz", lzma), ("gz", gzip), ("bz2", bz2)])
def test_compressed_output_dat_from_windows(tmp_path, suffix, module):
    path = files.sharc_run(tmp_path, MIXED) / "output.dat"
    text = path.read_bytes().replace(b"\n", b"\r\n")
    path.rename(tmp_path / f"output.dat.{suffix}").write_bytes(module.compress(text))
    assert_same(read_dataset(tmp_path), MIXED)


def test_a_tree_of_runs_keeps_them_apart(tmp_path):
    runs = [run(5 + seed, seed=seed) for seed in range(3)]
    for name, data in zip(("TRAJ_2", "TRAJ_10", "TRAJ_11"), runs, strict=True):
        files.sharc_run(tmp_path / "Singlet_1" / name, data)
    (tmp_path / "loop").symlink_to(tmp_path)
    found = read_dataset(tmp_path)
    assert found.groups.tolist() == [0] * 5 + [1] * 6 + [2] * 7
    assert_same(found.select(slice(5, 11)), runs[1], [*COUPLED, "overlaps", "time"])


def test_steps_that_a_restart_repeated_are_read_once(tmp_path):
    steps = list(files.output_dat_steps(MIXED))
    path = files.sharc_run(tmp_path, MIXED) / "output.dat"
    path.write_text(files.output_dat_header(MIXED) + "".join(steps[:8] + steps[5:]))
    assert_same(read_dataset(path), MIXED, [*COUPLED, "time"])


def test_overlaps_across_skipped_steps_are_unknown(tmp_path):
    steps = list(files.output_dat_steps(MIXED))
    path = files.sharc_run(tmp_path, MIXED) / "output.dat"
    path.write_text(files.output_dat_header(MIXED) + "".join(steps[:4] + steps[5::2]))
    known = np.isfinite(read_dataset(path).labels.overlaps).all((1, 2))
    assert np.flatnonzero(known).tolist() == [1, 2, 3]


def test_the_input_of_a_run_gives_its_charge_and_undoes_its_scaling(tmp_path):
    scaled = replace(MIXED, labels=replace(MIXED.labels, socs=4 * MIXED.labels.socs))
    (files.sharc_run(tmp_path, scaled) / "input").write_text("Charge 2 1 2 # x\nsoc_scaling 4.d0")
    found = read_dataset(tmp_path)
    assert found.charge == 2
    assert_same(found, MIXED)


def test_sharc_netcdf(tmp_path):
    names = ["positions", "energies", "dipoles", "socs", "overlaps", "velocities", "time", "active"]
    assert_same(read_dataset(files.sharc_netcdf(tmp_path, MIXED)), MIXED, names)


def test_qm_pairs(tmp_path):
    folder = files.qm_pairs(tmp_path, MIXED) / "ICOND_00001"
    (folder / "QM.in").rename(folder / "QM.IN")
    assert_same(read_dataset(tmp_path), MIXED, [*COUPLED, "socs"])


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("columns", [files.schnarc_columns, files.spainn_columns])
def test_databases(tmp_path, columns, packed):
    path = files.database(tmp_path / "a.db", MIXED, columns(MIXED), packed)
    assert_same(read_dataset(path), MIXED, [*COUPLED, "socs", "soc_norms"])


def test_schnarc_quartets_and_its_placeholders(tmp_path):
    data = run(12, counts=(0, 2, 0, 1))
    columns = files.schnarc_columns(data)
    columns |= {"gradients": 0 * columns["forces"], "socs": np.zeros((12, 1))}
    columns["has_forces"] = (np.arange(12) != 3)[:, None].astype(int)
    found = read_dataset(files.database(tmp_path / "a.db", data, columns))
    data.labels.gradients[3] = np.nan
    assert_same(found, data, COUPLED)
    assert found.labels.socs is None


def test_spainn_smooth_nacs_alone(tmp_path):
    data = SINGLETS.select(slice(3))  # too few frames to show their sign
    columns = {k: v for k, v in files.spainn_columns(data).items() if k != "nacs"}
    assert_same(read_dataset(files.database(tmp_path / "a.db", data, columns)), data, COUPLED)


@pytest.mark.parametrize("name", ["a.xyz", "a.extxyz", "a.xyz.gz", "a.traj"])
def test_xmace_keys(tmp_path, name):
    path = files.ase_frames(tmp_path / name, SINGLETS, files.xmace_columns(SINGLETS))
    assert_same(read_dataset(path), SINGLETS, BASICS)


def test_xyz_in_atomic_units(tmp_path):
    columns = files.spainn_columns(SINGLETS)
    columns["REF_energy"], columns["REF_forces"] = columns.pop("energy"), columns.pop("forces")
    path = files.ase_frames(tmp_path / "a.xyz", SINGLETS, columns, Bohr)
    assert_same(read_dataset(path), SINGLETS, COUPLED)


@pytest.mark.parametrize("name", ["a.xyz", "a.traj", "a.db"])
def test_labels_that_ase_moved_to_a_calculator(tmp_path, name):
    data = cloud(5, counts=(1,))
    frames = [Atoms(data.numbers, positions) for positions in data.positions]
    for atoms, labels in zip(frames, data.labels, strict=True):
        results = {"energy": labels.energies[0], "forces": -labels.gradients[0]}
        atoms.calc = SinglePointCalculator(atoms, **results)
    ase.io.write(tmp_path / name, frames)
    assert_same(read_dataset(tmp_path / name), data, BASICS)


@pytest.mark.parametrize("old", [False, True])
@pytest.mark.parametrize("n_frames", [2, 60])
def test_pyrai2md(tmp_path, old, n_frames):
    data = SINGLETS.select(slice(n_frames))
    assert_same(read_dataset(files.pyrai2md(tmp_path / "a.json", data, old)), data, COUPLED[:-1])


def test_pyrai2md_soc_norms_run_over_singlets_then_triplets(tmp_path):
    found = read_dataset(files.pyrai2md(tmp_path / "a.json", MIXED))
    assert_same(found, MIXED, COUPLED[:-1])
    np.testing.assert_allclose(found.soc_norms[:, :3, 3:], MIXED.soc_norms[:, :3, 3:])
    assert np.isnan(found.soc_norms[:, 3, 4]).all()


def test_npy_files(tmp_path):
    files.npy_family(tmp_path, SINGLETS)
    with pytest.raises(InputError, match="--elements"):
        read_dataset(tmp_path)
    for source in (tmp_path, tmp_path / "set_x.npy", sorted(tmp_path.iterdir())):
        assert_same(read_dataset(source, elements="COH2"), SINGLETS, COUPLED[:-1])


def test_npz_with_names_of_its_own(tmp_path):
    path, energies = tmp_path / "a.npz", SINGLETS.labels.energies / Hartree
    np.savez(path, coords=SINGLETS.positions, symbols=list("COHH"), E_cas=energies)
    with pytest.raises(InputError, match=r"E_cas.*--key energies=NAME"):
        read_dataset(path)
    assert_same(read_dataset(path, keys={"energies": "E_cas"}), SINGLETS, BASICS[:2])


@pytest.mark.parametrize("log", [False, True])
def test_newtonx(tmp_path, log):
    data = run(counts=(4,))
    found = read_dataset(files.newtonx(tmp_path, data, log))
    data.labels.gradients[:, [0, 2, 3]] = np.nan
    assert_same(found, data, [*BASICS, "time", "active", "velocities"] + ["nacs"] * log)


def test_shnitsel(tmp_path):
    found = read_dataset(files.shnitsel(tmp_path / "a.nc", SINGLETS, run(7, seed=1)))
    assert_same(found.select(found.groups == 0), SINGLETS, [*COUPLED, "time", "active"])
    assert np.bincount(found.groups).tolist() == [60, 7]


def test_shnitsel_with_a_complex_type_and_the_accelerations_of_newtonx(tmp_path):
    with h5py.File(files.shnitsel(tmp_path / "a.nc", SINGLETS), "r+") as file:
        file["complex128"] = np.dtype([("r", float), ("i", float)])
        file["unknown/0"].attrs["input_format"] = '"newtonx"'
        file["unknown/0/forces"][...] *= -_me / _amu
    assert_same(read_dataset(tmp_path / "a.nc"), SINGLETS, COUPLED)


@pytest.mark.parametrize("columns", [files.schnarc_columns, files.spainn_columns])
def test_as_many_atoms_as_states_and_pairs(tmp_path, columns):
    data = run(molecule=HOF)
    stored = columns(data) | {"energy": data.labels.energies / Hartree}
    assert_same(read_dataset(files.database(tmp_path / "a.db", data, stored)), data, COUPLED)


def test_axes_that_nothing_settles_need_a_flag(tmp_path):
    data = run(molecule=HOF)
    columns = {k: v for k, v in files.schnarc_columns(data).items() if k != "forces"}
    path = files.database(tmp_path / "a.db", data, columns)
    with pytest.raises(InputError, match="--axis-order"):
        read_dataset(path)
    assert_same(read_dataset(path, axis_order="states-first"), data, ["nacs"])


def test_fewer_states_and_labels_on_request(tmp_path):
    found = read_dataset(files.sharc_run(tmp_path, MIXED), states=[2, 0, 1], ignore=["nacs"])
    assert found.labels.nacs is None and found.labels.scaled_nacs is None
    np.testing.assert_allclose(found.labels.energies, MIXED.labels.energies[:, [0, 1, 3]])
    kept = np.ix_([0, 1, 3, 5, 7], [0, 1, 3, 5, 7])
    np.testing.assert_allclose(found.labels.socs, MIXED.labels.socs[:, *kept], atol=1e-12)
