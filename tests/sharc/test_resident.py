import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from vibronic import molecule, write_template

from ase_excited.cli.main import main

pytestmark = pytest.mark.usefixtures("resident")


def start(run, shell="sh"):
    return subprocess.Popen(
        [shell, "QM/runQM.sh"], cwd=run.folder, stderr=subprocess.PIPE, text=True
    )


def finish(process):
    message = process.communicate(timeout=120)[1]
    return process.returncode, message


def step(run, number, shell="sh"):
    run.write(molecule(0.05, number), f"step {number}", "SOC", "OVERLAP" if number else "")
    assert finish(start(run, shell)) == (0, "")
    return run.blocks()


def pipes(run):
    return (run.qm / ".ase_excited.pipes").read_text().splitlines()[1]


def server(run):
    return int(Path(pipes(run)).name.split(".")[1])


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_later_steps_need_no_python_and_any_folder_name_will_do(set_up, tmp_path, shell):
    name = """it's a "run" $(touch x) `é` #1 \\n"""
    (tmp_path / name).mkdir()
    template = write_template(tmp_path / name)
    run, direct = (set_up("--model", template, name=f"{name}/{k} ") for k in "ab")
    step(run, 0, shell)
    script = run.qm / "runQM.sh"
    script.write_text(script.read_text().replace(sys.executable, "false"))
    direct.ask(molecule(0.05, 0), "step 0", "SOC")
    expected = direct.ask(molecule(0.05, 1), "step 1", "OVERLAP")["overlap"]
    np.testing.assert_array_equal(step(run, 1, shell)["overlap"], expected)


def test_an_error_comes_through_the_pipes_and_the_next_step_works(trajectory):
    step(trajectory, 0)
    trajectory.write(molecule(), "step 1", "H", "THEODORE")
    status, message = finish(start(trajectory))
    assert status == 1 and message.startswith("ase-excited: THEODORE") and message.count("\n") == 1
    assert not (trajectory.qm / "QM.out").exists()
    assert "overlap" in step(trajectory, 1)


def test_a_process_that_is_killed_between_or_during_steps_is_replaced(trajectory):
    step(trajectory, 0)
    expected = step(trajectory, 1)["overlap"]
    os.kill(server(trajectory), signal.SIGKILL)
    np.testing.assert_array_equal(step(trajectory, 1)["overlap"], expected)
    stopped = server(trajectory)
    os.kill(stopped, signal.SIGSTOP)
    (trajectory.qm / "QM.out").unlink()
    waiting = start(trajectory)
    with pytest.raises(subprocess.TimeoutExpired):
        waiting.wait(0.3)
    os.kill(stopped, signal.SIGKILL)
    assert finish(waiting) == (0, "")
    np.testing.assert_array_equal(trajectory.blocks()["overlap"], expected)


def test_the_reply_to_a_killed_client_is_not_taken_by_the_next(trajectory):
    step(trajectory, 0)
    Path(f"{pipes(trajectory)}.out").write_text("1 0 \n")
    trajectory.write(molecule(), "step 5", "OVERLAP")
    assert finish(start(trajectory))[0] == 1


def test_a_copied_folder_gets_answers_of_its_own(trajectory, set_up, template, tmp_path):
    original = step(trajectory, 0)["h"]
    shutil.copytree(trajectory.folder, tmp_path / "copy")
    assert "overlap" in step(set_up("--model", template, name="copy"), 1)
    np.testing.assert_array_equal(trajectory.blocks()["h"], original)


def test_a_changed_model_file_is_read_again(trajectory, tmp_path):
    before = step(trajectory, 0)["h"]
    write_template(tmp_path, shift=0.01)
    assert (step(trajectory, 0)["h"] - before)[3, 3] == pytest.approx(0.01)


def test_trajectories_that_start_together_share_processes(set_up, template, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    try:
        runs = [set_up("--model", template, name=f"run{k}") for k in range(12)]
        for number in range(2):
            for seed, run in enumerate(runs):
                run.write(molecule(0.05, seed + number), f"step {number}", "H")
            assert [finish(p) for p in [start(run) for run in runs]] == [(0, "")] * 12
    finally:
        os.sched_setaffinity(0, cores)
    assert len({server(run) for run in runs}) == 1
    for seed, run in enumerate(runs):
        served = run.blocks()["h"]
        np.testing.assert_array_equal(served, run.ask(molecule(0.05, seed + 1), "H")["h"])


def test_an_idle_process_exits_and_tidies_up(trajectory, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("ASE_EXCITED_IDLE_SECONDS", "0.2")
    step(trajectory, 0)
    (private,) = tmp_path.glob("ase-excited-*")
    assert private.stat().st_mode & 0o777 == 0o700
    wait_until(lambda: [path.suffix for path in private.iterdir()] == [".lock"])
    assert not (trajectory.qm / ".ase_excited.pipes").exists()
    assert "overlap" in step(trajectory, 1)


def test_a_folder_that_others_can_enter_is_not_used(trajectory, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    exposed = tmp_path / f"ase-excited-{os.getuid()}"
    exposed.mkdir()
    exposed.chmod(0o777)
    assert "h" in step(trajectory, 0)
    assert not any(exposed.iterdir())


def test_the_file_for_sharcs_scripts_runs_as_a_program(trajectory, tmp_path):
    assert main(["interfaces", str(tmp_path / "bin")]) == 0
    trajectory.write(molecule(), "step 0", "H", "DM")
    program = tmp_path / "bin" / "SHARC_ASE_EXCITED.py"
    subprocess.run([program, "QM.in"], cwd=trajectory.qm, check=True, timeout=120)
    assert trajectory.blocks()["h"][1, 1] == pytest.approx(0.14)
