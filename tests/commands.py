"""Starting programs from a test."""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

PATIENCE_SECONDS = 120
_SERVER_ENV = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}  # before a test changes it


@cache
def python():
    """The path of a `python` that starts at once; see `preloaded.py`. Its server ends when pytest does."""
    program, launcher = Path(__file__).with_name("preloaded.py"), Path(tempfile.mkdtemp(), "python")
    command = [sys.executable, "-P", program, "serve", launcher]
    server = subprocess.Popen(command, env=_SERVER_ENV, cwd=program.parent, stdout=subprocess.PIPE)
    server.stdout.readline()
    return str(write_script(launcher, sys.executable, "-IS", program, launcher))


def run(*words, status=0, **options):
    """Check a command's exit status, and return all that it printed. `options` are `subprocess.run`'s."""
    done = subprocess.run([str(word) for word in words], capture_output=True, text=True, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def write_script(path, *words):
    """A program that calls `words`, followed by its own arguments."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, words))} "$@"\n')
    path.chmod(0o755)
    return path


def eventually(read, test=bool):
    """The first value of `read` that passes the test."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not test(value := read()):
        assert time.monotonic() < deadline, f"It stayed at {value!r}."
        time.sleep(0.03)
    return value
