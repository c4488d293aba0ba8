import numpy as np
import pytest
from ase import Atoms
from ase.build import molecule
from ase.calculators.calculator import Calculator
from ase.calculators.fd import calculate_numerical_forces

from ase_excited.cli.main import main
from ase_excited.io.geometry import read_geometries
from ase_excited.sampling.biased import Hills, Umbrella, metadynamics, umbrella
from ase_excited.sampling.thermal import thermal


class DoubleWell(Calculator):
    """A bond with minima at 1 and 2 Å, and 0.6 eV between them."""

    implemented_properties = ["energy", "forces"]  # noqa: RUF012

    def calculate(self, atoms, *arguments):
        super().calculate(atoms, *arguments)
        bond = atoms.positions[1] - atoms.positions[0]
        x = 2 * np.linalg.norm(bond) - 3
        pull = 4.8 * x * (x**2 - 1) * bond / np.linalg.norm(bond)
        self.results = {"energy": 0.6 * (x**2 - 1) ** 2, "forces": np.array([pull, -pull])}


PAIR = Atoms("H2", [[0, 0, 0], [1, 0, 0]])


def shaken(seed):
    atoms = molecule("H2O2")
    atoms.rattle(0.2, seed)
    return atoms


def hills():
    bias = Hills(0.3, 2.0)
    for seed in (1, 2):
        bias.add(shaken(seed).positions[:, ::-1])
    return bias


@pytest.mark.parametrize(
    "bias",
    [
        hills(),
        Umbrella([0, 1], 1.2, 5),
        Umbrella([2, 0, 1], 80, 5),
        Umbrella([2, 0, 1, 3], -170, 5),
    ],
)
def test_bias_forces_are_the_slope_of_the_bias(bias):
    atoms = shaken(0)
    atoms.calc = bias
    assert np.abs(atoms.get_forces()).max() > 0.01
    np.testing.assert_allclose(atoms.get_forces(), calculate_numerical_forces(atoms), atol=1e-6)


def test_metadynamics_leaves_a_well_that_thermal_motion_does_not():
    def longest(frames):
        return max(atoms.get_distance(0, 1) for atoms in frames)

    assert longest(thermal(DoubleWell(), PAIR, 20, 300)) < 1.5
    pushed = metadynamics(DoubleWell(), PAIR, 20, interval_fs=50, height=0.15, sharpness=50)
    assert longest(pushed) > 1.8
    assert all(atoms.calc is None for atoms in pushed)


def test_an_umbrella_holds_its_coordinate_on_the_barrier():
    frames = umbrella(DoubleWell(), PAIR, [0, 1], [1.5], 6, stiffness=60, interval_fs=20)
    np.testing.assert_allclose([atoms.get_distance(0, 1) for atoms in frames], 1.5, atol=0.08)


def test_the_command_takes_an_ase_calculator_by_name(tmp_path, capsys):
    molecule("N2").write(start := tmp_path / "start.xyz")
    words = ["sample", "metadynamics", str(start), "-n", "2", "--interval", "5", "-o"]
    words.append(str(tmp_path / "out.xyz"))
    assert main([*words, "--calculator", "EMT"]) == 0
    assert len(read_geometries(tmp_path / "out.xyz")) == 2
    assert main([*words, "--calculator", "nothing"]) == 1
    assert "calculator nothing" in capsys.readouterr().err
