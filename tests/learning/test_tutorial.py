"""The tutorial of docs/adaptive-sampling.md, with real quantum chemistry and two kills."""

import re
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from ase import Atoms

from ase_excited import evaluate, label
from ase_excited.cli.main import main

ROOT = Path(__file__).parents[2]


def kill_once_there_is(pattern, count):
    with subprocess.Popen([sys.executable, "-m", "ase_excited", "learn", "lih.yaml"]) as job:
        while job.poll() is None and len(list(Path("lih").glob(pattern))) < count:
            time.sleep(0.05)
        assert job.poll() is None
        job.kill()


def test_the_tutorial_survives_kills_and_learns_its_reference(tmp_path, monkeypatch, capsys):
    pytest.importorskip("pyscf")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # other tests have the other cores
    for path in (ROOT / "examples" / "studies").glob("lih.*"):
        shutil.copy(path, tmp_path)
    kill_once_there_is("labels/[!.]*.npz", 5)
    kill_once_there_is("round_000/[!.]*.checkpoint", 1)
    finished = {path: path.stat().st_mtime_ns for path in Path("lih/labels").glob("[!.]*.npz")}
    page = (ROOT / "docs" / "adaptive-sampling.md").read_text()
    for line in re.search(r"```console\n(.*?)```", page, re.DOTALL)[1].splitlines():
        assert main(shlex.split(line)[1:]) == 0
    assert "Converged" in capsys.readouterr().out
    assert finished == {path: path.stat().st_mtime_ns for path in finished}
    frames = [Atoms("LiH", [[0, 0, 0], np.full(3, length / 3**0.5)]) for length in (1.5, 1.7, 1.9)]
    errors = evaluate("lih/model.aex", label("lih.yaml", frames, "check")).summary["errors"]
    assert errors["energies"]["max"] < 0.04  # the study's threshold
    assert errors["gradients"]["max"] < 0.2
