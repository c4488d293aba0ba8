"""The array type that annotations use. Docstrings give shapes, units and signs."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
