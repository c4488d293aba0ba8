"""The thin client: it hands a job to a resident process, which it starts if there is none.

It runs once per call, so it imports as little as it can, and not even pathlib.
"""

# ruff: noqa: PTH103, PTH108, PTH109, PTH116, PTH118, PTH123, PTH208

import fcntl
import os
import socket
import stat
import sys
import zlib

ATTEMPTS = 3
# A batch system ends a job's processes with the job, so jobs must not share any.
_JOB_VARIABLES = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "JOB_ID", "SGE_TASK_ID")
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def main(job: str, arguments: list[str]) -> int:
    """Have one of `jobs.JOBS` done in the working directory, and return the exit status."""
    folder = os.getcwd()
    try:
        status, message = _ask_resident(job, folder, arguments)
    except OSError:
        # Wherever no process can stay resident the answer is the same, only slower.
        from ase_excited.resident.jobs import do

        status, message = do(job, folder, arguments)
    if message:
        print(f"ase-excited: {message}", file=sys.stderr)
    return status


def _ask_resident(job: str, folder: str, arguments: list[str]) -> tuple[int, str]:
    name = _process_name(folder)
    os.chdir(_private_folder())  # the path of a socket must be short
    for _ in range(ATTEMPTS):
        try:
            with _connect(name) as connection, connection.makefile("rb") as replies:
                connection.sendall(b"\0".join(map(os.fsencode, [job, folder, *arguments])))
                connection.shutdown(socket.SHUT_WR)
                reply = os.fsdecode(replies.readline())
        except ConnectionError:
            continue
        if reply.endswith("\n"):
            return int(reply[0]), reply[1:].strip()
    raise ConnectionError


def _private_folder() -> str:
    path = os.path.join(os.environ.get("TMPDIR") or "/tmp", f"ase-excited-{os.getuid()}")
    os.makedirs(path, 0o700, exist_ok=True)
    status = os.lstat(path)
    if status.st_uid != os.getuid() or status.st_mode & 0o77 or not stat.S_ISDIR(status.st_mode):
        raise PermissionError(path)
    return path


def _process_name(folder: str) -> str:
    """Folders share one process per core, so memory does not grow with their number."""
    if hasattr(os, "sched_getaffinity"):
        cores = sorted(os.sched_getaffinity(0))
    else:
        cores = list(range(os.cpu_count() or 1))
    release = sys.executable, __file__, os.stat(__file__).st_mtime_ns
    place = os.uname().nodename, cores, [os.environ.get(name) for name in _JOB_VARIABLES]
    share = zlib.crc32(os.fsencode(folder)) % len(cores)
    return f"{zlib.crc32(ascii((release, place)).encode()):08x}-{share}"


def _connect(name: str) -> socket.socket:
    connection, address = socket.socket(socket.AF_UNIX), f"{name}.socket"
    if connection.connect_ex(address):
        with open(f"{name}.lock", "wb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if connection.connect_ex(address):
                _start(name, address)
                connection.connect(address)
    return connection


def _start(name: str, address: str) -> None:
    """The process inherits a socket that already listens, so nobody has to poll for it."""
    import subprocess

    for left_over in os.listdir():
        if left_over.startswith(f"{name}.") and left_over != f"{name}.lock":
            os.unlink(left_over)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen(socket.SOMAXCONN)
        subprocess.Popen(
            [sys.executable, "-P", "-m", "ase_excited.resident.server"],
            stdin=listener.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=os.environ | _ONE_THREAD,
            start_new_session=True,
        )


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
