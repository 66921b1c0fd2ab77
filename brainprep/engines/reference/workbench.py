"""Run nipype's interfaces inside an image.

A tool sees one folder of the host, always as /job, and files in it with fixed plain names. No name that a
user chose reaches FSL's shell scripts, MATLAB or csh, which break on spaces and quotes.
"""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import chdir
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from brainprep.containers import Bind, Image
from featurestore.errors import BrainprepError, ScanError, SetupError

os.environ["NIPYPE_NO_ET"] = "1"  # or nipype asks a server for its latest version

INSIDE = "/job"
LOGGED_LINES = 200
LAST_WORDS_LINES = 40  # a warning before these did not stop the tool

_KILLED_STATUSES = (128 + 9, 128 + 15)  # a shell's, for SIGKILL and SIGTERM
_NO_PROGRAM_STATUSES = (126, 127)  # for a program that cannot run, or is not there
# A wrapper script outlives a child that the machine killed, and only its output tells.
_MACHINE_FAULT = re.compile(
    r"^.*(\bKilled\b|terminated by signal (9|15)\b|[Oo]ut of memory|Cannot allocate memory|bad_alloc"
    r"|No space left|Disk quota exceeded|^FATAL:).*$",
    re.MULTILINE,
)
# A licence that is refused, or a program or library that a tool's own scripts do not find.
_SETUP_FAULT = re.compile(
    r"^.*(ERROR:.*FreeSurfer license|: ([Cc]ommand )?not found\.?$|error while loading shared libraries).*$",
    re.MULTILINE,
)


@dataclass(frozen=True)
class ToolCall:
    """How one call of a tool ended. `failed` covers what nipype rejects, such as a missing output."""

    tool: str
    status: int
    output: str
    failed: bool

    def error(self, cause: BrainprepError | None = None) -> BrainprepError:
        """The error to raise. `cause` is what the tool's files show, which its output may explain better."""
        if fault := _MACHINE_FAULT.search(self.output):
            return BrainprepError(f"{self.tool} could not finish on this machine: {fault[0].strip()}")
        if self.status < 0 or self.status in _KILLED_STATUSES:
            return BrainprepError(f"{self.tool} was killed (status {self.status}).")
        if fault := _SETUP_FAULT.search("\n".join(self.output.splitlines()[-LAST_WORDS_LINES:])):
            return SetupError(f"{self.tool} does not work in its image: {fault[0].strip()}")
        if self.status in _NO_PROGRAM_STATUSES:
            return SetupError(f"{self.tool} could not start (status {self.status}).")
        lines = [line.strip() for line in self.output.splitlines()] or ["it printed nothing"]
        said = next((line for line in reversed(lines) if "error" in line.lower()), lines[-1])
        return cause or ScanError(f"{self.tool} failed (status {self.status}): {said}")


@dataclass(frozen=True)
class Workbench:
    """A container image that runs tools in `scratch`. Interfaces are given paths relative to `folder`.

    `launcher` is what goes between the image and each command.
    """

    image: Image
    scratch: Path
    env: Mapping[str, str] = field(default_factory=dict)
    binds: Sequence[Bind] = ()
    launcher: Sequence[str] = ()

    def __post_init__(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)

    @property
    def folder(self) -> Path:
        return self.scratch.absolute() / "job"

    def run(self, interface: Any, **inputs: Any) -> None:
        outcome = self.attempt(interface, **inputs)
        if outcome.failed:
            raise outcome.error()

    def attempt(self, interface: Any, **inputs: Any) -> ToolCall:
        """Call a `CommandLine` class, log what it printed, and let the caller check the outcome."""
        binds = [Bind(self.folder, INSIDE, writable=True), *self.binds]
        prefix = self.image.prefix(self.folder.with_name("private"), binds=binds, env=self.env, cwd=INSIDE)
        with chdir(self.folder):
            call = interface(terminal_output="allatonce", **inputs)
            print(f"[{self.image.name}] {call.cmdline}", flush=True)
            call._cmd_prefix = shlex.join([*prefix, *self.launcher]) + " "
            runtime = call.run(ignore_exception=True).runtime
        tool = getattr(call, "tool", call.cmd)
        objection = getattr(runtime, "traceback", None)
        if runtime.returncode is None:
            raise SetupError(f"{tool} could not be started in {self.image.path}: {objection}")
        output = f"{runtime.stdout}\n{runtime.stderr}".strip()
        print(*output.splitlines()[-LOGGED_LINES:], sep="\n", flush=True)
        return ToolCall(tool, runtime.returncode, output, bool(runtime.returncode or objection))
