"""Figures, drawn without a screen and without matplotlib's global state."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ase_excited.core.arrays import Array
from ase_excited.io.atomic import atomic_path


@contextmanager
def figure(path: Path, rows: int = 1, columns: int = 1) -> Iterator[Array]:
    """Yield a flat array of axes, and save them to `path` when the block ends."""
    from matplotlib.figure import Figure

    drawing = Figure(figsize=(4.6 * columns, 3.5 * rows), layout="constrained")
    yield drawing.subplots(rows, columns, squeeze=False).ravel()
    with atomic_path(path) as scratch:
        drawing.savefig(scratch, dpi=130)
