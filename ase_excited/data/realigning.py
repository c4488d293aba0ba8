"""Labels that stand one row away from their geometries, as in SchNarc's tutorial database."""

import warnings
from dataclasses import replace

import numpy as np

from ase_excited.core.dataset import Dataset
from ase_excited.core.errors import InputError
from ase_excited.data.report import DataWarning
from ase_excited.data.screening import imbalance, row_shift


def realigned(dataset: Dataset) -> Dataset:
    """`dataset` fit to train or test on: if its import found labels in the wrong rows, mended."""
    provenance = dict(dataset.provenance)
    paths = " and ".join(provenance.pop("misaligned", []))
    if not paths:
        return dataset
    gradients = dataset.labels.gradients
    alone = len(provenance["sources"]) == 1
    if gradients is None or not (shift := alone and row_shift(dataset.positions, gradients)):
        raise InputError(
            f"The labels from {paths} are in the wrong rows. Import that file alone first, with "
            "the --roll-geometries that its report names."
        )
    positions = np.roll(dataset.positions, shift, axis=0)
    torques = np.fmax.reduce(imbalance(positions, gradients)[1], 1)
    kept = torques <= 20 * np.nanmedian(torques) + 1e-4
    note = (
        f"The labels of {paths} were moved to the geometries that they belong to, which leaves "
        f"{kept.sum()} of {len(kept)} frames."
    )
    warnings.warn(note, DataWarning, stacklevel=2)
    provenance |= {"doubts": [], "notes": [*provenance["notes"], note]}
    return replace(dataset, positions=positions, provenance=provenance).select(kept)
