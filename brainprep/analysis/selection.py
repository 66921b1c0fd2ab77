"""The scans and columns that an analysis uses."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

import pandas as pd

from brainprep.learn.inputs.people import joined, named_people, scan_checksums
from featurestore import Store
from featurestore.errors import UsageError, suggest

NO_SITE = ""


def scans_with_people(store: Store, features: Iterable[str]) -> pd.DataFrame:
    """The scans table, in which identical scans have one `person` whatever their ids."""
    scans = store.scans
    return scans.assign(person=joined(named_people(scans), scan_checksums(store, features)))


def one_scan_each(scans: pd.DataFrame) -> pd.Index:
    """One scan of each person: the best run of the earliest visit, by age and then by id."""
    order = scans.reindex(columns=["person", "age", "session", "best_run"])
    order["best_run"] = order["best_run"].eq(False).fillna(False)
    first = order.sort_index().sort_values(["age", "session", "best_run"], kind="stable")
    return scans.index[scans.index.isin(first.drop_duplicates("person").index)]


def is_simulated(store: Store) -> bool:
    return bool(store.scans.reindex(columns=["simulated"])["simulated"].eq(True).any())


def sites_of(scans: pd.DataFrame) -> pd.Series:
    return scans["site"].astype("str").fillna(NO_SITE)


def matching(names: Sequence[str], patterns: Sequence[str]) -> list[str]:
    """The names that match a pattern in any letter case, in their own order; all if there is no pattern."""
    found = set() if patterns else set(names)
    for pattern in patterns:
        matches = {name for name in names if name == pattern or fnmatchcase(name.lower(), pattern.lower())}
        if not matches:
            raise UsageError(f"No column matches '{pattern}'.", suggest(pattern, names))
        found |= matches
    return [name for name in names if name in found]


def raw_tables(
    store: Store, features: Sequence[str], patterns: Sequence[str]
) -> tuple[pd.DataFrame, pd.Series]:
    """The chosen columns of table features, unscaled, and each one's unit."""
    values = pd.concat([store.table(name, tiv="raw") for name in features], axis="columns").astype(float)
    if values.columns.has_duplicates:
        twice = values.columns[values.columns.duplicated()][0]
        raise UsageError(f"Two of the features have a column '{twice}'.", "Analyse them one at a time.")
    units = pd.Series([unit for name in features for unit in store.feature(name).units], values.columns)
    chosen = matching(values.columns.tolist(), patterns)
    return values[chosen], units[chosen]
