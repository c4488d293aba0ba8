"""JSON that is mostly numbers, through pydantic's parser: Python's own is several times slower.

Both keep every digit, and spell NaN as Python's does. The import waits until it is needed.
"""

from typing import Any


def to_json(value: Any) -> str:
    import pydantic_core

    return pydantic_core.to_json(value).decode()


def from_json(text: str) -> Any:
    """Raises a plain ValueError for what is no JSON."""
    import pydantic_core

    return pydantic_core.from_json(text)
