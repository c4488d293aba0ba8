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
from ase_excited.io.fixed_columns import FixedColumns
from ase_excited.io.raw import (
    ATOMIC_TIME_FS,
    ATOMIC_VELOCITY,
    MAX_ATOMS,
    GrowingArrays,
    Raw,
    ReadOptions,
    pair_matrix,
)
from ase_excited.io.sharc_folder import run_as_raw, spin_free_gradients
from ase_excited.io.text import CutShortError, read_chunks, to_float

MAX_BYTES = 200 << 30
MAX_PIECE_BYTES = 256 << 20  # for the header, and for one step
MAX_DAMAGED_STEPS = 1000
_STEP = b"! 0 Step"
_BATCH_BYTES = 1 << 20
_WHOLE_ENDING = re.compile(rb"(\s|E[-+]\d{3})\Z")


@dataclass(frozen=True)
class Header:
    """`time_step` is in fs, `zero` in hartree; `written` names the optional blocks."""

    numbers: Array
    states: States
    time_step: float
    zero: float
    written: set[str]

    @cached_property
    def blocks(self) -> dict[str, tuple[int, ...]]:
        """The shape of each block that we read; a leading axis runs over its repeats.

        Blocks go by the first word of their title, as their numbers differ between versions.
        """
        n, atoms = self.states.n_sublevels, len(self.numbers)
        shapes = {"Hamiltonian": (1, n, n, 2), "Dipole": (3, n, n, 2), "states": (1, 2)}
        vectors = {"Geometry": (1, atoms, 3), "Velocities": (1, atoms, 3)}
        optional = {"Overlap": (1, n, n, 2), "Gradients": (n, atoms, 3), "NACdr": (n * n, atoms, 3)}
        return shapes | vectors | {name: optional[name] for name in sorted(self.written)}


def read_output_dat(path: Path, options: ReadOptions) -> list[Raw]:
    """One run. Steps that are damaged or cut short are left out and listed."""
    losses: list[str] = []
    pieces = _pieces(path, losses)
    head = next(pieces)
    header = parse_header(path, head)
    line = head.count(b"\n") + 1
    grown, layout = GrowingArrays(), None
    for batch in _batches(pieces):
        rows: list[list[float]] = []
        for index, piece in enumerate(batch):
            words, n_lines = piece.split(), piece.count(b"\n")
            try:
                if layout is None or not layout.fits(words):
                    fresh = _Layout(header, piece)
                    if layout and rows:
                        grown.extend(layout.arrays(np.array(rows)))
                    layout, rows = fresh, []
                if not _WHOLE_ENDING.search(piece[-5:]):
                    raise ValueError("it is cut short")
                if index == 0 and (table := layout.all_at_once(batch)) is not None:
                    grown.extend(layout.arrays(table))
                    line += n_lines * len(batch)
                    break
                rows.append(layout.numbers(words))
            except ValueError as error:
                losses.append(f"{path}, line {line}: this step was left out, as {error}.")
            line += n_lines
            if len(losses) > MAX_DAMAGED_STEPS:
                raise InputError(f"{losses[0]} Over {MAX_DAMAGED_STEPS} steps are damaged.")
        if layout and rows:
            grown.extend(layout.arrays(np.array(rows)))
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
                *whole, rest = b"".join(pending).rsplit(_STEP)  # twice as fast as split
                yield from whole
                pending, size = [rest], len(rest)
            elif size > MAX_PIECE_BYTES:
                raise InputError(f"{path} has a step of over {MAX_PIECE_BYTES:,} bytes, the limit.")
    except CutShortError as error:
        losses.append(str(error))
    yield from b"".join(pending).split(_STEP)


def _batches(pieces: Iterator[bytes]) -> Iterator[list[bytes]]:
    batch, size = [], 0
    for piece in pieces:
        batch.append(piece)
        if (size := size + len(piece)) > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    yield batch


