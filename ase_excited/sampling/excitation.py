"""Vertical excitations from the lowest state, and the choice of initial states by light."""

from collections.abc import Sequence

import numpy as np
from ase import Atoms, units

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.core.properties import Properties
from ase_excited.core.provider import Provider, require_served
from ase_excited.runtime.predict import predict


def lowest_state(energies: Array) -> int:
    """The state that is lowest on average over all leading axes of `energies`."""
    return int(energies.reshape(-1, energies.shape[-1]).mean(0).argmin())


def transitions(properties: Properties, ground: int) -> tuple[Array, Array]:
    """Excitation energies in eV and oscillator strengths from `ground`, each (..., S)."""
    assert properties.dipoles is not None
    gaps = properties.energies - properties.energies[..., ground, None]
    squares = (properties.dipoles[..., ground, :, :] ** 2).sum(-1)
    return gaps, 2 / 3 * gaps.clip(0) / units.Hartree * squares / units.Bohr**2


def require_window(provider: Provider, window: Sequence[float]) -> None:
    require_served(["dipoles"], provider.quantities)
    if len(window) != 2 or not 0 <= window[0] < window[1]:
        raise InputError(f"The window is {list(window)}: give a lower and an upper energy in eV.")


def excite(
    provider: Provider, samples: Sequence[Atoms], window: Sequence[float], seed: int = 0
) -> list[Atoms]:
    """The samples that absorb within `window` (eV), each with its state in `info["state"]`.

    Each state of each sample is kept with a chance proportional to f / ΔE², 1 for the brightest.
    A sample can thus be returned for several states, or for none.
    """
    require_window(provider, window)
    mean = predict(provider, samples, ["dipoles"]).mean
    gaps, strengths = transitions(mean, lowest_state(mean.energies))
    inside = (gaps >= window[0]) & (gaps <= window[1]) & (strengths > 0)
    if not inside.any():
        bright = gaps[strengths > 0]
        where = (
            f"they absorb from {bright.min():.2f} to {bright.max():.2f} eV"
            if bright.size
            else "every state is dark"
        )
        raise InputError(f"No sample absorbs from {window[0]} to {window[1]} eV: {where}.")
    chances = np.divide(strengths, gaps**2, out=np.zeros_like(gaps), where=inside)
    # Another stream than the one that drew the samples from the same seed.
    draws = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(0,))).random(gaps.shape)
    excited = []
    for frame, state in np.argwhere(draws * chances.max() < chances).tolist():
        excited.append(samples[frame].copy())
        excited[-1].info["state"] = provider.states[state]
    return excited
