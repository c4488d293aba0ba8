"""A request through SHARC's files: `QM.in` in, `QM.out` out."""

from pathlib import Path
from time import perf_counter

from ase_excited.core.errors import InputError
from ase_excited.io.qm_in import read_qm_in
from ase_excited.io.qm_out import write_qm_out
from ase_excited.sharc.answer import answer
from ase_excited.sharc.settings import settings_in


def answer_file(qm_in: str | Path, models: list[str] | None = None) -> str:
    """Write `QM.out` beside a request, or raise and leave none. Returns a warning, or "".

    `models`, bundled names or paths from the request's folder, replace those of its template.
    """
    start, qm_in = perf_counter(), Path(qm_in).absolute()
    folder = qm_in.parent
    qm_out = folder / "QM.out"
    if qm_in == qm_out:
        raise InputError(f"{qm_in} is where the answer goes: give the request, QM.in.")
    qm_out.unlink(missing_ok=True)  # sharc.x would take an old answer for the new one
    request = read_qm_in(qm_in)
    trajectory = folder.parent if folder.name == "QM" else folder
    result = answer(request, settings_in(folder, models), folder, trajectory)
    # Only sharc.x, which alone sends dt, has a use for block 21, and excite.py can trip over it.
    spreads = result.spreads if request.dt else {}
    write_qm_out(qm_out, request, result.blocks, spreads, perf_counter() - start)
    return result.warning
