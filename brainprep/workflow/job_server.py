"""On one Linux machine, a run's jobs are forked from a process that has imported their libraries once.

Importing takes a job 1 to 3 s. Snakemake still runs each rule's command. That command hands its arguments,
environment and open files to the server, waits for the fork, and exits with its status. So each job has a
process of its own, which may be killed alone. A command that finds no server does the job itself.

Every job imports this module first, so it imports nothing heavy.
"""

import gc
import json
import os
import select
import signal
import socket
import struct
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path

_ADDRESS_VARIABLE = "BRAINPREP_JOB_SERVER"
_SERVE = "serve-jobs"
_JOB_COMMANDS = ("step", "train-job", "train-collect")
_CAN_FORK = sys.platform == "linux"  # macOS's numerical libraries do not survive it
# For the server, since a fork leaves threads behind.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_STANDARD_FILES = (0, 1, 2)
_SECONDS_TO_CLEAR_UP = 3
_KILLED = 128 + signal.SIGKILL


class _Server:
    """The process, which starts at once to import the modules `early`."""

    def __init__(self, early: Sequence[str]) -> None:
        import subprocess

        self.address = f"brainprep-{os.urandom(16).hex()}"
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(f"\0{self.address}")  # an abstract name, which leaves no file behind
            listener.listen(socket.SOMAXCONN)
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "brainprep", _SERVE, str(listener.fileno()), *early],
                bufsize=0,
                stdin=subprocess.PIPE,  # it ends when this closes, so also when this process is killed
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[listener.fileno()],
                env=os.environ | _ONE_THREAD,
            )


_started_early: list[_Server] = []


@contextmanager
def starting_early(modules: Sequence[str]) -> Iterator[None]:
    """Start the server for a `job_server` within this block, so that it loads while the run is planned."""
    if _CAN_FORK:
        _started_early.append(_Server(modules))
    try:
        yield
    finally:
        if _started_early:
            with _started_early.pop().process as unused:
                unused.kill()


@contextmanager
def job_server(first: Sequence[str], later: Sequence[str] = ()) -> Iterator[None]:
    """Serve the jobs that start within this block.

    The server imports the modules `first` before any job, and those `later` while no job waits to start.
    """
    if not _CAN_FORK:
        yield
        return
    server = _started_early.pop() if _started_early else _Server(first)
    with server.process as process:
        assert process.stdin
        with suppress(BrokenPipeError):
            process.stdin.write(_line(first, later, os.environ | _ONE_THREAD))
        os.environ[_ADDRESS_VARIABLE] = server.address
        try:
            yield
        finally:
            os.environ.pop(_ADDRESS_VARIABLE, None)


def _line(*values: object) -> bytes:
    return json.dumps(values).encode() + b"\n"


def become_job() -> None:
    """Call this first in `python -m brainprep`. It returns only in a process that is to run `sys.argv`."""
    address, command = os.environ.pop(_ADDRESS_VARIABLE, None), sys.argv[1] if len(sys.argv) > 1 else None
    if command == _SERVE:
        _fork_job(_next_connection(socket.socket(fileno=int(sys.argv[2])), sys.argv[3:]))
    elif address and command in _JOB_COMMANDS and (status := _hand_over(address)) is not None:
        sys.exit(status)


def _hand_over(address: str) -> int | None:
    """The job's exit status, or None if the server has not started it."""
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            connection.connect(f"\0{address}")
            if not _is_same_user(connection):
                return None
            socket.send_fds(connection, [b"."], _STANDARD_FILES)
            connection.sendall(_line(sys.argv, dict(os.environ), str(Path.cwd())))
            if not connection.recv(1):
                return None
        except OSError:
            return None
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the job too, which then clears up
        status = connection.recv(1)
        return status[0] if status else _KILLED


def _is_same_user(connection: socket.socket) -> bool:
    """An abstract socket has no file permissions."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
    return bool(struct.unpack("iII", credentials)[1] == os.geteuid())


def _next_connection(listener: socket.socket, early: list[str]) -> socket.socket:
    """The server's loop. It returns in a new process for each job."""
    gc.disable()  # collecting takes a fifth of the imports' time, and finds next to nothing
    for name in early:
        import_module(name)
    first, later, environment = json.loads(sys.stdin.readline())
    os.environ.update(environment)
    for name in first:
        import_module(name)
    children: set[int] = set()
    while True:
        ready, _, _ = select.select([listener, sys.stdin], [], [], 0 if later else None)
        if sys.stdin in ready:
            break
        if not ready:
            import_module(later.pop(0))
            continue
        children = {pid for pid in children if not os.waitpid(pid, os.WNOHANG)[0]}
        connection, _ = listener.accept()
        if _is_same_user(connection):
            gc.freeze()  # or a job's collections would copy every page
            if not (pid := os.fork()):
                listener.close()
                return connection
            children.add(pid)
        connection.close()
    listener.close()
    for pid in children:  # so that `time` and the like count the jobs
        os.waitpid(pid, 0)
    os._exit(0)


def _fork_job(connection: socket.socket) -> None:
    """Returns in the job. Its parent stays behind to report how it ends."""
    _, files, _, _ = socket.recv_fds(connection, 1, len(_STANDARD_FILES))
    with connection.makefile("rb") as lines:
        arguments, environment, folder = json.loads(lines.readline())
    connection.sendall(b".")
    if pid := os.fork():
        _report_end(pid, connection)
    connection.close()
    for file, standard in zip(files, _STANDARD_FILES, strict=True):
        os.dup2(file, standard)
        os.close(file)
    sys.argv[:] = arguments
    os.environ.update(environment)  # over what imports have set
    os.chdir(folder)
    sys.path.insert(0, folder)  # as `python -m` does
    _reread_environment()
    gc.enable()


def _report_end(pid: int, connection: socket.socket) -> None:
    def end_with_command() -> None:
        """The next run finds an orphaned job by its command, and kills that."""
        with suppress(OSError):
            connection.recv(1)
            os.kill(pid, signal.SIGTERM)
            time.sleep(_SECONDS_TO_CLEAR_UP)
            os.kill(pid, signal.SIGKILL)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_command, daemon=True).start()
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    with suppress(OSError):
        connection.sendall(bytes([status if status >= 0 else 128 - status]))  # a signal, as a shell gives it
    os._exit(0)


def _reread_environment() -> None:
    """Snakemake sets a job's threads and temporary folder in variables that libraries read only once."""
    import tempfile

    tempfile.tempdir = None
    if (threads := int(os.environ.get("OMP_NUM_THREADS", 1))) > 1:
        from threadpoolctl import threadpool_limits

        threadpool_limits(threads)
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(threads)
