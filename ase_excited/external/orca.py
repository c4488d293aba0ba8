"""ORCA's `! ExtOpt`: a request `base_EXT.extinp.tmp`, answered by `base_EXT.engrad`."""

from pathlib import Path

import numpy as np
from ase import units

from ase_excited.core.errors import InputError
from ase_excited.core.provider import Batch
from ase_excited.external.surface import compute_point, parse_options
from ase_excited.io.atomic import atomic_path
from ase_excited.io.qm_in import MAX_BYTES, read_atoms
from ase_excited.io.rows import Rows


def answer_orca(folder: Path, arguments: list[str]) -> str:
    """Write the energy and gradient, or raise and leave no answer. Returns a warning, or ""."""
    options = parse_options("orca", ["request"], arguments)
    rows = Rows(folder / options.request, MAX_BYTES)
    rows.take("the name of the xyz file")
    xyz = rows.path.parent / rows.line.partition("#")[0].strip()
    engrad = xyz.with_suffix(".engrad")
    engrad.unlink(missing_ok=True)
    charge, multiplicity, _, _ = (
        rows.integers(rows.take(name))[0]
        for name in ("the charge", "the multiplicity", "the cores", "the gradient flag")
    )
    while rows:
        if rows.take("an option") != ["0"]:
            raise InputError(
                f"{rows.path} asks for point charges or a Hessian ({rows.line[:100]!r}), but only "
                "the energy and gradient of the bare molecule are served: use NumFreq for Hessians."
            )
    numbers, table = read_atoms(Rows(xyz, MAX_BYTES))
    batch = Batch(numbers, np.array(table)[None, :, :3], charge)
    point = compute_point(options, folder, batch, multiplicity)
    gradient = point.gradient.ravel() * (units.Bohr / units.Hartree)
    parts = {
        "Number of atoms": str(len(numbers)),
        "Total energy in Eh": f"{point.energy / units.Hartree:.12f}",
        "Gradient in Eh/bohr": "\n".join(f"{value:.12e}" for value in gradient),
    }
    with atomic_path(engrad) as scratch:
        scratch.write_text("".join(f"#\n# {title}\n#\n{text}\n" for title, text in parts.items()))
    return point.warning
