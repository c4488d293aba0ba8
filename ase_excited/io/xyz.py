"""The frames of an xyz or extended xyz file, whether a program wrote it or a person typed it."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from ase.data import atomic_masses, atomic_numbers, chemical_symbols

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.io.json_text import from_json
from ase_excited.io.text import read_text, to_float

_ISOTOPE_MASSES = {"D": 2.01410177812, "T": 3.01604928199}
_SYMBOL = re.compile(r"([A-Za-z]{1,2})[\d_]*")
_ENTRY = re.compile(
    r"""(?<![^\s,;])([A-Za-z_][\w.:+-]*)\s*=\s*"""
    r"""("(?:[^"\\]++|\\.)*+"|'[^']*+'|\{[^}=]*+\}|\[[^=]*\]|\S+)"""
)
_FLAGS = {"t": True, "true": True, "f": False, "false": False}
_PLAIN_COLUMNS = "species:S:1:pos:R:3"


@dataclass
class XyzFrame:
    """`info` holds the comment's key=value entries, or else its text as "comment".

    `arrays` holds the columns after the positions.
    """

    line: int
    numbers: Array
    positions: Array
    info: dict[str, Any]
    arrays: dict[str, Array]


@lru_cache(maxsize=1024)
def atomic_number(label: str) -> int:
    """From a symbol in any letter case, a label such as C1 or C_, D or T, or the number itself."""
    if label.isdecimal() and 0 < int(label) < len(chemical_symbols):
        return int(label)
    symbol = _symbol(label)
    if number := atomic_numbers.get("H" if symbol in _ISOTOPE_MASSES else symbol):
        return number
    raise ValueError(f"{label[:40]!r} is not the symbol of an element")


def _symbol(label: str) -> str:
    return match[1].capitalize() if (match := _SYMBOL.fullmatch(label)) else ""


@lru_cache(maxsize=1024)
def _element(label: str, lenient: bool) -> tuple[int, float | None]:
    """The atomic number and, for D and T, the mass."""
    try:
        return atomic_number(label), _ISOTOPE_MASSES.get(_symbol(label))
    except ValueError:
        if lenient:
            return 0, None
        raise


def take_cell(info: dict[str, Any], where: str) -> tuple[Array, tuple[bool, ...]]:
    """Remove "lattice" and "pbc" from `info`; return the cell vectors as rows, and three flags."""
    try:
        flags = np.broadcast_to(np.asarray(info.pop("pbc", "lattice" in info), float), 3)
        cell = np.asarray(info.pop("lattice", np.zeros(9)), float).reshape(3, 3)
    except (ValueError, TypeError):
        raise InputError(f"{where}: Lattice takes nine numbers, and pbc three of T or F.") from None
    return cell, tuple((flags != 0).tolist())


def read_xyz(path: Path, lenient: bool = False) -> Iterator[XyzFrame]:
    """Every frame. A file of one geometry may leave out the count and comment lines.

    If `lenient`, a symbol that is no element's becomes the number 0.
    """
    lines = read_text(path).split("\n")
    filled = [index for index, line in enumerate(lines) if line.strip()]
    if not filled:
        raise InputError(f"{path} is empty.")
    if _is_atom(lines[filled[0]]):
        yield _frame(path, lines, filled[0], "", filled, lenient)
        return
    place = 0
    while place < len(filled):
        start = filled[place]
        count = _count(path, lines, start)
        place += 1
        comment = ""
        if filled[place : place + 1] == [start + 1] and _has_comment(lines, filled, place, count):
            comment = lines[start + 1]
            place += 1
        rows = filled[place : place + count]
        if len(rows) < count:
            raise InputError(
                f"{path}, line {start + 1}: {count} atoms are announced, but only {len(rows)} "
                "lines follow. Correct the count, or remove a frame that was cut short."
            )
        yield _frame(path, lines, start, comment, rows, lenient)
        place += count


def _count(path: Path, lines: list[str], index: int) -> int:
    word = (_fields(lines[index]) or [""])[0]
    if word.isdecimal() and len(word) < 10 and int(word) and not _is_atom(lines[index]):
        return int(word)
    raise InputError(
        f"{path}, line {index + 1}: expected the number of atoms of a frame, but found "
        f"{lines[index].strip()[:60]!r}. Check that each count matches the atoms below it."
    )


def _has_comment(lines: list[str], filled: list[int], place: int, count: int) -> bool:
    """False only if the atoms start right below the count and end one line early."""
    if not _is_atom(lines[filled[place]]):
        return True
    return place + count < len(filled) and _is_atom(lines[filled[place + count]])


