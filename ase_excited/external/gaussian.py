"""Gaussian's `External`: a request `.EIn`, answered by `.EOu`, both in atomic units."""

from pathlib import Path

import numpy as np
from ase import units

from ase_excited.core.errors import AseExcitedError
from ase_excited.core.provider import Batch
from ase_excited.external.surface import Point, compute_point, parse_options
from ase_excited.io.atomic import atomic_path
from ase_excited.io.qm_in import MAX_BYTES
from ase_excited.io.rows import Rows


def answer_gaussian(folder: Path, arguments: list[str]) -> str:
    """Write the answer, or raise and leave none. Returns a warning, or "".

    Errors and warnings also go to the message file, which Gaussian copies into its log.
    """
    options = parse_options("gaussian", ["layer", "request", "answer", "messages"], arguments)
    answer, messages = folder / options.answer, folder / options.messages
    answer.unlink(missing_ok=True)
    try:
        batch, multiplicity, order = _read_request(folder / options.request)
        point = compute_point(options, folder, batch, multiplicity, with_hessian=order == 2)
    except AseExcitedError as error:
        messages.write_text(f"{error}\n", encoding="utf-8")
        raise
    messages.write_text(f"{point.warning}\n", encoding="utf-8")
    with atomic_path(answer) as scratch:
        scratch.write_text(_answer_text(point, order))
    return point.warning


def _read_request(path: Path) -> tuple[Batch, int, int]:
    """The geometry, the multiplicity and the order of derivatives."""
    rows = Rows(path, MAX_BYTES)
    head = rows.integers(rows.take("the number of atoms")[:4])
    if len(head) != 4 or head[0] < 1 or head[1] not in (0, 1, 2):
        raise rows.error("expected the atoms, a derivative order to 2, the charge and multiplicity")
    n_atoms, order, charge, multiplicity = head
    numbers, positions = [], []
    for _ in range(n_atoms):
        words = rows.take("an atom")
        numbers.append(rows.element(words[0]))
        positions.append(rows.numbers(words[1:4], 3))
    return Batch(np.array(numbers), np.array([positions]) * units.Bohr, charge), multiplicity, order


def _answer_text(point: Point, order: int) -> str:
    rows = [np.r_[point.energy / units.Hartree, point.dipole / units.Bohr]]
    if order:
        rows += list(point.gradient * (units.Bohr / units.Hartree))
    if point.hessian is not None and point.dipole_slopes is not None:
        triangle = point.hessian[np.tril_indices(len(point.hessian))]
        polarisabilities = np.zeros((2, 3))
        rows += [*polarisabilities, *point.dipole_slopes]
        rows += list(triangle.reshape(-1, 3) * (units.Bohr**2 / units.Hartree))
    # Rounding keeps exponents to two digits, as the fixed fields of D20.12 need.
    lines = ("".join(f"{value:20.12E}" for value in row.round(30)) for row in rows)
    return "\n".join(lines).replace("E", "D") + "\n"
