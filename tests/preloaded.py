"""A `python` whose libraries are imported already. Imports are two thirds of a run of tiny scans.

`python -m MODULE ...` hands its arguments, folder, environment and open files to a server, which forks a
process for it. It ends as that process does, and takes it along if it is killed. Snakemake's jobs start in
the same way. Any other call goes to the real interpreter.

The forked process joins the caller's process group, but is not its child. A test of process trees, or of what
happens at import, needs `sys.executable`.
"""

import marshal
import os
import resource
import signal
import socket
import sys

MOST_FILES = 64  # that a process inherits
MODULES = (
    *("brainprep.cli.main", "brainprep.workflow.launch", "brainprep.workflow.snakefile"),
    *("brainprep.workflow.batches", "brainprep.steps.gather", "brainprep.steps.report"),
    *("snakemake.cli", "snakemake.api", "snakemake.workflow", "pyarrow.dataset", "scipy.optimize"),
    "nipype.interfaces.base",
)


def call(launcher, words):
    if words[:1] != ["-m"] and words[:2] != ["-P", "-m"]:
        os.execv(sys.executable, [sys.executable, *words])
    numbers = [number for number in range(MOST_FILES) if os.path.exists(f"/dev/fd/{number}")]  # noqa: PTH110
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(f"{launcher}.socket")
        socket.send_fds(server, [b"."], numbers)
        inherited = (os.getcwd(), dict(os.environ), os.getpgrp(), resource.getrlimit(resource.RLIMIT_FSIZE))  # noqa: PTH109
        server.sendall(marshal.dumps((numbers, words, *inherited)))
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C goes to the whole group
        status = marshal.load(server.makefile("rb"))
    if status < 0:
        os.kill(os.getpid(), -status)
    sys.exit(status)


def serve(launcher):
    import gc
    import importlib
    import multiprocessing.connection
    import shutil
    import socketserver

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            _, files, *_ = socket.recv_fds(self.request, 1, MOST_FILES)
            arguments = (files, *marshal.load(self.rfile))
            process = multiprocessing.get_context("fork").Process(target=_run_module, args=arguments)
            process.start()
            if self.request in multiprocessing.connection.wait([self.request, process.sentinel]):
                process.kill()
                process.join()
            else:
                process.join()
                marshal.dump(process.exitcode, self.wfile)

    class Server(socketserver.ForkingMixIn, socketserver.UnixStreamServer):
        request_queue_size, block_on_close = 64, False

        def service_actions(self):
            super().service_actions()
            if os.getppid() != pytest_id:
                shutil.rmtree(os.path.dirname(launcher))  # noqa: PTH120
                sys.exit()

    pytest_id = os.getppid()
    for _ in range(MOST_FILES):  # reserve these numbers for a caller's files
        os.open(os.devnull, os.O_RDONLY)
    with Server(f"{launcher}.socket", Handler) as server:
        print(flush=True)  # callers may queue from here on
        for name in MODULES:
            importlib.import_module(name)
        gc.freeze()
        sys.executable = launcher
        server.serve_forever()


def _run_module(files, numbers, words, folder, environment, group, file_size_limit):
    import atexit
    import runpy
    import site
    import tempfile

    os.closerange(3, MOST_FILES)
    for file, number in zip(files, numbers, strict=True):
        os.dup2(file, number)
        os.close(file)
    os.setpgid(0, group)
    resource.setrlimit(resource.RLIMIT_FSIZE, file_size_limit)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.stdin, sys.argv, tempfile.tempdir = os.fdopen(0), words[words.index("-m") + 1 :], None
    sys.path[:0] = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    if words[0] != "-P":
        sys.path.insert(0, folder)
    sys.modules.pop("sitecustomize", None)
    site.execsitecustomize()
    try:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    finally:
        atexit._run_exitfuncs()


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        serve(sys.argv[2])
    else:
        call(sys.argv[1], sys.argv[2:])
