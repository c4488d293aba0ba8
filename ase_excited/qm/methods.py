"""Choosing a reference method from what a user wrote."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import RootModel

from ase_excited.core.errors import InputError
from ase_excited.io.config import checked, read_config
from ase_excited.qm.levels import PyscfG0w0, PyscfLevels
from ase_excited.qm.method import Method
from ase_excited.qm.openmolcas import OpenMolcas
from ase_excited.qm.pyscf_casscf import PyscfCasscf
from ase_excited.qm.pyscf_tddft import PyscfTddft
from ase_excited.qm.sharc_interface import SharcInterface
from ase_excited.qm.stand_in import StandIn

# program -> method -> its settings; the first method is the default.
METHODS: dict[str, dict[str, type[Method]]] = {
    "pyscf": {
        "casscf": PyscfCasscf,
        "tddft": PyscfTddft,
        "tda": PyscfTddft,
        "dft": PyscfLevels,
        "g0w0": PyscfG0w0,
    },
    "openmolcas": {"casscf": OpenMolcas},
    "sharc": {"": SharcInterface},
    "model": {"": StandIn},
}
MethodSource = Method | Mapping[str, Any] | str | os.PathLike[str]


def open_method(source: MethodSource, folder: Path = Path(), where: str = "") -> Method:
    """From settings, a YAML file of them, or a study file. Relative paths start at `folder`."""
    if isinstance(source, Method):
        return source
    if not isinstance(source, Mapping):
        path = folder / Path(source).expanduser()
        values = read_config(path, RootModel[dict[str, Any]]).root
        source, folder, where = values.get("reference", values), path.parent, f"{path}: "
        if not isinstance(source, Mapping):
            raise InputError(f"{where}reference must hold the method's settings.")
    values = dict(source)
    for key in values.keys() & {"program", "method"}:
        values[key] = str(values[key]).lower()
    program = values.setdefault("program", "model" if "model" in values else "pyscf")
    if program not in METHODS:
        raise InputError(f"{where}there is no program {program}: choose {', '.join(METHODS)}.")
    kinds = METHODS[program]
    default = next(iter(kinds))
    if default and values.get("method", default) not in kinds:
        raise InputError(
            f"{where}{program} has no method {values['method']}: choose {', '.join(kinds)}."
        )
    if program == "model":
        values = StandIn.of(values, folder)
    kind = kinds.get(values.get("method", default), kinds[default])
    return checked(kind, values, where).located(folder)
