"""The picture that accompanies an import: what the checks saw."""

from pathlib import Path
from typing import Any

import numpy as np

from ase_excited.core.dataset import Dataset
from ase_excited.data.close_pairs import close_pairs
from ase_excited.data.evidence import bond_ratios, predicted_changes, sample
from ase_excited.data.images import of_frames
from ase_excited.data.screening import imbalance
from ase_excited.io.figures import figure

_DOTS = {"marker": ".", "linestyle": "", "markersize": 3}


def plot_checks(path: Path, dataset: Dataset) -> None:
    panels = [_energies]
    if len(dataset.numbers) > 1:
        panels.append(_bonds)
        if dataset.labels.gradients is not None:
            panels += [_slopes, _balance]
    if dataset.labels.nacs is not None:
        panels.append(_couplings)
    columns = 2 if len(panels) == 4 else min(3, len(panels))
    with figure(path, -(-len(panels) // columns), columns) as axes:
        for panel, axis in zip(panels, axes, strict=False):
            panel(axis, dataset)
        for axis in axes[len(panels) :]:
            axis.set_axis_off()


def _frames(dataset: Dataset) -> Any:
    return sample(np.arange(len(dataset)), 3000)


def _energies(axis: Any, dataset: Dataset) -> None:
    frames, energies = _frames(dataset), dataset.labels.energies
    axis.plot(frames, energies[frames] - np.nanmin(energies), **_DOTS)
    axis.legend(dataset.states.labels[:10], fontsize="small", ncols=2, loc="upper right")
    axis.set(xlabel="frame", ylabel="energy above the lowest (eV)")


def _bonds(axis: Any, dataset: Dataset) -> None:
    frames = _frames(dataset)
    ratios = bond_ratios(
        dataset.numbers, dataset.positions[frames], of_frames(dataset.periods, frames)
    )
    axis.hist(ratios.ravel().clip(0, 2.5), np.linspace(0, 2.5, 76), histtype="stepfilled")
    axis.set(xlabel="shortest bond / sum of covalent radii", ylabel="atoms")


def _slopes(axis: Any, dataset: Dataset) -> None:
    assert dataset.labels.gradients is not None
    pairs = close_pairs(dataset.numbers, dataset.positions, dataset.periods, len(dataset.states))
    axis.plot(*predicted_changes(pairs, dataset.labels.energies, dataset.labels.gradients), **_DOTS)
    axis.axline((0, 0), slope=1, color="grey", linewidth=0.8)
    axis.set(xlabel="gradient · step between close frames (eV)", ylabel="change of energy (eV)")


def _balance(axis: Any, dataset: Dataset) -> None:
    assert dataset.labels.gradients is not None
    frames = _frames(dataset)
    shares = imbalance(dataset.positions[frames], dataset.labels.gradients[frames])
    names = ["net force"] if dataset.pbc.any() else ["net force", "net torque"]
    axis.plot(frames, np.log10(np.fmax.reduce(shares[: len(names)], 2).T + 1e-12), **_DOTS)
    axis.legend(names, fontsize="small", loc="upper right")
    axis.set(xlabel="frame", ylabel="log₁₀ of the share of the sum over atoms")


def _couplings(axis: Any, dataset: Dataset) -> None:
    labels = dataset.labels[_frames(dataset)]
    assert labels.scaled_nacs is not None
    i, j = dataset.states.pairs
    sizes = np.linalg.norm(labels.scaled_nacs[:, i, j], axis=(2, 3))
    axis.plot(labels.energies[:, j] - labels.energies[:, i], sizes, **_DOTS)
    axis.set(xlabel="gap (eV)", ylabel="|gap × NAC| (eV/Å)")
