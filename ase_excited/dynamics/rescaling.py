"""Velocities after a hop, which keep the total energy."""

import numpy as np

from ase_excited.core.arrays import Array


def dot(first: Array, second: Array) -> Array:
    """The product of two (F, N, 3) arrays over atoms and axes, (F,)."""
    return np.vecdot(first.reshape(len(first), -1), second.reshape(len(second), -1))


def kinetic_energies(masses: Array, velocities: Array) -> Array:
    """(F,), for `masses` (N, 1) and `velocities` (F, N, 3)."""
    return dot(velocities, masses * velocities) / 2


def rescaled(
    masses: Array, velocities: Array, direction: Array, cost: Array, reverse: bool
) -> tuple[Array, Array]:
    """Pay `cost`, (F,) in eV, by the least change of the momenta along `direction`, (F, N, 3).

    Returns the velocities and which hops could be paid for. The others keep their velocities or,
    with `reverse`, turn round along `direction`. Where that vanishes, the momenta stand in.
    """
    direction = np.where(direction.any((1, 2), keepdims=True), direction, masses * velocities)
    kick = direction / masses
    inertia, speed = np.maximum(dot(direction, kick), 1e-300), dot(direction, velocities)
    room = speed**2 - 2 * inertia * cost
    paid = (room >= 0) & direction.any((1, 2))
    new_speed = np.copysign(np.sqrt(np.abs(room)), speed)
    new_speed = np.where(paid, new_speed, -speed if reverse else speed)
    return velocities + ((new_speed - speed) / inertia)[:, None, None] * kick, paid
