"""The same ensemble on threads, processes and Parsl, and after a kill."""

import os
import signal
import subprocess
import sys
import sysconfig
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hopping_models import Spoilt, assert_same_runs, bent, funnel

from ase_excited import label, load, run_ensemble
from ase_excited.core.errors import AseExcitedError
from ase_excited.dynamics.store import Run
from ase_excited.io.geometry import read_geometries

OPTIONS = {"state": "S2", "trajectories": 6, "time_fs": 30}
# Stand-ins for Slurm's programs, which run the job on this machine.
SLURM = {
    "sbatch": 'SLURM_CPUS_ON_NODE=1 SLURM_JOB_NUM_NODES=1 setsid bash "$1" >/dev/null 2>&1 &\n'
    'echo "Submitted batch job $!"',
    "srun": 'while [ "$1" != bash ]; do shift; done; exec "$@"',
    "sacct": "exit 0",
    "scancel": 'for job in "$@"; do kill -- "-$job"; done',
}


@pytest.fixture(scope="module")
def geometry(tmp_path_factory):
    path = tmp_path_factory.mktemp("start") / "start.xyz"
    load("ch2nh2").example().write(path)
    return path


def run(folder, geometry, **options):
    return run_ensemble("ch2nh2", read_geometries(geometry)[0], folder, **OPTIONS | options)


@pytest.fixture(scope="module")
def serial(tmp_path_factory, geometry):
    return run(tmp_path_factory.mktemp("serial"), geometry, workers=1)


@pytest.fixture
def parsl(monkeypatch):
    """Parsl starts its helper programs by name."""
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), os.pathsep)
    return pytest.importorskip("parsl")


def test_local_processes_change_nothing(tmp_path, geometry, serial):
    parallel = run(tmp_path, geometry, workers=2)
    assert parallel.manifest.batches == [0, 3, 6]
    assert_same_runs(serial, parallel)


def test_threads_change_nothing(tmp_path, geometry, serial):
    with ThreadPoolExecutor(3) as threads:
        assert_same_runs(serial, run(tmp_path, geometry, executor=threads, batch_size=2))


def test_a_local_parsl_executor_changes_nothing(tmp_path, geometry, serial, parsl):
    from parsl.concurrent import ParslPoolExecutor

    workers = parsl.HighThroughputExecutor(address="127.0.0.1", max_workers_per_node=1)
    config = parsl.Config([workers], run_dir=str(tmp_path / "parsl"), initialize_logging=False)
    frames = read_geometries(geometry)
    with ParslPoolExecutor(config) as pool:
        assert_same_runs(serial, run(tmp_path / "out", geometry, executor=pool, batch_size=3))
        (data,) = label({"model": "ch2nh2"}, frames, tmp_path / "labels", executor=pool)
    assert data.labels.energies == pytest.approx(load("ch2nh2").predict(frames).mean.energies)


def test_the_slurm_example_runs_through_sbatch(tmp_path, geometry, serial, parsl, monkeypatch):
    for name, script in SLURM.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), os.pathsep)
    example = Path(__file__).parents[2] / "examples" / "slurm_ensemble.py"
    flags = "--state S2 --trajectories 6 --time 30 --partition short --nodes 1 --cores 1"
    command = [sys.executable, example, "ch2nh2", geometry, "out", "--address", "127.0.0.1"]
    subprocess.run([*command, *flags.split()], cwd=tmp_path, check=True, timeout=300)
    assert_same_runs(serial, Run(tmp_path / "out"))
    assert any("--partition=short" in job.read_text() for job in tmp_path.rglob("submit_scripts/*"))


def test_a_killed_run_resumes_to_the_same_hops(tmp_path, geometry):
    script = (
        "import sys; from ase_excited.dynamics import segment; segment.MAX_RECORDS = 6;"
        "from ase_excited.cli.main import main; main(sys.argv[1:])"
    )
    flags = (
        f"run ch2nh2 {geometry} -o {tmp_path} --state S2 --trajectories 6 --time 9000 --workers 1"
    )
    with subprocess.Popen([sys.executable, "-c", script, *flags.split()]) as process:
        while len(list(tmp_path.glob("segments/0*"))) < 5 and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    time_fs = max(30, Run(tmp_path).last_step)
    unbroken = run(tmp_path.with_name("unbroken"), geometry, time_fs=time_fs, workers=1)
    assert_same_runs(unbroken, run(tmp_path, geometry, time_fs=time_fs, workers=1))


def test_a_dead_worker_gives_a_remedy(tmp_path):
    parent = os.getpid()
    model = Spoilt(funnel(), lambda *_: os.getpid() == parent or os._exit(1))
    with pytest.raises(AseExcitedError, match="Run the same command again"):
        run_ensemble(model, bent(), tmp_path, state=1, trajectories=2, time_fs=1, workers=2)
