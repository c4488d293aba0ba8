"""Tasks for any `concurrent.futures.Executor`, as dynamics, labelling and training submit them.

A task carries all that it needs and returns its result, so workers need no shared files.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import cloudpickle
import loky

from ase_excited.core.errors import AseExcitedError

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class Shared:
    """An object that many tasks need, which each worker thread unpacks only once."""

    def __init__(self, executor: Executor, shared: object) -> None:
        self._executor, self._packed = executor, cloudpickle.dumps(shared)

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        """Have a worker call `function(shared, *arguments)`."""
        return self._executor.submit(_call, self._packed, function, *arguments)


@contextmanager
def local_processes(workers: int) -> Iterator[Executor]:
    """One thread each. Unlike the standard pool, loky's does not import the user's script."""
    pool = loky.ProcessPoolExecutor(
        workers, initializer=_follow_parent, initargs=(os.getpid(),), env=ONE_THREAD
    )
    try:
        yield pool
    except BrokenExecutor:
        raise AseExcitedError(
            "A worker process was killed, perhaps for lack of memory. Run the same command again "
            "to go on, with fewer workers if it recurs."
        ) from None
    finally:
        pool.shutdown(kill_workers=True)


def _call(packed: bytes, function: Callable[..., Any], *arguments: Any) -> Any:
    return function(_last_unpacked(threading.get_ident())(packed), *arguments)


@lru_cache(maxsize=64)
def _last_unpacked(thread: int) -> Callable[[bytes], Any]:
    return lru_cache(maxsize=1)(cloudpickle.loads)


def _follow_parent(parent: int) -> None:
    """End this worker when its parent is killed; it would wait for its next task for ever."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
