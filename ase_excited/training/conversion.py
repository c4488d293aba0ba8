"""Bringing a SPaiNN model across. Its file is a pickle, so opening it runs code from it."""

import warnings
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ase import Atoms

from ase_excited.core.errors import InputError, TrainingError
from ase_excited.core.neighbours import edges
from ase_excited.core.properties import UNITS
from ase_excited.core.states import States
from ase_excited.io.units import unit_factor
from ase_excited.models.atomistic import import_schnetpack
from ase_excited.models.export import export_member
from ase_excited.models.serving import single_precision
from ase_excited.models.spainn import SpainnMember, Units, energy_offsets
from ase_excited.models.vector_heads import molecular_pairs
from ase_excited.runtime.committee import Committee
from ase_excited.runtime.loading import load, serve
from ase_excited.runtime.model_file import ModelFile, write_model_file

TOLERANCE = 1e-3  # between the converted model and SPaiNN, in eV, Å and e·Å


@single_precision()
def convert_spainn(
    source: str | Path,
    output: str | Path,
    example: Atoms,
    *,
    length_unit: str,
    energy_unit: str,
    dipole_unit: str | None = None,
    states: Sequence[int] | None = None,
    charge: int | None = None,
) -> Committee:
    """Unpickle `source`, which you must trust, and write it as a model of one member.

    The file records neither its units nor its molecule: `example` is a geometry of that, in Å,
    at which the result is also checked against SPaiNN. `states` are all singlets by default.
    """
    dipole = dipole_unit and unit_factor(dipole_unit, "dipole")
    units = Units(
        unit_factor(length_unit, "length"), unit_factor(energy_unit, "energy"), dipole or None
    )
    original = _unpickle(Path(source))
    try:
        member = SpainnMember(original, States(states) if states else None, units)
        levels, per_atom = energy_offsets(original, len(member.states))
    except InputError as error:
        raise InputError(f"{source} cannot be converted: {error}.") from None
    weights = {f"member.{name}": value for name, value in member.named_parameters()}
    exported = export_member(member, weights, member.heads, len(member.states))
    notes = ["Converted from SPaiNN, whose file has no training range: no geometry is flagged."]
    if member.heads:
        notes.append("As in SPaiNN, its NACs or dipoles depend on where the origin is.")
    notes += [f"Its {name} output was left out." for name in member.left_out]
    description = {
        "family": "spainn",
        "numbers": example.numbers.tolist(),
        "elements": np.unique(example.numbers).tolist(),
        "states": member.states.counts,
        "basis": member.states.counts,
        "members": 1,
        "charge": charge,
        "cutoff": float(member.representation.cutoff) * units.length,
        "couplings": member.route,
        "units": {"positions": "Å"} | UNITS,
        "graph_weights": exported.weights,
        "thresholds": {},
        "calibration": {},
        "about": {
            "release": version("ase_excited"),
            "notes": notes,
            "geometry": example.positions.tolist(),
        },
    }
    arrays = {
        "levels": levels * units.energy,
        "element_energies": per_atom * units.energy,
        "nearest": np.tile([0, np.inf], (len(per_atom), 1)),
        "undetermined": np.empty((0, len(per_atom))),
        "sizes": np.array([len(example)] * 2),
    }
    stacked = {name: value.detach().numpy()[None] for name, value in weights.items()}
    model = ModelFile(description, arrays, exported.graphs, stacked)
    _require_its_numbers(original, Committee([serve(model)]), member)
    write_model_file(Path(output), model)
    return load(output)


def _unpickle(path: Path) -> Any:
    import_schnetpack()
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            model = torch.load(file, "cpu", weights_only=False)
        except ModuleNotFoundError as error:
            raise InputError(f"{path} needs the package {error.name}: install it.") from None
        except Exception as error:
            raise InputError(f"{path} is no SPaiNN model: it cannot be unpickled.") from error
    if not hasattr(model, "representation"):
        raise InputError(f"{path} holds no whole SPaiNN model: give the best_model of a training.")
    return model.eval()


def _require_its_numbers(original: Any, converted: Committee, member: SpainnMember) -> None:
    """Compare with SPaiNN's own forward pass, at the example geometry."""
    atoms, units, pairs = converted.example(), member.units, member.states.pairs
    found = edges(atoms.numbers[None], atoms.positions[None], None, converted.parts[0].cutoff)  # type: ignore[attr-defined]
    inputs = {
        "_atomic_numbers": atoms.numbers,
        "_positions": (atoms.positions / units.length).astype(np.float32),
        "_idx_i": found["centres"][1:],
        "_idx_j": found["others"][1:],
        "_offsets": np.zeros_like(found["vectors"][1:]),
        "_idx_m": np.zeros(len(atoms), int),
        "_n_atoms": np.array([len(atoms)]),
    }
    outputs = original({name: torch.tensor(value) for name, value in inputs.items()})
    theirs = {name: value.detach().numpy().astype(float) for name, value in outputs.items()}
    mean = converted.predict(atoms).mean
    energies = theirs["energy"].ravel() * units.energy
    place = np.lexsort((energies, member.states.multiplicities)).argsort()
    assert mean.gradients is not None and mean.nacs is not None
    deviations = {"energies": mean.energies[place] - energies}
    if "forces" in theirs:
        forces = theirs["forces"].reshape(len(atoms), -1, 3).swapaxes(0, 1)
        deviations["gradients"] = mean.gradients[place] + forces * units.energy / units.length
    if member.nacs is not None:
        nacs = theirs[member.nacs.nac_key].reshape(len(atoms), -1, 3).swapaxes(0, 1) / units.length
        ours = mean.nacs[place[pairs[0]], place[pairs[1]]]
        if member.nacs.nac_key == "smooth_nacs":
            ours = ours * (energies[pairs[0]] - energies[pairs[1]])[:, None, None] / units.energy
        deviations["NACs"] = ours - nacs
    if mean.dipoles is not None:
        first, second = molecular_pairs(member.states, False)
        theirs_in_ours = theirs[member.dipoles.dipole_key] * units.dipole
        deviations["dipoles"] = mean.dipoles[place[first], place[second]] - theirs_in_ours
    for name, deviation in deviations.items():
        if not np.abs(deviation).max(initial=0) < TOLERANCE:
            raise TrainingError(
                f"The converted {name} differ from SPaiNN's by {np.abs(deviation).max():.2g}, so "
                "nothing was written."
            )
