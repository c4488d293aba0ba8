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

LINE_AREA = 2 * np.pi**2 * units.alpha * units.Bohr**2 * units.Hartree  # Å² eV for f = 1
MOLAR = units.mol * 1e-19 / np.log(10)  # L / (mol cm) per Å²
FWHM = 0.1  # eV
MAX_POINTS = 20_000
_CHUNK_ELEMENTS = 2**21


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


def require_width(fwhm: float) -> None:
    if not 1e-3 <= fwhm <= 10:
        raise InputError(f"The line width is {fwhm} eV: give one from 0.001 to 10.")


def absorption(provider: Provider, samples: Sequence[Atoms], fwhm: float = FWHM) -> Absorption:
    """The spectrum of spin-free transitions from the lowest state, as Gaussians of `fwhm` eV."""
    require_width(fwhm)
    prediction = predict(provider, list(samples), ["dipoles"])
    ground = lowest_state(prediction.mean.energies)
    gaps, strengths = transitions(prediction.mean, ground)
    if not strengths.any():
        raise InputError(f"No state of this model can be reached from {provider.states[ground]}.")
    grid = _grid(gaps[strengths > 0], fwhm)
    per_state, variance = _broadened(grid, gaps, strengths, fwhm)
    model_error = None
    if prediction.stacked is not None:
        members = [_broadened(grid, *transitions(m, ground), fwhm)[0] for m in prediction.members]
        model_error = np.sum(members, 2).std(0, ddof=1)
    sampling_error = np.sqrt(variance / max(len(gaps) - 1, 1))
    counts = (len(gaps), len(prediction.doubts))
    return Absorption(provider.states, grid, per_state, sampling_error, model_error, *counts)


def _grid(lines: Array, fwhm: float) -> Array:
    """Round energies, ten to a line width, that cover all `lines` with their wings."""
    low, high = lines.min() - 3 * fwhm, lines.max() + 3 * fwhm
    spacing = max(fwhm / 10, (high - low) / MAX_POINTS)
    return spacing * np.arange(max(1, np.floor(low / spacing)), np.ceil(high / spacing) + 1)


def _broadened(grid: Array, gaps: Array, strengths: Array, fwhm: float) -> tuple[Array, Array]:
    """The mean cross section of each state, (E, S), and the variance of their sum over frames."""
    width = fwhm / np.sqrt(8 * np.log(2))
    heights = LINE_AREA * gaps * strengths / (width * np.sqrt(2 * np.pi))
    sums, squares = np.zeros((len(grid), gaps.shape[1])), np.zeros(len(grid))
    size = max(1, _CHUNK_ELEMENTS // sums.size)
    for start in range(0, len(gaps), size):
        frames = slice(start, start + size)
        # The cap keeps the far wings out of the slow range of denormal numbers.
        distances = np.minimum(((grid[:, None] - gaps[frames, None]) / width) ** 2, 200)
        lines = heights[frames, None] * np.exp(-distances / 2) / grid[:, None]
        sums += lines.sum(0)
        squares += (lines.sum(2) ** 2).sum(0)
    means = sums / len(gaps)
    return means, (squares / len(gaps) - means.sum(1) ** 2).clip(0)
