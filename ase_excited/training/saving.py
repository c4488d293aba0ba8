"""From a fit to a model file: traced, checked against torch, described and calibrated."""

import warnings
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.dataset import Dataset
from ase_excited.core.errors import TrainingError
from ase_excited.core.levels import Orbitals
from ase_excited.core.properties import UNITS
from ase_excited.core.provider import Provider
from ase_excited.data.report import listed
from ase_excited.models.export import export_graphs
from ase_excited.models.serving import TorchRunner
from ase_excited.models.stack import Stack
from ase_excited.runtime.domain import fingerprints
from ase_excited.runtime.graphs import Graphs, MemberGraphs, Runner
from ase_excited.runtime.loading import committee_of, corrected, serve
from ase_excited.runtime.model_file import ModelFile, write_model_file
from ase_excited.training.calibration import calibrate
from ase_excited.training.differences import baseline_files
from ase_excited.training.material import Material
from ase_excited.training.problem import Problem
from ase_excited.training.settings import Settings

TOLERANCE = 1e-4  # between ONNX Runtime and torch, relative to the largest value
MAX_CALIBRATION_FRAMES = 2000
FEW_CALIBRATION_FRAMES = 20


def network_file(
    network: Stack, problem: Problem, history: dict[str, Any], start: ModelFile | None = None
) -> ModelFile:
    """All that a network adds to a model file; it was fine-tuned from `start`, if given."""
    exported, labels = export_graphs(network, start), list(problem.train.labels)
    route = "virtual" if "scaled_nacs" in labels else "hessian"
    description = network.described() | {
        "couplings": "hamiltonian" if problem.has_eigenvectors else route,
        "graph_weights": exported.weights,
        "about": history | {"labels": labels, "notes": _notes_on_signs(problem)},
    }
    arrays = problem.arrays | {"levels": problem.train.levels.double().numpy() + problem.offset}
    model = ModelFile(description, arrays, exported.graphs, network.arrays())
    graphs = Graphs(model) if problem.generators else MemberGraphs(model)
    for n_frames, n_rows in ((3, 4), (1, 1)):
        some = problem.train.batch(np.arange(n_frames))
        inputs = network.inputs(some.numbers, some.positions, some.cells)
        shape = (network.n_members, n_frames, n_rows, len(network.basis) ** 2)
        if "pullback" in model.graphs:
            inputs["cotangents"] = np.random.default_rng(0).standard_normal(shape, np.float32)
        require_same_numbers(graphs, network, inputs, model.graphs)
    return model


def require_same_numbers(
    graphs: Runner, network: Stack, inputs: dict[str, Array], names: Iterable[str]
) -> None:
    own, reference = dict(inputs), TorchRunner(network)
    for name in dict.fromkeys(["potential", *names]):
        wanted = reference.run(name, inputs)
        deviation = np.abs(graphs.run(name, own) - wanted).max()
        if not deviation <= TOLERANCE * np.abs(wanted).max(initial=1e-3):
            raise TrainingError(
                f"The served model's {name} differs from torch's by {deviation:.2g}, so it "
                "was not saved: upgrade onnxruntime, onnxscript and torch, and train again."
            )


