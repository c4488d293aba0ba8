"""A network from the JSON values and plain arrays that describe it."""

from typing import Any

import numpy as np
import torch

from ase_excited.core.arrays import Array
from ase_excited.core.states import States
from ase_excited.models.network import Architecture, Network
from ase_excited.models.serving import single_precision
from ase_excited.models.stack import Stack
from ase_excited.models.symmetry import Element


def build_network(description: dict[str, Any], arrays: dict[str, Array], seed: int = 0) -> Stack:
    """Untrained, from what `Stack.described` gives; the default backbone needs its "bonds"."""
    basis, heads = States(description["basis"]), tuple(description["heads"])
    if description["family"] != "descriptors":
        from ase_excited.models.atomistic import AtomisticNetwork, Layout

        sizes = (description[name] for name in Layout._fields[2:] if name in description)
        return AtomisticNetwork(Layout(basis, heads, *sizes), description["members"], seed)
    generators = tuple(
        tuple(Element(tuple(g["order"]), g["parity"], tuple(g["signs"])) for g in member)
        for member in description["generators"]
    )
    numbers, widths = np.array(description["numbers"]), tuple(description["widths"])
    return Network(
        Architecture(
            numbers, arrays["bonds"], basis, generators, widths, heads, description["towers"]
        ),
        seed,
    )


@single_precision()
def restore_network(
    description: dict[str, Any], arrays: dict[str, Array], weights: dict[str, Array]
) -> Stack:
    network = build_network(description, arrays)
    network.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
    return network
