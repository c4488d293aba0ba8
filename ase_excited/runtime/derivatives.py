"""Derivatives of dipoles and SOCs, by central differences on any provider."""

from dataclasses import replace

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.properties import Properties
from ase_excited.core.provider import Batch, Memory, Provider, Request, select_frames

STEP = 1e-3  # Å


def coupling_slopes(provider: Provider, batch: Batch, memory: Memory, quantity: str) -> Array:
    """d/dR of the mean "dipoles", (F, S, S, 3, N, 3), or "socs", (F, n, n, N, 3), per Å.

    `memory` is that of a call for `batch`: the slopes share its state signs.
    """
    n_frames, n_atoms, _ = batch.positions.shape
    shifts = STEP * np.eye(3 * n_atoms).reshape(-1, n_atoms, 3)
    displaced = batch.positions[:, None] + np.concatenate([shifts, -shifts])
    prediction, _ = provider.evaluate(
        replace(batch, positions=displaced.reshape(-1, n_atoms, 3)),
        Request.of(quantity),
        select_frames(memory, np.arange(n_frames).repeat(6 * n_atoms)),
    )
    values = getattr(prediction.mean, quantity)
    values = values.reshape(n_frames, 2, n_atoms, 3, *values.shape[1:])
    return np.moveaxis(values[:, 0] - values[:, 1], (1, 2), (-2, -1)) / (2 * STEP)


def mixed_gradients(provider: Provider, batch: Batch, memory: Memory, mean: Properties) -> Array:
    """+dE/dR of the spin-mixed energies, (F, n, N, 3), in eV/Å.

    `mean`, with SOCs and all gradients, and `memory` are from one call for `batch`. The slope
    of the SOCs is included, so these are the slopes of `mean.mixed_energies`.
    """
    assert mean.gradients is not None
    _, mixing = np.linalg.eigh(mean.hamiltonian)
    own = mean.gradients[:, mean.states.sublevel_states]
    slopes = coupling_slopes(provider, batch, memory, "socs")
    coupled = np.einsum("fpa,fpqnx,fqa->fanx", mixing.conj(), slopes, mixing, optimize=True)
    return np.einsum("fpa,fpnx->fanx", np.abs(mixing) ** 2, own) + coupled.real
