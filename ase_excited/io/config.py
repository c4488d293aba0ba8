"""Settings from YAML files and from Python, checked against a pydantic model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from ase_excited.core.errors import InputError

MAX_BYTES = 100_000
Settings = TypeVar("Settings", bound=BaseModel)


def read_config(path: str | Path, schema: type[Settings], **overrides: Any) -> Settings:
    """The settings in a YAML file, with `overrides` on top."""
    path = Path(path)
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES} bytes, too large for a settings file.")
    try:
        values = yaml.safe_load(path.read_bytes()) or {}
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(values, dict):
        raise InputError(f"{path} must hold lines of the form 'name: value'.")
    return checked(schema, values | overrides, f"{path}: ")


def checked(schema: type[Settings], values: Mapping[str, Any], where: str = "") -> Settings:
    """`values` as a `schema`, or an error that names each setting at fault."""
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        faults = []
        for fault in error.errors(include_input=False):
            name = ".".join(map(str, fault["loc"]))
            if fault["type"] != "extra_forbidden":
                faults.append(f"{name}: {fault['msg']}")
            elif len(fault["loc"]) == 1:
                faults.append(f"{name} is no setting; there are {', '.join(schema.model_fields)}")
            else:
                faults.append(f"{name} is no setting")
        raise InputError(f"{where}{'; '.join(faults)}.") from None
