"""From a torch module to the ONNX graphs of a model file: one per output, without weights."""

import logging
import warnings
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import onnx
import torch
from torch import Tensor, nn


class Exported(NamedTuple):
    """The `graphs` by name and, for each, the names of the `weights` that it refers to."""

    graphs: dict[str, bytes]
    weights: dict[str, list[str]]


def trace(
    module: nn.Module, inputs: dict[str, Tensor], outputs: Sequence[str], shapes: Any
) -> onnx.ModelProto:
    exporter_log = logging.getLogger("torch.onnx")
    level = exporter_log.level
    exporter_log.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                module.eval(),
                tuple(inputs.values()),
                input_names=list(inputs),
                output_names=list(outputs),
                dynamic_shapes=shapes,
                verbose=False,
            )
    finally:
        exporter_log.setLevel(level)
    assert program is not None
    whole = program.model_proto
    for node in whole.graph.node:
        # The exporter notes source lines here, with the paths of this computer.
        del node.metadata_props[:]
    return whole


def split(whole: onnx.ModelProto, extras: Sequence[str], weights: Collection[str]) -> Exported:
    """A graph for each of the outputs `extras`, so that it runs only on request.

    The graph "potential" computes the other outputs, and whatever of that the extras reuse.
    """
    extractor = onnx.utils.Extractor(whole)
    inputs = [value.name for value in whole.graph.input]
    first = [value.name for value in whole.graph.output if value.name not in extras]
    shared = [
        name for node in extractor.extract_model(inputs, first).graph.node for name in node.output
    ]
    graphs = {name: extractor.extract_model([*inputs, *shared], [name]) for name in extras}
    needed = {name for graph in graphs.values() for name in _drop_unused_inputs(graph)}
    handed_on = [name for name in shared if name in needed | {"potential"}]
    graphs["potential"] = extractor.extract_model(inputs, handed_on)
    _drop_unused_inputs(graphs["potential"])
    referred = {name: _refer_to_weights(model.graph, weights) for name, model in graphs.items()}
    return Exported({name: model.SerializeToString() for name, model in graphs.items()}, referred)


def _refer_to_weights(graph: onnx.GraphProto, weights: Collection[str]) -> list[str]:
    """Leave the weights out, for the model file holds them once. Returns their names."""
    for value in [value for value in graph.input if value.name in weights]:
        shape = [axis.dim_value for axis in value.type.tensor_type.shape.dim]
        graph.initializer.add(
            name=value.name, dims=shape, data_type=onnx.TensorProto.FLOAT, raw_data=b""
        )
        graph.input.remove(value)
    tensors = [tensor for tensor in graph.initializer if tensor.name in weights]
    for tensor in tensors:
        onnx.external_data_helper.set_external_data(tensor, location="weights")
        tensor.ClearField("raw_data")
    return [tensor.name for tensor in tensors]


def _drop_unused_inputs(model: onnx.ModelProto) -> list[str]:
    """Returns the names of the inputs that stay."""
    used = {name for node in model.graph.node for name in node.input}
    kept = [value for value in model.graph.input if value.name in used]
    del model.graph.input[:]
    model.graph.input.extend(kept)
    return [value.name for value in kept]
