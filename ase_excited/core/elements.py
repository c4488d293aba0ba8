"""Which elements of a quantity count when its errors or spreads are averaged."""

from functools import cache

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.spin import socs_from_vectors
from ase_excited.core.states import States


@cache
def independent_elements(states: States, quantity: str) -> Array:
    """A mask over the state axes, (S,), (S, S) or (n, n), without copies and zeros by spin."""
    if quantity in ("energies", "gradients"):
        return np.ones(len(states), bool)
    if quantity == "socs":
        upper = np.triu(np.ones((len(states),) * 2), 1)
        vectors = (upper - upper.T)[..., None] * np.ones(3)
        return np.triu(socs_from_vectors(states, vectors) != 0)
    return np.triu(states.same_spin, 0 if quantity == "dipoles" else 1)
