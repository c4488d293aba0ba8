import os
import sys
from pathlib import Path

import pytest

from ase_excited.cli.main import main
from ase_excited.sharc.settings import Settings, read_settings


@pytest.fixture
def ensemble(tmp_path):
    folders = [tmp_path / "runs" / "Singlet_2" / f"TRAJ_0000{k}" for k in (1, 2)]
    for folder in folders:
        (folder / "QM").mkdir(parents=True)
        (folder / "input").touch()
        (folder / "QM" / "runQM.sh").write_text("theirs")
    (tmp_path / "runs" / "input").touch()
    return folders


def test_a_whole_ensemble_is_set_up_and_nothing_is_lost(ensemble, template, monkeypatch):
    monkeypatch.chdir(template.parent)
    assert main(["setup-sharc", "runs", "--model", template.name, "--untrusted", "stop"]) == 0
    assert main(["setup-sharc", "runs", "--model", template.name]) == 0
    for qm in (folder / "QM" for folder in ensemble):
        assert read_settings(qm / "ASE_EXCITED.template") == Settings([str(template)], "stop")
        assert [path.read_text() for path in qm.glob("*.orig")] == ["theirs"]
    assert not Path("runs/QM").exists()


def test_a_run_that_would_bypass_the_model_is_refused_before_any_change(ensemble, template, capsys):
    (ensemble[1] / "run.sh").write_text("$SHARC/driver.py -i lvc input\n")
    command = ["setup-sharc", *map(str, ensemble), "--model", str(template)]
    assert main(command) == 1
    assert "driver.py -i ase_excited" in capsys.readouterr().err
    assert (ensemble[0] / "QM" / "runQM.sh").read_text() == "theirs"
    (ensemble[1] / "run.sh").write_text("$SHARC/driver.py -i ase_excited input\n")
    assert main(command) == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["gone", "--model", "LVC.template"], "no folder gone"),
        ([".", "--model", "LVC.template"], "holds no SHARC trajectory"),
        ([".", "--model", "V0.txt"], "neither a model file"),
        ([".", "--model", "LVC.template", "--threshold", "energies"], "QUANTITY=VALUE"),
    ],
)
def test_mistakes_are_named(template, monkeypatch, capsys, arguments, cause):
    monkeypatch.chdir(template.parent)
    assert main(["setup-sharc", *arguments]) == 1
    assert cause in capsys.readouterr().err


def test_all_interfaces_are_written_for_this_python_and_settings_are_kept(tmp_path):
    (tmp_path / "ASE_EXCITED.template").write_text("model mine")
    assert main(["interfaces", str(tmp_path)]) == 0
    assert (tmp_path / "ASE_EXCITED.template").read_text() == "model mine"
    for name in ("runQM.sh", "SHARC_ASE_EXCITED.py", "ase-excited-orca", "ase-excited-gaussian"):
        assert os.access(tmp_path / name, os.X_OK)
        assert sys.executable in (tmp_path / name).read_text()
