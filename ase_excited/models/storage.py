"""A network as JSON values and plain arrays, and back."""

from typing import Any

import numpy as np
import torch

from ase_excited.core.arrays import Array
from ase_excited.core.states import States
from ase_excited.models.network import Architecture, Network
from ase_excited.models.symmetry import Element


def describe_network(network: Network) -> dict[str, Any]:
    architecture = network.architecture
    return {
        "numbers": architecture.numbers.tolist(),
        "basis": architecture.basis.counts,
        "members": network.n_members,
        "generators": [[g._asdict() for g in member] for member in architecture.generators],
        "widths": architecture.widths,
        "heads": architecture.heads,
    }


def network_weights(network: Network) -> dict[str, Array]:
    return {name: value.numpy() for name, value in network.state_dict().items()}


def restore_network(
    description: dict[str, Any], bonds: Array, weights: dict[str, Array]
) -> Network:
    generators = tuple(
        tuple(Element(tuple(g["order"]), g["parity"], tuple(g["signs"])) for g in member)
        for member in description["generators"]
    )
    network = Network(
        Architecture(
            np.array(description["numbers"]),
            bonds,
            States(description["basis"]),
            generators,
            tuple(description["widths"]),
            tuple(description["heads"]),
        )
    )
    network.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
    return network
