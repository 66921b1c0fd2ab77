"""Which scans are of one person, and which people belong together, such as twins."""

import hashlib
import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from brainprep.learn.inputs.labels import as_labels
from featurestore import Store

# As in HCP (Family_ID, Mother_ID), ABCD (rel_family_id) and PLINK (FID), without case or punctuation.
_FAMILY_COLUMN = re.compile(
    r"(rel)?(family|fam|mother|father|twin|twins|twinpair|pair|pedigree|household|sibship)"
    r"(id|no|nr|num|number|code)|family|twinpair|pedigree|household|sibship|fid"
)
# A value that more people than both of these share is a code, such as 0 for "none", and no family.
_LARGEST_FAMILY, _LARGEST_FAMILY_SHARE = 10, 0.2
_FEWEST_TELLING_VALUES = 3  # rows with fewer distinct values can be equal by chance
_MOST_IDS_OF_A_FILE = 4  # an input that more people share is a cohort's table


def joined(names: np.ndarray, links: Iterable[np.ndarray]) -> np.ndarray:
    """For each row, the first in sorted order of the `names` that it is joined to, directly or not.

    Rows are joined by an equal name, or by an equal value in any one of `links`. "" joins nothing.
    """
    known, name_of_row = np.unique(names, return_inverse=True)
    edges = [np.empty((0, 2), int)]
    for link in links:
        rows = np.flatnonzero(link != "")
        _, first, value = np.unique(link[rows], return_index=True, return_inverse=True)
        edges.append(np.column_stack([name_of_row[rows], name_of_row[rows[first[value]]]]))
    ends = np.concatenate(edges)
    graph = coo_array((np.ones(len(ends)), tuple(ends.T)), shape=(len(known), len(known)))
    _, component = connected_components(graph, directed=False)
    _, first_name = np.unique(component, return_index=True)
    return np.asarray(known[first_name[component[name_of_row]]])


def named_people(scans: pd.DataFrame) -> np.ndarray:
    """Who each scan is of, by the store's own columns."""
    return np.asarray(scans["person"].fillna(scans["participant_id"]).fillna(scans.index.to_series()), str)


def scan_checksums(store: Store, features: Iterable[str]) -> list[np.ndarray]:
    """Of each scan's stored values and of its input file, by which it is known under another name.

    They are "" where they say nothing of who a scan is of.
    """
    found = []
    for name in features:
        index = store.provenance(name)
        inputs = np.asarray(index["input_sha256"].fillna(""), str)
        ids = pd.Series(named_people(store.scans)).groupby(inputs).transform("nunique")
        values = np.asarray(index["sha256"].fillna(""), str)
        if store.feature(name).kind == "table":
            rows = np.ascontiguousarray(store.table(name, tiv="raw"), np.float32)
            values = np.array([_row_checksum(row) for row in rows], str)
        found += [values, np.where(ids > _MOST_IDS_OF_A_FILE, "", inputs)]
    return found


def _row_checksum(row: np.ndarray) -> str:
    is_telling = len(np.unique(row[np.isfinite(row)])) >= _FEWEST_TELLING_VALUES
    return hashlib.sha256(row.data).hexdigest() if is_telling else ""


def families(scans: pd.DataFrame, columns: list[str] | None) -> tuple[pd.DataFrame, list[str]]:
    """Each scan's value in `columns`, or else in every column that is named as a family's; and notes."""
    if columns is not None:
        wanted = [name for name in scans if name.lower() in map(str.lower, columns)]
        return pd.DataFrame({plain(name): as_labels(scans[name]) for name in wanted}, scans.index), []
    people = pd.Series(named_people(scans))
    largest = max(_LARGEST_FAMILY, _LARGEST_FAMILY_SHARE * people.nunique())
    found, notes = {}, []
    for name in (name for name in scans if _FAMILY_COLUMN.fullmatch(plain(name))):
        values = np.char.lower(as_labels(scans[name]))
        is_code = (people.groupby(values).transform("nunique") > largest).to_numpy() & (values != "")
        if is_code.any():
            notes.append(
                f"{len(set(values[is_code]))} value(s) of {name} are too common to be a family, and do not "
                f"keep people together. If they should, give `split: {{group: {name}}}`."
            )
        found[plain(name)] = np.where(is_code, "", values)
    return pd.DataFrame(found, scans.index), notes


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
