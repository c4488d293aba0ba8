"""Tasks for any `concurrent.futures.Executor`, as dynamics, labelling and training submit them.

A task carries all that it needs and returns its result, so workers need no shared files.
"""

import os
import queue
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any

import cloudpickle
import loky
import psutil

from ase_excited.core.errors import AseExcitedError

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_spare_pools: "queue.SimpleQueue[loky.ProcessPoolExecutor]" = queue.SimpleQueue()


class Shared:
    """An object that many tasks need, which each worker thread unpacks only once."""

    def __init__(self, executor: Executor, shared: object) -> None:
        self._executor, self._packed = executor, cloudpickle.dumps(shared)

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        """Have a worker call `function(shared, *arguments)`."""
        return self._executor.submit(_call, self._packed, function, *arguments)


@contextmanager
def local_processes(workers: int) -> Iterator[Executor]:
    pool = _pool(workers)
    try:
        yield pool
    except BrokenExecutor:
        raise AseExcitedError(
            "A worker process was killed, perhaps for lack of memory. Run the same command again "
            "to go on, with fewer workers if it recurs."
        ) from None
    finally:
        pool.shutdown(kill_workers=True)


def isolated(seconds: float, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` in another process, which is kept for the next call.

    A crash raises `BrokenExecutor`. After `seconds` the process and all that it started are
    killed, and `TimeoutError` is raised.
    """
    try:
        pool = _spare_pools.get_nowait()
    except queue.Empty:
        pool = _pool(1)
    try:
        result = pool.submit(_in_environment, dict(os.environ), function, *arguments).result(
            seconds
        )
    except BaseException:
        pool.shutdown(kill_workers=True)
        raise
    _spare_pools.put(pool)
    return result


def _in_environment(
    variables: dict[str, str], function: Callable[..., Any], *arguments: Any
) -> Any:
    """The caller's variables may have changed since this process started."""
    os.environ.update(variables | ONE_THREAD)
    return function(*arguments)


def _pool(workers: int) -> loky.ProcessPoolExecutor:
    """One thread each. Unlike the standard pool, loky's does not import the user's script."""
    # loky would take a fit's or a calculation's working memory for a leak, warn, and restart.
    variables = ONE_THREAD | {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"}
    return loky.ProcessPoolExecutor(
        workers, initializer=_follow_parent, initargs=(os.getpid(),), env=variables
    )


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
        for program in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                program.kill()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
