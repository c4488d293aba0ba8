"""A text file taken row by row, with errors that name the file and the line."""

from functools import lru_cache
from pathlib import Path

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.core.states import States
from ase_excited.io.text import finite_numbers, read_text
from ase_excited.io.xyz import atomic_number


class Rows:
    """The rows that hold more than a `#` comment. True while some are left."""

    def __init__(self, path: Path, max_bytes: int) -> None:
        self.path = path
        self._lines = read_text(path, max_bytes).split("\n")
        self.number = 0  # of the line that was taken last

    def __bool__(self) -> bool:
        return self._next_index() < len(self._lines)

    def _next_index(self) -> int:
        lines, ahead = self._lines, self.number
        while ahead < len(lines) and lines[ahead].lstrip()[:1] in ("", "#"):
            ahead += 1
        return ahead

    @property
    def line(self) -> str:
        """The whole of the row that was taken last."""
        return self._lines[self.number - 1].strip()

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.path}, line {self.number}: {cause}.")

    def take(self, expected: str) -> list[str]:
        """The words of the next row."""
        index = self._next_index()
        if index >= len(self._lines):
            raise InputError(f"{self.path} ends where {expected} should follow.")
        return self.revisit(index + 1)

    def words(self, number: int) -> list[str]:
        return self._lines[number - 1].partition("#")[0].split()

    def revisit(self, number: int) -> list[str]:
        """Take the row in line `number`."""
        self.number = number
        return self.words(number)

    def skip_line(self) -> None:
        """Pass over one line, even an empty one."""
        self.number += 1

    def numbers(self, words: list[str], count: int) -> list[float]:
        """Exactly `count` finite numbers."""
        try:
            return finite_numbers(words, count)
        except ValueError:
            raise self.error(f"expected {count} finite numbers in {self.line[:100]!r}") from None

    def table(self, n_rows: int, n_columns: int, what: str) -> Array:
        rows = [self.numbers(self.take(f"a row of {what}"), n_columns) for _ in range(n_rows)]
        return np.array(rows)

    def integers(self, words: list[str]) -> list[int]:
        """One or more whole numbers."""
        try:
            return [int(word) for word in words or [""]]
        except ValueError:
            raise self.error(f"expected whole numbers in {self.line[:100]!r}") from None

    def count(self) -> int:
        """The number that opens the next row."""
        (count,) = self.integers(self.take("a count")[:1])
        if count < 0:
            raise self.error(f"{count} is no count")
        return count

    def indices(self, words: list[str], limit: int, what: str) -> list[int]:
        """Numbers from 1 to `limit`, as indices from 0."""
        values = self.integers(words) if words else []
        for value in values:
            if not 1 <= value <= limit:
                raise self.error(f"there is no {what} {value}, only {limit} of them")
        return [value - 1 for value in values]

    def element(self, label: str) -> int:
        try:
            return atomic_number(label)
        except ValueError as error:
            raise self.error(str(error)) from None

    def states(self, words: list[str]) -> States:
        counts = self.integers(words)
        try:
            return _states(tuple(counts))
        except InputError as error:
            raise self.error(str(error).rstrip(".")) from None


# One object per set of counts keeps the tables that it has computed.
_states = lru_cache(maxsize=64)(States)
