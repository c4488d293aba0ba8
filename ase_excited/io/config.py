"""Settings from YAML files and from Python, checked against a pydantic model."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from ase_excited.core.errors import InputError
from ase_excited.io.text import read_text

MAX_BYTES = 100_000
Settings = TypeVar("Settings", bound=BaseModel)


class _Loader(yaml.SafeLoader):
    """Refuses repeated names, and YAML's numbers in base 8 and 60, such as 025 and 1:30."""

    def construct_number(self, node: yaml.ScalarNode) -> int | float | str:
        for kind in (int, float):
            with suppress(ValueError):
                return kind(node.value)
        return node.value

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if (name := repr(key.value) if isinstance(key, yaml.ScalarNode) else key) in seen:
                raise yaml.MarkedYAMLError(None, None, f"{name} is given twice", key.start_mark)
            seen.add(name)
        return super().construct_mapping(node, deep)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_number)
_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.construct_number)


def read_config(path: str | Path, schema: type[Settings], **overrides: Any) -> Settings:
    """The settings in a YAML file, with `overrides` on top."""
    text = read_text(path, MAX_BYTES).replace("\N{NO-BREAK SPACE}", " ")
    if not text.strip():
        raise InputError(f"{path} is empty.")
    try:
        values = yaml.load(text, _Loader) or {}
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{path}, line {line} is not valid YAML: {error.problem}.") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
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
                faults.append(f"{name}: {fault['msg']}".removeprefix(": Value error, "))
            elif len(fault["loc"]) == 1:
                faults.append(f"{name} is no setting; there are {', '.join(schema.model_fields)}")
            else:
                faults.append(f"{name} is no setting")
        raise InputError(f"{where}{'; '.join(faults)}.") from None