def parse_header(path: Path, head: bytes) -> Header:
    text, _, arrays = head.decode("utf-8-sig", "replace").partition("! Atomic numbers")
    settings = {words[0].lower(): words[1:] for line in text.split("\n") if (words := line.split())}
    try:
        n_atoms = int(settings["natom"][0])
        if not 0 < n_atoms <= MAX_ATOMS:
            raise ValueError(f"it claims {n_atoms} atoms, and the limit is {MAX_ATOMS}")
        states = States([int(word) for word in settings["nstates_m"]])
        numbers = np.array([round(to_float(word)) for word in arrays.partition("!")[0].split()])
        if len(numbers) != n_atoms:
            raise ValueError(f"it claims {n_atoms} atoms, but does not list their atomic numbers")
        switches = {"Overlap": "write_overlap", "Gradients": "write_grad", "NACdr": "write_nacdr"}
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
        marks: list[int] = []
        found: dict[bytes, list[range]] = {}
        for block in blocks:
            title, _, body = block.partition(b"\n")
            marks.append(self._size)
            start = self._size + len((b"!" + title).split())
            self._size = start + len(body.split())
            found.setdefault(b"".join(title.split()[1:2]), []).append(range(start, self._size))
        places = {}
        for name, shape in header.blocks.items():
            spans = found.get(name.encode(), [])
            if len(spans) != shape[0] or any(len(s) != np.prod(shape[1:]) for s in spans):
                raise ValueError(f"its {name} block is missing, cut short or of the wrong size")
            places[name] = np.array(spans).reshape(shape)
        # With an adaptive step, the time in fs follows the step's number, or has its own block.
        times = [span.start for span in found.get(b"Trajectory", []) if span] or [1][: n_clock - 1]
        self._wanted = _wanted(header.states, places) | {"clock": np.array([0, *times[:1]])}
        self._places = np.concatenate([part.ravel() for part in self._wanted.values()])
        self._pick, self._pick_marks = itemgetter(*self._places.tolist()), itemgetter(*marks)
        self._marks, self._expected = marks, self._pick_marks(piece.split())
        self._columns: FixedColumns | None = None

    def fits(self, words: list[bytes]) -> bool:
        return len(words) == self._size and self._pick_marks(words) == self._expected

    def numbers(self, words: list[bytes]) -> list[float]:
        try:
            return list(map(float, self._pick(words)))
        except ValueError:
            return [to_float(word.decode(errors="replace")) for word in self._pick(words)]

    def all_at_once(self, pieces: list[bytes]) -> Array | None:
        """The `numbers` of all, if they have the columns of the first, as when SHARC wrote them."""
        if len({*map(len, pieces)}) > 1:
            return None
        if self._columns is None or self._columns.size != len(pieces[0]):
            self._columns = FixedColumns(pieces[0], self._places, self._marks)
        return self._columns.read(pieces)

    def arrays(self, table: Array) -> dict[str, Array]:
        """The frames whose `numbers` are the rows of `table`."""
        states = self._header.states
        ends = np.cumsum([part.size for part in self._wanted.values()])
        arrays = {
            name: table[:, end - part.size : end].reshape(len(table), *part.shape)
            for (name, part), end in zip(self._wanted.items(), ends, strict=True)
        }
        clock = arrays.pop("clock")
        arrays["frame"] = clock[:, 0].astype(int)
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


def _wanted(states: States, places: dict[str, Array]) -> dict[str, Array]:
    """The places of each quantity, from those of the blocks."""
    first, n = states.first_sublevels, states.n_sublevels
    rows, columns = np.ix_(first, first)
    wanted = {
        "energies": places["Hamiltonian"][0, first, first, 0],
        "dipoles": places["Dipole"][:, rows, columns, 0].transpose(1, 2, 0),
        "active": places["states"][0, 1],
        "positions": places["Geometry"][0],
        "velocities": places["Velocities"][0],
    }
    if n > len(states):
        wanted["socs"] = places["Hamiltonian"][0]
    if "Overlap" in places:
        wanted["overlaps"] = places["Overlap"][0, rows, columns, 0]
    if "Gradients" in places:
        wanted["gradients"] = places["Gradients"]
    if "NACdr" in places and len(states.pairs[0]):
        wanted["nacs"] = places["NACdr"][first[states.pairs[0]] * n + first[states.pairs[1]]]
    return wanted
