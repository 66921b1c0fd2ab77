"""Correlations between all pairs of scans, in blocks, with a cache of the pairs already done.

Vectors are those of `qc.vectors.pack`. Fisher z values are summed as whole millionths, so a sum that was
brought up to date equals one made afresh.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from featurestore.files import atomic

BLOCK = 1024  # Scans a side in one product: 60 MB of float32 for each factor.
Z_UNIT = 1e-6
MAX_R = 0.99  # A copy of a scan counts as z = 2.6, not as infinity.


def mean_fisher_z(
    vectors: np.ndarray, keys: Sequence[str], reference: np.ndarray, cache: Path | None = None
) -> np.ndarray:
    """Each scan's mean of arctanh(r) with the `reference` scans other than itself; NaN if there are none.

    A key names a scan and the content of its vector. Only pairs that the cache lacks are computed, unless a
    reference scan has gone, since its share of each sum is then unknown.
    """
    sums = np.zeros(len(keys), np.int64)
    known, counted = np.zeros((2, len(keys)), bool)
    if saved := _load(cache):
        rows = _rows_of(saved["keys"], keys)
        kept = rows >= 0
        if kept[saved["reference"]].all():
            sums[rows[kept]], counted[rows[kept]] = saved["sums"][kept], saved["reference"][kept]
            known[rows[kept]] = True
    fresh = ~known
    sums += _z_sums(vectors, known, reference & ~counted) - _z_sums(vectors, known, counted & ~reference)
    sums += _z_sums(vectors, fresh, reference & known) + _z_sums(
        vectors, fresh & ~reference, fresh & reference
    )
    sums += _z_sums(vectors, fresh & reference, None)
    _save(cache, keys=np.array(keys), sums=sums, reference=reference)
    others = reference.sum() - reference
    return np.where(others > 0, sums * Z_UNIT / np.maximum(others, 1), np.nan)


def _z_sums(vectors: np.ndarray, rows: np.ndarray, columns: np.ndarray | None) -> np.ndarray:
    """For each scan in `rows`, the sum of z with `columns`, or if that is None with the rest of `rows`."""
    sums = np.zeros(len(vectors), np.int64)
    for first, second, r in _correlations(vectors, rows, columns):
        z = np.rint(np.arctanh(np.clip(r, -MAX_R, MAX_R)) / Z_UNIT).astype(np.int64)
        sums[first] += z.sum(axis=1)
        if columns is None:
            sums[second] += z.sum(axis=0)
    return sums


def similar_pairs(
    vectors: np.ndarray, keys: Sequence[str], floor: float, cache: Path | None = None
) -> list[tuple[int, int, float]]:
    """Every (i, j, r) with i < j and r above `floor`, in order."""
    known = np.zeros(len(keys), bool)
    pairs = []
    if (saved := _load(cache)) and saved["floor"] == floor:
        rows = _rows_of(saved["keys"], keys)
        known[rows[rows >= 0]] = True
        moved = [(rows[int(i)], rows[int(j)], r) for i, j, r in saved["pairs"]]
        pairs = [pair for pair in moved if min(pair[:2]) >= 0]
    for columns in (known, None):
        for first, second, r in _correlations(vectors, ~known, columns):
            pairs += [(first[i], second[j], r[i, j]) for i, j in np.argwhere(r > floor)]
    ordered = sorted((int(min(i, j)), int(max(i, j)), float(r)) for i, j, r in pairs)
    _save(cache, keys=np.array(keys), floor=np.array(floor), pairs=np.array(ordered))
    return ordered


def _correlations(
    vectors: np.ndarray, rows: np.ndarray, columns: np.ndarray | None
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Blocks of (row numbers, column numbers, r). With no `columns`, each pair of rows comes once.

    A scan with itself, and the repeat of a pair, read as 0.
    """
    row_blocks = _blocks(rows)
    for number, first in enumerate(row_blocks):
        column_blocks = row_blocks[number:] if columns is None else _blocks(columns)
        if not column_blocks:
            return
        left, left_lengths = _factor(vectors[first])
        for second in column_blocks:
            right, right_lengths = (left, left_lengths) if second is first else _factor(vectors[second])
            r = (left @ right.T) / np.outer(left_lengths, right_lengths)
            r[first[:, None] >= second if columns is None else first[:, None] == second] = 0
            yield first, second, r


def _blocks(chosen: np.ndarray) -> list[np.ndarray]:
    numbers = np.flatnonzero(chosen)
    return [numbers[start : start + BLOCK] for start in range(0, len(numbers), BLOCK)]


def _factor(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    values = vectors.astype(np.float32)
    return values, np.sqrt(np.maximum(np.vecdot(values, values), 1).astype(float))


def _rows_of(saved: np.ndarray, keys: Sequence[str]) -> np.ndarray:
    """Where each saved key is among `keys` now, or -1."""
    rows = {key: row for row, key in enumerate(keys)}
    return np.array([rows.get(key, -1) for key in saved], int)


def _load(cache: Path | None) -> dict[str, np.ndarray]:
    if not cache or not cache.exists():
        return {}
    with np.load(cache) as saved:
        return dict(saved)


def _save(cache: Path | None, **arrays: np.ndarray) -> None:
    if cache:
        with atomic(cache) as partial:
            np.savez(partial, allow_pickle=False, **arrays)
