"""One state of a store, which stays readable while a writer makes the next."""

import hashlib
import sys
import weakref
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from featurestore.errors import BrainprepError, UsageError, suggest
from featurestore.manifest import MANIFEST, DamagedStoreError, Manifest, parse
from featurestore.schema import Feature

if sys.platform != "win32":
    import fcntl

PENDING = "pending"
READERS_LOCK = ".readers"


def table_file(name: str) -> str:
    return f"tables/{name}.parquet"


def scaled_file(feature: str) -> str:
    return f"tables/{feature}.tiv1500.parquet"


def index_file(feature: str) -> str:
    return f"index/{feature}.parquet"


def resource_folder(feature: str) -> str:
    return f"resources/{feature}/"


def resources_in(files: Iterable[str], feature: str) -> dict[str, str]:
    """The file of each of a feature's resources, by role."""
    folder = resource_folder(feature)
    return {name.removeprefix(folder).split(".")[0]: name for name in files if name.startswith(folder)}


def pending_path(root: Path, name: str, sha256: str) -> Path:
    """Where a table or resource waits between being written and taking its plain name."""
    return root / PENDING / f"{sha256}-{name.replace('/', '-')}"


class Lease:
    """A shared lock that tells writers not to delete superseded arrays, for as long as this object lives.

    Where the file system has no locks there is no lease, and a superseded array gives an error.
    """

    def __init__(self, root: Path) -> None:
        if sys.platform != "win32":
            with suppress(OSError):
                file = (root / READERS_LOCK).open("rb")
                weakref.finalize(self, file.close)
                fcntl.flock(file, fcntl.LOCK_SH)


class Snapshot:
    """A manifest with all its tables and resources held open, so that no later update changes them."""

    def __init__(self, root: Path, *, exists: bool = True) -> None:
        self.root = root
        self.manifest = Manifest()
        self.text = b""
        self._files: dict[str, pa.NativeFile | None] = {}
        self._footers: dict[str, pq.FileMetaData] = {}
        while exists and (text := (root / MANIFEST).read_bytes()) != self.text:  # again if a writer got in
            self.text, self.manifest = text, parse(text, root)
            self._files = {name: self._open(name) for name in self.manifest.files}

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.root, self.manifest.digest)

    def _open(self, name: str) -> pa.NativeFile | None:
        for path in (pending_path(self.root, name, self.manifest.files[name]), self.root / name):
            with suppress(FileNotFoundError):
                return pa.OSFile(str(path))
        return None

    def _file(self, name: str) -> pa.NativeFile:
        if (file := self._files[name]) is None:
            raise DamagedStoreError(f"{self.root / name} is missing.")
        return file

    def feature(self, name: str) -> Feature:
        features = self.manifest.features
        if name not in features:
            hint = suggest(name, features) if features else "It has none at all."
            raise UsageError(f"The store has no feature '{name}'.", hint)
        return features[name]

    def resources(self, feature: str) -> dict[str, str]:
        return resources_in(self.manifest.files, feature)

    def content(self, name: str) -> bytes:
        """A file's bytes, checked against the manifest."""
        file = self._file(name)
        content: bytes = file.read_at(file.size(), 0)
        if hashlib.sha256(content).hexdigest() != self.manifest.files[name]:
            raise DamagedStoreError(f"{self.root / name} has changed since it was written.")
        return content

    def checked_table(self, name: str) -> pa.Table:
        """A table that is about to be written again: damage must not get a fresh checksum."""
        return pq.ParquetFile(pa.BufferReader(self.content(name))).read()

    def table(self, name: str, columns: Sequence[str] | None = None) -> pa.Table:
        try:
            file = self._file(name)
            if name not in self._footers:
                self._footers[name] = pq.read_metadata(file)
            reader = pq.ParquetFile(
                file, metadata=self._footers[name], pre_buffer=False, page_checksum_verification=True
            )
            return reader.read(columns, use_threads=False)
        except (pa.ArrowException, OSError) as error:
            raise DamagedStoreError(f"{self.root / name} cannot be read ({error}).") from error


def _reopen(root: Path, digest: str) -> Snapshot:
    snapshot = Snapshot(root)
    if snapshot.manifest.digest != digest:
        raise BrainprepError(f"{root} was updated after it was opened.", "Open it again.")
    return snapshot
