"""Commands under damaged files, a full disk and a second writer: one sentence, nothing lost."""

import os
import re
import resource
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from exact_data import run
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from trained import cone_data
from vibronic import molecule, request_text, write_template

from ase_excited import InputError, read_dataset
from ase_excited.cli.main import main
from ase_excited.data.storing import replace_datasets
from ase_excited.io.dataset_file import write_dataset_file
from ase_excited.resident.jobs import do

WORDS = [
    b"nan",
    b"-1",
    b"0",
    b"7",
    b"1e308",
    b"9" * 20,
    b"***",
    b"",
    b"[]",
    b"null",
    b"\xff",
    b"\n",
]
PREDICT = "predict LVC.template start.xyz"
HOP = "run LVC.template starts.xyz --time 1 --workers 1 -o"
SHARC = "sharc QM.in"
# The file to damage, and a command or a job of the resident process that reads it.
READERS = {
    "LVC.template": PREDICT,
    "V0.txt": PREDICT,
    "start.xyz": PREDICT,
    "geom": "predict LVC.template geom",
    "starts.xyz": "spectrum uv LVC.template starts.xyz -o uv.csv",
    "initconds": "sample scan initconds --frame 0 --atoms 0 1 --range 1 2 --points 2 -o scan.xyz",
    "QM.in": SHARC,
    "ASE_EXCITED.template": SHARC,
    "steps/ASE_EXCITED.steps": SHARC,
    "done/run.json": "info done",
    "hop.yaml": "run LVC.template absent.xyz --time 1 -o out --config hop.yaml",
    "job.extinp.tmp": "orca job.extinp.tmp",
    "Gau.EIn": "gaussian R Gau.EIn Gau.EOu Gau.EMs",
}


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder, atoms = tmp_path_factory.mktemp("samples"), molecule(0.05)
    rows = [f"{a.number} {' '.join(map(str, a.position * 1.89))}" for a in atoms]
    request = request_text(atoms, "SOC", "GRAD 1 2", "dt 20").replace("../restart", "steps")
    texts = {
        "geom": "".join(f"{a.symbol} {row} 12\n" for a, row in zip(atoms, rows, strict=True)),
        "QM.in": request + "step 0",
        "ASE_EXCITED.template": "model LVC.template\nuntrusted log\n",
        "hop.yaml": "timestep_fs: 0.25\nhopping: nacs\ndecoherence: off\nseed: 3\n",
        "job.extinp.tmp": "start.xyz\n0\n1\n1\n1\n",
        "Gau.EIn": "\n".join(["4 1 0 1", *rows]),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        write_template(folder)
        atoms.write("start.xyz")
        write_dataset_file("data.npz", [cone_data(40)])
        for name, text in texts.items():
            Path(name).write_text(text)
        draw = "sample wigner LVC.template start.xyz -n 3"
        for command in (
            f"{draw} -o starts.xyz",
            f"{draw} --state S1 -o initconds",
            f"{HOP} done --state S1",
            SHARC,
        ):
            assert main(command.split()) == 0
        Path("QM.in").write_text(request + "step 1\nOVERLAP")
    return folder


@pytest.fixture
def command(samples, tmp_path, monkeypatch, capsys):
    """Runs a command among copies of the samples; gives its status and its error or output."""
    monkeypatch.chdir(shutil.copytree(samples, tmp_path / "copy"))

    def run_command(line):
        job, *arguments = line.split()
        if job in ("orca", "gaussian"):
            return do(job, os.getcwd(), arguments)  # noqa: PTH109
        status, printed = main(line.split()), capsys.readouterr()
        return status, printed.err if status else printed.out

    return run_command


@pytest.mark.parametrize("name", READERS)
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=15)
@given(place=st.floats(0, 1, exclude_max=True), word=st.none() | st.sampled_from(WORDS))
def test_any_damage_gives_a_result_or_a_sentence(samples, command, name, place, word):
    content = (samples / name).read_bytes()
    spans = [match.span() for match in re.finditer(rb"[-\w.+]+", content)]
    start, end = spans[int(place * len(spans))]
    Path(name).write_bytes(content[:start] + (b"" if word is None else word + content[end:]))
    status, text = command(READERS[name])
    assert "unexpectedly" not in text and (status == 0 or text.strip())


