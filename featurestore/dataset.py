"""Samples for PyTorch. A `DataLoader` needs only `len` and indexing, so torch is not imported."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from featurestore.errors import UsageError
from featurestore.names import listed, positions

if TYPE_CHECKING:
    from featurestore.reader import Store


class ScanDataset:
    """Item i is `x` or `(x, y)` for `scan_ids[i]`. Each is a dict if a list of names was given for it.

    `x` is as `Store.array` gives it, except that a table is flat and scaled as in `Store.table`. A numeric
    target is float32. Any other is its position in `classes[name]`, which lists the values of the whole
    store, so that every selection numbers them alike. It holds no open array, so workers share nothing.
    """

    def __init__(
        self,
        store: "Store",
        features: str | Sequence[str],
        target: str | Sequence[str] | None,
        transform: Callable[[Any], Any] | None,
    ) -> None:
        self.scan_ids = store.scans.index
        self.transform = transform
        self.classes: dict[str, list[Any]] = {}
        self._features, self._target = features, target
        self._inputs = {name: _inputs(store, name) for name in listed(features)}
        all_scans = store.everything().scans
        columns = all_scans.iloc[:, positions(all_scans.columns, listed(target or ()), "column")]
        self._targets = {name: self._encode(columns[name]) for name in columns}

    def __len__(self) -> int:
        return len(self.scan_ids)

    def __getitem__(self, row: int) -> Any:
        sample = _pick(self._inputs, self._features, row)
        if self.transform is not None:
            sample = self.transform(sample)
        return (sample, _pick(self._targets, self._target, row)) if self._target else sample

    def _encode(self, column: pd.Series) -> np.ndarray:
        values = column.loc[self.scan_ids]
        _refuse_gaps(values.notna(), f'Leave them out with select("`{column.name}`.notna()").')
        if pd.api.types.is_numeric_dtype(column):
            return np.asarray(values, np.float32)
        classes = self.classes[str(column.name)] = sorted(column.dropna().unique())
        return pd.Index(classes).get_indexer(values).astype(np.int64)


def _inputs(store: "Store", feature: str) -> Any:
    _refuse_gaps(store.has(feature), f'Open the store with features=["{feature}"].')
    return store.matrix(feature) if store.feature(feature).kind == "table" else store.array(feature)


def _pick(sources: dict[str, Any], names: str | Sequence[str], row: int) -> Any:
    # A row of a matrix is a view, which a transform that works in place would change for good.
    items = {n: s[row].copy() if isinstance(s, np.ndarray) else s[row] for n, s in sources.items()}
    return items[names] if isinstance(names, str) else items


def _refuse_gaps(known: pd.Series, hint: str) -> None:
    if not known.all():
        raise UsageError(f"{(~known).sum()} scan(s) have no '{known.name}', such as {known.idxmin()}.", hint)
