"""Find a state's minimum, or the lowest point at which two states cross."""

import argparse
from pathlib import Path

import numpy as np

from ase_excited.cli.geometry_files import (
    PROVIDER_HELP,
    add_frame_option,
    geometry_of,
    read_centre,
    require_writable,
    write_frames,
)
from ase_excited.core.errors import AseExcitedError, InputError
from ase_excited.core.properties import Properties
from ase_excited.qm.providers import open_provider
from ase_excited.sampling import optimize

NEAR_CONE = 0.2  # eV


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=PROVIDER_HELP)
    parser.add_argument("geometry", metavar="GEOMETRY", type=Path, help="where to start")
    add_frame_option(parser)
    goal = parser.add_mutually_exclusive_group()
    goal.add_argument("--state", help="the state to relax on; by default the lowest")
    goal.add_argument("--crossing", nargs=2, metavar="STATE", help="as in S0 S1, or S1 T2")
    parser.add_argument(
        "--member", type=int, metavar="K", help="whose crossing to find; for a cone, by default 0"
    )
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", required=True)
    parser.add_argument("--path", type=Path, metavar="FILE", help="also write every step")
    parser.add_argument("--optimizer", default="BFGS", help=", ".join(optimize.OPTIMIZERS))
    parser.add_argument(
        "--fmax",
        type=float,
        help=f"in eV/Å; default: {optimize.FMAX}, or {optimize.CROSSING_FMAX} for a crossing",
    )
    parser.add_argument("--steps", type=int, default=optimize.MAX_STEPS, help="at most")


def run(arguments: argparse.Namespace) -> None:
    for path in filter(None, (arguments.output, arguments.path)):
        require_writable(path)
    if arguments.member is not None and not arguments.crossing:
        raise InputError("--member is for --crossing: a minimum is that of the committee's mean.")
    model = open_provider(arguments.model)
    atoms = geometry_of(read_centre(arguments.geometry, arguments.frame))
    names = ("optimizer", "fmax", "steps", "member")
    options = {name: value for name in names if (value := getattr(arguments, name)) is not None}
    if arguments.crossing:
        result = optimize.crossing(model, atoms, arguments.crossing, **options)
    else:
        result = optimize.minimum(model, atoms, arguments.state, **options)
    write_frames(arguments.output, [result.atoms])
    if arguments.path:
        write_frames(arguments.path, result.path)
    mean, std = result.prediction.mean, result.prediction.std
    for state, label in enumerate(model.states.labels):
        spread = "" if std is None else f" ± {std.energies[state]:.3f}"
        print(f"{label:4} {mean.energies[state]:.4f}{spread} eV")
    if result.gap is not None:
        still_open = "; these states come no closer here" * (result.gap > optimize.TARGET_GAP)
        whose = "" if result.member is None else f" for member {result.member}"
        print(f"gap  {result.gap:.4f} eV{whose}{still_open}")
    if not result.prediction.trusted:
        print(f"This geometry is untrusted: {result.prediction.doubts[0]}.")
    if not result.converged:
        raise AseExcitedError(
            f"Not converged in {arguments.steps} steps; {arguments.output} holds the last "
            f"geometry. {_remedy(arguments, mean)}"
        )
    print(f"Wrote {arguments.output} after {len(result.path) - 1} steps.")


def _remedy(arguments: argparse.Namespace, mean: Properties) -> str:
    """An excited state often falls into a cone, where its gradient never vanishes."""
    if arguments.state:
        states, own = mean.states, mean.states.index(arguments.state)
        below = own - 1
        if own and states.same_spin[below, own] and np.ptp(mean.energies[[below, own]]) < NEAR_CONE:
            return f"It has run into {states[below]}: try --crossing {states[below]} {states[own]}."
    return "Start again from there, or raise --steps or --fmax."
