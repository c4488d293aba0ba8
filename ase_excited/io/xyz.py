"""The frames of an xyz or extended xyz file, whether a program wrote it or a person typed it."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from ase.data import atomic_masses, atomic_numbers, chemical_symbols

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.io.text import read_text, to_float

_ISOTOPE_MASSES = {"D": 2.01410177812, "T": 3.01604928199}
_SYMBOL = re.compile(r"([A-Za-z]{1,2})[\d_]*")
_ENTRY = re.compile(
    r"""(?<![^\s,;])([A-Za-z_][\w.:+-]*)\s*=\s*"""
    r"""("(?:[^"\\]|\\.)*+"|'[^']*+'|\{[^}=]*+\}|\[[^=]*\]|\S+)"""
)
_FLAGS = {"t": True, "true": True, "f": False, "false": False}
_PLAIN_COLUMNS = "species:S:1:pos:R:3"


@dataclass
class XyzFrame:
    """`info` holds the comment's key=value entries, `arrays` the columns after the positions."""

    line: int
    numbers: Array
    positions: Array
    info: dict[str, Any]
    arrays: dict[str, Array]


def atomic_number(label: str) -> int:
    """From a symbol in any letter case, a label such as C1 or C_, D or T, or the number itself."""
    if label.isdecimal() and 0 < int(label) < len(chemical_symbols):
        return int(label)
    match = _SYMBOL.fullmatch(label)
    symbol = match[1].capitalize() if match else ""
    if number := atomic_numbers.get("H" if symbol in _ISOTOPE_MASSES else symbol):
        return number
    raise ValueError(f"{label[:40]!r} is not the symbol of an element")


def take_cell(info: dict[str, Any], where: str) -> tuple[Array, tuple[bool, ...]]:
    """Remove "lattice" and "pbc" from `info`; return the cell vectors as rows, and three flags."""
    try:
        flags = np.broadcast_to(np.asarray(info.pop("pbc", "lattice" in info), float), 3)
        cell = np.asarray(info.pop("lattice", np.zeros(9)), float).reshape(3, 3)
    except (ValueError, TypeError):
        raise InputError(f"{where}: Lattice takes nine numbers, and pbc three of T or F.") from None
    return cell, tuple((flags != 0).tolist())


def read_xyz(path: Path) -> Iterator[XyzFrame]:
    """Every frame. A file of one geometry may leave out the count and comment lines."""
    lines = read_text(path).split("\n")
    filled = [index for index, line in enumerate(lines) if line.strip()]
    if not filled:
        raise InputError(f"{path} is empty.")
    if _is_atom(lines[filled[0]]):
        yield _frame(path, lines, filled[0], "", filled)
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
        yield _frame(path, lines, start, comment, rows)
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
    try:
        label, *coordinates = _fields(line)[:4]
        return atomic_number(label) > 0 and len([to_float(word) for word in coordinates]) == 3
    except ValueError:
        return False


def _frame(path: Path, lines: list[str], start: int, comment: str, rows: list[int]) -> XyzFrame:
    index = start + 1
    try:
        info = {key: _value(text) for key, text in _ENTRY.findall(comment)}
        layout = next((info.pop(key) for key in list(info) if key.lower() == "properties"), None)
        columns = _columns(str(layout or _PLAIN_COLUMNS))
        width = max(span.stop for _, span in columns.values())
        cells: dict[str, list[Any]] = {name: [] for name in columns}
        for index in rows:
            words = _fields(lines[index])
            if len(words) < width or (layout and len(words) > width):
                raise ValueError(
                    f"expected {width} columns ({', '.join(columns)}), but found {len(words)}"
                )
            for name, (kind, span) in columns.items():
                cells[name].append([_CELL[kind](word) for word in words[span]])
            if "species" in cells:
                atomic_number(cells["species"][-1][0])
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}, line {index + 1}: {error}.") from None
    arrays = {name: np.array(cell) for name, cell in cells.items()}
    arrays = {name: a[:, 0] if a.shape[1] == 1 else a for name, a in arrays.items()}
    labels = arrays.pop("species").tolist()
    numbers = np.array([atomic_number(label) for label in labels])
    if any(label in _ISOTOPE_MASSES for label in labels):
        masses = map(_ISOTOPE_MASSES.get, labels, atomic_masses[numbers])
        arrays.setdefault("masses", np.array(list(masses)))
    return XyzFrame(start + 1, numbers, arrays.pop("pos"), info, arrays)


_CELL: dict[str, Any] = {
    "R": to_float,
    "I": int,
    "S": str,
    "L": lambda word: _FLAGS.get(word.lower(), False),
}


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
    if text[0] in "\"'{" and len(text) > 1:
        text = text[1:-1].replace('\\"', '"')
    if text.startswith("_JSON "):
        try:
            return json.loads(text[6:])
        except json.JSONDecodeError as error:
            raise ValueError(f"a _JSON entry is damaged ({error.msg})") from None
    words = text.replace(",", " ").split()
    try:
        if text.startswith("["):
            return json.loads(text)
        if words and all(word.lower() in _FLAGS for word in words):
            values: list[Any] = [_FLAGS[word.lower()] for word in words]
        else:
            values = [int(w) if w.lstrip("+-").isdecimal() else to_float(w) for w in words]
    except ValueError:
        return text
    return values[0] if len(values) == 1 else np.array(values)