def _fields(line: str) -> list[str]:
    words = line.split()
    if "," not in line and ";" not in line:
        return words
    if len(words) < 4:
        words = re.split(";" if ";" in line else ",", line)
    return [word for raw in words if (word := raw.strip(",; \t"))]


def _is_atom(line: str) -> bool:
    if "=" in line[:20]:  # spares splitting a comment that is full of labels
        return False
    try:
        label, *coordinates = _fields(line)[:4]
        return atomic_number(label) > 0 and len([to_float(word) for word in coordinates]) == 3
    except ValueError:
        return False


def _frame(
    path: Path, lines: list[str], start: int, comment: str, rows: list[int], lenient: bool
) -> XyzFrame:
    index = start + 1
    try:
        info = _entries(comment)
        layout = next((info.pop(key) for key in list(info) if key.lower() == "properties"), None)
        columns = _columns(str(layout or _PLAIN_COLUMNS))
        width = max(span.stop for _, span in columns.values())
        cells: dict[str, list[Any]] = {name: [] for name in columns if name != "species"}
        readers = [(cells[name], _CELL[columns[name][0]], columns[name][1]) for name in cells]
        species, elements = columns["species"][1].start, []
        for index in rows:
            words = _fields(lines[index])
            if len(words) < width or (layout and len(words) > width):
                raise ValueError(
                    f"expected {width} columns ({', '.join(columns)}), but found {len(words)}"
                )
            for column, read, span in readers:
                column += map(read, words[span])
            elements.append(_element(words[species], lenient))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}, line {index + 1}: {error}.") from None
    arrays = {
        name: np.array(column).reshape(len(rows), *[-1] * (len(column) > len(rows)))
        for name, column in cells.items()
    }
    numbers, isotopes = zip(*elements, strict=True)
    if any(isotopes):
        arrays.setdefault("masses", np.array([mass or atomic_masses[z] for z, mass in elements]))
    return XyzFrame(start + 1, np.array(numbers), arrays.pop("pos"), info, arrays)


def _entries(comment: str) -> dict[str, Any]:
    """A name stays text, even if it is 007 or F."""
    entries = {key: _unquoted(text) for key, text in _ENTRY.findall(comment)}
    if not entries and comment.strip():
        return {"comment": comment.strip()}
    return {key: text if key.lower() == "name" else _value(text) for key, text in entries.items()}


def _unquoted(text: str) -> str:
    return text[1:-1].replace('\\"', '"') if text[0] in "\"'{" and len(text) > 1 else text


_CELL: dict[str, Any] = {
    "R": to_float,
    "I": int,
    "S": str,
    "L": lambda word: _FLAGS.get(word.lower(), False),
}


@lru_cache(maxsize=64)
def _columns(layout: str) -> dict[str, tuple[str, slice]]:
    """The type and the place of each column that a Properties entry names."""
    columns, end = {}, 0
    for name, kind, width in re.findall(r"([^:]+):([RISL]):([1-9]\d{0,5})", layout, re.IGNORECASE):
        name = name.lower() if name.lower() in ("species", "pos") else name
        columns[name] = (kind.upper(), slice(end, end := end + int(width)))
    if "species" not in columns and "Z" in columns:
        columns["species"] = ("S", columns.pop("Z")[1])
    shapes = {name: (kind, span.stop - span.start) for name, (kind, span) in columns.items()}
    if (shapes.get("species"), shapes.get("pos")) != (("S", 1), ("R", 3)):
        raise ValueError(f"Properties must include {_PLAIN_COLUMNS}, but is {layout[:80]!r}")
    return columns


def _value(text: str) -> Any:
    """A number, a flag, an array of either, JSON, or else the text itself."""
    if text.startswith("_JSON "):
        try:
            return _compact(from_json(text[6:]))
        except ValueError as error:
            raise ValueError(f"a _JSON entry is damaged ({error})") from None
    words = text.replace(",", " ").split()
    try:
        if text.startswith("["):
            return _compact(from_json(text))
        if words and all(word.lower() in _FLAGS for word in words):
            values: list[Any] = [_FLAGS[word.lower()] for word in words]
        else:
            values = [int(w) if w.lstrip("+-").isdecimal() else to_float(w) for w in words]
    except ValueError:
        return text
    return values[0] if len(values) == 1 else np.array(values)


def _compact(value: Any) -> Any:
    """Nested lists of numbers as an array, which takes a tenth of their memory."""
    with suppress(ValueError):
        if isinstance(value, list) and (array := np.array(value)).dtype.kind in "fi":
            return array
    return value
