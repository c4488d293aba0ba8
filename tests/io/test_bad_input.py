"""Damaged and absurd files end in a message with the file and the cause, and lose nothing else."""

import json
import lzma
import pickle
import re
import zipfile

import numpy as np
import pytest
import reference_files as files
from exact_data import assert_same, run
from hypothesis import given
from hypothesis import strategies as st

from ase_excited import InputError, read_dataset
from ase_excited.data.report import DataWarning, describe
from ase_excited.io import text
from ase_excited.io.dataset_file import write_dataset_file
from ase_excited.io.extxyz import write_extxyz

SINGLETS, MIXED = run(4), run(4, counts=(2, 0, 1))
WORDS = [b"nan", b"inf", b"-1", b"0", b"1e308", b"9" * 20, b"*****", b"", b"[]", b"null", b"200"]


def written(writer, path):
    writer(path, [MIXED])
    return path


WRITERS = {
    "output.dat": lambda d: files.sharc_run(d, MIXED) / "output.dat",
    "output.dat.nc": lambda d: files.sharc_netcdf(d, MIXED) / "output.dat.nc",
    "QM.out": lambda d: files.qm_pairs(d, MIXED) / "ICOND_00001" / "QM.out",
    "db": lambda d: files.database(d / "a.db", MIXED, files.schnarc_columns(MIXED), True),
    "xyz": lambda d: written(write_extxyz, d / "a.xyz"),
    "npz": lambda d: written(write_dataset_file, d / "a.npz"),
    "traj": lambda d: files.ase_frames(d / "a.traj", SINGLETS, files.xmace_columns(SINGLETS)),
    "json": lambda d: files.pyrai2md(d / "a.json", MIXED),
    "npy": lambda d: files.npy_family(d, SINGLETS) / "set_x.npy",
    "dyn.out": lambda d: files.newtonx(d, SINGLETS) / "RESULTS" / "dyn.out",
    "nc": lambda d: files.shnitsel(d / "a.nc", SINGLETS),
}


