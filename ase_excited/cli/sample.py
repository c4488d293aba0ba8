"""Draw initial conditions or geometries to label, or scan a mode, bond, angle or dihedral.

FILE is extended xyz or an ASE trajectory, or SHARC's format if its name holds "initconds".
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.calculator import BadConfiguration, get_calculator_class

from ase_excited.cli import geometry_files as files
from ase_excited.core.errors import InputError
from ase_excited.core.provider import Provider
from ase_excited.io.atomic import require_folder
from ase_excited.io.initconds import write_initconds
from ase_excited.qm.providers import open_provider
from ase_excited.runtime.committee import Committee
from ase_excited.runtime.predict import predict
from ase_excited.sampling.biased import metadynamics, umbrella
from ase_excited.sampling.excitation import excite, require_window
from ase_excited.sampling.modes import NormalModes
from ase_excited.sampling.molecule import require_count, require_draw
from ase_excited.sampling.scans import coordinate_scan, mode_scan
from ase_excited.sampling.thermal import thermal
from ase_excited.sampling.wigner import ground_state_modes, wigner

_KINDS = {
    "wigner": "the Wigner distribution of the ground state's harmonic vibrations",
    "thermal": "frames of classical Langevin dynamics on the ground state",
    "modes": "a grid along one or more normal modes",
    "scan": "steps along a bond, angle or dihedral",
    "metadynamics": "frames of Langevin dynamics that is pushed away from where it has been",
    "umbrella": "frames of Langevin dynamics with a bond, angle or dihedral held at each step",
}
_INTERVAL = {"interval_fs": "fs between frames; default: 50"}
# Each kind's own options, whose defaults are those of its function.
_DYNAMICS = {
    "thermal": _INTERVAL,
    "metadynamics": {
        "interval_fs": "fs between frames, each of which leaves a hill; default: 100",
        "height": "of a hill, in eV; default: 0.05",
        "sharpness": "of a hill, per Å² of RMSD; default: 1",
    },
    "umbrella": _INTERVAL | {"stiffness": "in eV/Å² or eV/rad²; default: 20"},
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    choices = parser.add_subparsers(dest="kind", required=True, metavar="KIND")
    kinds = {
        name: choices.add_parser(name, help=text, description=text) for name, text in _KINDS.items()
    }
    for kind in kinds.values():
        kind.add_argument(
            "model",
            metavar="MODEL",
            nargs="?",
            help=f"{files.PROVIDER_HELP}; a Molden file or a rigid scan needs none",
        )
        kind.add_argument("geometry", metavar="GEOMETRY", type=Path, help="or a Molden file")
        kind.add_argument("-o", "--output", type=Path, metavar="FILE", required=True)
        files.add_frame_option(kind)
        files.add_mass_option(kind)
    for name in ("wigner", *_DYNAMICS):
        add, temperature = kinds[name].add_argument, 0.0 if name == "wigner" else 300.0
        count, each = (5, " per step") if name == "umbrella" else (100, "")
        add("-n", "--samples", type=int, default=count, metavar="N", help=f"default: {count}{each}")
        add(
            "--temperature",
            type=float,
            default=temperature,
            metavar="K",
            help="default: %(default)s",
        )
        add("--seed", type=int, default=0)
    for name in ("wigner", "thermal"):
        add = kinds[name].add_mutually_exclusive_group().add_argument
        add("--state", help="mark every sample with this initial state")
        add("--window", nargs=2, type=float, metavar="EV", help="keep what absorbs in this range")
    for name, options in _DYNAMICS.items():
        add = kinds[name].add_argument
        add(
            "--calculator",
            metavar="NAME",
            help="an ASE calculator in MODEL's place, such as tblite",
        )
        for option, text in options.items():
            add(f"--{option.removesuffix('_fs')}", dest=option, type=float, metavar="X", help=text)
    steps: dict[str, Any] = {"nargs": 2, "type": float, "metavar": ("FROM", "TO")}
    add = kinds["modes"].add_argument
    add("--modes", nargs="+", type=int, metavar="K", help="from 0; by default each mode singly")
    add("--range", default=(-3.0, 3.0), help="dimensionless; default: -3 3", **steps)
    for name in ("scan", "umbrella"):
        add = kinds[name].add_argument
        add("--atoms", nargs="+", type=int, metavar="ATOM", required=True, help="2, 3 or 4, from 0")
        add("--range", required=True, help="in Å or degrees", **steps)
    kinds["scan"].add_argument("--relax", metavar="STATE", help="relax all else on this state")
    for name in ("modes", "scan", "umbrella"):
        kinds[name].add_argument("--points", type=int, default=13, metavar="N", help="per axis")


def run(arguments: argparse.Namespace) -> None:
    output = arguments.output
    for_sharc = "initconds" in output.name.lower() and output.suffix.lower() not in files.FORMATS
    (require_folder if for_sharc else files.require_writable)(output)
    model = open_provider(arguments.model) if arguments.model else None
    centre = files.read_centre(arguments.geometry, arguments.frame, arguments.mass)
    work = {"wigner": _draw, "thermal": _draw, "modes": _scan, "scan": _scan}.get(
        arguments.kind, _push
    )
    equilibrium, frames = work(arguments, model, centre)
    doubts = ""
    if isinstance(model, Committee):
        doubts = f", {len(model.predict(frames, []).doubts)} of them untrusted"
    if not for_sharc:
        files.write_frames(output, frames)
    elif model is not None and "state" in frames[0].info:
        electronic = predict(model, [equilibrium, *frames], model.quantities & {"dipoles"}).mean
        write_initconds(output, equilibrium, frames, electronic)
    else:
        write_initconds(output, equilibrium, frames)
    print(f"Wrote {len(frames)} geometries to {output}{doubts}.")


def _draw(
    arguments: argparse.Namespace, model: Provider | None, centre: Atoms | NormalModes
) -> tuple[Atoms, list[Atoms]]:
    draw = (arguments.samples, arguments.temperature, arguments.seed)
    require_draw(*draw)
    marks = {}
    if arguments.state:
        states = _needed(model, "--state").states
        marks = {"state": states[states.index(arguments.state)]}
    if arguments.window:
        require_window(_needed(model, "--window"), arguments.window)
    if arguments.kind == "wigner":
        modes = _modes(model, centre)
        equilibrium, frames = modes.atoms.copy(), wigner(modes, *draw)
        equilibrium.info["zero_point_energy"] = modes.energies.sum() / 2
    else:
        equilibrium = files.geometry_of(centre)
        frames = thermal(_surface(arguments, model), equilibrium, *draw, **_own_options(arguments))
    if arguments.window:
        frames = excite(_needed(model, "--window"), frames, arguments.window, arguments.seed)
    for atoms in frames:
        atoms.info |= marks
    return equilibrium, frames


def _push(
    arguments: argparse.Namespace, model: Provider | None, centre: Atoms | NormalModes
) -> tuple[Atoms, list[Atoms]]:
    atoms, surface = files.geometry_of(centre), _surface(arguments, model)
    draw, options = (
        (arguments.samples, arguments.temperature, arguments.seed),
        _own_options(arguments),
    )
    if arguments.kind == "metadynamics":
        return atoms, metadynamics(surface, atoms, *draw, **options)
    return atoms, umbrella(surface, atoms, arguments.atoms, _steps(arguments), *draw, **options)


def _own_options(arguments: argparse.Namespace) -> dict[str, Any]:
    given = {name: getattr(arguments, name) for name in _DYNAMICS[arguments.kind]}
    return {name: value for name, value in given.items() if value is not None}


def _surface(arguments: argparse.Namespace, model: Provider | None) -> Any:
    if not arguments.calculator:
        return _needed(model, "Dynamics without --calculator")
    try:
        return get_calculator_class(arguments.calculator.lower())()
    except (ImportError, AttributeError, TypeError, BadConfiguration) as error:
        raise InputError(
            f"ASE cannot make the calculator {arguments.calculator} without options ({error}): "
            "install it, or pass it to the function in Python."
        ) from None


def _steps(arguments: argparse.Namespace) -> list[float]:
    require_count("--points", arguments.points)
    return np.linspace(arguments.range[0], arguments.range[1], arguments.points).tolist()


def _scan(
    arguments: argparse.Namespace, model: Provider | None, centre: Atoms | NormalModes
) -> tuple[Atoms, list[Atoms]]:
    values = _steps(arguments)
    if arguments.kind == "modes":
        modes = _modes(model, centre)
        groups = [arguments.modes] if arguments.modes else [[k] for k in range(len(modes.energies))]
        return modes.atoms, [atoms for group in groups for atoms in mode_scan(modes, group, values)]
    atoms, relax_on = (
        files.geometry_of(centre),
        _needed(model, "--relax") if arguments.relax else None,
    )
    frames = coordinate_scan(atoms, arguments.atoms, values, relax_on, arguments.relax)
    if unfinished := sum(not frame.info.get("converged", True) for frame in frames):
        print(f"{unfinished} of the relaxations did not converge; they have converged=F.")
    return atoms, frames


def _modes(model: Provider | None, centre: Atoms | NormalModes) -> NormalModes:
    if not isinstance(centre, NormalModes):
        centre = ground_state_modes(_needed(model, "A geometry without normal modes"), centre)
    print("Modes / cm⁻¹:", *(f"{value:.0f}" for value in centre.wavenumbers))
    return centre


def _needed(model: Provider | None, what: str) -> Provider:
    if model is None:
        raise InputError(f"{what} needs a model: name one before GEOMETRY.")
    return model
