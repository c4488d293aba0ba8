"""Matching a network's states with the labels' by their character, and not by rank alone.

Where two states are in the wrong order, rank pairs each with the other's gradient and couplings,
and the fit bends them into an avoided crossing. Paired by character, their energies cross.
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from ase_excited.core.arrays import Array
from ase_excited.core.states import States
from ase_excited.training.targets import Targets, packed_pairs

CLOSE = 1.0  # eV; states with a larger gap between their labels keep their rank


def matched(
    predicted: dict[str, Tensor], targets: Targets, weights: dict[str, float]
) -> dict[str, Tensor]:
    """`predicted`, (M, F, rows, components), with neighbours exchanged where that fits better."""
    states = targets.states
    lower = np.flatnonzero(np.diff(states.multiplicities) == 0)
    energies = targets.labels["energies"][..., 0].cpu().numpy()
    frames, swaps = np.nonzero(np.abs(np.diff(energies)[:, lower]) < CLOSE)
    orders = np.tile(np.arange(len(states)), (*predicted["energies"].shape[:2], 1))
    gains = np.zeros((*orders.shape[:2], len(states) + 1))  # at 1 + the lower state
    for name, labels in targets.labels.items():
        values = predicted[name].detach().cpu().numpy()
        wanted = labels.flatten(2).cpu().numpy()[frames]
        known = targets.known[name][..., 0].cpu().numpy()[frames]
        first, second = packed_pairs(states, name)
        exchanged = values[:, frames[:, None], _exchanged_rows(states, name)[swaps]]
        before, after = (
            _distances(v, wanted, first != second) for v in (values[:, frames], exchanged)
        )
        gains[:, frames, lower[swaps] + 1] += weights[name] * ((before - after) * known).mean(2)
    inner = gains[..., 1:-1]
    chosen = (inner > 0) & (inner > gains[..., :-2]) & (inner >= gains[..., 2:])
    if not chosen.any():
        return predicted
    orders[..., :-1] += chosen
    orders[..., 1:] -= chosen
    return {name: _reordered(predicted[name], states, name, orders) for name in targets.labels}


def _distances(values: Array, wanted: Array, signless: Array) -> Array:
    """Per row, the root mean square difference; for `signless` rows with the better sign."""
    products = np.vecdot(values, wanted)
    squares = np.vecdot(values, values) + np.vecdot(wanted, wanted)
    squares -= 2 * np.where(signless, np.abs(products), products)
    return np.sqrt(squares.clip(0) / values.shape[-1])


def _rows(states: States, quantity: str, orders: Array) -> tuple[Array, Array]:
    """For `orders`, (..., S), the row that takes each row's place, and if its pair is turned."""
    first, second = packed_pairs(states, quantity)
    table = np.zeros((len(states),) * 2, int)
    table[first, second] = table[second, first] = np.arange(len(first))
    left, right = orders[..., first], orders[..., second]
    return table[left, right], left > right


@cache
def _exchanged_rows(states: States, quantity: str) -> Array:
    lower = np.flatnonzero(np.diff(states.multiplicities) == 0)
    identity = np.eye(len(states), dtype=int)
    return _rows(states, quantity, np.arange(len(states)) + identity[lower] - identity[lower + 1])[
        0
    ]


def _reordered(values: Tensor, states: States, quantity: str, orders: Array) -> Tensor:
    rows, turned = _rows(states, quantity, orders)
    values = values.take_along_dim(torch.as_tensor(rows[..., None], device=values.device), 2)
    # SOC vectors are antisymmetric in their pair.
    return values * values.new_tensor(1 - 2 * turned[..., None]) if quantity == "socs" else values
