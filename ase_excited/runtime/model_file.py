"""The model file: one ZIP archive of JSON, plain arrays and ONNX graphs. Nothing is pickled."""

import io
import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.errors import ModelFileError, newer_format
from ase_excited.io.atomic import atomic_path

FORMAT = "ase_excited model"
VERSION = 2  # adds models of one-electron levels
MAX_BYTES = 2 * 1024**3  # unpacked


@dataclass(eq=False)
class ModelFile:
    """`description` holds JSON values; the `graphs` refer to the `weights` by name."""

    description: dict[str, Any]
    arrays: dict[str, Array]
    graphs: dict[str, bytes]
    weights: dict[str, Array]


def write_model_file(path: Path, model: ModelFile) -> None:
    entries = {f"graphs/{name}.onnx": graph for name, graph in model.graphs.items()}
    for folder, arrays in (("arrays", model.arrays), ("weights", model.weights)):
        for name, array in arrays.items():
            np.save(buffer := io.BytesIO(), array, allow_pickle=False)
            entries[f"{folder}/{name}.npy"] = buffer.getvalue()
    header = {"format": FORMAT, "version": VERSION} | model.description
    with atomic_path(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        archive.writestr("model.json", json.dumps(header, indent=1))
        for name, content in entries.items():
            archive.writestr(name, content)


def read_model_file(path: Path) -> ModelFile:
    with reporting_damage(path), zipfile.ZipFile(path) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > MAX_BYTES:
            raise ModelFileError(f"{path} unpacks to over {MAX_BYTES} bytes, the limit for models.")
        if "model.json" not in archive.namelist():
            raise ModelFileError(
                f"{path} is not a model file: give one that `ase-excited train` wrote."
            )
        description = json.loads(archive.read("model.json"))
        if description.pop("format") != FORMAT:
            raise ValueError("it is of another format")
        if (version := description.pop("version")) > VERSION:
            raise ModelFileError(newer_format(path, "model", version, VERSION))

        def folder(name: str) -> dict[str, bytes]:
            entries = [entry for entry in archive.namelist() if entry.startswith(f"{name}/")]
            return {Path(entry).stem: archive.read(entry) for entry in entries}

        arrays, weights = (
            {key: np.load(io.BytesIO(raw), allow_pickle=False) for key, raw in folder(name).items()}
            for name in ("arrays", "weights")
        )
        return ModelFile(description, arrays, folder("graphs"), weights)


@contextmanager
def reporting_damage(
    path: Path, *more: type[Exception], remedy: str = "copy it again, or train the model anew"
) -> Iterator[None]:
    """Turn what reading a malformed file raises into an error that names the file."""
    malformed = (ValueError, LookupError, TypeError, AttributeError, RuntimeError, MemoryError)
    expected: tuple[type[Exception], ...] = (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        *malformed,
        *more,
    )
    try:
        yield
    except ModelFileError:
        raise
    except expected as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise ModelFileError(f"{path} is damaged ({cause}): {remedy}.") from error
