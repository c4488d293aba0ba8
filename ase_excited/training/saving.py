"""From a trained network to a model file: traced, checked against torch, and calibrated."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ase_excited.core.dataset import Dataset
from ase_excited.core.errors import TrainingError
from ase_excited.core.properties import UNITS
from ase_excited.models.export import Served, export_graphs
from ase_excited.models.network import Network
from ase_excited.models.storage import describe_network, network_weights
from ase_excited.runtime.committee import Committee
from ase_excited.runtime.model_file import ModelFile, write_model_file
from ase_excited.runtime.network import FAMILY, Graphs, NetworkHamiltonian
from ase_excited.training.calibration import calibrate
from ase_excited.training.problem import Problem

TOLERANCE = 1e-4  # between ONNX Runtime and torch, relative to the largest value
MAX_CALIBRATION_FRAMES = 2000


def save_model(
    path: Path, network: Network, problem: Problem, data: Dataset, history: dict[str, Any]
) -> None:
    lowest = problem.train.labels["energies"].where(problem.train.known["energies"], torch.inf)
    geometry = problem.train.positions[lowest[:, 0, 0].argmin()]
    served = Served(network)
    graphs, graph_weights = export_graphs(served, geometry)
    about = {
        "release": version("ase_excited"),
        "data": [
            Path(source["path"]).name
            for source in data.provenance.get("sources", [])
            if "path" in source
        ],
        "frames": {"train": len(problem.train), "val": len(problem.val)},
        "labels": list(problem.train.labels),
        "settings": problem.settings.model_dump(),
        "notes": _notes(problem),
        "geometry": geometry.tolist(),
    }
    description = describe_network(network) | {
        "family": FAMILY,
        "states": data.states.counts,
        "charge": data.charge,
        "units": {"positions": "Å"} | UNITS,
        "graph_weights": graph_weights,
        "thresholds": {},
        "calibration": {},
        "about": about | history,
    }
    arrays = {
        name: getattr(problem.domain, name) for name in ("bonds", "shortest", "longest", "seen")
    }
    arrays["levels"] = problem.train.levels.double().numpy() + problem.offset
    model = ModelFile(description, arrays, graphs, network_weights(network))
    hamiltonian = NetworkHamiltonian(model)
    require_same_numbers(served, hamiltonian.graphs, problem.train.positions[:5])
    val = data.part("val")
    val = val.select(slice(None, None, len(val) // MAX_CALIBRATION_FRAMES + 1))
    calibration = calibrate(Committee([hamiltonian]), val)
    description["thresholds"], description["calibration"] = (
        calibration.thresholds,
        calibration.factors,
    )
    description["about"]["validation_mae"] = calibration.errors
    write_model_file(path, model)


@torch.no_grad()
def require_same_numbers(served: Served, graphs: Graphs, positions: torch.Tensor) -> None:
    """Compare the graphs with torch, at other sizes than they were traced with."""
    for inputs in (served.example(positions, n_rows=4), served.example(positions[:1], n_rows=1)):
        expected = dict(zip(served.shared + served.extras, served(**inputs), strict=True))
        values = {name: value.numpy() for name, value in inputs.items()}
        for name in ("potential", *served.extras):
            wanted = expected[name].numpy()
            deviation = np.abs(graphs.run(name, values) - wanted).max()
            if not deviation <= TOLERANCE * np.abs(wanted).max():
                raise TrainingError(
                    f"The served model's {name} differs from torch's by {deviation:.2g}, so it "
                    "was not saved: upgrade onnxruntime, onnxscript and torch, and train again."
                )


def _notes(problem: Problem) -> list[str]:
    """What the labels could not establish."""
    labels, notes = problem.train.labels, []
    if "gradients" not in labels:
        notes.append("No gradients were fitted, so gradients are unverified.")
    if "scaled_nacs" not in labels and len(problem.train.states.pairs[0]):
        notes.append(
            "No NACs were fitted, so NACs and overlaps are unverified away from intersections."
        )
    if "soc_norms" in labels and "socs" not in labels:
        notes.append(
            "SOCs were fitted to norms alone: their directions, and so interference between "
            "triplets, are not physical."
        )
    if len(problem.train.sign_sets) > 1 and {"scaled_nacs", "dipoles"} <= labels.keys():
        notes.append(
            "NACs and dipoles have unrelated signs in the data, so their relation is unverified."
        )
    return notes
