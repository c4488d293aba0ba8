import gc
import os
import subprocess
import sys
import threading
import tracemalloc
import warnings

import ase.io
import numpy as np
import pytest
from analytic import cone, cone_molecule
from ase import units
from ase.calculators.calculator import PropertyNotImplementedError
from ase.calculators.fd import calculate_numerical_forces
from ase.calculators.singlepoint import SinglePointCalculator
from ase.calculators.socketio import SocketClient, SocketIOCalculator
from ase.md.verlet import VelocityVerlet
from ase.mep import NEB
from ase.optimize import BFGS, FIRE
from ase.vibrations import Vibrations
from vibronic import molecule, write_template

from ase_excited import (
    ExcitedStateCalculator,
    InputError,
    UntrustedGeometryError,
    UntrustedGeometryWarning,
    load,
)


@pytest.fixture(scope="module")
def model():
    return load("ch2nh2")


@pytest.fixture
def atoms(model):
    atoms = model.example()
    atoms.rattle(0.03, seed=1)
    atoms.calc = ExcitedStateCalculator(model, "S1")
    return atoms


class Counting:
    def __init__(self, model):
        self.model, self.calls = model, 0
        self.states, self.quantities = model.states, model.quantities

    def evaluate(self, *arguments):
        self.calls += 1
        return self.model.evaluate(*arguments)


def test_results_are_the_active_states_mean_under_standard_keys(atoms, model):
    mean = model.predict(atoms).mean
    assert type(atoms.get_potential_energy()) is float
    assert atoms.get_potential_energy(force_consistent=True) == pytest.approx(mean.energies[1])
    np.testing.assert_allclose(atoms.get_forces(), -mean.gradients[1], atol=1e-4)
    np.testing.assert_allclose(atoms.get_dipole_moment(), mean.dipoles[1, 1], atol=1e-5)
    assert set(atoms.calc.results) == {"energy", "free_energy", "forces", "dipole"}
    assert SinglePointCalculator(atoms, **atoms.calc.results).get_forces().shape == (6, 3)
    assert atoms.get_properties(["energy", "forces"])["energy"] == atoms.get_potential_energy()
    for absent in (atoms.get_stress, atoms.get_potential_energies):
        with pytest.raises(PropertyNotImplementedError):
            absent()


def test_forces_are_the_slope_of_the_energy(atoms):
    numerical = calculate_numerical_forces(atoms, 1e-3)
    np.testing.assert_allclose(atoms.get_forces(), numerical, atol=2e-3)


def test_one_call_serves_energy_and_forces_until_something_changes(atoms, model):
    atoms.calc = ExcitedStateCalculator(counting := Counting(model))
    first, _ = atoms.get_potential_energy(), atoms.get_forces()
    assert counting.calls == 1
    atoms.positions[0, 0] += 0.01
    second = atoms.get_potential_energy()
    assert counting.calls == 2 and second != first
    atoms.calc.set(state="S2")
    assert atoms.get_potential_energy() > second + 5
    atoms.info["charge"] = 0
    with pytest.raises(InputError, match=r"charge \+1"):
        atoms.get_potential_energy()


def test_changing_what_it_returned_changes_no_later_result(atoms):
    forces = atoms.get_forces()
    atoms.get_forces()[:] = 0
    atoms.calc.predict(atoms).mean.gradients[:] = 0
    atoms.calc.set(state="S1")
    np.testing.assert_allclose(atoms.get_forces(), forces, atol=1e-4)


@pytest.mark.parametrize(
    "wrong", [{"stat": 1}, {"state": "S3"}, {"on_untrusted": "cry"}, {"spin_mixed": True}]
)
def test_a_wrong_option_changes_nothing(atoms, wrong):
    energy = atoms.get_potential_energy()
    with pytest.raises(InputError):
        atoms.calc.set(**wrong)
    assert atoms.get_potential_energy() == energy


def test_a_large_total_energy_still_changes_smoothly():
    atoms = load("fulvene").example()
    atoms.calc = ExcitedStateCalculator("fulvene", "S1")
    energy, force = atoms.get_potential_energy(), atoms.get_forces()
    atoms.positions += 2e-5 * force
    assert energy - atoms.get_potential_energy() == pytest.approx(2e-5 * (force**2).sum(), rel=0.02)


def test_untrusted_geometries_warn_once_raise_or_call_back(atoms):
    atoms.positions[2] += 9
    with pytest.warns(UntrustedGeometryWarning, match="outside the training range"):
        assert np.isfinite(atoms.get_forces()).all()
    atoms.positions[2] += 1
    with warnings.catch_warnings(action="error"):
        atoms.get_forces()
    atoms.calc.set(on_untrusted="raise")
    for _ in range(2):
        with pytest.raises(UntrustedGeometryError):
            atoms.get_potential_energy()
    seen = []
    atoms.calc.set(on_untrusted=lambda atoms, prediction: seen.append(prediction.trusted))
    atoms.get_forces(), atoms.get_dipole_moment()
    assert seen == [False]


def test_thresholds_can_be_set(atoms):
    atoms.calc.set(thresholds={"energies": 1e-9}, on_untrusted="raise")
    with pytest.raises(UntrustedGeometryError, match="spread of the energies"):
        atoms.get_forces()


