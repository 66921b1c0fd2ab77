"""The folder of an export. It has a list of the files that brainprep put there, and only those change.

Files come in parts: one for each scan, and one for the cohort. A part is written in a hidden folder, listed,
and then moved into place, so an export that is killed is finished by the next.
"""

import os
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import BaseModel

from featurestore.errors import UsageError
from featurestore.files import write_text

HIDDEN = ".brainprep-export"
COHORT = "_cohort"  # the part that belongs to no one scan
# Users add authors, a licence and notes to these. Once they have, the file is theirs.
_MEANT_TO_BE_EDITED = ("dataset_description.json", "README.md", ".bidsignore")

Stamp = tuple[int, int]  # a file's size and time of change


class ExportPart(BaseModel):
    key: str | None = None  # of all that it was made from; None while its files are being replaced
    files: dict[str, list[Stamp]] = {}  # by relative path; meanwhile, the old stamp and the new
    inputs: dict[str, str | None] = {}  # by scan, its input's checksum
    remarks: list[str] = []


@dataclass(frozen=True)
class Destination:
    root: Path

    @contextmanager
    def opened(self, format: str) -> Iterator[None]:
        """Claim a new or empty folder, or an earlier export in this format, for one process."""
        mark = self._hidden / "format"
        if self.root.is_file() or (not self._hidden.exists() and any(self.root.glob("*"))):
            raise UsageError(f"{self.root} already exists and is not empty.", "Choose a new folder.")
        is_new = not self.root.exists()
        self._hidden.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self._hidden / "lock", blocking=False).acquire()
        except Timeout:
            raise UsageError(f"Another export is writing to {self.root}.", "Wait for it.") from None
        with lock:
            if self.names() and mark.exists() and (earlier := mark.read_text()) != format:
                raise UsageError(f"{self.root} holds an export as {earlier}.", "Choose a new folder.")
            write_text(mark, format)
            try:
                yield
            finally:
                shutil.rmtree(self._hidden / "staging", ignore_errors=True)
                if not self.names():
                    shutil.rmtree(self.root if is_new else self._hidden, ignore_errors=True)

    def names(self) -> list[str]:
        """Of the parts that it holds."""
        return sorted(path.stem for path in self._hidden.glob("[!.]*.json"))

    def part(self, name: str) -> ExportPart:
        return (
            ExportPart.model_validate_json(path.read_bytes())
            if (path := self._list(name)).exists()
            else ExportPart()
        )

    def is_current(self, name: str, key: str) -> bool:
        part = self.part(name)
        return part.key == key and all(
            _stamp(f"{self.root}/{file}") in stamps
            or (file in _MEANT_TO_BE_EDITED and (self.root / file).exists())
            for file, stamps in part.files.items()
        )

    def write(
        self, name: str, key: str, inputs: dict[str, str | None], fill: Callable[[Path], list[str]]
    ) -> list[str]:
        """Replace a part by what `fill` writes into an empty folder. Both return remarks."""
        staged = self._hidden / "staging" / name
        shutil.rmtree(staged, ignore_errors=True)
        staged.mkdir(parents=True)
        try:
            remarks = fill(staged)
            self._move_in(name, staged, ExportPart(key=key, inputs=inputs, remarks=remarks))
        finally:
            shutil.rmtree(staged, ignore_errors=True)
        return remarks

    def remove(self, name: str) -> None:
        """Files that someone has changed stay."""
        part = self.part(name)
        self._delete(part, part.files)
        self._list(name).unlink()

    def _move_in(self, name: str, staged: Path, new: ExportPart) -> None:
        old = self.part(name)
        for file in sorted(_files_in(staged)):
            if _stamp(f"{self.root}/{file}") in (None, *old.files.get(file, ())):
                new.files[file] = list(filter(None, [_stamp(f"{staged}/{file}")]))
            elif file not in _MEANT_TO_BE_EDITED:
                raise UsageError(
                    f"{self.root / file} was made or changed by someone else, so it is not replaced.",
                    "Move it away, or export to a new folder.",
                )
        both = {file: old.files.get(file, []) + new.files.get(file, []) for file in old.files | new.files}
        write_text(self._list(name), ExportPart(files=both, inputs=old.inputs | new.inputs).model_dump_json())
        self._delete(old, old.files.keys() - new.files.keys())
        moved: set[str] = set()  # whole folders, where no other part can be writing to them
        if name == COHORT:
            for top in {file.partition("/")[0] for file in new.files if "/" in file}:
                if not os.path.lexists(self.root / top):
                    (staged / top).rename(self.root / top)
                    moved.add(top)
        for file in new.files:
            if file.partition("/")[0] not in moved:
                (self.root / file).parent.mkdir(parents=True, exist_ok=True)
                (staged / file).replace(self.root / file)
        write_text(self._list(name), new.model_dump_json())

    def _delete(self, part: ExportPart, files: Collection[str]) -> None:
        for file in files:
            path = self.root / file
            if _stamp(path) in part.files[file] and self.root in Path(os.path.normpath(path)).parents:
                path.unlink()
                with suppress(OSError):  # it stops at the first folder that holds something else
                    os.removedirs(path.parent)

    @property
    def _hidden(self) -> Path:
        return self.root / HIDDEN

    def _list(self, name: str) -> Path:
        return self._hidden / f"{name}.json"


def _files_in(folder: Path) -> Iterator[str]:
    """Relative paths, as text: a Path for each file is slow on large cohorts."""
    for parent, _, names in os.walk(folder):
        start = f"{parent}/".removeprefix(f"{folder}/")
        yield from (start + name for name in names)


def _stamp(path: Path | str) -> Stamp | None:
    try:
        found = os.lstat(path)
    except FileNotFoundError:
        return None
    return found.st_size, found.st_mtime_ns
