"""Turning a committee's spread into error bars and thresholds, on validation data."""

from typing import NamedTuple

import numpy as np

from ase_excited.core.dataset import Dataset
from ase_excited.runtime.committee import Committee
from ase_excited.training.comparison import compare

COVERAGE = 0.95
# A geometry is untrusted at this many times the spread that this share of validation frames has.
THRESHOLD_FACTOR, THRESHOLD_QUANTILE = 2.0, 0.95


class Calibration(NamedTuple):
    """Per quantity: `Hamiltonian.thresholds`, `Hamiltonian.calibration`, and the MAE."""

    thresholds: dict[str, float]
    factors: dict[str, float]
    errors: dict[str, float]


def calibrate(committee: Committee, val: list[Dataset], labels: list[str]) -> Calibration:
    """Only the spread of quantities that had `labels` counts towards the verdict."""
    judged = {"gradients", *("socs" if name == "soc_norms" else name for name in labels)}
    comparison = compare(committee, val)
    thresholds = {
        name: THRESHOLD_FACTOR * float(np.quantile(spread, THRESHOLD_QUANTILE))
        for name, spread in comparison.spread.items()
        if name in judged and np.quantile(spread, THRESHOLD_QUANTILE) > 0
    }
    factors, errors = {}, {}
    for name, pairs in comparison.quantities.items():
        errors[name] = float(np.nanmean(pairs.errors))
        if pairs.std is not None and (pairs.std > 0).any():
            ratios = pairs.errors[pairs.std > 0] / pairs.std[pairs.std > 0]
            factors[name] = float(np.nanquantile(ratios, COVERAGE))
    return Calibration(thresholds, factors, errors)
