"""SHARC's trajectory file `output.dat`, of versions 2 to 4, read in one pass and in pieces."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from pathlib import Path

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.core.states import States
from ase_excited.io.raw import (
    ATOMIC_TIME_FS,
    ATOMIC_VELOCITY,
    MAX_ATOMS,
    GrowingArrays,
    Raw,
    ReadOptions,
    pair_matrix,
)
from ase_excited.io.sharc_folder import first_sublevels, run_as_raw, spin_free_gradients
from ase_excited.io.text import CutShortError, read_chunks, to_float

MAX_BYTES = 200 << 30
MAX_PIECE_BYTES = 256 << 20  # for the header, and for one step
_STEP = b"! 0 Step"
_BATCH_NUMBERS = 100_000
_WHOLE_ENDING = re.compile(rb"(\s|E[-+]\d{3})\Z")


@dataclass(frozen=True)
class Header:
    """`time_step` is in fs, `zero` in hartree; `written` holds the optional block numbers."""

    numbers: Array
    states: States
    time_step: float
    zero: float
    written: set[int]

    @cached_property
    def blocks(self) -> dict[int, tuple[int, ...]]:
        """The shape of each block that we read; a leading axis runs over its repeats."""
        n, atoms = self.states.n_sublevels, len(self.numbers)
        shapes = {1: (1, n, n, 2), 3: (3, n, n, 2), 8: (1, 2), 11: (1, atoms, 3), 12: (1, atoms, 3)}
        optional = {4: (1, n, n, 2), 15: (n, atoms, 3), 16: (n * n, atoms, 3)}
        return shapes | {number: optional[number] for number in self.written}


def read_output_dat(path: Path, options: ReadOptions) -> list[Raw]:
    """One run. Steps that are damaged or cut short are left out and listed."""
    losses: list[str] = []
    pieces = _pieces(path, losses)
    head = next(pieces)
    header = parse_header(path, head)
    line = head.count(b"\n") + 1
    grown, layout = GrowingArrays(), None
    numbers: list[float] = []
    for piece in pieces:
        words = piece.split()
        try:
            if layout is None or not layout.fits(words):
                fresh = _Layout(header, piece)
                if layout and numbers:
                    grown.extend(layout.arrays(numbers))
                layout = fresh
            if not _WHOLE_ENDING.search(piece[-5:]):
                raise ValueError("it is cut short")
            numbers += layout.numbers(words)
        except ValueError as error:
            losses.append(f"{path}, line {line}: this step was left out, as {error}.")
        if layout and len(numbers) > _BATCH_NUMBERS:
            grown.extend(layout.arrays(numbers))
        line += piece.count(b"\n")
    if layout and numbers:
        grown.extend(layout.arrays(numbers))
    if not grown:
        raise InputError(losses[0] if losses else f"{path} holds a header but no steps.")
    raw = run_as_raw(path, header.numbers, header.states, grown.finish(), header.zero)
    raw.losses = losses
    return [raw]


def read_header(path: Path) -> Header:
    return parse_header(path, next(_pieces(path, [])))


def _pieces(path: Path, losses: list[str]) -> Iterator[bytes]:
    """The header, and then the text of each step."""
    pending: list[bytes] = []
    size, started = 0, False
    try:
        for chunk in read_chunks(path, MAX_BYTES):
            if not started and len(chunk) > 100 and b"SHARC_version" not in chunk[:100]:
                raise InputError(f"{path} does not start as an output.dat of SHARC 2 or later.")
            started = True
            pending.append(chunk)
            size += len(chunk)
            if _STEP in chunk:
                *whole, rest = b"".join(pending).split(_STEP)
                yield from whole
                pending, size = [rest], len(rest)
            elif size > MAX_PIECE_BYTES:
                raise InputError(f"{path} has a step of over {MAX_PIECE_BYTES:,} bytes, the limit.")
    except CutShortError as error:
        losses.append(str(error))
    yield from b"".join(pending).split(_STEP)


def parse_header(path: Path, head: bytes) -> Header:
    text, _, arrays = head.decode("utf-8-sig", "replace").partition("! Atomic numbers")
    settings = {words[0].lower(): words[1:] for line in text.split("\n") if (words := line.split())}
    try:
        n_atoms = int(settings["natom"][0])
        if not 0 < n_atoms <= MAX_ATOMS:
            raise ValueError(f"it claims {n_atoms} atoms, and the limit is {MAX_ATOMS}")
        states = States([int(word) for word in settings["nstates_m"]])
        numbers = np.array([round(to_float(word)) for word in arrays.partition("!")[0].split()])
        if len(numbers) != n_atoms or not ((numbers > 0) & (numbers < 119)).all():
            raise ValueError(f"it claims {n_atoms} atoms, but does not list their atomic numbers")
        switches = {4: "write_overlap", 15: "write_grad", 16: "write_nacdr"}
        written = {block for block, name in switches.items() if settings.get(name) == ["1"]}
        time_step = to_float(settings["dtstep"][0]) * ATOMIC_TIME_FS
        return Header(numbers, states, time_step, to_float(settings["ezero"][0]), written)
    except KeyError as error:
        cause = f"it has no line for {error.args[0]}"
    except (ValueError, IndexError, OverflowError) as error:
        cause = str(error).rstrip(".")
    raise InputError(f"The header of {path} cannot be used: {cause}.")


class _Layout:
    """Where the numbers that we need stand among the words of a step.

    All steps of a run are laid out alike, so only those numbers are ever converted.
    """

    def __init__(self, header: Header, piece: bytes) -> None:
        self._header = header
        clock, *blocks = piece.split(b"!")
        self._size = n_clock = len(clock.split())
        if not n_clock:
            raise ValueError("it has no step number")
        marks, found = [], {}  # type: list[int], dict[bytes, list[range]]
        for block in blocks:
            title, _, body = block.partition(b"\n")
            marks.append(self._size)
            start = self._size + len((b"!" + title).split())
            self._size = start + len(body.split())
            found.setdefault(b"".join(title.split()[:1]), []).append(range(start, self._size))
        places = {}
        for number, shape in header.blocks.items():
            spans = found.get(b"%d" % number, [])
            if len(spans) != shape[0] or any(len(s) != np.prod(shape[1:]) for s in spans):
                raise ValueError(f"its block {number} is missing, cut short or of the wrong size")
            places[number] = np.array(spans).reshape(shape)
        self._wanted = _wanted(header.states, places) | {"clock": np.arange(min(n_clock, 2))}
        self._pick = itemgetter(*(int(i) for part in self._wanted.values() for i in part.flat))
        self._marks = itemgetter(*marks)
        self._expected = self._marks(piece.split())

    def fits(self, words: list[bytes]) -> bool:
        return len(words) == self._size and self._marks(words) == self._expected

    def numbers(self, words: list[bytes]) -> list[float]:
        try:
            return list(map(float, self._pick(words)))
        except ValueError:
            return [to_float(word.decode(errors="replace")) for word in self._pick(words)]

    def arrays(self, numbers: list[float]) -> dict[str, Array]:
        """The frames in `numbers`, which is emptied."""
        states = self._header.states
        ends = np.cumsum([part.size for part in self._wanted.values()])
        table = np.fromiter(numbers, float, len(numbers)).reshape(-1, ends[-1])
        numbers.clear()
        arrays = {
            name: table[:, end - part.size : end].reshape(len(table), *part.shape)
            for (name, part), end in zip(self._wanted.items(), ends, strict=True)
        }
        clock = arrays.pop("clock")
        arrays["frame"] = clock[:, 0].astype(int)
        # With an adaptive step, the time in fs follows the number of the step.
        arrays["time"] = clock[:, -1] * (1 if clock.shape[1] > 1 else self._header.time_step)
        arrays["velocities"] *= ATOMIC_VELOCITY
        arrays["active"] = active_states(states, arrays["active"])
        if "socs" in arrays:
            arrays["socs"] = arrays["socs"] @ [1, 1j] * (1 - np.eye(states.n_sublevels))
        if "gradients" in arrays:
            arrays["gradients"] = spin_free_gradients(states, arrays["gradients"])
        if "nacs" in arrays:
            arrays["nacs"] = pair_matrix(arrays["nacs"], states.pairs, states, -1)
        return arrays


def active_states(states: States, sublevels: Array) -> Array:
    """Spin-free indices from SHARC's numbers of sublevels, which count from 1."""
    known = (sublevels >= 1) & (sublevels <= states.n_sublevels)
    return np.append(states.sublevel_states, -1)[np.where(known, sublevels - 1, -1).astype(int)]


def _wanted(states: States, places: dict[int, Array]) -> dict[str, Array]:
    """The places of each quantity, from those of the blocks."""
    first, n = first_sublevels(states), states.n_sublevels
    rows, columns = np.ix_(first, first)
    wanted = {
        "energies": places[1][0, first, first, 0],
        "dipoles": places[3][:, rows, columns, 0].transpose(1, 2, 0),
        "active": places[8][0, 1],
        "positions": places[11][0],
        "velocities": places[12][0],
    }
    if n > len(states):
        wanted["socs"] = places[1][0]
    if 4 in places:
        wanted["overlaps"] = places[4][0, rows, columns, 0]
    if 15 in places:
        wanted["gradients"] = places[15]
    if 16 in places and len(states.pairs[0]):
        wanted["nacs"] = places[16][first[states.pairs[0]] * n + first[states.pairs[1]]]
    return wanted
