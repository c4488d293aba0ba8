"""The named pipes through which one folder's runQM.sh reaches the resident process.

The shell writes its process number, and reads back that number, the exit status and a message.
"""

import hashlib
import os
from contextlib import ExitStack, suppress
from pathlib import Path
from time import monotonic

from ase_excited.io.atomic import atomic_path
from ase_excited.resident.jobs import do

POINTER = ".ase_excited.pipes"


class Pipes:
    """They lie in the private folder, and a small file in the caller's folder points to them."""

    def __init__(self, process_name: str, folder: str) -> None:
        self.folder, self.last_used = folder, monotonic()
        tag = hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]
        stem = Path(f"{process_name}.{os.getpid()}.{tag}").absolute()
        self._pointer = os.fsencode(f"{folder}\n{stem}\n")
        with ExitStack() as cleanup:
            self._replies = _open_pipe(f"{stem}.out", cleanup)
            self._requests = _open_pipe(f"{stem}.in", cleanup)
            self._cleanup = cleanup.pop_all()

    def fileno(self) -> int:
        return self._requests

    def announce(self) -> None:
        with atomic_path(Path(self.folder, POINTER)) as scratch:
            scratch.write_bytes(self._pointer)

    def answer(self) -> None:
        """Answer the newest asker; any before it has been killed while it waited."""
        for asker in os.read(self._requests, 65536).split()[-1:]:
            status, message = do("runQM", self.folder, ["QM.in"])
            os.write(self._replies, asker + os.fsencode(f" {status} {message}\n"))
        self.last_used = monotonic()

    def close(self) -> None:
        pointer = Path(self.folder, POINTER)
        with suppress(OSError):
            if pointer.read_bytes() == self._pointer:
                pointer.unlink()
        self._cleanup.close()


def _open_pipe(path: str, cleanup: ExitStack) -> int:
    os.mkfifo(path, 0o600)
    cleanup.callback(Path(path).unlink, missing_ok=True)
    # Holding both ends keeps the pipe open between steps, and closes it if we die.
    descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)
    cleanup.callback(os.close, descriptor)
    return descriptor
