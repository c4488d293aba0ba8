"""A `QM.out` with the `QM.in` beside it, as one labelled frame."""

from pathlib import Path

import numpy as np

from ase_excited.core.errors import InputError
from ase_excited.io.qm_in import read_qm_in
from ase_excited.io.qm_out import read_qm_out
from ase_excited.io.raw import OWN_UNITS, Raw, ReadOptions
from ase_excited.io.sharc_folder import usual_conventions
from ase_excited.io.text import sibling


def read_qm_pair(path: Path, options: ReadOptions) -> list[Raw]:
    """`path` is either file. Its overlaps are with a geometry that we lack, and are left out."""
    request_path, answer_path = sibling(path, "QM.in"), sibling(path, "QM.out")
    if request_path is None or answer_path is None:
        raise InputError(f"{path} has no {'QM.out' if request_path else 'QM.in'} beside it.")
    request = read_qm_in(request_path)
    request.tasks.add("soc")  # whatever the answer holds
    labels = read_qm_out(answer_path, request).arrays()
    arrays = {name: labels[name][None] for name in labels.keys() - {"overlaps", "scaled_nacs"}}
    if np.iscomplexobj(arrays.get("dipoles", 0)) and "dipoles" not in options.ignore:
        raise InputError(
            f"{answer_path} has complex dipoles, which spin-free states cannot have. Leave them "
            "out with --ignore dipoles."
        )
    arrays["positions"] = request.positions[None]
    stated = OWN_UNITS | {"gradient_sign": 1}
    usual = usual_conventions(path.parent)
    kind = "SHARC QM.out"
    return [
        Raw(
            answer_path,
            kind,
            request.numbers,
            request.states,
            arrays,
            stated,
            usual,
            request.charge,
        )
    ]
