"""`label` through a SHARC interface that the tests can make fail, hang and count."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ase.io
import numpy as np
import psutil
import pytest
import yaml
from vibronic import STATES, molecule, request_text, write_template

from ase_excited import InputError, label, load, read_dataset
from ase_excited.cli.main import main
from ase_excited.core.signs import best_signs, with_signs
from ase_excited.qm.method import CalculationError
from ase_excited.qm.methods import open_method
from ase_excited.qm.store import LabelStore

# Answers with the file that is named after the first atom's x, and notes each call.
INTERFACE = """#!/bin/sh
here=$(dirname "$0"); x=$(awk 'NR == 3 { printf "%.4f", $2 }' "$1")
echo "$x $(grep ^step "$1") $(cat SAVE/last 2>/dev/null)" >> "$here/calls"
echo "$x" > SAVE/last
if [ -f "$here/$x.hang" ]; then sleep 600 & echo $! > "$here/hung"; wait; fi
cp "$here/$x.out" QM.out
"""
FRAMES = [molecule(0.01, seed) for seed in range(5)]
for shift, frame in zip((0, 3, 1, 4, 2), FRAMES, strict=True):
    frame.positions[0, 0] = 0.1 + 0.04 * shift


def name_of(atoms):
    return f"{atoms.positions[0, 0]:.4f}"


@pytest.fixture
def program(tmp_path):
    """The folder of the interface, whose name no shell may read."""
    folder = tmp_path / "it's $(touch x) here"
    folder.mkdir()
    template = write_template(folder)
    (folder / "interface").write_text(INTERFACE)
    (folder / "interface").chmod(0o755)
    for atoms in FRAMES:
        (folder / "QM.in").write_text(request_text(atoms, "SOC", "DM", "GRAD", "NACDR"))
        assert main(["sharc", str(folder / "QM.in"), "--model", str(template)]) == 0
        (folder / "QM.out").rename(folder / f"{name_of(atoms)}.out")
    return folder


@pytest.fixture
def method(program):
    command = str(program / "interface")
    return {
        "program": "sharc",
        "command": command,
        "states": list(STATES.counts),
        "soc_convention": "true",
    }


def calls(program):
    return [line.split() for line in (program / "calls").read_text().splitlines()]


def test_labels_come_back_in_the_given_order_with_our_signs_and_units(program, method, tmp_path):
    (data,) = label(method, FRAMES, tmp_path / "labels", workers=1)
    exact = load(program / "LVC.template").predict(FRAMES).mean
    found = with_signs(
        data.labels, best_signs((data.labels.scaled_nacs * exact.scaled_nacs).sum((3, 4)))
    )
    for name in ("energies", "gradients", "nacs"):
        np.testing.assert_allclose(getattr(found, name), getattr(exact, name), atol=1e-6)
    np.testing.assert_allclose(found.mixed_energies, exact.mixed_energies, atol=1e-8)


def test_each_job_starts_from_the_nearest_labelled_frame(program, method, tmp_path):
    label(method, FRAMES, tmp_path / "labels", workers=1)
    names = sorted(map(name_of, FRAMES))
    assert calls(program) == [[x, "step", str(k), *names[k - 1 : k]] for k, x in enumerate(names)]


def test_failed_and_hung_frames_are_skipped_and_nothing_is_computed_twice(
    program, method, tmp_path
):
    (program / f"{name_of(FRAMES[1])}.out").rename(program / "kept")
    (program / f"{name_of(FRAMES[3])}.hang").touch()
    method["timeout_minutes"] = 0.1
    for _ in range(2):
        with pytest.warns(UserWarning, match="2 of 5 frames.*frame 1 because interface ended"):
            (data,) = label(method, FRAMES, tmp_path / "labels", workers=1)
        assert (len(data), len(calls(program))) == (3, 5)
    hung = int((program / "hung").read_text())
    assert not psutil.pid_exists(hung) or psutil.Process(hung).status() == psutil.STATUS_ZOMBIE
    (program / "kept").rename(program / f"{name_of(FRAMES[1])}.out")
    (program / f"{name_of(FRAMES[3])}.hang").unlink()
    with ThreadPoolExecutor(2) as threads:
        (data,) = label(method, FRAMES, tmp_path / "labels", retry=True, executor=threads)
    assert (len(data), len(calls(program))) == (5, 7)


def test_a_killed_command_resumes_and_leaves_no_program_running(program, method, tmp_path):
    (tmp_path / "method.yaml").write_text(yaml.safe_dump(method))
    ase.io.write(tmp_path / "frames.xyz", FRAMES)
    words = ["label", "method.yaml", "frames.xyz", "-o", "data.npz", "--workers", "1"]
    command = [sys.executable, "-m", "ase_excited", *words]
    (hang := program / f"{name_of(FRAMES[1])}.hang").touch()
    with subprocess.Popen(command, cwd=tmp_path) as job:
        while job.poll() is None and not ((hung := program / "hung").exists() and hung.read_text()):
            time.sleep(0.05)
        sleeper = psutil.Process(int(hung.read_text()))
        second = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        job.send_signal(signal.SIGKILL)
    assert "Another run is writing" in second.stderr
    deadline = time.monotonic() + 30
    while sleeper.is_running() and sleeper.status() != psutil.STATUS_ZOMBIE:
        assert time.monotonic() < deadline
        time.sleep(0.05)
    hang.unlink()
    subprocess.run(command, cwd=tmp_path, check=True)
    assert len(read_dataset(tmp_path / "data.npz")) == 5
    assert len(calls(program)) == 6  # the one that hung was not finished
    assert not list(tmp_path.rglob("x"))


def test_a_method_that_always_fails_is_given_up(program, method, tmp_path):
    with pytest.raises(CalculationError, match="first 5 calculations all failed"):
        label(method, [molecule(0.1, seed) for seed in range(9)], tmp_path / "labels", workers=1)
    assert len(calls(program)) == 5


def test_labels_of_two_methods_do_not_mix(method, tmp_path):
    label(method, FRAMES[:1], tmp_path / "labels")
    with pytest.raises(InputError, match="another properties"):
        label(method | {"properties": "gradients"}, FRAMES, tmp_path / "labels")


def test_soc_axes_are_never_guessed(method, tmp_path):
    with pytest.raises(InputError, match="soc_convention"):
        label(method | {"soc_convention": None}, FRAMES, tmp_path / "a")
    with pytest.raises(CalculationError, match="not in the spin basis of columbus"):
        label(method | {"soc_convention": "columbus"}, FRAMES[:1], tmp_path / "b")


def test_sharcs_own_interface_gives_the_labels_of_its_template(shared, tmp_path, monkeypatch):
    script = Path(os.environ.get("SHARC", "/nonexistent"), "SHARC_LVC.py")
    if not script.is_file():
        pytest.skip("needs SHARC 4: set $SHARC to the folder of SHARC_LVC.py")
    monkeypatch.setenv("PYTHONPATH", str(script.parents[1] / "lib"))
    if subprocess.run(["python3", "-c", "import numba, pyscf"], capture_output=True).returncode:
        pytest.skip("SHARC's interfaces need a python3 with numba and pyscf")
    source = shared / "data" / "raw" / "lvc_so2"
    _, *rest = (source / "LVC.template_3d_ST").read_text().splitlines()
    (tmp_path / "LVC.template").write_text("\n".join([str(source / "V0.txt"), *rest, ""]))
    (tmp_path / "LVC.resources").write_text("do_kabsch true\n")
    model = load(tmp_path / "LVC.template")
    frames = [model.example() for _ in range(2)]
    for seed, atoms in enumerate(frames):
        atoms.rattle(0.03, seed)
    method = {"program": "sharc", "command": ["python3", str(script)], "states": [3, 0, 3]}
    method |= {"files": list(tmp_path.glob("LVC.*")), "soc_convention": "columbus"}
    found, exact = label(method, frames, tmp_path / "labels")[0].labels, model.predict(frames).mean
    np.testing.assert_allclose(found.mixed_energies, exact.mixed_energies, atol=1e-5)
    np.testing.assert_allclose(found.gradients, exact.gradients, atol=0.05)


def test_a_folder_of_format_1_opens():
    folder = Path(__file__).parents[1] / "learning" / "format-1" / "labels"
    store = LabelStore(folder, open_method(folder.parent / "study.yaml"))
    (data,) = store.datasets(store.geometries())
    assert data.labels.arrays().keys() >= {"energies", "gradients", "nacs", "dipoles"}
    assert np.abs(data.labels.gradients.sum(2)).max() < 1e-4 < np.abs(data.labels.gradients).max()
