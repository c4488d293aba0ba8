"""One SchNet for several molecules and a periodic cell, against ASE's Morse potential."""

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from ase.calculators.morse import MorsePotential
from trained import fit

from ase_excited import Dataset, ExcitedStateCalculator, InputError, States, evaluate
from ase_excited.core.properties import Properties

pytest.importorskip("schnetpack")
OWN_ENERGIES = {1: -13.6, 6: -1027.0, 7: -1480.0, 8: -2040.0}
CRYSTAL = bulk("C", "sc", 1.5).repeat((2, 1, 1))
SYSTEMS = [
    Atoms("CH", [[0, 0, 0], [1.5, 0, 0]]),
    Atoms("CHH", [[0, 0, 0], [1.5, 0, 0], [0, 1.5, 0]]),
    Atoms("NO", [[0, 0, 0], [1.5, 0, 0]]),
    CRYSTAL,
]


def morse_data(system, seed):
    frames = [system.copy() for _ in range(60)]
    for k, atoms in enumerate(frames):
        atoms.set_cell(atoms.cell * (0.98 + 0.01 * (k // 12)), scale_atoms=system.pbc.any())
        atoms.rattle(0.05, seed=100 * seed + k)
        atoms.calc = MorsePotential(epsilon=1, r0=1.5, rho0=3, rcut1=1.2, rcut2=1.6)
    own = sum(OWN_ENERGIES[z] for z in system.numbers)
    labels = Properties(
        States([1]),
        np.array([[own + atoms.get_potential_energy()] for atoms in frames]),
        np.array([[-atoms.get_forces()] for atoms in frames]),
    )
    cell = np.array([atoms.cell for atoms in frames]) if system.pbc.any() else None
    positions, split = np.array([atoms.positions for atoms in frames]), np.arange(60) % 6 - 3
    return Dataset(
        system.numbers, positions, labels, 0, split=split.clip(0), cell=cell, pbc=system.pbc
    )


@pytest.fixture(scope="module")
def data():
    return [morse_data(system, seed) for seed, system in enumerate(SYSTEMS)]


@pytest.fixture(scope="module")
def model(data, tmp_path_factory):
    path = tmp_path_factory.mktemp("morse") / "morse.aex"
    return fit(
        data,
        path,
        backbone="schnet",
        cutoff=3,
        radial_functions=12,
        features=24,
        steps=500,
        learning_rate=0.03,
        members=1,
    )


def test_one_model_learns_several_molecules_and_a_crystal(model, data):
    for one in data:
        errors = evaluate(model, one, "test").summary["errors"]
        assert errors["energies"]["mae"] < 0.05
        assert errors["gradients"]["mae"] < 0.35 * np.abs(one.labels.gradients).mean()
    assert evaluate(model, data, "test").summary["frames"] == 40


def test_a_supercell_repeats_its_cell(model):
    atoms = CRYSTAL.copy()
    atoms.rattle(0.05)
    atoms.calc = ExcitedStateCalculator(model, on_untrusted="raise")
    energy, forces = atoms.get_potential_energy(), atoms.get_forces()
    energies = []
    for copies in (8, 27):
        large = atoms.repeat(round(copies ** (1 / 3)))
        large.positions[0] += large.cell[1]
        large.calc = atoms.calc
        np.testing.assert_allclose(large.get_forces(), np.tile(forces, (copies, 1)), atol=1e-4)
        energies.append(large.get_potential_energy())
    assert energies == pytest.approx([8 * energy, 27 * energy], abs=1e-3)


def test_the_calculator_notices_a_changed_cell(model):
    atoms = CRYSTAL.copy()
    atoms.calc = ExcitedStateCalculator(model, on_untrusted="ignore")
    energy = atoms.get_potential_energy()
    atoms.cell[1, 1] += 0.1
    assert abs(atoms.get_potential_energy() - energy) > 1e-3
    atoms.pbc = False
    assert abs(atoms.get_potential_energy() - energy) > 0.1


def test_an_atom_leaves_the_cutoff_smoothly(model):
    frames = [Atoms("CH", [[0, 0, 0], [r, 0, 0]]) for r in (2.9999, 3.0001, 50)]
    prediction = model.predict(frames)
    assert (
        np.ptp(prediction.mean.energies) < 1e-5 and np.abs(prediction.mean.gradients).max() < 1e-2
    )
    assert not prediction.trusted.any()


def test_a_composition_whose_energy_the_data_do_not_fix_is_untrusted(model):
    assert "fix no energy for N2" in model.predict(Atoms("N2", SYSTEMS[0].positions)).doubts[0]
    assert model.predict(SYSTEMS[2]).trusted


@pytest.mark.parametrize(
    ("atoms", "cause"),
    [
        (Atoms("CF", SYSTEMS[0].positions), "does not know F.*H, C, N, O"),
        (Atoms("C2", SYSTEMS[0].positions, cell=[1.5, 5, 5], pbc=True), "0 and 1 coincide"),
        (Atoms("C2", SYSTEMS[0].positions, pbc=True), "cell is missing"),
    ],
)
def test_bad_atoms_are_refused(model, atoms, cause):
    with pytest.raises(InputError, match=cause):
        model.predict(atoms)