@pytest.fixture(scope="module", params=WRITERS)
def sample(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sample")
    path = WRITERS[request.param](folder)
    return folder, path, path.read_bytes()


@pytest.mark.filterwarnings("ignore::UserWarning", "error::RuntimeWarning")
@given(place=st.floats(0, 1, exclude_max=True), word=st.none() | st.sampled_from(WORDS))
def test_any_damage_gives_usable_frames_or_a_message(sample, place, word):
    folder, path, content = sample
    spans = [match.span() for match in re.finditer(rb"[-\w.+]+", content)]
    start, end = spans[int(place * len(spans))]
    path.write_bytes(content[:start] + (b"" if word is None else word + content[end:]))
    try:
        found = read_dataset(path, elements="COHH")
    except InputError as error:
        assert str(folder) in str(error)
    else:
        assert np.isfinite(found.positions).all() and "frames" in describe(found)


@given(cut=st.integers(2, 4000))
def test_a_run_cut_anywhere_keeps_its_whole_steps(tmp_path_factory, cut):
    path = files.sharc_run(tmp_path_factory.mktemp("run"), SINGLETS) / "output.dat"
    path.write_bytes(path.read_bytes()[:-cut])
    with pytest.warns(DataWarning, match=r"output.dat, line \d+: this step was left out"):
        assert_same(read_dataset(path), SINGLETS.select(slice(3)))


def test_a_compressed_run_cut_short_keeps_its_whole_steps(tmp_path):
    data = run(40)
    path = files.sharc_run(tmp_path, data) / "output.dat"
    packed = lzma.compress(path.read_bytes())
    path.rename(tmp_path / "output.dat.xz").write_bytes(packed[: len(packed) // 2])
    with pytest.warns(DataWarning, match="cut short"):
        found = read_dataset(tmp_path)
    assert len(found) > 10
    assert_same(found, data.select(slice(len(found))))


def test_an_overflow_in_one_step_loses_that_step(tmp_path):
    steps = list(files.output_dat_steps(SINGLETS))
    steps[1] = re.sub(r"(Geometry in a.u.\n) *\S+", r"\1 *********", steps[1])
    path = files.sharc_run(tmp_path, SINGLETS) / "output.dat"
    path.write_text(files.output_dat_header(SINGLETS) + "".join(steps))
    line = (files.output_dat_header(SINGLETS) + steps[0]).count("\n") + 1
    with pytest.warns(DataWarning, match=rf"line {line}: .*'\*+' is not a number"):
        assert_same(read_dataset(path), SINGLETS.select([0, 2, 3]))


@pytest.mark.parametrize("content", [b"", b"\0" * 500, b"SHARC_version 3.0\n natom x\n"])
def test_one_damaged_run_does_not_lose_the_others(tmp_path, content):
    for number in range(3):
        files.sharc_run(tmp_path / f"TRAJ_{number}", run(4, seed=number))
    (tmp_path / "TRAJ_1" / "output.dat").write_bytes(content)
    with pytest.warns(DataWarning, match="TRAJ_1"):
        found = read_dataset(tmp_path)
    assert len(found) == 8 and "TRAJ_1" in describe(found)


def test_a_run_of_nothing_but_damaged_steps_is_refused_early(tmp_path):
    path = files.sharc_run(tmp_path, SINGLETS) / "output.dat"
    path.write_text(files.output_dat_header(SINGLETS) + "! 0 Step\n" * 200_000)
    with pytest.raises(InputError, match=r"output.dat, line \d+.*Over 1000 steps are damaged"):
        read_dataset(path)


def test_an_unfinished_calculation_is_listed(tmp_path):
    (files.qm_pairs(tmp_path, SINGLETS) / "ICOND_00002" / "QM.out").unlink()
    with pytest.warns(DataWarning, match="ICOND_00002.* has no QM.out"):
        assert_same(read_dataset(tmp_path), SINGLETS.select([0, 1, 3]), ["energies"])


@pytest.mark.parametrize("line", ["natom 2000000000", "nstates_m 1000000 0 1000000"])
def test_a_header_with_absurd_sizes(tmp_path, line):
    path = files.sharc_run(tmp_path, SINGLETS) / "output.dat"
    path.write_text(re.sub(f"{line.split()[0]}.*", line, path.read_text()))
    with pytest.raises(InputError, match=r"header of .*output.dat.*limit"):
        read_dataset(path)


def test_an_array_header_with_an_absurd_size(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive, archive.open("R.npy", "w") as member:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**15, 4, 3)}
        np.lib.format.write_array_header_1_0(member, header)
    with pytest.raises(InputError, match=r"a\.npz is damaged"):
        read_dataset(tmp_path / "a.npz")


@pytest.mark.parametrize("name", ["a.xyz.xz", "a.json.xz", "a.npz"])
def test_an_archive_that_expands_past_its_limit(tmp_path, monkeypatch, name):
    monkeypatch.setattr(text, "SMALL_BYTES", 1 << 20)
    if name == "a.npz":
        np.savez_compressed(tmp_path / name, R=np.zeros(1 << 20))
    else:
        (tmp_path / name).write_bytes(lzma.compress(b" " * (1 << 22), preset=0))
    with pytest.raises(InputError, match="its limit"):
        read_dataset(tmp_path / name)


def test_pickles_are_never_opened(tmp_path, monkeypatch):
    np.savez(tmp_path / "a.npz", R=np.array([{}], object))
    monkeypatch.setattr(pickle, "load", lambda *_, **__: pytest.fail("unpickled"))
    with pytest.raises(InputError, match="more than plain arrays"):
        read_dataset(tmp_path / "a.npz")


def test_deeply_nested_json(tmp_path):
    (tmp_path / "a.json").write_text("[" * 100_000)
    with pytest.raises(InputError, match="not valid JSON"):
        read_dataset(tmp_path / "a.json")


def test_a_word_among_the_energies_names_its_frame(tmp_path):
    path = files.pyrai2md(tmp_path / "a.json", MIXED)
    stored = json.loads(path.read_text())
    stored["energy"][2][0] = "n/a"
    path.write_text(json.dumps(stored))
    with pytest.raises(InputError, match=r"a.json, frame 2: energy is not an array of numbers"):
        read_dataset(path)


@pytest.mark.parametrize(
    ("key", "misspelt", "message"),
    [
        ("REF_energy", "REF_enrgy", "Its keys are: REF_enrgy, REF_forces.*--key energies=NAME"),
        ("REF_forces", "REF_froces", "--key forces=REF_froces"),
        ("REF_forces", "derivs", "--key forces=derivs"),
    ],
)
def test_a_misspelt_key_stops_the_import(tmp_path, key, misspelt, message):
    columns = {misspelt if k == key else k: v for k, v in files.xmace_columns(SINGLETS).items()}
    with pytest.raises(InputError, match=message):
        read_dataset(files.ase_frames(tmp_path / "a.xyz", SINGLETS, columns))


def test_one_dipole_per_atom_is_refused_with_both_shapes(tmp_path):
    columns = files.xmace_columns(SINGLETS) | {"dipoles": np.ones((4, 4, 3))}
    with pytest.raises(InputError, match=r"shape \(4, 3\).*need \(3, 3, 3\) or \(6, 3\)"):
        read_dataset(files.ase_frames(tmp_path / "a.xyz", SINGLETS, columns))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("3\nenergy=-1\nH 0 0 0\nH 0 0 1\n", "line 1: 3 atoms are announced"),
        ("2\nenergy=-1\nH 0 0 0\nQq 0 0 1\n", "line 4: 'Qq' is not the symbol"),
        ("2\nenergy=-1\nH 0 0 0\nH 0 0 1..\n", "line 4: '1..' is not a number"),
        ('2\nenergy=-1 pbc="T T T"\nH 0 0 0\nH 0 0 1\n', "frame 0 is periodic, but its cell"),
        ("2\nenergy=-1 charge=0.5\nH 0 0 0\nH 0 0 1\n", "frame 0 gives the charge as 0.5"),
        ("2\nenergy=-1 ase_excited_version=2\nH 0 0 0\nH 0 0 1\n", "Upgrade"),
    ],
)
def test_faults_in_an_xyz_file(tmp_path, content, message):
    (tmp_path / "a.xyz").write_text(content)
    with pytest.raises(InputError, match=rf"a\.xyz.*{re.escape(message)}"):
        read_dataset(tmp_path / "a.xyz")


def test_sources_and_options_that_do_not_exist(tmp_path):
    for arguments, message in [
        ({"source": tmp_path / "none"}, "does not exist"),
        ({"source": tmp_path}, "holds no reference data"),
        ({"source": []}, "No data"),
        ({"source": SINGLETS, "unit": "eV"}, "unit is no option; there are length_unit"),
        ({"source": SINGLETS, "states": [5]}, "S3 S4 asked for"),
        ({"source": SINGLETS, "dipole_unit": "furlong"}, r"Write debye, e\*bohr or e\*angstrom"),
    ]:
        with pytest.raises(InputError, match=message):
            read_dataset(**arguments)
