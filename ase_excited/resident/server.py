"""The resident process. It serves many folders, one call at a time, and exits when idle.

Every call is answered from files, so a process that is killed is simply replaced.
"""

import os
import resource
import selectors
import socket
from contextlib import suppress
from pathlib import Path
from time import monotonic

from ase_excited.resident.jobs import do
from ase_excited.resident.pipes import Pipes

IDLE_SECONDS = 60.0
CLIENT_SECONDS = 5.0  # how long a client that has connected may take to state its job


class Server:
    """Runs in the private folder, on a socket that the first client has bound there."""

    def __init__(self, listener: socket.socket, idle_seconds: float) -> None:
        self._listener, self._idle_seconds = listener, idle_seconds
        self._pipes: dict[str, Pipes] = {}
        self._selector = selectors.DefaultSelector()
        self._selector.register(listener, selectors.EVENT_READ)

    def serve(self) -> None:
        next_sweep = monotonic() + self._idle_seconds
        while events := self._selector.select(self._idle_seconds):
            for key, _ in events:
                # A caller that has vanished or was interrupted concerns nobody else.
                with suppress(OSError):
                    if key.data is None:
                        self._answer_client()
                    else:
                        key.data.answer()
            if monotonic() > next_sweep:
                self._close_pipes(unused_since=monotonic() - self._idle_seconds)
                next_sweep = monotonic() + self._idle_seconds
        self._close_pipes(unused_since=monotonic())
        Path(self._listener.getsockname()).unlink(missing_ok=True)

    def _answer_client(self) -> None:
        connection, _ = self._listener.accept()
        connection.settimeout(CLIENT_SECONDS)
        with connection, connection.makefile("rb") as stream:
            words = os.fsdecode(stream.read()).split("\0")
            if len(words) < 2:
                return
            job, folder, *arguments = words
            status, message = do(job, folder, arguments)
            if job == "runQM" and status == 0:
                with suppress(OSError):  # without pipes, each step comes through the socket
                    self._pipes_of(folder).announce()
            connection.sendall(os.fsencode(f"{status} {message}\n"))

    def _pipes_of(self, folder: str) -> Pipes:
        if folder not in self._pipes:
            name = Path(self._listener.getsockname()).stem
            pipes = self._pipes[folder] = Pipes(name, folder)
            self._selector.register(pipes, selectors.EVENT_READ, pipes)
        return self._pipes[folder]

    def _close_pipes(self, unused_since: float) -> None:
        for pipes in [p for p in self._pipes.values() if p.last_used <= unused_since]:
            self._selector.unregister(pipes)
            self._pipes.pop(pipes.folder).close()


def main() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # two per trajectory
    idle_seconds = float(os.environ.get("ASE_EXCITED_IDLE_SECONDS", IDLE_SECONDS))
    Server(socket.socket(fileno=0), idle_seconds).serve()


if __name__ == "__main__":
    main()
