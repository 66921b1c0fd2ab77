"""Bringing stores of one recipe together."""

from collections.abc import Callable, Collection, Sequence

import numpy as np
import pandas as pd

from featurestore.errors import UsageError
from featurestore.identifiers import store_columns, without_identifiers
from featurestore.manifest import Location, RecipeError, locate
from featurestore.progress import DISK_THREADS, Progress, each
from featurestore.reader import Store
from featurestore.verify import require_intact
from featurestore.writer import Writer

_MUST_AGREE = ["participant_id", "session", "age", "sex", "site"]
Rename = Callable[[str], str]


def merge(
    sources: Sequence[Location],
    destination: Location,
    *,
    prefixes: Sequence[str] = (),
    keep_columns: Collection[str] = (),
    progress: Progress = iter,
) -> list[str]:
    """Add every scan of `sources` to `destination`, in one atomic update. The sources are only read.

    A scan id in two stores must be the same input. `prefixes`, one a source, keep cohorts apart that
    number their people alike: "sub-01" with the prefix "A" becomes "sub-A01".
    Columns that can identify a person are left out, other than `keep_columns`. Returns their names.
    """
    if prefixes and (len(prefixes) != len(sources) or not all(p.isalnum() for p in prefixes)):
        raise UsageError(
            f"Give a prefix of letters and digits for each of the {len(sources)} sources, or none."
        )
    roots = [locate(source) for source in sources]
    renames = [_prefixing(prefix) for prefix in prefixes or [""] * len(roots)]
    left_out: list[str] = []
    with Writer(destination) as writer:
        for root in roots:  # every recipe is compared before any array is copied
            _define(writer, Store(root, include="all"))
        for root, rename in zip(roots, renames, strict=True):
            store = Store(root, include="all")  # one at a time, as each holds its files open
            _define(writer, store)
            scans, names = without_identifiers(store.scans, [*store_columns(store.scans), *keep_columns])
            left_out += names
            _merge_rows(writer, store, scans, rename)
            for feature in store.features:
                _merge_values(writer, store, feature, rename, progress)
    return list(dict.fromkeys(left_out))


def _prefixing(prefix: str) -> Rename:
    return lambda name: f"sub-{prefix}{name[4:]}" if name.startswith("sub-") else prefix + name


def _define(writer: Writer, store: Store) -> None:
    for name, feature in store.features.items():
        try:
            if store.has(name).any():
                writer.define(feature, store.recipe(name))
                for role in store.resources(name):
                    writer.attach(name, role, store.resource_file(name, role), overwrite=False)
        except RecipeError as error:
            raise RecipeError(f"{store.path} cannot be merged. {error.message}") from None


def _merge_rows(writer: Writer, store: Store, scans: pd.DataFrame, rename: Rename) -> None:
    old = writer.scans
    names = {*scans.index, *scans["participant_id"], *scans["person"]}
    for column in scans.select_dtypes("string"):  # every column that points to scans or people
        if names.issuperset(scans[column].dropna()):
            scans[column] = scans[column].map(rename, na_action="ignore")
    scans = scans.rename(index=rename)
    qc = store.qc.rename(index=rename)
    decisions = store.decisions.assign(scan_id=lambda frame: frame["scan_id"].map(rename))
    if len(shared := scans.index.intersection(old.index)):
        _refuse_other_inputs(writer, store, rename, shared)
        scans = _combined(old.loc[shared], scans)
        qc = _first_known(writer.qc.reindex(shared), qc)
        earlier = writer.decisions[writer.decisions["scan_id"].isin(shared)]
        decisions = pd.concat([earlier, decisions]).drop_duplicates()
    writer.set_scans(scans, qc=qc, decisions=decisions, complete=False)


def _refuse_other_inputs(writer: Writer, store: Store, rename: Rename, shared: pd.Index) -> None:
    ours = [writer.stored(name) for name in writer.features]
    theirs = [store.provenance(name)["input_sha256"].rename(index=rename).dropna() for name in store.features]
    for scan_id in shared:
        here = {inputs.get(scan_id) for inputs in ours} - {None}
        there = {inputs.get(scan_id) for inputs in theirs} - {None}
        if here and there and not (here <= there or there <= here):
            raise UsageError(
                f"{scan_id} of {store.path} was made from another input than the {scan_id} already there.",
                "If they are different scans, give each source a prefix.",
            )


def _combined(old: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
    """Rows of scans that two stores share: gaps are filled, and a failure in either stands."""
    twin = new.loc[old.index]
    for column in _MUST_AGREE:
        both = old[column].notna() & twin[column].notna()
        if (clash := old.loc[both, column] != twin.loc[both, column]).any():
            scan_id = clash.idxmax()
            raise UsageError(
                f"The stores disagree on the {column} of {scan_id}: "
                f"{old.loc[scan_id, column]} and {twin.loc[scan_id, column]}.",
                "Correct one, or give each source a prefix if they are different scans.",
            )
    rows = _first_known(old, new)
    for column in twin.filter(regex="^qc_pass"):
        rows.loc[twin.index[twin[column].isin([False])], column] = False
    rows.loc[twin.index[twin["status"] == "failed"], "status"] = "failed"
    return rows


def _first_known(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    return pd.concat([first, second]).groupby(level=0).first()


def _merge_values(writer: Writer, store: Store, feature: str, rename: Rename, progress: Progress) -> None:
    held, values = writer.stored(feature), store.array(feature)
    entries = store.provenance(feature).reset_index().to_dict("records")
    spec = store.feature(feature)

    def copy(row: int) -> None:
        entry = entries[row]
        if (scan_id := rename(entry["scan_id"])) in held:
            return
        origin = {"input_sha256": entry["input_sha256"], "provenance": entry["provenance"]}
        if entry["file"] and (path := store.path / entry["file"]).is_symlink():
            writer.link(feature, scan_id, path, sha256=entry["sha256"], **origin)
        else:
            require_intact(store.path, spec, entry)
            writer.put(feature, scan_id, values[row], **origin)

    rows = np.flatnonzero(store.has(feature)).tolist()
    each(copy, rows, progress, 1 if spec.kind == "table" else DISK_THREADS)
