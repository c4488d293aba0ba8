"""State signs. Each state has an arbitrary sign p_i, and a coupling changes as p_i p_j C_ij."""

from functools import cache
from itertools import product

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.properties import Properties

MAX_ENUMERATED_STATES = 10


@cache
def _patterns(n_states: int) -> tuple[Array, Array]:
    """Every pattern with p_0 = +1, (P, S), and its products p_i p_j, (S², P)."""
    patterns = np.array([(1.0, *rest) for rest in product((1.0, -1.0), repeat=n_states - 1)])
    products = patterns[:, :, None] * patterns[:, None, :]
    return patterns, np.ascontiguousarray(products.reshape(len(patterns), -1).T)


def best_signs(agreement: Array) -> Array:
    """The signs (..., S), p_0 = +1, that maximise sum_ij p_i p_j agreement_ij (..., S, S).

    With agreement_ij = C_ij · C'_ij they bring couplings C closest to C'. The search is
    exhaustive up to `MAX_ENUMERATED_STATES` states and greedy above.
    """
    n_states = agreement.shape[-1]
    if n_states > MAX_ENUMERATED_STATES:
        return _greedy_signs(agreement)
    patterns, products = _patterns(n_states)
    scores = agreement.reshape(*agreement.shape[:-2], n_states**2) @ products
    return patterns[scores.argmax(-1)]


def _greedy_signs(agreement: Array) -> Array:
    """Fix one state at a time, the most strongly tied to those already fixed first."""
    n_states = agreement.shape[-1]
    ties = (agreement + agreement.swapaxes(-1, -2)).reshape(-1, n_states, n_states)
    cases = np.arange(len(ties))
    signs = np.zeros((len(ties), n_states))
    signs[:, 0] = 1
    pull = ties[:, 0].copy()
    for _ in range(n_states - 1):
        state = np.where(signs == 0, np.abs(pull), -1).argmax(-1)
        signs[cases, state] = np.where(pull[cases, state] < 0, -1, 1)
        pull += signs[cases, state, None] * ties[cases, state]
    return signs.reshape(agreement.shape[:-1])


def with_signs(properties: Properties, signs: Array) -> Properties:
    """`properties` after multiplying each state by its entry of `signs`, (..., S).

    In overlaps only the present geometry's states, the columns, change.
    """
    pair = signs[..., :, None] * signs[..., None, :]
    state = properties.states.sublevel_states
    factors = {
        "nacs": pair[..., None, None],
        "scaled_nacs": pair[..., None, None],
        "dipoles": pair[..., None],
        "socs": pair[..., state[:, None], state],
        "overlaps": signs[..., None, :],
    }
    arrays = properties.arrays()
    signed = {name: arrays[name] * factors[name] for name in factors.keys() & arrays.keys()}
    return Properties(properties.states, **arrays | signed)
