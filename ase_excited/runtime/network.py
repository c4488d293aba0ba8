"""Serving a trained network through ONNX Runtime, without torch."""

from pathlib import Path

import numpy as np
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as onnx_errors

from ase_excited.core.arrays import Array
from ase_excited.core.errors import ModelFileError
from ase_excited.core.states import States
from ase_excited.runtime.domain import Domain
from ase_excited.runtime.hamiltonian import ALWAYS_SERVED, Hamiltonian, Matrices
from ase_excited.runtime.model_file import ModelFile, read_model_file, reporting_damage

FAMILY = "quasi-diabatic network"
_BAD_GRAPH = tuple(
    getattr(onnx_errors, name)
    for name in ("Fail", "InvalidArgument", "InvalidGraph", "InvalidProtobuf", "NotImplemented")
)


class Graphs:
    """Named ONNX graphs that pass values to each other by name. Each runs on one thread."""

    def __init__(self, model: ModelFile) -> None:
        self._model, self._sessions = model, {}
        for name, graph in model.graphs.items():
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = options.inter_op_num_threads = 1
            options.log_severity_level = 4  # faults arrive as exceptions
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

    def run(self, name: str, values: dict[str, Array]) -> Array:
        """Add the outputs of graph `name` to `values`, and return the one of its own name."""
        session, inputs, outputs = self._sessions[name]
        results = session.run(outputs, {key: values[key] for key in inputs})
        values.update(zip(outputs, results, strict=True))
        return values[name]


class NetworkHamiltonian(Hamiltonian):
    def __init__(self, model: ModelFile) -> None:
        description, arrays = model.description, model.arrays
        numbers = np.array(description["numbers"])
        super().__init__(
            states=States(description["states"]),
            basis=States(description["basis"]),
            numbers=numbers,
            charge=description["charge"],
            n_members=description["members"],
            quantities=ALWAYS_SERVED | model.graphs.keys() & {"dipoles", "socs"},
            has_residual="residual" in model.graphs,
            domain=Domain(
                numbers, *(arrays[key] for key in ("bonds", "shortest", "longest", "seen"))
            ),
            thresholds=description["thresholds"],
            calibration=description["calibration"],
            about=description["about"],
        )
        self.graphs = Graphs(model)
        # Total energies do not fit float32, so their offsets are added outside the graphs.
        self.offsets = np.diag(arrays["levels"])

    def at(self, positions: Array) -> Matrices:
        return _NetworkMatrices(self, positions)


class _NetworkMatrices(Matrices):
    """The graphs keep members before frames, and components before atoms."""

    def __init__(self, hamiltonian: NetworkHamiltonian, positions: Array) -> None:
        self._hamiltonian = hamiltonian
        self._values = {"positions": np.ascontiguousarray(positions, float)}
        self.potential = self._matrix("potential") + hamiltonian.offsets

    def _run(self, name: str) -> Array:
        return self._hamiltonian.graphs.run(name, self._values)

    def _matrix(self, name: str) -> Array:
        flat = self._run(name).swapaxes(0, 1)
        return flat.reshape(*flat.shape[:2], *self._hamiltonian.offsets.shape, *flat.shape[3:])

    def pullback(self, cotangents: Array) -> Array:
        flat = cotangents.reshape(*cotangents.shape[:3], -1).swapaxes(0, 1)
        self._values["cotangents"] = np.ascontiguousarray(flat, np.float32)
        return np.ascontiguousarray(self._run("pullback").transpose(1, 0, 2, 4, 3), float)

    def residual(self) -> Array:
        return np.ascontiguousarray(self._run("residual").transpose(1, 0, 2, 4, 3))

    def dipoles(self) -> Array:
        learned, charge = self._matrix("dipoles"), self._hamiltonian.charge
        if not charge:
            return learned
        positions = self._values["positions"]
        of_charge = np.add.reduce(positions, 1) * (charge / positions.shape[1])
        return learned + np.eye(learned.shape[2])[..., None] * of_charge[:, None, None, None]

    def soc_vectors(self) -> Array:
        return self._matrix("socs")


def open_network(path: Path) -> NetworkHamiltonian:
    model = read_model_file(path)
    with reporting_damage(path, *_BAD_GRAPH):
        if model.description["family"] != FAMILY:
            raise ModelFileError(
                f"{path} holds a {model.description['family']}, which this release cannot serve. "
                "Upgrade ase_excited to open it."
            )
        hamiltonian = NetworkHamiltonian(model)
        # One call shows whether the parts of the file fit together.
        potential = hamiltonian.at(np.array([model.description["about"]["geometry"]])).potential
        if potential.shape != (1, hamiltonian.n_members, *(len(hamiltonian.basis),) * 2):
            raise ValueError("its graphs do not match its description")
        return hamiltonian
