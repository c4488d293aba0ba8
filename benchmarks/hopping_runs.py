"""What the surface-hopping benchmarks share."""

from tempfile import TemporaryDirectory

import numpy as np

from ase_excited import analyze, run_ensemble


def analyzed(model, start, **options):
    """The analysis of an ensemble that runs on one core and is not kept."""
    with TemporaryDirectory() as folder:
        return analyze(run_ensemble(model, start, folder, workers=1, **options))


def health(analysis):
    return (
        f"median drift {1000 * np.median(analysis.worst_drift):.0f} meV, "
        f"{analysis.untrusted_steps.sum() / analysis.total_steps.sum():.1%} of steps untrusted, "
        f"{len(analysis.endings['step'])} ended early"
    )