@pytest.mark.parametrize(
    "line",
    [
        "import data.npz --overwrite -o old.npz",
        "export data.npz --overwrite -o old.xyz",
        "export data.npz --overwrite -o old.db",
        "select data.npz -n 30 --overwrite -o old.npz",
        "train data.npz --backbone kernel -o old.aex",
        "sample wigner LVC.template start.xyz -o old.xyz",
        "sample wigner LVC.template start.xyz -o old.traj",
        "sample wigner LVC.template start.xyz -o old.initconds",
        "vibronic LVC.template start.xyz -o old.template",
        "spectrum uv LVC.template starts.xyz -o old.csv",
    ],
)
def test_a_full_disk_is_named_and_spares_the_old_file(command, line):
    old = Path(line.split()[-1])
    old.write_text("finished work")
    status, message = with_full_disk(command, line)
    assert status == 1 and old.name in message.splitlines()[-1]
    assert old.read_text() == "finished work"
    assert not list(Path().glob(f".*.{old.name}*"))


def with_full_disk(command, line):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3000, limits[1]))
    try:
        return command(line)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_run_that_met_a_full_disk_goes_on_to_the_same_populations(command):
    status, message = with_full_disk(command, f"{HOP} out --state S1")
    assert status == 1 and "out/segments/" in message
    assert command(f"{HOP} out --state S1")[0] == 0
    tables = [Path(folder, "population_details.csv").read_text() for folder in ("out", "done")]
    assert tables[0] == tables[1]


def test_a_sharc_step_that_met_a_full_disk_leaves_no_answer_and_can_be_repeated(command):
    status, message = with_full_disk(command, SHARC)
    assert status == 1 and "File too large" in message and not Path("QM.out").exists()
    assert re.search(r"QM\.out|ASE_EXCITED\.steps", message)
    assert command(SHARC)[0] == 0 and "Overlap matrix" in Path("QM.out").read_text()


def test_an_output_that_is_no_plain_file_is_not_replaced(command):
    os.mkfifo("pipe.xyz")
    assert "no plain file" in command("sample wigner LVC.template start.xyz -o pipe.xyz")[1]
    assert Path("pipe.xyz").is_fifo()


def test_of_two_imports_into_one_new_file_the_second_is_refused(tmp_path):
    parts = [run(2000, seed=seed) for seed in range(2)]
    for name, part in zip("ab", parts, strict=True):
        part.provenance["sources"] = [{"path": name}]
    with ThreadPoolExecutor(2) as pool:
        writers = [pool.submit(replace_datasets, tmp_path / "a.npz", [p], False) for p in parts]
    refused = [isinstance(writer.exception(), InputError) for writer in writers]
    assert sorted(refused) == [False, True]
    assert read_dataset(tmp_path / "a.npz").provenance == parts[refused.index(False)].provenance


def test_info_tells_models_runs_and_any_source_apart(command):
    shutil.copy("LVC.template", "renamed")
    assert command("export data.npz -o data.db")[0] == command(SHARC)[0] == 0
    assert "ASE database, 40 frames" in command("info data.db")[1]
    assert "SHARC QM.out, 1 frames" in command("info . --soc-program true")[1]
    assert "serves" in command("info renamed")[1] and "3 trajectories" in command("info done")[1]


def test_a_geometry_that_looks_like_bohr_is_pointed_out(command, capsys):
    atoms = molecule()
    atoms.positions *= 1.89
    atoms.write("bohr.xyz")
    scan = "sample scan {} --atoms 0 1 --range 1 2 -o scan.xyz"
    for name, warned in (("bohr.xyz", True), ("start.xyz", False)):
        assert main(scan.format(name).split()) == 0
        assert ("unit=bohr" in capsys.readouterr().err) == warned


def test_a_run_says_plainly_when_its_populations_cannot_be_trusted(command):
    assert "WARNING" not in command("info done")[1]
    report = command(f"{HOP} ended --state S1 --max-drift 1e-9 --no-spin-orbit")[1]
    assert "early endings bias" in report and "no trajectory can change its multiplicity" in report
