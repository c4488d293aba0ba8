"""Turning what users call a model into a committee."""

import os
from collections.abc import Sequence
from pathlib import Path

from ase_excited.core.errors import ModelFileError
from ase_excited.runtime.committee import Committee
from ase_excited.runtime.hamiltonian import Hamiltonian

SUFFIX = ".aex"
BUNDLED = Path(__file__).parents[1] / "bundled"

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


def load(model: ModelSource | Sequence[ModelSource] | Committee) -> Committee:
    """Open a bundled committee by name, a model file or a SHARC LVC template.

    A list of these joins their members into one committee.
    """
    if isinstance(model, Committee):
        return model
    sources = [model] if isinstance(model, str | os.PathLike) else list(model)
    return Committee([_open(locate(source)) for source in sources], [str(s) for s in sources])


def _open(path: Path) -> Hamiltonian:
    with path.open("rb") as file:
        is_archive = file.read(2) == b"PK"
    if is_archive or path.suffix == SUFFIX:
        from ase_excited.runtime.network import open_network

        return open_network(path)
    from ase_excited.runtime.lvc import open_template

    return open_template(path)
