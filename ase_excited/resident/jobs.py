"""What the resident process can do. A job keeps nothing in memory but the models."""

from collections.abc import Callable
from pathlib import Path

from ase_excited.core.errors import AseExcitedError, InputError
from ase_excited.external.gaussian import answer_gaussian
from ase_excited.external.orca import answer_orca
from ase_excited.sharc.files import answer_file

MAX_MESSAGE = 900  # characters; a reply then fits one atomic write to a pipe


def _answer_sharc(folder: Path, arguments: list[str]) -> str:
    if len(arguments) != 1:
        raise InputError("Give one argument, the request QM.in.")
    return answer_file(folder / arguments[0])


# Each takes the caller's folder and arguments, and returns a warning or "".
JOBS: dict[str, Callable[[Path, list[str]], str]] = {
    "runQM": _answer_sharc,
    "sharc": _answer_sharc,
    "orca": answer_orca,
    "gaussian": answer_gaussian,
}


def do(job: str, folder: str, arguments: list[str]) -> tuple[int, str]:
    """The exit status and a message of one line, which may be empty."""
    status = 1
    try:
        message, status = JOBS[job](Path(folder), arguments), 0
    except AseExcitedError as error:
        message = str(error)
    except OSError as error:
        message = f"{error.filename}: {error.strerror}." if error.filename else str(error)
    except Exception as error:  # noqa: BLE001, one folder's fault must not end the others' runs
        message = f"The request failed unexpectedly with {error!r}."
    return status, " ".join(message.splitlines())[:MAX_MESSAGE]
