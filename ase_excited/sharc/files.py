"""A request through SHARC's files: `QM.in` in, `QM.out` out."""

from pathlib import Path
from time import perf_counter

from ase_excited.core.errors import InputError
from ase_excited.io.qm_in import read_qm_in
from ase_excited.io.qm_out import write_qm_out
from ase_excited.sharc.answer import answer
from ase_excited.sharc.folders import Folders
from ase_excited.sharc.settings import settings_in


def discard_answer(qm_in: Path) -> Path:
    """Delete the old answer, which sharc.x would take for the new one, and return its path."""
    qm_out = qm_in.parent / "QM.out"
    if qm_in.name == qm_out.name:
        raise InputError(f"{qm_in} is where the answer goes: give the request, QM.in.")
    qm_out.unlink(missing_ok=True)
    return qm_out


def answer_file(qm_in: str | Path, models: list[str] | None = None) -> str:
    """Write `QM.out` beside a request, or raise and leave none. Returns a warning, or "".

    `models`, bundled names or paths from the request's folder, replace those of its template.
    """
    start, qm_in = perf_counter(), Path(qm_in).absolute()
    folder, qm_out = qm_in.parent, discard_answer(qm_in)
    request = read_qm_in(qm_in)
    result = answer(request, settings_in(folder, models), Folders.around(folder))
    # Only sharc.x, which alone sends dt, has a use for block 21, and excite.py can trip over it.
    spreads = result.spreads if request.dt else {}
    write_qm_out(qm_out, request, result.blocks, spreads, perf_counter() - start)
    return result.warning
