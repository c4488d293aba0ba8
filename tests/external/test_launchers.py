import subprocess

import ase.io
import numpy as np
import pytest
from ase import Atoms, units
from vibronic import molecule

from ase_excited import InputError, load
from ase_excited.cli.main import main
from ase_excited.external.gaussian import answer_gaussian
from ase_excited.external.orca import answer_orca

ATOMS = molecule(0.1)
ORCA_FILES = ["job_EXT.extinp.tmp"]
GAUSSIAN_FILES = ["R", "Gau.EIn", "Gau.EOu", "Gau.EMs", "Gau.EFC", "Gau.EUF"]
FORCE = units.Hartree / units.Bohr


def ask_as_orca(folder, charge=0, multiplicity=1, more=""):
    ase.io.write(folder / "job_EXT.xyz", ATOMS, format="xyz")
    (folder / ORCA_FILES[0]).write_text(
        f"job_EXT.xyz # xyz file\n{charge} # charge\n{multiplicity}\n4 # cores\n1\n{more}"
    )


def ask_as_gaussian(folder, order, atoms=ATOMS, charge=0):
    lines = [f"{len(atoms):10d}{order:10d}{charge:10d}{1:10d}"]
    for number, position in zip(atoms.numbers, atoms.positions / units.Bohr, strict=True):
        lines.append(f"{number:10d}" + "".join(f"{x:20.12f}" for x in [*position, 0]))
    (folder / "Gau.EIn").write_text("\n".join([*lines, " 1 2 1.000", ""]))


def fixed_fields(path):
    lines = path.read_text().replace("D", "E").splitlines()
    return [[float(line[k : k + 20]) for k in range(0, len(line), 20)] for line in lines]


@pytest.mark.parametrize(
    ("multiplicity", "options", "state"), [(1, ["--state", "s2"], 2), (3, [], 3)]
)
def test_orca_gets_the_energy_and_gradient(tmp_path, template, multiplicity, options, state):
    ask_as_orca(tmp_path, multiplicity=multiplicity)
    answer_orca(tmp_path, [*ORCA_FILES, "--model", template.name, *options])
    lines = (tmp_path / "job_EXT.engrad").read_text().splitlines()
    assert [k for k, line in enumerate(lines) if line[0] == "#"] == [0, 1, 2, 4, 5, 6, 8, 9, 10]
    mean = load(template).predict(ATOMS).mean
    expected = [4, mean.energies[state] / units.Hartree, *mean.gradients[state].ravel() / FORCE]
    np.testing.assert_allclose(np.loadtxt(lines), expected, atol=1e-10)


@pytest.mark.parametrize(
    ("settings", "options", "cause"),
    [
        ({"charge": 1}, [], r"charge \+0, but charge \+1"),
        ({"multiplicity": 2}, [], "Multiplicity 2"),
        ({}, ["--state", "T1"], "T1 has multiplicity 3"),
        ({"more": "job.pc # point charges\n"}, [], "point charges"),
    ],
)
def test_orca_is_refused_without_a_stale_answer(tmp_path, template, settings, options, cause):
    ask_as_orca(tmp_path, **settings)
    (tmp_path / "job_EXT.engrad").write_text("old")
    with pytest.raises(InputError, match=cause):
        answer_orca(tmp_path, [*ORCA_FILES, "--model", template.name, *options])
    assert not (tmp_path / "job_EXT.engrad").exists()


def test_gaussian_gets_second_derivatives_that_are_the_slope_of_the_first(tmp_path, template, rng):
    def answer(order, shift):
        ask_as_gaussian(tmp_path, order, Atoms(ATOMS.numbers, ATOMS.positions + shift * units.Bohr))
        answer_gaussian(tmp_path, ["--model", template.name, "--state", "S1", *GAUSSIAN_FILES])
        return fixed_fields(tmp_path / "Gau.EOu")

    step = 1e-4 * rng.normal(size=(4, 3))
    rows, ahead, behind = answer(2, 0), answer(1, step), answer(1, -step)
    mean = load(template).predict(ATOMS).mean
    expected = [mean.energies[1] / units.Hartree, *mean.dipoles[1, 1] / units.Bohr]
    np.testing.assert_allclose(rows[0], expected, atol=1e-10)
    np.testing.assert_allclose(rows[1:5], mean.gradients[1] / FORCE, atol=1e-10)
    hessian = np.zeros((12, 12))
    hessian[np.tril_indices(12)] = np.ravel(rows[19:])
    hessian += np.tril(hessian, -1).T
    change = np.subtract(ahead[1:], behind[1:]).ravel() / 2
    np.testing.assert_allclose(hessian @ step.ravel(), change, atol=1e-3 * np.abs(change).max())
    change = np.subtract(ahead[0], behind[0])[1:] / 2
    np.testing.assert_allclose(step.ravel() @ rows[7:19], change, atol=1e-3 * np.abs(change).max())
    assert len(answer(0, 0)) == 1


def test_gaussian_finds_the_refusal_in_its_message_file(tmp_path, template):
    ask_as_gaussian(tmp_path, 1, charge=-1)
    (tmp_path / "Gau.EOu").write_text("old")
    with pytest.raises(InputError):
        answer_gaussian(tmp_path, ["--model", template.name, *GAUSSIAN_FILES])
    assert "charge -1" in (tmp_path / "Gau.EMs").read_text()
    assert not (tmp_path / "Gau.EOu").exists()


def test_both_launchers_reach_one_resident_process(tmp_path, template, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("ASE_EXCITED_IDLE_SECONDS", "10")
    assert main(["interfaces", str(tmp_path / "bin")]) == 0
    (tmp_path / "ASE_EXCITED.template").write_text(f"model {template.name}  # found from here")
    ask_as_orca(tmp_path)
    ask_as_gaussian(tmp_path, 1)

    def launch(program, *arguments):
        command = [tmp_path / "bin" / f"ase-excited-{program}", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)

    assert launch("orca", *ORCA_FILES).returncode == 0
    assert launch("gaussian", *GAUSSIAN_FILES).returncode == 0
    energy = np.loadtxt(tmp_path / "job_EXT.engrad")[1]
    assert fixed_fields(tmp_path / "Gau.EOu")[0][0] == pytest.approx(energy, abs=1e-10)
    assert len(list(tmp_path.glob("ase-excited-*/*.socket"))) == 1
    mistyped = launch("orca", *ORCA_FILES, "--stat=S1", "--colour")
    assert mistyped.returncode == 1 and "--colour" in mistyped.stderr
