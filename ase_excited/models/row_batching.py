"""Running a traced backward pass for many cotangents at once.

`torch.vmap` does this too, but it fixes the numbers of atoms, edges and rows while it traces.
"""

import operator
import sys
from typing import Any

import torch
from torch import Tensor, fx

from ase_excited.core.errors import TrainingError

aten = torch.ops.aten
# These broadcast, so a leading axis needs no care.
_POINTWISE = (aten.add, aten.sub, aten.mul, aten.div, aten.neg, aten.where, aten.clone, aten.alias)
# These name axes in their second argument.
_ALONG_AXES = (
    *(aten.sum, aten.squeeze, aten.unsqueeze, aten.slice, aten.select),
    *(aten.index_select, aten.split_with_sizes),
)


class RowBatching(fx.Interpreter):
    """Gives the graph's last input, and everything that depends on it, a leading axis of rows."""

    def __init__(self, traced: fx.GraphModule) -> None:
        super().__init__(traced)
        self.batched = {traced.graph.find_nodes(op="placeholder")[-1]}
        for node in traced.graph.nodes:
            if self.batched.intersection(node.all_input_nodes):
                self.batched.add(node)

    def run_node(self, node: fx.Node) -> Any:
        if node.op != "call_function" or node not in self.batched:
            return super().run_node(node)
        arguments, options = self.fetch_args_kwargs_from_env(node)
        operation: Any = node.target
        kind = getattr(operation, "overloadpacket", operation)
        padded: Any = (*arguments, None)
        first, second = padded[:2]
        if kind is operator.getitem or kind in _POINTWISE:
            return operation(*arguments, **options)
        if kind is aten.sym_size or kind in _ALONG_AXES:
            return operation(first, _shifted(second), *arguments[2:], **options)
        if kind is aten.view:
            return first.reshape(first.shape[0], *second)
        if kind is aten.expand:
            return first.expand(first.shape[0], *second)
        if kind is aten.permute:
            return first.permute(0, *_shifted(second))
        if kind is aten.mm:
            return first @ second
        if kind is aten.new_zeros:
            return first.new_zeros(second)[None]
        if kind is aten.slice_scatter and arguments[3:] == (0, sys.maxsize):
            return second
        if kind is aten.cat:
            n_rows, *shape = max(first, key=Tensor.dim).shape
            parts = [part.expand(n_rows, *[-1] * len(shape)) for part in first]
            return torch.cat(parts, _shifted(second or 0))
        if kind is aten.index and len(second) == 1:
            return first.index_select(1, second[0])
        if kind is aten.index_put and len(second) == 1:
            # A backward pass scatters into zeros only, as the slope of a gather.
            return _scatter_rows(arguments[2], second[0], first.shape[1 - arguments[2].dim()])
        raise TrainingError(f"The network uses {operation}, which cannot be exported.")


def _shifted(axes: Any) -> Any:
    return axes + (axes >= 0) if isinstance(axes, int) else [_shifted(axis) for axis in axes]


def _scatter_rows(values: Tensor, index: Tensor, size: int) -> Tensor:
    """Sum (R, E, ...) into (R, size, ...), as one scatter along the first axis."""
    n_rows, _, *rest = values.shape
    places = (index + size * torch.arange(n_rows)[:, None]).flatten()
    sums = values.new_zeros(n_rows * size, *rest).index_put((places,), values.flatten(0, 1), True)
    return sums.reshape(n_rows, size, *rest)
