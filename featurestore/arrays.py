"""Many scans' arrays, read only when they are asked for."""

import io
import math
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featurestore.manifest import DamagedStoreError
from featurestore.names import positions
from featurestore.schema import Feature
from featurestore.snapshot import Lease

_READING_THREADS = 3  # enough to keep a disk busy; each holds one scan


class LazyArray:
    """What `Store.array` returns. It reads like a NumPy array of shape (scans, channels, ...).

    The first index is a position, a scan id, a slice, or a list or mask of those. A scan without values
    reads as NaN. It holds no open array, so it can be shared by threads, and forked or pickled to workers.

    Parameters
    ----------
    root, feature, scan_ids, files, lease
        Given by the store: its folder, the feature, the scans and their files, and the lock that keeps them.

    Examples
    --------
    >>> vbm = store.array("vbm")
    >>> vbm[2:4].shape[:2], vbm[:, 0, :, :, 4].ndim
    ((2, 1), 3)
    """

    def __init__(
        self, root: Path, feature: Feature, scan_ids: pd.Index, files: np.ndarray, lease: Lease
    ) -> None:
        self.feature = feature
        self.scan_ids = scan_ids
        self.shape = (len(scan_ids), *feature.shape)
        self.dtype = np.dtype(feature.dtype)
        self.ndim = len(self.shape)
        self._root = root
        self._files = files.astype(bytes)  # not Python objects, whose pages each forked worker would copy
        self._lease = lease
        header = io.BytesIO()
        fields = {"descr": self.dtype.str, "fortran_order": False, "shape": feature.shape}
        np.lib.format.write_array_header_1_0(header, fields)
        self._header = header.getvalue()

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        size_gb = math.prod(self.shape) * self.dtype.itemsize / 1e9
        return f"LazyArray({self.feature.name!r}, shape={self.shape}, {self.dtype}, {size_gb:.3g} GB on disk)"

    def __iter__(self) -> Iterator[np.ndarray]:
        return self.stream(slice(None))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __getitem__(self, key: Any) -> np.ndarray:
        first, *within = (key or (Ellipsis,)) if isinstance(key, tuple) else (key,)
        if first is None:
            return self[tuple(within)][None]
        if first is Ellipsis:
            spans_scans = sum(part is not None for part in within) < self.ndim
            return self[(slice(None), Ellipsis, *within) if spans_scans else tuple(within)]
        rows = self._rows(first)
        if within:
            return self._part(rows, tuple(within), sliced=isinstance(first, slice))
        block = np.empty((*np.shape(rows), *self.feature.shape), self.dtype)
        for place, row in np.ndenumerate(rows):
            self._read(row, block[place])
        return block

    @property
    def present(self) -> np.ndarray:
        """For each scan, whether it has values."""
        return np.asarray(self._files != b"")

    def stream(self, scans: Any) -> Iterator[np.ndarray]:
        """These scans one by one, in the order given. The next few are read while you work on this one.

        Parameters
        ----------
        scans
            Positions, scan ids, a slice or a mask.

        Examples
        --------
        >>> [scan.ndim for scan in store.array("vbm").stream(["sub-07", "sub-02"])]
        [4, 4]
        """
        with ThreadPoolExecutor(_READING_THREADS) as pool:
            waiting: deque[Future[np.ndarray]] = deque()
            for row in np.ravel(self._rows(scans)):
                waiting.append(pool.submit(self._read, row, np.empty(self.feature.shape, self.dtype)))
                if len(waiting) > _READING_THREADS:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()

    def path(self, scan: int | str) -> Path | None:
        """One scan's `.npy` file."""
        name = self._files[self._rows(scan)]
        return self._root / name.decode() if name else None

    def memmap(self, scan: int | str) -> np.ndarray:
        """One scan, read-only and mapped rather than read, in the type of its file.

        Parameters
        ----------
        scan
            Its position or its id.

        Examples
        --------
        >>> store.array("vbm").memmap("sub-03").flags.writeable
        False
        """
        if (path := self.path(scan)) is None:
            return np.broadcast_to(self.dtype.type("nan"), self.feature.shape)
        try:
            return np.asarray(np.load(path, mmap_mode="r").reshape(self.feature.shape))
        except (OSError, ValueError, EOFError) as error:
            raise _unreadable(path, error) from error

    def _rows(self, key: Any) -> Any:
        if isinstance(key, str):
            return positions(self.scan_ids, [key])[0]
        if isinstance(key, int | np.integer):
            return range(len(self))[key]
        if isinstance(key, pd.Series) and pd.api.types.is_bool_dtype(key):
            key = key.loc[self.scan_ids].fillna(False).to_numpy(bool)
        if not isinstance(key, slice):
            key = np.asarray(key)
            if key.dtype.kind in "OUT" or not key.size:
                return positions(self.scan_ids, key.tolist())
        return np.arange(len(self))[key]

    def _part(self, rows: Any, within: tuple[Any, ...], *, sliced: bool) -> np.ndarray:
        if any(np.ndim(part) for part in within):  # NumPy pairs and moves such axes, so it gets whole scans
            first = slice(None) if sliced else np.arange(np.size(rows)).reshape(np.shape(rows))
            return self[np.ravel(rows)][(first, *within)]
        expected = np.broadcast_to(0, self.feature.shape)[within].shape
        block = np.empty((*np.shape(rows), *expected), self.dtype)
        for place, row in np.ndenumerate(rows):
            block[place] = self.memmap(int(row))[within]
        return block[()]

    def _read(self, row: int, target: np.ndarray) -> np.ndarray:
        """Straight into `target` when the file is as the writer makes it, which avoids parsing and a copy."""
        if name := self._files[row]:
            try:
                with (self._root / name.decode()).open("rb", buffering=0) as file:
                    if (
                        file.read(len(self._header)) == self._header
                        and file.readinto(target.data) == target.nbytes
                    ):
                        return target
            except OSError as error:
                raise _unreadable(self._root / name.decode(), error) from error
        target[...] = self.memmap(int(row))
        return target


def _unreadable(path: Path, error: Exception) -> DamagedStoreError:
    if path.is_symlink():
        return DamagedStoreError(f"{path} links to {path.readlink()}, which cannot be read ({error}).")
    return DamagedStoreError(f"{path} cannot be read ({error}). If the store was updated, open it again.")
