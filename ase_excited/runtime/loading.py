"""Turning what users call a model into a committee."""

import os
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from ase_excited.core.errors import InputError, ModelFileError
from ase_excited.core.levels import Orbitals
from ase_excited.core.provider import Batch, Provider, Request
from ase_excited.runtime.committee import Committee
from ase_excited.runtime.members import Members
from ase_excited.runtime.model_file import ModelFile, read_model_file, reporting_damage

SUFFIX = ".aex"
BUNDLED = Path(__file__).parents[1] / "bundled"
NETWORKS = ("descriptors", "schnet", "painn")
FAMILIES = (*NETWORKS, "kernel", "spainn")
BASELINE_MODES = "V0.txt"

ModelSource = str | os.PathLike[str]


def bundled_names() -> list[str]:
    return sorted(path.stem for path in BUNDLED.glob(f"*{SUFFIX}"))


def locate(source: ModelSource) -> Path:
    """The file of a path or, if there is no such file, of a bundled name."""
    path = Path(source).expanduser()
    if path.is_file():
        return path
    if str(source).lower() in bundled_names():
        return BUNDLED / f"{str(source).lower()}{SUFFIX}"
    raise ModelFileError(
        f"There is no model file {source}: give a path, or one of {', '.join(bundled_names())}."
    )


def is_model_file(path: Path) -> bool:
    """Anything else is taken for an LVC template."""
    with path.open("rb") as file:
        return file.read(2) == b"PK" or path.suffix == SUFFIX


def load(
    model: ModelSource | Sequence[ModelSource] | Committee,
    *,
    device: str | None = None,
    baseline: Provider | None = None,
) -> Committee:
    """Open a bundled committee by name, a model file or a SHARC LVC template.

    A list of these joins their members into one committee. With a `device`, such as "cuda",
    networks run in torch. `baseline` is for a correction that was trained on a Python object.
    """
    if isinstance(model, Committee):
        return model
    sources = [model] if isinstance(model, str | os.PathLike) else list(model)
    parts = [_open(locate(source), device, baseline) for source in sources]
    return committee_of(parts, [str(source) for source in sources])


def committee_of(parts: Sequence[Members], sources: Sequence[str] = ()) -> Committee:
    """A `LevelCommittee`, if the members serve one-electron levels."""
    if parts and isinstance(parts[0].states, Orbitals):
        from ase_excited.runtime.levels import LevelCommittee

        return LevelCommittee(parts, sources)
    return Committee(parts, sources)


def corrected(correction: Members, baseline: Provider | None) -> Members:
    """Only levels can do without a `baseline`: each geometry then supplies its own."""
    if isinstance(correction.states, Orbitals):
        from ase_excited.runtime.levels import CorrectedLevels

        return CorrectedLevels(correction, baseline)
    from ase_excited.runtime.corrected import Corrected

    assert baseline is not None
    return Corrected(correction, baseline)


def serve(model: ModelFile, device: str | None = None) -> Members:
    """The members of a model file, without the baseline that they may correct."""
    family, runner = model.description["family"], None
    if family == "kernel":
        from ase_excited.runtime.kernel import KernelHamiltonian

        return KernelHamiltonian(model)
    if device is not None and family in NETWORKS:
        from ase_excited.models.serving import TorchRunner
        from ase_excited.models.storage import restore_network

        runner = TorchRunner(
            restore_network(model.description, model.arrays, model.weights), device
        )
    if family == "descriptors":
        from ase_excited.runtime.network import NetworkHamiltonian

        return NetworkHamiltonian(model, runner)
    if "orbitals" in model.description:
        from ase_excited.runtime.levels import LevelMembers

        return LevelMembers(model, runner)
    from ase_excited.runtime.atomistic import AtomisticHamiltonian

    return AtomisticHamiltonian(model, runner)


def _open(
    path: Path, device: str | None, baseline: Provider | None, inner: bool = False
) -> Members:
    if not is_model_file(path):
        from ase_excited.runtime.lvc import open_template

        return open_template(path)
    from ase_excited.runtime.graphs import BAD_GRAPH

    if device is not None:
        from ase_excited.models.serving import require_device

        require_device(device)
    model = read_model_file(path)
    with reporting_damage(path, *BAD_GRAPH):
        if (family := model.description["family"]) not in FAMILIES:
            raise ModelFileError(
                f"{path} holds a model of the family {family}, which this release cannot serve. "
                "Upgrade ase_excited to open it."
            )
        members = serve(model, device)
        # One call shows whether the parts of the file fit together.
        example = Batch.from_atoms([Committee([members]).example()])
        answer = members.answer(example, None, Request(members.quantities - {"overlaps"}), None)
        if answer.results["energies"].shape[1] != members.n_members:
            raise ValueError("its graphs do not match its description")
        if (files := model.description.get("baseline")) is None:
            return members
        if inner:
            raise ValueError("its baseline is a correction itself")
        baseline = baseline or _stored_baseline(model, files, device)
    if baseline is None and "orbitals" not in model.description:
        raise InputError(
            f"{path} corrects a provider that it does not hold: use load(path, baseline=provider)."
        )
    return corrected(members, baseline)


def _stored_baseline(model: ModelFile, files: int, device: str | None) -> Committee | None:
    """The arrays "baseline<k>" hold files' bytes, and "baseline<k>_modes" a template's modes."""
    parts = []
    for key in (f"baseline{k}" for k in range(files)):
        with TemporaryDirectory() as folder:
            Path(folder, key).write_bytes(model.arrays[key].tobytes())
            if f"{key}_modes" in model.arrays:
                Path(folder, BASELINE_MODES).write_bytes(model.arrays[f"{key}_modes"].tobytes())
            parts.append(_open(Path(folder, key), device, None, inner=True))
    return committee_of(parts) if parts else None
