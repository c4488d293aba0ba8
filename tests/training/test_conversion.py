"""Against SPaiNN's own calculator, from the checkout that $SPAINN names."""

import os
from pathlib import Path

import numpy as np
import pytest
from ase.units import Bohr, Hartree

from ase_excited import load
from ase_excited.cli.main import main

UNITS = ["--length-unit", "bohr", "--energy-unit", "hartree", "--dipole-unit", "e*bohr"]


@pytest.fixture
def atoms(tmp_path):
    atoms = load("ch2nh2").example()
    atoms.write(tmp_path / "example.xyz")
    atoms.rattle(0.05)
    return atoms


@pytest.fixture
def checkout(monkeypatch):
    if "SPAINN" not in os.environ:
        pytest.skip("needs a checkout of CompPhotoChem/SPaiNN in $SPAINN")
    monkeypatch.syspath_prepend(Path(os.environ["SPAINN"], "src"))
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    return Path(os.environ["SPAINN"])


def convert(source, folder, *options):
    files = [source, folder / "example.xyz", "-o", folder / "converted.aex"]
    return main(["convert-spainn", *map(str, files), *UNITS, *options])


def test_nothing_is_unpickled_without_consent(tmp_path, atoms, capsys):
    (tmp_path / "model").write_bytes(b"cos\nmkdir\n(V" + bytes(tmp_path / "ran") + b"\ntR.")
    assert convert(tmp_path / "model", tmp_path) == 1
    assert "must be unpickled" in capsys.readouterr().err
    assert main(["info", str(tmp_path / "model")]) == 1
    assert not (tmp_path / "ran").exists()


def test_another_file_is_refused(tmp_path, atoms, capsys):
    pytest.importorskip("schnetpack")
    assert convert(tmp_path / "example.xyz", tmp_path, "--unpickle") == 1
    assert "no SPaiNN model" in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["tutorial", "schnet"])
def test_a_converted_model_gives_spainns_numbers(checkout, tmp_path, atoms, kind):
    import schnetpack as spk
    import spainn
    import torch

    nac_key, properties = "smooth_nacs", ["energy", "forces"]
    if kind == "tutorial":
        model = torch.load(checkout / "tutorials" / "train" / "best_model_E_F_C", "cpu")
        model.representation.electronic_embeddings = []
    else:
        torch.manual_seed(0)
        nac_key, properties = "nacs", [*properties, "dipoles"]
        heads = [spainn.Atomwise(8, 3), spainn.Forces(), spainn.Nacs(8, 3), spainn.Dipoles(8, 6)]
        schnet = spk.representation.SchNet(
            8, 1, spk.nn.GaussianRBF(6, 10.0), spk.nn.CosineCutoff(10.0)
        )
        model = spk.model.NeuralNetworkPotential(schnet, [spk.atomistic.PairwiseDistances()], heads)
    torch.save(model, tmp_path / "model")
    states = {"n_singlets": 3, "n_triplets": 0}
    theirs = spainn.SPaiNNulator(
        atoms.numbers,
        str(tmp_path / "model"),
        10.0,
        [*properties, nac_key],
        states,
        nac_key=nac_key,
    ).calculate(atoms.positions / Bohr)

    assert convert(tmp_path / "model", tmp_path, "--unpickle") == 0
    ours = load(tmp_path / "converted.aex").predict(atoms).mean
    energies = np.diag(theirs["h"]).real * Hartree
    order = energies.argsort()
    pairs = np.ix_(order, order)
    np.testing.assert_allclose(ours.energies, energies[order], rtol=0, atol=2e-4)
    np.testing.assert_allclose(
        ours.gradients, np.array(theirs["grad"])[order] * Hartree / Bohr, atol=2e-4
    )
    np.testing.assert_allclose(ours.nacs, np.array(theirs["nacdr"])[pairs] / Bohr, atol=2e-4)
    if "dipoles" in properties:
        # SPaiNN fills its lower triangle by reversing all three axes, so only the upper counts.
        first, second = np.triu_indices(3)
        place, expected = order.argsort(), np.real(theirs["dm"])[:, first, second].T * Bohr
        np.testing.assert_allclose(ours.dipoles[place[first], place[second]], expected, atol=1e-5)
