"""SHARC's answer file, `QM.out`.

*Blocks* are its arrays, by the names of `BLOCKS`: in atomic units, over all n sublevels, and with
their axes in the order of the file.
"""

import re
from collections.abc import Mapping
from functools import lru_cache
from math import prod
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ase import units

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.core.properties import Properties, scaled_from_nacs
from ase_excited.core.states import States
from ase_excited.io.atomic import atomic_path
from ase_excited.io.qm_in import ATOMIC_TIME, QMIn, charge_list
from ase_excited.io.text import read_text, to_float

MAX_BYTES = 500_000_000


class Block(NamedTuple):
    number: int
    title: str
    axes: str  # n sublevels, N atoms, or a length
    kind: str
    unit: float  # the atomic unit in ASE's


BLOCKS = {
    "h": Block(1, "Hamiltonian Matrix", "nn", "complex", units.Hartree),
    "dm": Block(2, "Dipole Moment Matrices", "3nn", "complex", units.Bohr),
    "grad": Block(3, "Gradient Vectors", "nN3", "real", units.Hartree / units.Bohr),
    "nacdt": Block(4, "Non-adiabatic couplings (ddt)", "nn", "complex", 1 / ATOMIC_TIME),
    "nacdr": Block(5, "Non-adiabatic couplings (ddr)", "nnN3", "real", 1 / units.Bohr),
    "overlap": Block(6, "Overlap matrix", "nn", "complex", 1.0),
    "phases": Block(7, "Wave function phases", "n1", "complex", 1.0),
    "dmdr": Block(12, "Dipole moment derivatives", "nn3N3", "real", 1.0),
}
_HEADING = re.compile(r"^![ \t]*(\d{1,9})\b.*$", re.MULTILINE)


def to_block(name: str, states: States, values: Array) -> Array:
    """One block from values in ASE's units.

    "h" takes the Hamiltonian, (n, n); the others take spin-free arrays whose state axes lead.
    """
    values = values / BLOCKS[name].unit
    if name == "h":
        return values
    if name in ("grad", "phases"):
        return values[states.sublevel_states]
    pairs = values.reshape(-1, *values.shape[2:])
    block = np.concatenate([pairs, np.zeros_like(pairs[:1])])[_pair_index(states)]
    return block.transpose(2, 0, 1) if name == "dm" else block


@lru_cache(maxsize=64)
def _pair_index(states: States) -> Array:
    """Per pair of sublevels, the flat index of its spin-free pair; -1 where spin forbids one."""
    return states.over_sublevels(np.arange(len(states) ** 2).reshape(len(states), -1) + 1) - 1


def write_qm_out(
    path: str | Path,
    request: QMIn,
    blocks: Mapping[str, Array],
    per_state: Mapping[str, Array],
    seconds: float,
) -> None:
    """Write `blocks`, and as block 21 the labelled values, each (S,), of `per_state`."""
    states = request.states
    n = states.n_sublevels
    charges = request.charges or []
    if len(charges) < len(states.counts):
        charges = charge_list(states, request.charge or 0)
    parts = [
        f"! 0 Basic information\nstates {' '.join(map(str, states.counts))}\nnmstates {n}\n"
        f"natom {len(request.numbers)}\nnpc 0\ncharges {' '.join(map(str, charges))}\n"
    ]
    for name, block in BLOCKS.items():
        if name in blocks:
            parts.append(_block_text(block, blocks[name]))
    if per_state:
        parts.append(f"! 21 Property Vectors\n{len(per_state)}\n! Labels\n")
        parts += [f"{label}\n" for label in per_state]
        parts.append(f"! Vectors ({len(per_state)}x{n}, real)\n")
        for values in per_state.values():
            parts.append(f"{n}\n" + "%.6e\n" * n % tuple(values[states.sublevel_states].tolist()))
        parts.append("\n")
    parts.append(f"! 8 Runtime\n{seconds:.6f}\n")
    with atomic_path(path) as scratch:
        scratch.write_bytes("".join(parts).encode())


