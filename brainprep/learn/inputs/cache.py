"""Prepared scans on disk, so that each is resampled, smoothed and harmonised once and not in every epoch."""

import logging
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
import psutil

from brainprep.learn.inputs.reading import Reader, filled

_PRESENT = b"\1"
_FREE_BYTES = 2 * 10**9  # are left to the disk's other users
log = logging.getLogger("brainprep.learn")


def cache_folder(otherwise: Path) -> Path:
    """The node's temporary folder, unless that is in memory, where it would count against the job."""
    folder = Path(tempfile.gettempdir()).resolve()
    mounts = [mount for mount in psutil.disk_partitions(all=True) if folder.is_relative_to(mount.mountpoint)]
    mounts.sort(key=lambda mount: len(mount.mountpoint))
    return otherwise if mounts and mounts[-1].fstype in ("tmpfs", "ramfs") else folder


class ScanCache:
    """A `Reader` that keeps what `read` gives in `file`, on the disk of `folder`, while there is room.

    The file holds a byte for each scan, which says that its row is complete, and then the rows. All state is
    in the file, so threads and processes can share it.
    """

    def __init__(
        self, read: Reader, file: BinaryIO, folder: Path, shape: tuple[int, int], workers: int
    ) -> None:
        self._read, self._file, self._folder, self._workers = read, file, folder, workers
        self._scans, self._width = shape
        self._is_full = False

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return filled(self._fill, rows, self._width, self._workers)

    def _fill(self, row: int, target: np.ndarray) -> None:
        file, start = self._file.fileno(), self._scans + row * target.nbytes
        if os.pread(file, 1, row) == _PRESENT and os.preadv(file, [target.data], start) == target.nbytes:
            return
        target[:] = self._read(np.array([row]))[0]
        if not self._is_full and not self._store(row, target, start):
            self._is_full = True
            log.warning(
                "%s is full, so some scans are prepared anew in each epoch. Set TMPDIR.", self._folder
            )

    def _store(self, row: int, values: np.ndarray, start: int) -> bool:
        file = self._file.fileno()
        with suppress(OSError):  # a quota is met before the disk is full
            has_room = shutil.disk_usage(self._folder).free > _FREE_BYTES
            if has_room and os.pwrite(file, values.data, start) == values.nbytes:
                return os.pwrite(file, _PRESENT, row) == 1
        return False
