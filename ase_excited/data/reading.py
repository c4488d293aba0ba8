"""`read_dataset`: any supported source to one checked data set."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ase.units import AUT, Bohr, Hartree, fs

from ase_excited.core.dataset import SPLITS, Dataset
from ase_excited.core.properties import Properties, scaled_from_nacs
from ase_excited.core.spin import socs_from_program
from ase_excited.core.states import States
from ase_excited.data.merging import merge

Source = str | Path | Dataset


def read_dataset(
    source: Source | Sequence[Source],
    length_unit: str | None = None,
    energy_unit: str | None = None,
    **options: Any,
) -> Dataset:
    """Read one source, or merge several."""
    sources = [source] if isinstance(source, str | Path | Dataset) else list(source)
    parts = [one if isinstance(one, Dataset) else _read_npz(Path(one)) for one in sources]
    return parts[0] if len(parts) == 1 else merge(parts)


def _read_npz(path: Path) -> Dataset:
    with np.load(path) as file:
        stored = dict(file)

    def scaled(name: str, factor: float) -> Any:
        return stored[name] * factor if name in stored else None

    states = States(stored["states"].tolist())
    labels = Properties(states, scaled("energy", Hartree), scaled("gradient", Hartree / Bohr))
    labels.dipoles = scaled("dipole", Bohr)
    if "nac" in stored:
        labels.nacs = stored["nac"] / Bohr
        labels.scaled_nacs = scaled_from_nacs(labels.nacs, labels.energies)
    norms = scaled("soc_norm", Hartree)
    if "soc" in stored:
        labels.socs = socs_from_program(states, stored["soc"] * Hartree, "openmolcas")
    elif norms is not None:
        triplets = states.same_spin & (states.multiplicities > 1) & ~np.eye(len(states), dtype=bool)
        norms[(norms == 0) & triplets] = np.nan
    split = np.zeros(len(stored["R"]), int)
    for index, name in enumerate(SPLITS):
        split[stored[name]] = index
    return Dataset(
        stored["Z"],
        stored["R"] * Bohr,
        labels,
        int(stored["charge"]),
        norms,
        split,
        stored.get("group"),
        {"sources": [{"path": str(path)}]},
        time=scaled("time", AUT / fs),
        velocities=scaled("velocity", Bohr / AUT),
        active=stored.get("active"),
    )