def _block_text(block: Block, values: Array) -> str:
    shape = values.shape
    if block.kind == "complex":
        values = np.ascontiguousarray(values, complex).view(float)
    # Most numbers vanish by spin. As plain zeros they cost no time, here or in SHARC.
    present = values != 0
    return _layout(block, shape, present.tobytes()) % tuple(values[present].tolist())


@lru_cache(maxsize=32)
def _layout(block: Block, shape: tuple[int, ...], present: bytes) -> str:
    """A block's text with a placeholder for each number that is `present`."""
    fields = [" %.14e" if flag else " 0" for flag in present]
    width = len(fields) // prod(shape[:-1])
    rows = ["".join(fields[start : start + width]) for start in range(0, len(fields), width)]
    lines = [f"! {block.number} {block.title} ({'x'.join(map(str, shape))}, {block.kind})"]
    for start in range(0, len(rows), shape[-2]):
        lines += [f"{shape[-2]} {shape[-1]}", *rows[start : start + shape[-2]]]
    return "\n".join(lines) + "\n"


def read_blocks(path: str | Path, states: States, n_atoms: int) -> dict[str, Array]:
    """The blocks that a file holds. Unknown ones are skipped."""
    _, *sections = _HEADING.split(read_text(Path(path), MAX_BYTES))
    bodies = dict(zip(map(int, sections[::2]), sections[1::2], strict=True))
    sizes = {"n": states.n_sublevels, "N": n_atoms, "3": 3, "1": 1}
    blocks = {}
    for name, block in BLOCKS.items():
        if block.number in bodies:
            shape = tuple(sizes[axis] for axis in block.axes)
            try:
                blocks[name] = _parse_block(block, bodies[block.number], shape)
            except ValueError:
                raise InputError(
                    f"Block {block.number} of {path} ({block.title}) does not hold the "
                    f"{'x'.join(map(str, shape))} {block.kind} numbers of {states} and {n_atoms} "
                    "atoms: the file is cut short, or answers another request."
                ) from None
    return blocks


def _parse_block(block: Block, body: str, shape: tuple[int, ...]) -> Array:
    rows = [words for line in body.splitlines() if (words := re.split("[!#]", line)[0].split())]
    if len(rows) != prod(shape[:-2]) * (shape[-2] + 1):
        raise ValueError
    del rows[:: shape[-2] + 1]  # the dimensions before each piece
    values = np.array([[to_float(word) for word in words] for words in rows])
    return (values.view(complex) if block.kind == "complex" else values).reshape(shape)


def read_qm_out(path: str | Path, request: QMIn) -> Properties:
    """The spin-free properties in the answer to `request`.

    SOCs stay in the spin basis and axes of the program, and are None unless they were asked for.
    Zeros that stand in for a gradient or NAC that was not computed become NaN. Dipoles and
    overlaps are complex only if they have an imaginary part.
    """
    states = request.states
    blocks = read_blocks(path, states, len(request.numbers))
    if "h" not in blocks:
        raise InputError(f"{path} has no Hamiltonian (block 1), and so no energies.")
    found = {name: values * BLOCKS[name].unit for name, values in blocks.items()}
    first = states.first_sublevels
    pairs = np.ix_(first, first)
    result = Properties(states, found["h"].diagonal().real[first])
    if "soc" in request.tasks:
        result.socs = found["h"] - np.diag(found["h"].diagonal())
    if "dm" in found:
        result.dipoles = np.real_if_close(found["dm"].transpose(1, 2, 0)[pairs], 1e-8)
    if "overlap" in found:
        result.overlaps = np.real_if_close(found["overlap"][pairs], 1e-8)
    if "grad" in found:
        result.gradients = np.full((len(states), *request.positions.shape), np.nan)
        computed = np.flatnonzero(found["grad"].any((1, 2)))
        result.gradients[states.sublevel_states[computed]] = found["grad"][computed]
    if "nacdr" in found:
        nacs = found["nacdr"][pairs]
        given = np.count_nonzero(nacs, (2, 3)) > 0
        nacs = np.where(given[..., None, None], nacs, -nacs.swapaxes(0, 1))
        nacs[~(given | given.T) & states.same_spin & ~np.eye(len(states), dtype=bool)] = np.nan
        result.nacs, result.scaled_nacs = nacs, scaled_from_nacs(nacs, result.energies)
    return result
