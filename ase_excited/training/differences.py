"""Δ-learning: the labels that a correction learns, and its baseline as part of the model file."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.dataset import Dataset
from ase_excited.core.errors import InputError
from ase_excited.core.properties import Properties
from ase_excited.core.provider import Provider, Request
from ase_excited.io.lvc_template import read_template
from ase_excited.io.lvc_writer import write_template
from ase_excited.runtime.corrected import Corrected, ladder
from ase_excited.runtime.loading import BASELINE_MODES, is_model_file, locate
from ase_excited.training.comparison import predictions


def differences(data: Dataset, baseline: Provider) -> Dataset:
    """`data` with its energies and gradients less the baseline's, on the `ladder`."""
    if any(isinstance(part, Corrected) for part in getattr(baseline, "parts", ())):
        raise InputError("The baseline is a correction itself: give the model that it corrects.")
    request = Request.of("gradients") if data.labels.gradients is not None else Request()
    means = [prediction.mean for _, prediction in predictions(baseline, data, request)]
    arrays = {
        name: getattr(data.labels, name) - np.concatenate([getattr(m, name) for m in means])
        for name in {"energies"} | request.quantities
    }
    arrays["energies"] += ladder(data.states)
    return replace(data, labels=Properties(data.states, **arrays), soc_norms=None)


def baseline_files(baseline: Provider) -> dict[str, Array]:
    """The bytes of the files that it was loaded from, as `runtime.loading` reads them."""
    contents = {}
    for k, source in enumerate(getattr(baseline, "sources", ())):
        if is_model_file(path := locate(source)):
            contents[f"baseline{k}"] = path.read_bytes()
            continue
        with TemporaryDirectory() as folder:
            template = Path(folder, "template")
            modes = write_template(template, read_template(path))
            _, rest = template.read_bytes().split(b"\n", 1)
            contents[f"baseline{k}"] = f"{BASELINE_MODES}\n".encode() + rest
            contents[f"baseline{k}_modes"] = modes.read_bytes()
    return {name: np.frombuffer(content, np.uint8) for name, content in contents.items()}
