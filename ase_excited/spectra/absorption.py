"""The nuclear-ensemble absorption spectrum."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from ase import Atoms, units

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.core.provider import Provider
from ase_excited.core.states import States
from ase_excited.runtime.predict import predict
from ase_excited.sampling.excitation import lowest_state, transitions
from ase_excited.spectra.lines import CHUNK_ELEMENTS, gaussian, grid_around, require_width

LINE_AREA = 2 * np.pi**2 * units.alpha * units.Bohr**2 * units.Hartree  # Å² eV for f = 1
MOLAR = units.mol * 1e-19 / np.log(10)  # L / (mol cm) per Å²
FWHM = 0.1  # eV


@dataclass(eq=False)
class Absorption:
    """Cross sections in Å² at E photon energies.

    energies        (E,)    eV
    per_state       (E, S)  from the committee's mean; their sum is `cross_section`
    sampling_error  (E,)    the standard error from the finite number of geometries
    model_error     (E,)    the standard deviation of the members' spectra; None for one member
    untrusted               how many of the `n_samples` geometries are; all of them count
    """

    states: States
    energies: Array
    per_state: Array
    sampling_error: Array
    model_error: Array | None
    n_samples: int
    untrusted: int

    @property
    def cross_section(self) -> Array:
        return self.per_state.sum(1)

    def bright_states(self) -> dict[str, Array]:
        """The columns of `per_state` that are not zero, by label."""
        columns = zip(self.states.labels, self.per_state.T, strict=True)
        return {label: values for label, values in columns if values.any()}


def absorption(provider: Provider, samples: Sequence[Atoms], fwhm: float = FWHM) -> Absorption:
    """The spectrum of spin-free transitions from the lowest state, as Gaussians of `fwhm` eV."""
    require_width(fwhm)
    prediction = predict(provider, list(samples), ["dipoles"])
    ground = lowest_state(prediction.mean.energies)
    gaps, strengths = transitions(prediction.mean, ground)
    if not strengths.any():
        raise InputError(f"No state of this model can be reached from {provider.states[ground]}.")
    grid = grid_around(gaps[strengths > 0], fwhm, 3)
    per_state, variance = _broadened(grid, gaps, strengths, fwhm)
    model_error = None
    if prediction.stacked is not None:
        members = [_broadened(grid, *transitions(m, ground), fwhm)[0] for m in prediction.members]
        model_error = np.sum(members, 2).std(0, ddof=1)
    sampling_error = np.sqrt(variance / max(len(gaps) - 1, 1))
    counts = (len(gaps), len(prediction.doubts))
    return Absorption(provider.states, grid, per_state, sampling_error, model_error, *counts)


def _broadened(grid: Array, gaps: Array, strengths: Array, fwhm: float) -> tuple[Array, Array]:
    """The mean cross section of each state, (E, S), and the variance of their sum over frames."""
    areas = LINE_AREA * gaps * strengths
    sums, squares = np.zeros((len(grid), gaps.shape[1])), np.zeros(len(grid))
    size = max(1, CHUNK_ELEMENTS // sums.size)
    for start in range(0, len(gaps), size):
        frames = slice(start, start + size)
        shapes = gaussian(grid[:, None] - gaps[frames, None], fwhm)
        lines = areas[frames, None] * shapes / grid[:, None]
        sums += lines.sum(0)
        squares += (lines.sum(2) ** 2).sum(0)
    means = sums / len(gaps)
    return means, (squares / len(gaps) - means.sum(1) ** 2).clip(0)
