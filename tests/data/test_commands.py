"""`import`, `export` and `select`, as a user types them."""

from pathlib import Path

import ase.io
import numpy as np
import pytest
import reference_files as files
from exact_data import assert_same, cloud, run, with_random_signs

from ase_excited import read_dataset
from ase_excited.cli.main import main


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder with three runs, checks its status, and returns its words."""
    monkeypatch.chdir(tmp_path)
    for seed in range(3):
        files.sharc_run(Path(f"runs/TRAJ_{seed}"), with_random_signs(run(10, seed=seed)))

    def run_command(line, status=0):
        assert main(line.split()) == status
        return "".join(capsys.readouterr())

    return run_command


def test_import_reports_plots_splits_and_corrects_phases(command):
    Path("runs/TRAJ_3").mkdir()
    Path("runs/TRAJ_3/output.dat").touch()
    report = command("import runs -o data.npz --split --correct-phases --charge 0")
    for words in ("CH2O, charge 0", "30 in 3 runs", "bohr (shown by the bond lengths)", "TRAJ_3"):
        assert words in report
    assert Path("data.checks.png").read_bytes().startswith(b"\x89PNG")
    found = read_dataset("data.npz")
    assert np.bincount(found.split).tolist() == [10, 10, 10]
    assert np.nanmin(found.labels.overlaps.diagonal(0, 1, 2)) > 0
    assert "TRAJ_3" in command("info data.npz")


def test_import_replaces_nothing_unasked(command):
    Path("notes.txt").write_text("mine")
    assert "Choose another name" in command("import runs -o notes.txt", 1)
    assert Path("notes.txt").read_text() == "mine"
    command("import runs/TRAJ_0 -o data.npz")
    assert "--append" in command("import runs/TRAJ_1 -o data.npz", 1)
    assert "30 in 3 runs" in command("import runs -o data.npz --append")


@pytest.mark.parametrize("name", ["out.xyz", "out.db", "out.npz"])
def test_export(command, name):
    assert "Wrote 30 frames" in command(f"export runs -o {name}")
    assert_same(read_dataset(name), read_dataset("runs"), ["positions", "gradients", "nacs"])
    assert "--overwrite" in command(f"export runs -o {name}", 1)


def test_select_thins_a_data_set_and_keeps_the_labels(command):
    command("select runs -n 6 --method cluster -o few.npz")
    few, whole = read_dataset("few.npz"), read_dataset("runs")
    picks = np.flatnonzero(np.isin(whole.labels.energies[:, 0], few.labels.energies[:, 0]))
    assert len(picks) == 6
    assert_same(few, whole.select(picks), ["positions", "gradients"])


def test_select_picks_the_geometries_that_are_new(command):
    known, new = read_dataset("runs"), cloud(2)
    ase.io.write("candidates.xyz", [frame.atoms for data in (known, new) for frame in data])
    command("select candidates.xyz -n 2 --away-from runs -o next.xyz")
    found = [atoms.positions for atoms in ase.io.read("next.xyz", ":")]
    np.testing.assert_allclose(found, new.positions, atol=1e-7)
