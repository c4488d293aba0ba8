"""The members' results, (F, M, ...), reduced to the committee's mean and spread."""

from functools import lru_cache

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.elements import independent_elements
from ase_excited.core.signs import best_signs
from ase_excited.core.spin import sum_over_sublevels
from ase_excited.core.states import States

COUPLINGS = ("scaled_nacs", "dipoles", "socs", "overlaps")


def of_member(values: Array, member: Array | None) -> Array:
    """The values, (F, ...), of each frame's `member`; None is member 0."""
    return values[:, 0] if member is None else values[np.arange(len(values)), member]


def aligned(states: States, quantity: str, values: Array, lead: Array | None) -> Array:
    """Each member's couplings with the state signs that bring them closest to the lead's.

    Each quantity is aligned by itself, so that its mean does not depend on what else was asked.
    """
    flat = values.reshape(*values.shape[:4], -1)
    agreement = np.vecdot(flat, of_member(flat, lead)[:, None]).real
    if quantity == "socs":
        signs = best_signs(sum_over_sublevels(states, agreement))[..., states.sublevel_states]
    else:
        signs = best_signs(agreement)
    return (flat * (signs[..., :, None] * signs[..., None, :])[..., None]).reshape(values.shape)


def mean_and_std(values: Array) -> tuple[Array, Array]:
    """Over the member axis; the variance divides by M - 1."""
    n_members = values.shape[1]
    mean = np.add.reduce(values, 1) / n_members
    deviations = values - mean[:, None]
    if values.dtype.kind == "c":
        deviations = np.abs(deviations)
    deviations *= deviations
    return mean, np.sqrt(np.add.reduce(deviations, 1) / (n_members - 1))


def mean_spread(states: States, quantity: str, std: Array) -> Array:
    """One number per frame: `std` averaged over states or pairs, and components."""
    flat = std.reshape(len(std), -1)
    return np.vecdot(flat, _weights(states, quantity, flat.shape[1]))


@lru_cache(maxsize=256)
def _weights(states: States, quantity: str, size: int) -> Array:
    # Gradients come as however many rows were asked for, and all of them count.
    mask = np.ones(1) if quantity == "gradients" else independent_elements(states, quantity)
    weights = mask.ravel().repeat(size // mask.size)
    return weights / max(weights.sum(), 1)
