import json
import subprocess
import sys

import ase.io
import numpy as np
import pytest
from trained import cone_data

from ase_excited import load
from ase_excited.cli.main import COMMANDS, main
from ase_excited.io.dataset_file import write_dataset_file
from ase_excited.runtime import predict


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command in a folder with data.npz and cation.xyz; gives its status and its output."""
    monkeypatch.chdir(tmp_path)
    write_dataset_file("data.npz", [cone_data(80)])
    load("ch2nh2").example().write("cation.xyz")

    def run(command):
        status = main(command.split())
        printed = capsys.readouterr()
        return status, printed.err if status else printed.out

    return run


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_its_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert f"ase-excited {command}" in capsys.readouterr().out


def test_the_list_of_commands_needs_no_numpy():
    command = [sys.executable, "-X", "importtime", "-m", "ase_excited", "--help"]
    assert "numpy" not in subprocess.run(command, capture_output=True, text=True, check=True).stderr


def test_no_commands_help_waits_for_a_large_library():
    modules = ", ".join(f"ase_excited.cli.{module}" for module, _ in COMMANDS.values())
    script = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"scipy", "torch", "networkx", "matplotlib", "pyscf"} & set(loaded)


def test_predict_prints_the_committees_numbers(run):
    model = load("ch2nh2")
    expected = model.predict(model.example())
    found = json.loads(run("predict ch2nh2 cation.xyz --json")[1])
    np.testing.assert_allclose(found["mean"]["gradients"], expected.mean.gradients, atol=1e-4)
    np.testing.assert_allclose(found["std"]["energies"], expected.std.energies, atol=1e-5)
    assert f"{expected.mean.energies[1]:.3f}"[:-1] in run("predict ch2nh2 cation.xyz")[1]
    assert "±" not in run("predict ch2nh2 cation.xyz --member 1")[1]


def test_predict_works_through_a_long_file_in_parts(run, monkeypatch):
    model = load("ch2nh2")
    frames = [model.example() for _ in range(5)]
    for seed, atoms in enumerate(frames):
        atoms.rattle(0.03, seed)
    frames[4].positions *= 1.8
    whole = model.predict(frames)
    monkeypatch.setattr(predict, "NUMBERS_PER_PART", 0)
    monkeypatch.setattr(predict, "FEWEST_PER_PART", 2)
    joined = model.predict(frames)
    assert 4 in joined.doubts and joined.doubts.keys() == whole.doubts.keys()
    np.testing.assert_allclose(joined.spread["dipoles"], whole.spread["dipoles"], atol=1e-4)
    for part in ("mean", "std", "stacked"):
        for name, values in getattr(whole, part).arrays().items():
            found = getattr(getattr(joined, part), name)
            np.testing.assert_allclose(found, values, rtol=1e-3 * (name == "nacs"), atol=1e-3)
    ase.io.write("many.xyz", frames)
    lines = run("predict ch2nh2 many.xyz --json")[1].splitlines()
    found = [json.loads(line)["mean"]["energies"] for line in lines]
    np.testing.assert_allclose(found, whole.mean.energies, rtol=0, atol=1e-4)
    frames[3].positions[:] = 0
    ase.io.write("many.xyz", frames)
    assert "many.xyz: Frame 3 cannot be used" in run("predict ch2nh2 many.xyz")[1]


def test_a_model_is_trained_described_and_evaluated(run, tmp_path):
    (tmp_path / "fit.yaml").write_text("backbone: Kernel\nkernel:\n  widths: [1]\nmembers: 9\n")
    assert run("train data.npz -o cone.aex --members 3 --config fit.yaml")[0] == 0
    assert "members   3" in run("info cone.aex")[1] and "80" in run("info data.npz")[1]
    summary = json.loads(run("evaluate cone.aex data.npz --json")[1])
    assert summary["frames"] == 10 and summary["errors"]["energies"]["mae"] < 0.05
    assert "by smallest gap" in run("evaluate cone.aex data.npz --plot parity.png")[1]
    assert run("info ch2nh2 --plot losses.png")[0] == 0
    assert {path.name for path in tmp_path.glob("*.png")} == {"parity.png", "losses.png"}


def test_errors_fall_along_a_learning_curve(run, tmp_path):
    assert run("learning-curve data.npz -o curve.csv --sizes 60 12 --backbone kernel")[0] == 0
    (few, error_of_few, *_), (many, error_of_many, *_) = np.loadtxt(
        "curve.csv", delimiter=",", skiprows=1
    )
    assert (few, many) == (12, 60) and error_of_many < error_of_few
    assert (tmp_path / "curve.png").exists()


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("predict fulvene cation.xyz", "cation.xyz: The model does not know N"),
        ("predict ch2nh2 absent.xyz", "absent.xyz"),
        ("predict cation.xyz cation.xyz", "neither a model file nor"),
        ("predict data.npz cation.xyz", "not a model file"),
        ("evaluate ch2nh2 data.npz", "S0 S1"),
        ("train data.npz -o data.npz", "the data itself"),
        ("train data.npz -o absent/model.aex", "folder that exists"),
        ("train data.npz -o model.aex --members 0", "members"),
        ("analyze .", "no run"),
    ],
)
def test_a_fault_is_one_sentence(run, command, cause):
    status, message = run(command)
    assert status == 1 and cause in message and message.count("\n") == 1
