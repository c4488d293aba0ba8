"""Electronic amplitudes over one nuclear step: propagation, hop probabilities, decoherence."""

from functools import cache

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.sampling.molecule import HBAR

# Up to here, multiplying all substeps' matrices at once beats applying them one by one.
FEW_LEVELS = 16


def finite(matrices: Array) -> Array:
    """With zeros for NaN, on which LAPACK would fail the whole batch."""
    return np.where(np.isfinite(matrices), matrices, 0)


def adjoint(matrices: Array) -> Array:
    return matrices.conj().mT


def lowdin(overlaps: Array) -> Array:
    """The orthogonal matrices nearest to `overlaps`, (F, S, S)."""
    left, _, right = np.linalg.svd(finite(overlaps))
    return left @ right


@cache
def _substep_weights(substeps: int) -> tuple[Array, Array]:
    # A substep takes the Hamiltonian at its end, as SHARC does.
    share = np.arange(1, substeps + 1)[:, None] / substeps
    return -0.5j * (1 - share) / substeps, -1j * share / substeps


def propagated(
    columns: Array, old: Array, new: Array, overlaps: Array, timestep: float, substeps: int
) -> Array:
    """R `columns`, (F, n, C), where R takes amplitudes of the old eigenstates to the new ones.

    The Hamiltonian changes linearly from one with eigenvalues `old`, (F, n), to one with `new`;
    `overlaps` are <old i|new j>, unitary. Each substep is split symmetrically into these two
    parts, whose exponentials are known, so none needs a diagonalisation and R is exactly unitary.
    """
    n_frames, size = old.shape
    old_weights, new_weights = _substep_weights(substeps)
    # Total energies would lose the digits of the gaps, and only add a common phase.
    halves = np.exp(old_weights * ((old - old[:, :1]) * (timestep / HBAR))[:, None])
    wholes = np.exp(new_weights * ((new - new[:, :1]) * (timestep / HBAR))[:, None])
    overlaps = overlaps.astype(complex, copy=False)
    back = adjoint(overlaps)
    if size > FEW_LEVELS:
        for substep in range(substeps):
            half, whole = halves[:, substep, :, None], wholes[:, substep, :, None]
            columns = half * (overlaps @ (whole * (back @ (half * columns))))
        return back @ columns
    factors = (overlaps[:, None] * wholes[:, :, None]).reshape(n_frames, -1, size) @ back
    factors = factors.reshape(n_frames, substeps, size, size)
    factors *= halves[..., :, None] * halves[..., None, :]
    while factors.shape[1] > 1:
        if factors.shape[1] % 2:
            back, factors = back @ factors[:, -1], factors[:, :-1]
        factors = factors[:, 1::2] @ factors[:, ::2]
    return back @ (factors[:, 0] @ columns)


def squared(amplitudes: Array) -> Array:
    return amplitudes.real**2 + amplitudes.imag**2


def hop_probabilities(old: Array, new: Array, of_active: Array, active: Array) -> Array:
    """The chance of each level, (F, n): the active one's loss, shared by the flux out of it.

    `of_active`, (F, n), is what the step makes of an amplitude of 1 on that level alone.
    """
    frames = np.arange(len(active))
    start = old[frames, active]
    flux = (new * (of_active * start[:, None]).conj()).real
    before = squared(start)
    loss = before - squared(new[frames, active])
    total = before * (before - flux[frames, active])
    scale = np.divide(loss, total, out=np.zeros_like(loss), where=(loss > 0) & (total > 0))
    flux[frames, active] = 0
    return np.maximum(flux * scale[:, None], 0)


def decohered(
    amplitudes: Array,
    levels: Array,
    active: Array,
    kinetic: Array,
    constant: float,
    timestep: float,
) -> Array:
    """The other levels' populations decay into `active`, at |ΔE| / ħ(1 + constant / kinetic)."""
    frames = np.arange(len(active))
    pace = kinetic / (kinetic + (constant + 1e-300)) * (-timestep / (2 * HBAR))
    damped = amplitudes * np.exp(np.abs(levels - levels[frames, active, None]) * pace[:, None])
    populations = squared(damped)
    own = np.maximum(populations[frames, active], 1e-300)
    damped[frames, active] *= np.sqrt(np.maximum(1 + (1 - populations.sum(1)) / own, 0))
    return damped
