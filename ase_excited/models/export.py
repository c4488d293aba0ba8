"""Tracing a network into the ONNX graphs that serve it."""

import logging
import warnings
from collections.abc import Collection

import onnx
import torch
from torch import Tensor, nn

from ase_excited.models.descriptors import Geometry
from ase_excited.models.network import Network


class Served(nn.Module):
    """Everything that serving can ask of a network, and the values that its graphs share."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        slopes = [f"slopes{layer}" for layer in range(len(network.architecture.widths))]
        self.shared = ["potential", "hidden", *Geometry._fields[1:], *slopes]
        self.extras = ["pullback", *network.heads]

    def forward(self, positions: Tensor, cotangents: Tensor) -> tuple[Tensor, ...]:
        trunk = self.network(positions)
        return (
            *(trunk.potential, trunk.hidden, *trunk.geometry[1:], *trunk.slopes),
            self.network.pullback(trunk, cotangents),
            *(self.network.head(name, trunk) for name in self.network.heads),
        )

    def example(self, positions: Tensor, n_rows: int) -> dict[str, Tensor]:
        """Inputs by name, with seeded random cotangents."""
        size = len(self.network.architecture.basis)
        shape = (self.network.n_members, len(positions), n_rows, size**2)
        cotangents = torch.randn(shape, generator=torch.Generator().manual_seed(0))
        return {"positions": positions, "cotangents": cotangents}


def export_graphs(
    served: Served, geometry: Tensor
) -> tuple[dict[str, bytes], dict[str, list[str]]]:
    """One graph for the potential, and one per further output, so each runs only on request.

    Also returns, per graph, the names of the weights that it refers to and does not hold.
    """
    inputs = served.example(geometry.expand(2, -1, -1).contiguous(), n_rows=3)
    free = torch.export.Dim.DYNAMIC
    exporter_log = logging.getLogger("torch.onnx")
    level = exporter_log.level
    exporter_log.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                served.eval(),
                tuple(inputs.values()),
                input_names=list(inputs),
                output_names=served.shared + served.extras,
                dynamic_shapes=({0: free}, {1: free, 2: free}),
                verbose=False,
            )
    finally:
        exporter_log.setLevel(level)
    assert program is not None
    whole = program.model_proto
    for node in whole.graph.node:
        # The exporter notes source lines here, with the paths of this computer.
        del node.metadata_props[:]
    extractor = onnx.utils.Extractor(whole)
    graphs = {
        name: extractor.extract_model([*inputs, *served.shared], [name]) for name in served.extras
    }
    needed = {name for graph in graphs.values() for name in _drop_unused_inputs(graph)}
    shared = [name for name in served.shared if name in needed | {"potential"}]
    graphs["potential"] = extractor.extract_model(["positions"], shared)
    stored = served.state_dict().keys()
    weights = {name: _refer_to_weights(graph, stored) for name, graph in graphs.items()}
    return {name: graph.SerializeToString() for name, graph in graphs.items()}, weights


def _refer_to_weights(model: onnx.ModelProto, stored: Collection[str]) -> list[str]:
    """Leave the weights out, for the model file holds them once. Returns their names."""
    tensors = [tensor for tensor in model.graph.initializer if tensor.name in stored]
    for tensor in tensors:
        onnx.external_data_helper.set_external_data(tensor, location="weights")
        tensor.ClearField("raw_data")
    return [tensor.name for tensor in tensors]


def _drop_unused_inputs(model: onnx.ModelProto) -> list[str]:
    """Returns the names of the inputs that stay."""
    used = {name for node in model.graph.node for name in node.input}
    for value in [value for value in model.graph.input if value.name not in used]:
        model.graph.input.remove(value)
    return [value.name for value in model.graph.input]