@pytest.mark.parametrize("optimiser", [BFGS, FIRE])
def test_optimisers_and_vibrations_find_the_planar_minimum(atoms, optimiser, tmp_path):
    atoms.calc.set(state="S0")
    assert optimiser(atoms, logfile=None).run(fmax=0.005, steps=500)
    assert atoms.get_distance(0, 1) == pytest.approx(1.29, abs=0.02)
    vibrations = Vibrations(atoms, name=tmp_path / "vibrations")
    vibrations.run()
    frequencies = vibrations.get_frequencies()[6:]
    assert not frequencies.imag.any()
    assert 800 < frequencies.real.min() < 1100 and 3300 < frequencies.real.max() < 3800


@pytest.mark.parametrize("suffix", ["traj", "extxyz"])
def test_md_keeps_its_energy_and_records_every_state(atoms, model, tmp_path, suffix):
    atoms.calc = ExcitedStateCalculator("ch2nh2", "S1")
    dynamics = VelocityVerlet(atoms, 0.1 * units.fs, trajectory=str(tmp_path / "md.traj"))
    atoms.calc.record(dynamics, ["energies", "nacs"])
    dynamics.run(40)
    dynamics.close()
    ase.io.write(tmp_path / f"copy.{suffix}", ase.io.read(tmp_path / "md.traj", ":"))
    frames = ase.io.read(tmp_path / f"copy.{suffix}", ":")
    assert np.ptp([frame.get_total_energy() for frame in frames]) < 0.005
    assert frames[-1].get_kinetic_energy() > 0.1
    expected = model.predict(frames)
    for key, values in (("", expected.mean.energies), ("_std", expected.std.energies)):
        recorded = [frame.info[f"state_energies{key}"] for frame in frames]
        np.testing.assert_allclose(recorded, values, atol=1e-4)
    assert frames[-1].info["active_state"] == "S1"


def test_signs_are_continuous_round_a_cone():
    calculator, couplings = ExcitedStateCalculator(cone()), []
    for angle in np.linspace(0, 2 * np.pi, 40):
        atoms = cone_molecule()
        atoms.positions[1, 0] += 0.05 * np.cos(angle)
        atoms.positions[2] *= 1 + 0.05 * np.sin(angle)
        couplings.append(calculator.predict(atoms).mean.scaled_nacs[0, 1].ravel())
    assert (np.vecdot(couplings[1:], couplings[:-1]) > 0).all()
    np.testing.assert_allclose(couplings[-1], couplings[0], atol=1e-6)


def test_neb_finds_the_barrier_to_twisting(atoms, model):
    atoms.calc.set(state="S0")
    BFGS(atoms, logfile=None).run(fmax=0.01)
    carbon, nitrogen = atoms.positions[:2]
    turning = np.argsort(atoms.get_distances(1, range(6)))[1:3]
    images = []
    for angle in np.linspace(0, 180, 7):
        images.append(atoms.copy())
        group = atoms[turning]
        group.rotate(angle, nitrogen - carbon, center=nitrogen)
        images[-1].positions[turning] = group.positions
        images[-1].calc = ExcitedStateCalculator(model, on_untrusted="ignore")
    rigid = images[3].get_potential_energy() - atoms.get_potential_energy()
    FIRE(NEB(images, method="improvedtangent"), logfile=None).run(fmax=0.1, steps=60)
    barrier = max(image.get_potential_energy() for image in images) - atoms.get_potential_energy()
    assert 3 < barrier < rigid - 0.05


def test_it_answers_over_a_socket(atoms):
    name, served = f"ase_excited_test_{os.getpid()}", atoms.copy()
    with SocketIOCalculator(unixsocket=name, timeout=60) as served.calc:
        client = threading.Thread(target=SocketClient(unixsocket=name).run, args=[atoms])
        expected = atoms.get_forces()
        client.start()
        np.testing.assert_allclose(served.get_forces(), expected, atol=1e-4)
    client.join()


def test_a_spin_mixed_surface_has_its_own_slope(tmp_path):
    atoms = molecule(0.05)
    atoms.calc = ExcitedStateCalculator(write_template(tmp_path), 2, spin_mixed=True)
    mean = atoms.calc.predict(atoms).mean
    assert atoms.get_potential_energy() == pytest.approx(mean.mixed_energies[2], abs=1e-10)
    numerical = calculate_numerical_forces(atoms, 1e-5)
    np.testing.assert_allclose(atoms.get_forces(), numerical, atol=1e-6)
    dynamics = VelocityVerlet(atoms, 0.1, trajectory=str(tmp_path / "md.traj"))
    dynamics.run(1)
    assert len(ase.io.read(tmp_path / "md.traj", ":")) == 2


def test_memory_stays_flat(atoms):
    def used_after(calls):
        for _ in range(calls):
            atoms.positions[0, 0] += 1e-6
            atoms.get_forces()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        before = used_after(100)
        # Python's own caches take up to 30 bytes a call until they are full; an array takes 100.
        assert used_after(1000) - before < 60_000
    finally:
        tracemalloc.stop()


def test_ase_lists_it_as_a_plug_in():
    pytest.importorskip("ase._4.plugins.plugin", reason="this ASE has no plug-in interface")
    listing = subprocess.check_output([sys.executable, "-m", "ase", "info", "--plugins"], text=True)
    assert "ExcitedStateCalculator" in listing