def save_model(
    path: Path, model: ModelFile, material: Material, settings: Settings, baseline: Provider | None
) -> None:
    """Complete what a family put into `model`. `material` has the labels themselves."""
    description, datasets = model.description, [*material.train, *material.val]
    description |= _example(material.train[0], model) | {
        "states": material.states.counts,
        "charge": material.charge,
        "units": {"positions": "Å"} | UNITS,
        "thresholds": {},
        "calibration": {},
    }
    if "element_energies" in model.arrays:
        description["elements"] = sorted(
            {z for data in material.train for z in data.numbers.tolist()}
        )
    if isinstance(states := material.states, Orbitals):
        names = ("occupied", "empty", "window")
        description["orbitals"] = {name: getattr(states, name) for name in names}
    about = description["about"]
    about |= {
        "release": version("ase_excited"),
        "data": sorted({Path(s["path"]).name for s in listed(datasets, "sources") if "path" in s}),
        "frames": {"train": sum(map(len, material.train)), "val": sum(map(len, material.val))},
        "settings": settings.recorded(),
    }
    seen = [fingerprints(data.positions) for data in datasets]
    model.arrays["seen"] = np.concatenate([*seen, model.arrays.get("seen", np.empty((0, 4)))])
    if baseline is not None:
        model.arrays |= baseline_files(baseline)
        description["baseline"] = len(getattr(baseline, "sources", ()))
    if isinstance(states, Orbitals):
        about["notes"] = _notes_on_levels(states, baseline)
    elif baseline is None:
        about["notes"] = _notes_on_labels(description, material) + about["notes"]
    else:
        about["notes"] = [*getattr(baseline, "notes", ()), "Couplings are the baseline's."]
    if (count := about["frames"]["val"]) < FEW_CALIBRATION_FRAMES:
        about["notes"].append(f"The 95% interval and the verdict rest on only {count} frames.")
    members = serve(model) if baseline is None else corrected(serve(model), baseline)
    stride = about["frames"]["val"] // MAX_CALIBRATION_FRAMES + 1
    val = [data.select(slice(None, None, stride)) for data in material.val]
    calibration = calibrate(committee_of([members]), val, about["labels"])
    description |= {"thresholds": calibration.thresholds, "calibration": calibration.factors}
    about["validation_mae"] = calibration.errors
    if calibration.unlearnt:
        about["notes"].append(
            f"The model's symmetry makes {', '.join(calibration.unlearnt[:5])} zero, but the "
            "labels are not: train the descriptors backbone, with more minutes to find the signs."
        )
        warnings.warn(about["notes"][-1], stacklevel=3)
    write_model_file(path, model)


def _example(data: Dataset, model: ModelFile) -> dict[str, Any]:
    """The frame of lowest energy or of the most typical levels."""
    energies = data.labels.energies
    if isinstance(data.states, Orbitals):
        energies = np.nan_to_num(energies)
        frame = np.abs(energies - np.median(energies, 0)).sum(1).argmin()
    else:
        frame = np.nan_to_num(energies[:, 0], nan=np.inf).argmin()
    about = model.description["about"] | {"geometry": data.positions[frame].tolist()}
    if data.cell is not None:
        about["cell"] = data.repeating_cell[frame].tolist()
    return {"numbers": data.numbers.tolist(), "about": about}


def _notes_on_labels(description: dict[str, Any], material: Material) -> list[str]:
    """What the labels could not establish."""
    labels, notes = description["about"]["labels"], []
    if "gradients" not in labels:
        notes.append("No gradients were fitted, so gradients are unverified.")
    if "scaled_nacs" not in labels and len(material.states.pairs[0]):
        notes.append(
            "No NACs were fitted, so NACs and overlaps are unverified away from intersections."
        )
    if "soc_norms" in labels and "socs" not in labels:
        notes.append(
            "SOCs were fitted to norms alone: their directions, and so interference between "
            "triplets, are not physical."
        )
    return notes


def _notes_on_levels(orbitals: Orbitals, baseline: Provider | None) -> list[str]:
    notes = (
        [] if orbitals.window is None else [f"Levels below {orbitals.window:g} eV are left out."]
    )
    if baseline is not None and not getattr(baseline, "sources", ()):
        notes.append("It corrects the baseline_levels that each geometry must bring.")
    return notes


def _notes_on_signs(problem: Problem) -> list[str]:
    if (
        len(problem.train.sign_sets) > 1
        and {"scaled_nacs", "dipoles"} <= problem.train.labels.keys()
    ):
        return [
            "NACs and dipoles have unrelated signs in the data, so their relation is unverified."
        ]
    return []
