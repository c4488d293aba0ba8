"""SHARC's `initconds` and `initconds.excited`: geometries and velocities in atomic units."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from ase import Atoms, units

from ase_excited.core.errors import InputError
from ase_excited.core.properties import Properties
from ase_excited.core.states import States
from ase_excited.io.atomic import atomic_path
from ase_excited.io.raw import ATOMIC_VELOCITY
from ase_excited.io.text import finite_numbers, read_text
from ase_excited.io.xyz import atomic_number

TITLE = "SHARC Initial conditions file"
_IGNORED = ("temp", "eref", "eharm", "atoms", "ekin", "epot_harm", "epot", "etot_harm", "etot")


@dataclass(eq=False)
class _Block:
    """The equilibrium or one initial condition: Z, position, mass and velocity of each atom."""

    rows: list[list[float]] = field(default_factory=list)
    excited: list[int] = field(default_factory=list)

    def atoms(self) -> Atoms:
        table = np.array(self.rows)
        atoms = Atoms(table[:, 0].astype(int), table[:, 1:4] * units.Bohr, masses=table[:, 4])
        atoms.set_velocities(table[:, 5:] * ATOMIC_VELOCITY)
        return atoms


def read_initconds(path: str | Path) -> list[Atoms]:
    """The initial conditions, with masses and momenta.

    Of a file that marks excited states, one for each mark, with the state in `info["state"]`.
    """
    title, *lines = read_text(path).lstrip().split("\n")
    if TITLE.lower() not in " ".join(title.lower().split()):
        raise InputError(f"{path} does not begin with {TITLE!r}.")
    header, blocks = _parse(path, lines)
    try:
        n_conditions, n_atoms = (int(header[key][0]) for key in ("ninit", "natom"))
        states = States(map(int, header["states"])) if header.get("states") else None
    except (KeyError, IndexError, ValueError):
        raise InputError(f"{path} needs whole numbers after Ninit, Natom and States.") from None
    complete = sum(len(block.rows) == n_atoms > 0 for block in blocks)
    if not 0 < n_conditions == complete == len(blocks):
        raise InputError(
            f"{path} announces {n_conditions} conditions of {n_atoms} atoms, but holds {complete} "
            f"complete ones among {len(blocks)}: copy it again, or correct its header."
        )
    if "excited" not in title.lower():
        return [block.atoms() for block in blocks]
    if "".join(header.get("repr", [])).lower() == "diag" and not (
        states and len(states.counts) == 1
    ):
        raise InputError(f"{path} names spin-mixed states: excite in the MCH representation.")
    return _marked(path, blocks, states)


def _parse(path: str | Path, lines: list[str]) -> tuple[dict[str, list[str]], list[_Block]]:
    header: dict[str, list[str]] = {}
    blocks, current, in_states = [], None, False
    for number, line in enumerate(lines, 2):
        if not (words := line.split()) or (key := words[0].lower()) in _IGNORED:
            continue
        try:
            if key in ("equilibrium", "index"):
                current, in_states = _Block(), False
                blocks += [current] if key == "index" else []
            elif current is None:
                header[key] = words[1:]
            elif key == "states":
                in_states = True
            elif not in_states:
                current.rows.append([atomic_number(words[0]), *finite_numbers(words[2:], 7)])
            elif words[-1].lower() not in ("true", "false") or not key.isdecimal():
                raise ValueError("expected a state's number first, and True or False last")
            elif words[-1].lower() == "true":
                current.excited.append(int(key) - 1)
        except ValueError as error:
            raise InputError(f"{path}, line {number}: {error}.") from None
    return header, blocks


def _marked(path: str | Path, blocks: list[_Block], states: States | None) -> list[Atoms]:
    frames = []
    for block in blocks:
        for sublevel in block.excited:
            if sublevel < 0 or (states and sublevel >= states.n_sublevels):
                raise InputError(f"{path} marks state {sublevel + 1}, which its header lacks.")
            frames.append(block.atoms())
            frames[-1].info["state"] = (
                states[states.sublevel_states[sublevel]] if states else sublevel
            )
    if not frames:
        raise InputError(f"{path} marks no state as excited: widen the window, or draw more.")
    return frames


def write_initconds(
    path: str | Path,
    equilibrium: Atoms,
    frames: Sequence[Atoms],
    electronic: Properties | None = None,
) -> None:
    """Write `frames`, with any `info["harmonic_energy"]` and the equilibrium's zero-point energy.

    `electronic` has the energies, and perhaps dipoles, of `equilibrium` and then of the frames.
    With it the file is an `initconds.excited`, which marks each frame's `info["state"]`.
    """
    reference, ground = 0.0, 0
    if electronic is not None:
        ground = int(electronic.energies[0].argmin())
        reference = electronic.energies[0, ground]
    lines = [
        f"{TITLE}, version 4.0" + ("   <Excited>" if electronic else ""),
        f"Ninit     {len(frames)}",
        f"Natom     {len(equilibrium)}",
        f"Repr      {'MCH' if electronic else 'None'}",
        f"Eref      {reference / units.Hartree:18.10f}",
        f"Eharm     {equilibrium.info.get('zero_point_energy', 0) / units.Hartree:18.10f}",
    ]
    if electronic is not None:
        lines.append(f"States    {' '.join(map(str, electronic.states.counts))}")
    lines += ["", "Equilibrium", *_atom_lines(equilibrium), "\n"]
    for number, atoms in enumerate(frames, 1):
        lines += [f"Index     {number}", "Atoms", *_atom_lines(atoms), "States"]
        kinetic = atoms.get_kinetic_energy()
        potential = harmonic = atoms.info.get("harmonic_energy", 0)
        if electronic is not None:
            lines += _state_lines(electronic[number], ground, atoms.info["state"])
            potential = electronic.energies[number, ground] - reference
        totals = {"Ekin": kinetic, "Epot_harm": harmonic, "Epot": potential}
        totals |= {"Etot_harm": kinetic + harmonic, "Etot": kinetic + potential}
        lines += [f"{name:9} {value / units.Hartree:16.12f} a.u." for name, value in totals.items()]
        lines.append("\n")
    with atomic_path(path) as scratch:
        scratch.write_text("\n".join(lines) + "\n")


def _atom_lines(atoms: Atoms) -> Iterator[str]:
    """SHARC's setup_traj.py cuts each line at column 60, into `geom` and `veloc`."""
    table = np.c_[atoms.positions / units.Bohr, atoms.get_masses()]
    velocities = atoms.get_velocities() / ATOMIC_VELOCITY
    for atom, row, velocity in zip(atoms, table, velocities, strict=True):
        geom = "".join(f" {value:12.8f}"[:13] for value in row)
        veloc = "".join(f" {value:16.12f}" for value in velocity)
        yield f"{atom.symbol:>2} {atom.number:5.1f}{geom}{veloc}"


def _state_lines(frame: Properties, ground: int, state: int | str) -> Iterator[str]:
    states, energies = frame.states, frame.energies / units.Hartree
    dipoles = np.zeros((len(states), 3)) if frame.dipoles is None else frame.dipoles[ground]
    marked = states.first_sublevels[states.index(state)]
    for sublevel, own in enumerate(states.sublevel_states):
        gap, dipole = energies[own] - energies[ground], dipoles[own] / units.Bohr
        yield (
            f"{sublevel + 1:03d} {energies[own]:18.10f} {energies[ground]:18.10f} "
            + "".join(f"{part:12.8f} {0:12.8f} " for part in dipole)
            + f"{gap * units.Hartree:12.8f} {2 / 3 * gap * dipole @ dipole:12.8f} "
            + str(sublevel == marked)
        )
