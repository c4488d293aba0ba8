"""A data set in words."""

import numpy as np
from ase.symbols import Symbols

from ase_excited.core.dataset import SPLITS, Dataset


def describe(dataset: Dataset) -> str:
    """The molecule, states, labels and splits, in a few lines."""
    charge = "not stated" if dataset.charge is None else dataset.charge
    rows = {
        "molecule": f"{Symbols(dataset.numbers).get_chemical_formula()}, charge {charge}",
        "states": str(dataset.states),
        "frames": str(len(dataset)),
        "labels": ", ".join(dataset.labels.arrays()),
    }
    if dataset.split is not None:
        counts = np.bincount(dataset.split, minlength=len(SPLITS))
        rows["split"] = ", ".join(f"{n} {name}" for name, n in zip(SPLITS, counts, strict=True))
    return "\n".join(f"{name:<10}{text}" for name, text in rows.items())
