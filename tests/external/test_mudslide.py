import numpy as np
import pytest
from ase import units
from vibronic import molecule

mudslide = pytest.importorskip("mudslide")

from ase_excited.core.provider import Batch, Request  # noqa: E402
from ase_excited.external.mudslide import MudslideModel  # noqa: E402


def test_mudslide_keeps_the_energy_and_moves_population_as_the_overlaps_do(template):
    atoms = molecule(0.03)
    model = MudslideModel(template, atoms)
    trajectory = mudslide.SurfaceHoppingMD(
        model, model.start, np.zeros(12), 2, dt=1.0, max_steps=300, seed_sequence=1
    )
    steps = list(trajectory.simulate())
    assert np.ptp([step["energy"] for step in steps]) < 1e-5

    amplitudes, memory = np.array([0, 0, 1 + 0j]), None
    for step in steps:
        batch = Batch(atoms.numbers, np.reshape(step["position"], (1, 4, 3)) * units.Bohr)
        request = Request.of("overlaps") if memory else Request()
        prediction, memory = model.committee.evaluate(batch, request, memory)
        half_step = np.exp(-0.5j * prediction.mean.energies[0, :3] / units.Hartree)
        if prediction.mean.overlaps is not None:
            amplitudes = half_step * (prediction.mean.overlaps[0, :3, :3].T @ amplitudes)
        expected = np.outer(amplitudes, amplitudes.conj())
        amplitudes = half_step * amplitudes
    assert expected[1, 1].real > 0.02
    np.testing.assert_allclose(trajectory.rho, expected, atol=2e-3)


def test_triplets_can_be_chosen_and_the_model_can_be_cloned(template):
    model = MudslideModel(template, molecule(), multiplicity=3).clone()
    computed = model.update(model.start)
    np.testing.assert_allclose(computed.hamiltonian, np.diag([0.12, 0.135]), atol=1e-12)
    gap = 0.015 * computed.derivative_coupling(0, 1)
    np.testing.assert_allclose(computed.force_matrix[0, 1], -gap, atol=1e-12)
