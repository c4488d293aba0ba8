"""Running a model file's ONNX graphs, each on one thread and without torch."""

from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any, Protocol

import numpy as np
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as onnx_errors

from ase_excited.core.arrays import Array
from ase_excited.runtime.model_file import ModelFile

BAD_GRAPH = tuple(
    getattr(onnx_errors, name)
    for name in ("Fail", "InvalidArgument", "InvalidGraph", "InvalidProtobuf", "NotImplemented")
)


class Runner(Protocol):
    def run(self, name: str, values: dict[Any, Any]) -> Array:
        """The output `name`, members first. "potential" runs first and adds to `values`."""


@cache
def _share_one_arena() -> None:
    """Else each graph of each member would keep its own peak of memory."""
    memory = onnxruntime.OrtMemoryInfo(
        "Cpu", onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, onnxruntime.OrtMemType.DEFAULT
    )
    with suppress(RuntimeError):  # another library has registered one, which serves as well
        onnxruntime.create_and_register_allocator(memory, None)


class Graphs:
    """Named graphs that pass values to each other by name."""

    def __init__(self, model: ModelFile) -> None:
        _share_one_arena()
        self._model, self._sessions = model, {}
        for name, graph in model.graphs.items():
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = options.inter_op_num_threads = 1
            options.log_severity_level = 4  # faults arrive as exceptions
            options.add_session_config_entry("session.use_env_allocators", "1")
            keys = model.description["graph_weights"][name]
            weights = [model.weights[key.removeprefix("network.")] for key in keys]
            values = list(map(onnxruntime.OrtValue.ortvalue_from_numpy, weights))
            options.add_external_initializers(keys, values)
            session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
            inputs = [value.name for value in session.get_inputs()]
            self._sessions[name] = session, inputs, [value.name for value in session.get_outputs()]

    def __reduce__(self) -> tuple[type, tuple[ModelFile]]:
        # Sessions cannot be copied or sent to worker processes; their file can.
        return Graphs, (self._model,)

    def run(self, name: str, values: dict[Any, Any]) -> Array:
        session, inputs, outputs = self._sessions[name]
        results = session.run(outputs, {key: values[key] for key in inputs})
        values.update(zip(outputs, results, strict=True))
        return values[name]


class MemberGraphs:
    """Graphs of one member, run once for each member's slice of the weights."""

    def __init__(self, model: ModelFile) -> None:
        names = set().union(*model.description["graph_weights"].values())
        self._members = [
            Graphs(replace(model, weights={name: model.weights[name][k] for name in names}))
            for k in range(model.description["members"])
        ]

    def run(self, name: str, values: dict[Any, Any]) -> Array:
        results = []
        for k, graphs in enumerate(self._members):
            if name == "potential":
                values[k] = dict(values)
            elif name == "pullback":
                values[k]["cotangents"] = values["cotangents"][k]
            results.append(graphs.run(name, values[k]))
        return np.array(results)
