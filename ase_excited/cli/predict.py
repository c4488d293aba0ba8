"""Print a model's results for each geometry in a file, with the committee's spread after ±.

A model of one-electron levels takes any molecules in one file, and with -o writes one table.
"""

import argparse
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms

from ase_excited.cli import levels
from ase_excited.cli.geometry_files import require_writable
from ase_excited.cli.table import table
from ase_excited.core.errors import InputError
from ase_excited.core.prediction import Prediction
from ase_excited.core.properties import QUANTITIES, UNITS, Properties
from ase_excited.core.provider import Batch, require_served
from ase_excited.core.spin import norm_factors, soc_norms
from ase_excited.io.geometry import read_geometries
from ase_excited.io.json_text import to_json
from ase_excited.io.tables import write_csv
from ase_excited.runtime.committee import Committee
from ase_excited.runtime.levels import LevelCommittee
from ase_excited.runtime.loading import load
from ase_excited.runtime.predict import in_parts, make_request


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a bundled name, model file or LVC template")
    parser.add_argument("geometry", metavar="GEOMETRY", type=Path, help="an xyz file, for example")
    parser.add_argument("--properties", nargs="+", choices=QUANTITIES[:-1], metavar="NAME")
    parser.add_argument("--member", type=int, metavar="K", help="run one member alone")
    parser.add_argument("--json", action="store_true", help="every number, one line per geometry")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE.csv", help="a table of levels")


def run(arguments: argparse.Namespace) -> None:
    model = load(arguments.model)
    if arguments.member is not None:
        model = model.member(arguments.member)
    if isinstance(model, LevelCommittee):
        _screen(model, arguments)
        return
    if arguments.output:
        raise InputError("-o is for models of one-electron levels: use --json for states.")
    frames = read_geometries(arguments.geometry)
    try:
        for frame, prediction in enumerate(_predictions(model, frames, arguments.properties)):
            if prediction.failures:
                raise InputError(f"Frame {frame} cannot be used: {prediction.failures[0]}.")
            if arguments.json:
                print(to_json(_as_json(prediction)))
            else:
                print(f"geometry {frame}: {describe_prediction(prediction)}\n")
    except InputError as error:
        raise InputError(f"{arguments.geometry}: {error}") from None
    if not arguments.json:
        print(*(f"Note: {note}\n" for note in model.notes), sep="", end="")


def _predictions(
    model: Committee, frames: list[Atoms], properties: list[str] | None
) -> Iterator[Prediction]:
    """A few at a time, so that the results of a long file are never held together."""
    batch, request = Batch.from_atoms(frames), make_request(model, properties, None)
    for part in in_parts(model, batch, request):
        yield from (part[frame] for frame in range(len(part.mean.energies)))


def _screen(model: LevelCommittee, arguments: argparse.Namespace) -> None:
    require_served(arguments.properties or (), model.quantities)
    if output := arguments.output:
        require_writable(output, [".csv"])
    molecules = read_geometries(arguments.geometry, lenient=True)
    prediction = model.screen(molecules)
    if len(molecules) == 1 and prediction.failures and not output:
        raise InputError(f"{arguments.geometry}: {prediction.failures[0]}.")
    if output:
        write_csv(output, levels.columns(molecules, prediction))
    if arguments.json:
        for line in levels.json_lines(molecules, prediction):
            print(line)
        return
    if output:
        print(f"Wrote {len(molecules)} molecules to {output}: {levels.tally(prediction)}.")
    else:
        print(levels.describe_levels(molecules, prediction))
    print(*(f"Note: {note}\n" for note in model.notes), sep="", end="")


def _as_json(prediction: Prediction) -> dict[str, Any]:
    def listed(properties: Properties) -> dict[str, Any]:
        arrays = properties.arrays()
        if np.iscomplexobj(socs := arrays.get("socs", 0)):
            arrays["socs"] = np.stack([np.real(socs), np.imag(socs)], -1)
        return {name: values.tolist() for name, values in arrays.items()}

    return {
        "states": prediction.mean.states.labels,
        "units": {name: UNITS[name] for name in prediction.mean.arrays()},
        "trusted": prediction.trusted,
        "doubt": prediction.doubts.get(0),
        "mean": listed(prediction.mean),
        "std": prediction.std and listed(prediction.std),
    }


def describe_prediction(prediction: Prediction) -> str:
    """The verdict, a table of states and a table of pairs. Vectors are given by their length."""
    mean, std, states = prediction.mean, prediction.std, prediction.mean.states

    def length(name: str, *index: int) -> str:
        sizes = []
        for part in filter(None, (mean, std)):
            values = getattr(part, name)
            if name == "socs":
                values = 1000 * soc_norms(states, values)
            sizes.append(f"{np.linalg.norm(values[index]):.4f}")
        return " ± ".join(sizes)

    present = mean.arrays()
    own = {"gradients": "|gradient| (eV/Å)", "dipoles": "|dipole| (e·Å)"}
    own = {name: title for name, title in own.items() if name in present}
    rows = [["state", "energy (eV)", "above the lowest", *own.values()]]
    for i, energy in enumerate(mean.energies):
        spread = "" if std is None else f" ± {std.energies[i]:.4f}"
        cells = [length(name, *[i] * (1 + (name == "dipoles"))) for name in own]
        rows.append(
            [states[i], f"{energy:.4f}{spread}", f"{energy - mean.energies.min():.4f}", *cells]
        )
    parts = ["trusted" if prediction.trusted else f"UNTRUSTED, {prediction.doubts[0]}", table(rows)]

    shared = {"nacs": "|NAC| (1/Å)", "dipoles": "|dipole| (e·Å)", "socs": "|SOC| (meV)"}
    allowed = dict.fromkeys(shared, states.same_spin) | {"socs": norm_factors(states) > 0}
    shared = {name: title for name, title in shared.items() if name in present}
    rows = [["pair", *shared.values()]]
    for i, j in combinations(range(len(states)), 2):
        cells = [length(name, i, j) if allowed[name][i, j] else "" for name in shared]
        rows += [[f"{states[i]}/{states[j]}", *cells]] * any(cells)
    return "\n".join(parts + [table(rows)] * (len(rows) > 1))
