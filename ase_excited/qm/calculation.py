"""One reference calculation, in a process that may crash or hang without harm to its caller."""

import os
from concurrent.futures import BrokenExecutor
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.errors import AseExcitedError
from ase_excited.core.spin import socs_from_vectors, vectors_from_socs
from ase_excited.parallel import isolated
from ase_excited.qm.method import Job, Method, StateMethod


def calculate(method: Method, job: Job) -> dict[str, Array] | str:
    """What `Method.compute` gives, with the CPU "seconds" that it took; or why it failed."""
    with TemporaryDirectory(prefix="ase-excited-", ignore_cleanup_errors=True) as folder:
        try:
            job = replace(job, folder=Path(folder))
            return isolated(60 * method.timeout_minutes, _attempt, method, job)
        except TimeoutError:
            return f"it did not finish within timeout_minutes, {method.timeout_minutes:g}"
        except BrokenExecutor:
            return "its process was killed, perhaps for lack of memory"


def _attempt(method: Method, job: Job) -> dict[str, Array] | str:
    began = sum(os.times()[:4])
    try:
        if isinstance(method, StateMethod) and method.turnable and job.guess:
            labels = _turned_onto_guess(method, job)
        else:
            labels = method.compute(job) | {"guess.positions": job.positions}
    except AseExcitedError as error:
        return str(error)
    except (
        ArithmeticError,
        AssertionError,
        LookupError,
        MemoryError,
        RuntimeError,
        ValueError,
    ) as error:
        return f"{type(error).__name__}: {error}"
    for name in labels.keys() & {"energies", "gradients"}:
        if not np.isfinite(labels[name]).all():
            return f"its {name} are not finite"
    return labels | {"seconds": np.array(sum(os.times()[:4]) - began)}


def _turned_onto_guess(method: StateMethod, job: Job) -> dict[str, Array]:
    """Orbitals do not turn with a molecule, so it is computed where those of its guess lie."""
    target = job.guess["positions"]
    centre, new_centre = job.positions.mean(0), target.mean(0)
    left, _, right = np.linalg.svd((job.positions - centre).T @ (target - new_centre))
    turn = left @ right  # may be a reflection
    positions = (job.positions - centre) @ turn + new_centre
    labels = method.compute(replace(job, positions=positions))
    for name in labels.keys() & {"gradients", "nacs", "dipoles"}:
        labels[name] = labels[name] @ turn.T
    states = method.served
    if "dipoles" in labels:
        shift = job.charge * (centre - new_centre @ turn.T)
        labels["dipoles"] += np.eye(len(states))[..., None] * shift
    if "socs" in labels:
        vectors = vectors_from_socs(states, labels["socs"]) @ turn.T * np.linalg.det(turn)
        labels["socs"] = socs_from_vectors(states, vectors)
    return labels | {"guess.positions": positions}
