import ase.io
import numpy as np
import pytest
from ase.build import molecule
from ase.constraints import FixBondLength
from hopping_models import bent, funnel, singlet_and_triplet, springs

from ase_excited import InputError, load
from ase_excited.cli.main import main
from ase_excited.core.geometry import pair_distances
from ase_excited.sampling.coordinates import measure
from ase_excited.sampling.modes import normal_modes
from ase_excited.sampling.molecule import bare_copy
from ase_excited.sampling.optimize import OPTIMIZERS, TARGET_GAP, crossing, minimum
from ase_excited.sampling.scans import coordinate_scan, mode_scan


def stretches(atoms):
    return pair_distances(atoms.positions) - pair_distances(bent().positions)


def rattled():
    atoms = bent()
    atoms.rattle(0.05)
    return atoms


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_an_excited_minimum_is_where_the_forces_balance(optimizer):
    model = springs([2], np.diag([0, 5.0]), [np.diag([0, -4.0])])
    result = minimum(model, rattled(), "S1", optimizer=optimizer)
    assert result.converged
    np.testing.assert_allclose(stretches(result.atoms), [4 / 20, 0, 0], atol=5e-4)


def test_a_minimum_keeps_constraints_and_copies_keep_the_cell():
    atoms = rattled()
    atoms.set_constraint(FixBondLength(0, 1))
    result = minimum(springs([1], 0.0), atoms)
    np.testing.assert_allclose(stretches(result.atoms), [stretches(atoms)[0], 0, 0], atol=5e-4)
    atoms.cell, atoms.pbc = [5, 6, 7], [True, False, True]
    assert bare_copy(atoms) == atoms


@pytest.mark.parametrize(
    ("model", "states", "member", "stretch"),
    [
        (funnel(), ("S0", "S1"), None, 0.6 / 5),
        (funnel((0.6, 1.0)), ("S1", "S0"), None, 0.6 / 5),
        (funnel((0.6, 1.0)), ("S0", "S1"), 1, 1.0 / 5),
        (singlet_and_triplet(), ("S1", "T1"), None, 2.5 / 10),
    ],
)
def test_the_lowest_crossing_is_the_analytic_one(model, states, member, stretch):
    result = crossing(model, rattled(), states, member=member)
    assert result.converged
    assert result.gap < TARGET_GAP
    np.testing.assert_allclose(stretches(result.atoms), [stretch, 0, 0], atol=3e-3)


def test_states_that_never_meet_keep_their_gap():
    result = crossing(springs([2], np.diag([0, 0.5])), rattled(), [0, 1])
    assert result.gap == pytest.approx(0.5)


def test_a_mode_scan_has_the_harmonic_energies():
    model = springs([1], 0.0, stiffness=200.0)
    modes = normal_modes(model, bent())
    frames = mode_scan(modes, [0, 2], [-0.3, 0, 0.3])
    expected = [modes.energies[[0, 2]] @ atoms.info["q"] ** 2 / 2 for atoms in frames]
    energies = model.predict(frames).mean.energies[:, 0] + 1e4
    np.testing.assert_allclose(energies, expected, rtol=0.02, atol=1e-9)


@pytest.mark.parametrize(
    ("coordinate", "values"),
    [([0, 1], [1.3, 2.5]), ([2, 0, 1], [90, 130]), ([2, 0, 1, 5], [-70, 20, 180])],
)
def test_a_rigid_scan_takes_its_values_and_keeps_the_other_bonds(coordinate, values):
    ethane = molecule("C2H6")
    positions = np.array([atoms.positions for atoms in coordinate_scan(ethane, coordinate, values)])
    turns = np.exp(1j * np.radians(measure(positions, coordinate) - values))
    np.testing.assert_allclose(turns, 1, atol=1e-9)
    for bond in ([0, 2], [1, 5], [1, 6], [6, 7], [5, 6]):
        np.testing.assert_allclose(measure(positions, bond), ethane.get_distance(*bond))


def test_a_relaxed_scan_moves_all_else_to_its_minimum():
    frames = coordinate_scan(bent(), [0, 1], [1.3, 1.5], relax_on=springs([1], 0.0))
    expected = [[0.1, 0, 0], [0.3, 0, 0]]
    np.testing.assert_allclose([stretches(atoms) for atoms in frames], expected, atol=2e-3)


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (lambda: minimum(funnel(), bent(), optimizer="sella"), "no optimizer 'sella'"),
        (lambda: crossing(funnel(), bent(), ["S1", 1]), "two different states"),
        (lambda: crossing(funnel(), bent(), [0, 1], member=1), "no member 1"),
        (lambda: coordinate_scan(bent(), [0, 3], [1]), "from 0 to 2"),
        (lambda: coordinate_scan(bent(), [1, 0, 2], [200]), "between 0 and 180"),
        (lambda: mode_scan(normal_modes(funnel(), bent()), [0, 1, 2], range(99)), "100,000"),
    ],
)
def test_bad_requests_are_refused(job, message):
    with pytest.raises(InputError, match=message):
        job()


def test_the_commands_chain_on_a_network(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model = load("ch2nh2")
    model.example().write("start.xyz")
    for command in (
        "optimize ch2nh2 start.xyz -o minimum.xyz --path path.traj",
        "sample modes ch2nh2 minimum.xyz --points 3 -o modes.xyz",
        "sample scan minimum.xyz --atoms 0 1 --range 1.2 1.5 --points 4 -o scan.xyz",
        "sample wigner ch2nh2 minimum.xyz -n 30 --window 5 15 --mass 2=2.014 -o initconds.excited",
        "sample thermal ch2nh2 scan.xyz --frame 1 -n 2 --interval 1 --state S1 -o hot.traj",
    ):
        assert main(command.split()) == 0
    assert abs(model.predict(ase.io.read("minimum.xyz")).mean.gradients[0]).max() < 0.003
    assert len(ase.io.read("modes.xyz", ":")) == 12 * 3
    assert ase.io.read("scan.xyz", 1).get_distance(0, 1) == pytest.approx(1.3)
    assert ase.io.read("hot.traj").info["state"] == "S1"
    assert main(["optimize", "ch2nh2", "scan.xyz", "-o", "out.xyz"]) == 1
    assert "pick one with --frame" in capsys.readouterr().err
    assert (
        main(["optimize", "ch2nh2", "scan.xyz", "--frame", "3", "--steps", "1", "-o", "out.xyz"])
        == 1
    )
    assert "Not converged" in capsys.readouterr().err
