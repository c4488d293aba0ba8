"""The last steps of a trajectory, in one file in SHARC's save directory.

A line with the format and the newest step, and a line of JSON, precede a ring of records of one
size. A step costs two small writes, and a record that a kill has torn fails its checksum.
"""

import json
import os
import zlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError, newer_format
from ase_excited.core.provider import Memory
from ase_excited.io.atomic import atomic_path

FILE_NAME = "ASE_EXCITED.steps"
FORMAT_VERSION = 1
KEPT_STEPS = 256  # SHARC goes back for adaptive steps, restarts and time uncertainty
_FIRST_LINE = b"ase_excited steps %d %20d\n"


@dataclass(slots=True, eq=False)
class Step:
    """One answered geometry, (N, 3) in Å, with the provider's memory of it."""

    number: int
    positions: Array
    fixed_frame: bool
    untrusted: bool
    memory: Memory


class Steps:
    """`newest` is the step written last, or None. `owner` names its model and atoms."""

    def __init__(self, savedir: Path) -> None:
        self.path = savedir / FILE_NAME
        self.newest: int | None = None
        self.owner = ""
        try:
            with self.path.open("rb") as file:
                self._read_header(file)
        except FileNotFoundError:
            pass

    def _read_header(self, file: BinaryIO) -> None:
        try:
            _, _, version, newest = file.readline(100).split()
            if int(version) > FORMAT_VERSION:
                raise InputError(newer_format(self.path, "step", int(version), FORMAT_VERSION))
            self.owner, self._memory_keys, self._record = _described(file.readline(100_000))
            self.newest, self._start = int(newest), file.tell()
        except InputError:
            raise
        except (ValueError, TypeError, KeyError):
            pass  # A damaged file holds no steps, which matters only if one is needed.

    def _offset(self, number: int) -> int:
        return self._start + number % KEPT_STEPS * (self._record.itemsize + 4)

    def get(self, number: int) -> Step | None:
        """A saved step. Those after the newest belong to a future that SHARC has discarded."""
        if self.newest is None or not 0 <= number <= self.newest:
            return None
        size = self._record.itemsize
        with self.path.open("rb", buffering=0) as file:
            stored = os.pread(file.fileno(), size + 4, self._offset(number))
        if len(stored) < size + 4 or stored[size:] != _checksum(stored[:size]):
            return None
        saved, positions, fixed, untrusted, *arrays = np.frombuffer(stored, self._record, 1).item()
        memory = dict(zip(self._memory_keys, arrays, strict=True))
        return Step(saved, positions, fixed, untrusted, memory) if saved == number else None

    def start(self, owner: str, step: Step) -> None:
        """Discard all steps, and make room for ones like `step`."""
        shapes = {
            key: ["<i8" if value.dtype.kind in "iub" else "<f8", value.shape]
            for key, value in step.memory.items()
        }
        description = {"owner": owner, "atoms": len(step.positions), "memory": shapes}
        line = json.dumps(description).encode() + b"\n"
        header = _FIRST_LINE % (FORMAT_VERSION, step.number) + line
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_path(self.path) as scratch:
            scratch.write_bytes(header)
        self.owner, self._memory_keys, self._record = _described(line)
        self._start = len(header)

    def put(self, step: Step) -> None:
        memory = [step.memory[key] for key in self._memory_keys]
        values = (step.number, step.positions, step.fixed_frame, step.untrusted, *memory)
        record = np.array(values, self._record).tobytes()
        with self.path.open("r+b") as file:
            file.seek(self._offset(step.number))
            file.write(record + _checksum(record))
            file.seek(0)
            file.write(_FIRST_LINE % (FORMAT_VERSION, step.number))
        self.newest = step.number


def _checksum(record: bytes) -> bytes:
    return zlib.crc32(record).to_bytes(4, "little")


@lru_cache(maxsize=64)
def _described(line: bytes) -> tuple[str, list[str], np.dtype]:
    """The owner, the keys of the memory, and the type of a record."""
    description = json.loads(line)
    own = [("#step", "<i8"), ("#positions", "<f8", (description["atoms"], 3))]
    flags = [("#fixed_frame", "?"), ("#untrusted", "?")]
    memory = [(key, kind, tuple(shape)) for key, (kind, shape) in description["memory"].items()]
    record = np.dtype(own + flags + memory, align=True)
    return description["owner"], list(description["memory"]), record
