"""Tracing networks into the graphs that serve them."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor, fx, nn
from torch.fx.experimental.proxy_tensor import make_fx

from ase_excited.models.atomistic import AtomisticNetwork, import_schnetpack
from ase_excited.models.network import Network
from ase_excited.models.onnx_graphs import Exported, split, trace
from ase_excited.models.row_batching import RowBatching
from ase_excited.models.stack import Stack

FREE = torch.export.Dim.DYNAMIC


def export_graphs(network: Stack, like: Any = None) -> Exported:
    """Tracing takes seconds, so a model file `like` the network lends its graphs if it can."""
    if like is not None and _lends_graphs(like, network):
        return Exported(like.graphs, like.description["graph_weights"])
    if isinstance(network, AtomisticNetwork):
        first = {f"member.{name}": p[0] for name, p in network.member.named_parameters()}
        n_basis = None if network.layout.intensive else len(network.basis)
        return export_member(network.member, first, network.vector_heads, n_basis)
    assert isinstance(network, Network)
    served = _Served(network)
    extras = ["pullback", *network.vector_heads, *["jacobian"] * network.has_many_states]
    inputs = {
        "positions": torch.zeros(2, len(network.architecture.numbers), 3, dtype=torch.float64),
        "cotangents": torch.zeros(network.n_members, 2, 3, len(network.basis) ** 2),
    }
    slopes = [f"slopes{layer}" for layer in range(len(network.architecture.widths))]
    outputs = ["potential", "hidden", "slopes", "vectors", *slopes, *extras]
    whole = trace(served, inputs, outputs, ({0: FREE}, {1: FREE, 2: FREE}))
    return split(whole, extras, served.state_dict().keys())


def _lends_graphs(model: Any, network: Stack) -> bool:
    """Whether it has the same architecture, and no weight that differs is folded into a graph."""
    described = json.loads(json.dumps(network.described()))
    free = {
        name.removeprefix("network.")
        for names in model.description["graph_weights"].values()
        for name in names
    }
    return described.items() <= model.description.items() and all(
        name in free or np.array_equal(value, model.weights[name])
        for name, value in network.arrays().items()
    )


class _Served(nn.Module):
    """All that the default network's trunk computes, and then everything that can be asked."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, positions: Tensor, cotangents: Tensor) -> tuple[Tensor, ...]:
        trunk = self.network({"positions": positions})
        return (
            *(trunk.potential, trunk.hidden, *trunk.geometry[1:], *trunk.slopes),
            self.network.backward_rows(trunk, cotangents),
            *(self.network.head(name, trunk) for name in self.network.vector_heads),
            *([self.network.jacobian(trunk)] if self.network.has_many_states else []),
        )


def export_member(
    member: nn.Module, weights: Mapping[str, Tensor], heads: tuple[str, ...], n_basis: int | None
) -> Exported:
    """For a module like `atomistic.Member`, whose parameters are named "member.<name>".

    Without `n_basis` there is no pullback: one-electron levels need none.
    """
    # Sizes that differ from each other and from any layer's stay free while tracing.
    n_frames, n_atoms, n_edges, n_rows = 1009, 1013, 1019, 1021
    free_axes: dict[str, tuple[tuple[int, ...], tuple[int, ...], torch.dtype]] = {
        "numbers": ((n_frames, n_atoms), (), torch.long),
        "centres": ((n_edges,), (), torch.long),
        "others": ((n_edges,), (), torch.long),
        "vectors": ((n_edges,), (3,), torch.float32),
        "positions": ((n_frames, n_atoms), (3,), torch.float64),
        "shifts": ((n_frames, n_atoms), (3,), torch.float32),
    }
    inputs = {name: weight.detach().clone() for name, weight in weights.items()}
    inputs |= {
        name: torch.zeros(*free, *rest, dtype=kind)
        for name, (free, rest, kind) in free_axes.items()
    }

    def with_one_row(*values: Tensor) -> tuple[Tensor, ...]:
        given = dict(zip(inputs, values, strict=False))
        own = {name.removeprefix("member."): given.pop(name) for name in weights}
        given["shifts"] = given["shifts"].detach().requires_grad_()
        outputs = torch.func.functional_call(member, own, given)
        if n_basis is None:
            return (outputs["potential"],)
        (slopes,) = torch.autograd.grad(outputs["potential"], given["shifts"], values[-1])
        return outputs["potential"], *(outputs[name] for name in heads), slopes

    row = torch.zeros(n_frames, (n_basis or 2) ** 2)
    with torch.enable_grad(), _traceable_scatter():
        traced = _traced(with_one_row, [*inputs.values(), row], len(weights))
    shapes: list[dict[int, Any]] = [{} for _ in weights]
    shapes += [dict.fromkeys(range(len(free)), FREE) for free, *_ in free_axes.values()]
    inputs["cotangents"] = torch.zeros(n_frames, n_rows, row.shape[1])
    outputs = ["potential", *heads, "pullback"] if n_basis else ["potential"]
    whole = trace(_WithRows(traced), inputs, outputs, ((*shapes, {0: FREE, 1: FREE}),))
    for node in whole.graph.node:
        # The exporter may read the number of frames off an input that only the pullback gets.
        ends = [attribute.i for attribute in node.attribute if attribute.name == "end"]
        if node.op_type == "Shape" and node.input[0] == "cotangents" and ends == [1]:
            node.input[0] = "numbers"
    return split(whole, outputs[1:], weights)


def _traced(function: Any, values: list[Tensor], n_fixed: int) -> fx.GraphModule:
    """The function in plain operations. The first `n_fixed` values keep their shapes."""
    for value in values[:n_fixed]:
        torch._dynamo.mark_static(value)
    table: Any = torch.export.default_decompositions().materialize()
    return make_fx(function, table, "symbolic", _allow_non_fake_inputs=True)(*values)


class _Interpreter(RowBatching):
    def call_function(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if target is torch.ops.aten.add.Tensor and isinstance(args[1], float):
            # The exporter drops a scalar of 1e-8 or less, such as the one under PaiNN's root.
            args = args[0], torch.full(args[0].shape[-1:], args[1])
        return super().call_function(target, args, kwargs)


class _WithRows(nn.Module):
    def __init__(self, traced: fx.GraphModule) -> None:
        super().__init__()
        self.traced = traced

    def forward(self, *values: Tensor) -> tuple[Tensor, ...]:
        *outputs, rows = _Interpreter(self.traced).run(*values[:-1], values[-1].transpose(0, 1))
        return *outputs, rows.permute(1, 0, 3, 2) if outputs else rows


@contextmanager
def _traceable_scatter() -> Iterator[None]:
    """schnetpack's own is TorchScript, which fixes the number of atoms."""

    def scatter_add(x: Tensor, idx_i: Tensor, dim_size: int, dim: int = 0) -> Tensor:
        return x.new_zeros(dim_size, *x.shape[1:]).index_put((idx_i,), x, accumulate=True)

    with mock.patch.object(import_schnetpack().nn.scatter, "_scatter_add", scatter_add):
        yield
