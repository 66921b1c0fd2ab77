"""One image, and the arguments that run a command inside it."""

import csv
import io
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from brainprep.containers.digests import digest_of
from featurestore.errors import UsageError

PROBE_SECONDS = 600  # an image on a cold network disk can take minutes to open


class Bind(NamedTuple):
    """A file or folder of the host, seen inside at `target`, or by default at its own path."""

    source: Path
    target: str | None = None
    writable: bool = False

    def words(self) -> list[str]:
        """`--mount` takes a CSV row, so unlike `--bind` it can name a path with a comma or a colon."""
        fields = ["type=bind", f"source={self.source}", f"destination={self.target or self.source}"]
        row = io.StringIO()
        csv.writer(row, lineterminator="").writerow(fields + ["ro"] * (not self.writable))
        return ["--mount", row.getvalue()]


def find_runtime() -> str | None:
    return shutil.which("apptainer") or shutil.which("singularity")


def runtime() -> str:
    """The program that runs images."""
    if found := find_runtime():
        return found
    raise UsageError(
        "Neither `apptainer` nor `singularity` is on PATH.", "On a cluster, try `module load apptainer`."
    )


@dataclass(frozen=True)
class Image:
    """A .sif file or a sandbox folder. `arguments` are the user's own for `apptainer exec`."""

    name: str
    path: Path
    arguments: tuple[str, ...] = ()
    isolate_network: bool = True  # some sites forbid it

    @property
    def digest(self) -> str:
        return digest_of(self.path)

    def prefix(
        self,
        private: Path,
        *,
        binds: Iterable[Bind] = (),
        env: Mapping[str, str] | None = None,
        cwd: Path | str | None = None,
    ) -> list[str]:
        """What to put before a command to run it inside.

        The command sees only `binds` of the host's files and only `env` of its variables. Its home and its
        /tmp are folders under `private`, and it has no network. Apptainer itself prints only errors.
        """
        (private / "home").mkdir(parents=True, exist_ok=True)
        words = [runtime(), "--silent", "exec", "--contain", "--cleanenv", "--workdir", str(private)]
        # Before Apptainer 1.4.3, a home with no source lies in memory and holds 64 MB, despite --workdir.
        words += ["--home", f"{private / 'home'}:/home/brainprep"]
        words += ["--no-mount", "cwd", "--pwd", str(cwd or "/tmp")]
        words += ["--net", "--network", "none"] if self.isolate_network else []
        words += [word for bind in binds for word in bind.words()]
        # Apptainer's --env splits values at commas and lets a shell expand them.
        variables = [f"{name}={value}" for name, value in (env or {}).items()]
        return [*words, *self.arguments, str(self.path), "env", *variables]

    def run(
        self, command: Sequence[str], *, binds: Iterable[Bind] = (), env: Mapping[str, str] | None = None
    ) -> subprocess.CompletedProcess[str]:
        """Run a short command inside, and keep what it prints. The caller checks it."""
        with tempfile.TemporaryDirectory(prefix="brainprep-") as private:
            words = [*self.prefix(Path(private), binds=binds, env=env), *command]
            try:
                return subprocess.run(
                    words, capture_output=True, text=True, errors="replace", timeout=PROBE_SECONDS
                )
            except subprocess.TimeoutExpired:
                raise UsageError(
                    f"`{command[0]}` gave no answer in {PROBE_SECONDS} s inside {self.path}."
                ) from None
