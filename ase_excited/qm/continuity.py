"""Signs and overlaps between two nearby geometries, from their energies and couplings alone.

In the states of one geometry, the Hamiltonian at the other is E + G·ΔR to first order, where
G_ii is a gradient and G_ij a gap times a NAC. Its eigenvectors are the overlaps. Unlike an
integral over the NAC, they hold however narrow the crossing is that a step passes.
"""

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.properties import Properties
from ase_excited.core.provider import Memory
from ase_excited.core.signs import best_signs
from ase_excited.core.spin import vectors_from_socs
from ase_excited.core.states import States

SOC_WEIGHT = 100.0  # makes SOCs in eV count about as much as the other couplings
TIE_BREAKER = 1e-9  # a state that nothing couples keeps its sign


def remembered(labels: Properties, positions: Array) -> Memory:
    """What `follow` needs of F frames. "couplings" is (F, S, S, 3N + 6): G, dipoles and SOCs."""
    n_frames, n_states = labels.energies.shape
    couplings = np.zeros((n_frames, n_states, n_states, positions.shape[1] + 2, 3))
    if labels.scaled_nacs is not None:
        couplings[..., :-2, :] = labels.scaled_nacs
    if labels.gradients is not None:
        couplings[:, range(n_states), range(n_states), :-2] = labels.gradients
    if labels.dipoles is not None:
        couplings[..., -2, :] = labels.dipoles
    if labels.socs is not None:
        couplings[..., -1, :] = SOC_WEIGHT * vectors_from_socs(labels.states, labels.socs)
    return {
        "positions": positions.copy(),
        "energies": np.nan_to_num(labels.energies),
        "couplings": np.nan_to_num(couplings).reshape(*couplings.shape[:3], 3 * couplings.shape[3]),
    }


def follow(states: States, old: Memory, new: Memory) -> tuple[Array, Array]:
    """The signs (F, S) that continue the old states, and <i(old)|j(new)> with them, (F, S, S)."""
    steps = (new["positions"] - old["positions"]).reshape(len(new["positions"]), -1)
    backward = _states_at(states, new, -steps)
    backward *= np.copysign(1, backward.diagonal(0, 1, 2))[:, None]
    carried = np.einsum("fai,fabk,fbj->fijk", backward, new["couplings"], backward)
    ties = best_signs(np.vecdot(carried, old["couplings"]) + TIE_BREAKER)
    overlaps = ties[..., None] * backward.mT
    # The same from the other end makes the error of second order.
    forward = _states_at(states, old, steps)
    overlaps += forward * np.copysign(1, np.vecdot(forward, overlaps, axis=1))[:, None]
    left, _, right = np.linalg.svd(overlaps)
    overlaps = left @ right
    signs = np.copysign(1, overlaps.diagonal(0, 1, 2))
    return signs, overlaps * signs[:, None]


def _states_at(states: States, frames: Memory, steps: Array) -> Array:
    """The states `steps` (F, 3N) away, as columns in the basis of those here, (F, S, S)."""
    matrices = np.vecdot(frames["couplings"][..., :-6], steps[:, None, None])
    heights = frames["energies"] - frames["energies"][:, :1]
    matrices += heights[..., None] * np.eye(len(states))
    columns = np.zeros_like(matrices)
    for block in states.blocks.values():
        columns[:, block, block] = np.linalg.eigh(matrices[:, block, block])[1]
    return columns
