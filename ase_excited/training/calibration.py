"""Turning a committee's spread into error bars and thresholds, on validation data."""

from typing import NamedTuple

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.dataset import Dataset
from ase_excited.runtime.committee import Committee
from ase_excited.runtime.statistics import COUPLINGS
from ase_excited.training.comparison import compare

COVERAGE = 0.95
# The thresholds leave this share of the validation frames trusted. Nearly all wild errors that a
# spread reveals at all lie in the rest.
TRUSTED_SHARE = 0.88


class Calibration(NamedTuple):
    """Per quantity: `Members.thresholds`, `Members.calibration` and the MAE.

    `unlearnt` names the couplings that come out as zero although their labels are not.
    """

    thresholds: dict[str, float]
    factors: dict[str, float]
    errors: dict[str, float]
    unlearnt: list[str]


def calibrate(committee: Committee, val: list[Dataset], labels: list[str]) -> Calibration:
    """Only the spread of quantities that had `labels` counts towards the verdict."""
    judged = {"gradients", *("socs" if name == "soc_norms" else name for name in labels)}
    comparison = compare(committee, val)
    thresholds = _thresholds(
        {k: v for k, v in comparison.spread.items() if k in judged and v.all()}
    )
    factors, errors, unlearnt = {}, {}, []
    for name, pairs in comparison.quantities.items():
        errors[name] = float(np.nanmean(pairs.errors))
        known = np.isfinite(pairs.reference)
        found, wanted = (
            np.abs(v).sum((0, 2), where=known) for v in (pairs.predicted, pairs.reference)
        )
        lost = (
            (found < 1e-3 * wanted)
            & (wanted > 0.05 * wanted.max())
            & (name in labels and name in COUPLINGS)
        )
        unlearnt += [f"{name} {row}" for row in np.unique(np.array(pairs.rows)[lost])]
        if pairs.std is not None and pairs.std.any():
            # What is zero by symmetry has only rounding for a spread.
            spread = pairs.std > 1e-4 * np.nanmean(pairs.std)
            ratios = pairs.errors[spread] / pairs.std[spread]
            factors[name] = float(np.nanquantile(ratios, COVERAGE))
    return Calibration(thresholds, factors, errors, unlearnt)


def _thresholds(spreads: dict[str, Array]) -> dict[str, float]:
    """The same quantile of each spread, so that `TRUSTED_SHARE` of the frames is under all."""
    if not spreads:
        return {}
    highest = np.max([spread.argsort().argsort() for spread in spreads.values()], 0)
    rank = int(np.quantile(highest, TRUSTED_SHARE, method="higher"))
    return {name: float(np.sort(spread)[rank]) for name, spread in spreads.items()}
