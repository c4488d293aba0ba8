"""Direct and inverse photoemission spectra from one-electron levels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from ase import Atoms

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.runtime.committee import Committee
from ase_excited.runtime.levels import LevelCommittee
from ase_excited.runtime.predict import listed_frames
from ase_excited.spectra.lines import CHUNK_ELEMENTS, grid_around, pseudo_voigt, require_width

FWHM = 0.4  # eV
LORENTZIAN = 0.3
WINGS = 12.5  # line widths, within which a default line has 99.2% of its area


@dataclass(eq=False)
class Photoemission:
    """Levels per eV and molecule, at E binding energies.

    energies        (E,)  eV, minus the level: positive for every bound level
    intensity       (E,)  from the committee's mean levels
    model_error     (E,)  the standard deviation of the members' spectra; None for one member
    sampling_error  (E,)  the standard error from the finite number of geometries; None for one
    lines                 per level, its mean binding energy
    untrusted             how many of the `n_samples` geometries are; all of them count
    """

    energies: Array
    intensity: Array
    model_error: Array | None
    sampling_error: Array | None
    lines: dict[str, float]
    n_samples: int
    untrusted: int


def photoemission(
    model: Committee,
    samples: Atoms | Sequence[Atoms],
    inverse: bool = False,
    fwhm: float = FWHM,
    lorentzian: float = LORENTZIAN,
) -> Photoemission:
    """A pseudo-Voigt line of unit area per occupied level or, if `inverse`, per empty one."""
    require_width(fwhm)
    if not 0 <= lorentzian <= 1:
        raise InputError(f"The Lorentzian share is {lorentzian}: give one from 0 to 1.")
    if not isinstance(model, LevelCommittee):
        raise InputError("Photoemission needs a model of one-electron levels, such as water.")
    prediction = model.predict(listed_frames(samples))
    chosen = (model.states.occupations == 0) == inverse
    chosen &= np.isfinite(prediction.mean.levels).any(0)
    if not chosen.any():
        raise InputError("The model has no empty levels, and so no inverse spectrum.")
    binding = -prediction.mean.levels[:, chosen]
    known = binding[np.isfinite(binding)]
    grid = grid_around(known, fwhm, WINGS, positive=known.min() > 0 and not inverse)
    intensity, variance = _broadened(grid, binding, fwhm, lorentzian)
    model_error = sampling_error = None
    if prediction.stacked is not None:
        members = (-member.energies[:, chosen] for member in prediction.members)
        spectra = [_broadened(grid, own, fwhm, lorentzian)[0] for own in members]
        model_error = np.std(spectra, 0, ddof=1)
    if len(binding) > 1:
        sampling_error = np.sqrt(variance / (len(binding) - 1))
    labels = np.array(model.states.labels)[chosen].tolist()
    lines = dict(zip(labels, np.nanmean(binding, 0).tolist(), strict=True))
    counts = len(binding), len(prediction.doubts)
    return Photoemission(grid, intensity, model_error, sampling_error, lines, *counts)


def _broadened(grid: Array, binding: Array, fwhm: float, lorentzian: float) -> tuple[Array, Array]:
    """The mean and the variance, (E,), of the spectra of the frames in `binding`, (F, n)."""
    sums, squares = np.zeros((2, len(grid)))
    binding = np.nan_to_num(binding, nan=np.inf)
    for part in np.array_split(binding, binding.size * len(grid) // CHUNK_ELEMENTS + 1):
        spectra = pseudo_voigt(grid - part[..., None], fwhm, lorentzian).sum(1)
        sums += spectra.sum(0)
        squares += (spectra**2).sum(0)
    mean = sums / len(binding)
    return mean, (squares / len(binding) - mean**2).clip(0)
