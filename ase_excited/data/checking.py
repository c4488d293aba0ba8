"""From frames as a file holds them to a checked data set in our units."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ase.symbols import Symbols

from ase_excited.core.dataset import Dataset
from ase_excited.core.errors import InputError
from ase_excited.core.properties import Properties
from ase_excited.data import screening
from ase_excited.data.close_pairs import close_pairs
from ase_excited.data.conventions import Conventions, convert_geometry_and_energy, convert_gradients
from ase_excited.data.couplings import convert_dipoles, convert_nacs, convert_socs
from ase_excited.io.raw import Raw, keep_frames


class NoFrameLeftError(InputError):
    """Every frame of a molecule was set aside."""


def checked_dataset(conventions: Conventions, files: Sequence[Path]) -> Dataset:
    """Convert `conventions.raw` in place. Its array "file" is each frame's index into `files`."""
    raw, options, arrays = conventions.raw, conventions.options, conventions.raw.arrays
    set_aside: list[dict[str, Any]] = []

    def place(frame: int) -> dict[str, Any]:
        return {"path": str(files[arrays["file"][frame]]), "frame": int(arrays["frame"][frame])}

    def leave_out(causes: dict[int, str]) -> None:
        set_aside.extend(place(frame) | {"cause": causes[frame]} for frame in sorted(causes))
        if len(causes) == len(raw):
            first = "{path}, frame {frame}: {cause}".format(**set_aside[0])
            formula = Symbols(raw.numbers).get_chemical_formula()
            raise NoFrameLeftError(f"No frame of {formula} can be right. {first}. Check its units.")
        keep_frames(arrays, ~np.isin(np.arange(len(raw)), list(causes)))

    if options.roll_geometries:
        for name in arrays.keys() & {"positions", "cell"}:
            arrays[name] = np.roll(arrays[name], options.roll_geometries, axis=0)
        origins = np.arange(len(raw)) - options.roll_geometries
        beyond = np.flatnonzero((origins < 0) | (origins >= len(raw))).tolist()
        leave_out(dict.fromkeys(beyond, "its geometry lies beyond the end of the file"))
    convert_geometry_and_energy(conventions)
    if options.check:
        geometries = screening.impossible_geometries(raw.numbers, arrays["positions"], raw.periods)
        leave_out(screening.impossible_energies(arrays["energies"]) | geometries)
    else:
        lost = ~np.isfinite(arrays["positions"]).all((1, 2))
        leave_out(dict.fromkeys(np.flatnonzero(lost).tolist(), "a position is not finite"))
    screening.mark_uncomputed(raw)
    _convert_labels(conventions)
    if options.check:
        leave_out(screening.impossible_labels(raw))
    if len(jumps := screening.find_jumps(arrays, raw.periods)):
        first = "{path}, frame {frame}".format(**place(jumps[0]))
        raw.notes.append(
            f"An energy jumps at {len(jumps)} steps, first in {first}. They were kept."
        )
    del arrays["file"], arrays["frame"]
    source = {"path": str(raw.path), "format": raw.kind, "files": len(files), "frames": len(raw)}
    provenance = {
        "sources": [source | {"conventions": conventions.reasons}],
        "notes": raw.notes,
        "doubts": raw.doubts,
        "losses": raw.losses,
        "set_aside": set_aside,
        "misaligned": [str(raw.path)] * raw.misaligned,
    }
    labels = Properties(raw.states, arrays["energies"])
    bare = Dataset(raw.numbers, arrays["positions"], labels, raw.charge, provenance=provenance)
    bare.pbc = raw.pbc
    return bare.with_arrays(arrays)


def _misalignment(raw: Raw) -> int:
    if "gradients" not in raw.arrays or raw.pbc.any():
        return 0
    if shift := screening.row_shift(raw.arrays["positions"], raw.arrays["gradients"]):
        raw.misaligned = True
        raw.doubts.append(
            f"The labels of {raw.path} are in the wrong rows: their torque vanishes only at the "
            f"geometry of the frame {'before' if shift > 0 else 'after'}. Training and evaluation "
            f"mend that; to store the data mended, give --roll-geometries {shift}."
        )
    return shift


def _convert_labels(conventions: Conventions) -> None:
    raw, arrays = conventions.raw, conventions.raw.arrays
    positions = arrays["positions"]
    if conventions.options.check and (shift := _misalignment(raw)):
        positions = np.roll(positions, shift, axis=0)
    pairs = close_pairs(raw.numbers, positions, raw.periods, len(raw.states))
    if "gradients" in arrays:
        convert_gradients(conventions, pairs)
    if "nacs" in arrays:
        convert_nacs(conventions, pairs)
    if "dipoles" in arrays:
        convert_dipoles(conventions, pairs)
    if arrays.keys() & {"socs", "soc_norms"}:
        convert_socs(conventions)
    screening.sort_states(raw)
