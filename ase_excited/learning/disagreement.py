"""The search for the geometries at which a committee's members disagree most."""

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.geometry import pair_distances
from ase_excited.core.prediction import Prediction
from ase_excited.core.provider import Batch, Request
from ase_excited.runtime.committee import Committee

FIRST_STEP = 0.05  # Å, for all atoms together; it halves whenever a step is refused
STEPS = 12


def energy_variance(prediction: Prediction) -> tuple[Array, Array]:
    """The variance between members, averaged over states, (F,) in eV², and its slope, (F, N, 3)."""
    members, mean = prediction.stacked, prediction.mean
    assert members is not None and members.gradients is not None
    deviations = members.energies - mean.energies[:, None]
    _, n_members, n_states = deviations.shape
    weights = deviations / ((n_members - 1) * n_states)
    slope = 2 * np.einsum("fms,fmsax->fax", weights, members.gradients)
    return (weights * deviations).sum((1, 2)), slope


def climb(
    model: Committee, numbers: Array, positions: Array, ceiling: float, closest: float
) -> Array:
    """Move each of `positions`, (F, N, 3), up the energy variance.

    The lowest state stays under `ceiling`, in eV, and all atoms `closest` Å apart.
    """

    def survey(where: Array) -> tuple[Array, Array, Array]:
        prediction, _ = model.evaluate(Batch(numbers, where), Request.of("gradients"))
        allowed = prediction.mean.energies.min(1) < ceiling
        return *energy_variance(prediction), allowed & (pair_distances(where).min(1) > closest)

    positions, lengths = positions.copy(), np.full(len(positions), FIRST_STEP)
    variance, slope, _ = survey(positions)
    for _ in range(STEPS):
        sizes = np.linalg.norm(slope, axis=(1, 2)).clip(1e-30)
        trial = positions + slope * (lengths / sizes)[:, None, None]
        new_variance, new_slope, allowed = survey(trial)
        up = allowed & (new_variance > variance)
        positions[up], variance[up], slope[up] = trial[up], new_variance[up], new_slope[up]
        lengths[~up] /= 2
    return positions
