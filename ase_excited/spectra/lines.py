"""What all spectra share: the width of their lines, and the grid that holds them."""

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError

MAX_POINTS = 20_000
CHUNK_ELEMENTS = 2**21


def require_width(fwhm: float) -> None:
    if not 1e-3 <= fwhm <= 10:
        raise InputError(f"The line width is {fwhm} eV: give one from 0.001 to 10.")


def grid_around(lines: Array, fwhm: float, wings: float, positive: bool = True) -> Array:
    """Round energies, ten to a line width, that cover all `lines` and `wings` widths beyond."""
    low, high = lines.min() - wings * fwhm, lines.max() + wings * fwhm
    spacing = max(fwhm / 10, (high - low) / MAX_POINTS)
    first = max(1 if positive else -np.inf, np.floor(low / spacing))
    return spacing * np.arange(first, np.ceil(high / spacing) + 1)


def gaussian(offsets: Array, fwhm: float) -> Array:
    """Of unit area, in 1/eV."""
    width = fwhm / np.sqrt(8 * np.log(2))
    # The cap keeps the far wings out of the slow range of denormal numbers.
    return np.exp(-np.minimum((offsets / width) ** 2, 200) / 2) / (width * np.sqrt(2 * np.pi))


def pseudo_voigt(offsets: Array, fwhm: float, lorentzian: float) -> Array:
    """Of unit area: that share of a Lorentzian, and the rest a Gaussian of the same width."""
    wide = fwhm / (2 * np.pi) / (offsets**2 + fwhm**2 / 4)
    return lorentzian * wide + (1 - lorentzian) * gaussian(offsets, fwhm)
