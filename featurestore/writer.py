"""Changing a store, in one atomic update."""

import errno
import json
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, Literal, Self

import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike

from featurestore import derived, tables
from featurestore.draft import Draft
from featurestore.errors import BrainprepError, UsageError, suggest
from featurestore.manifest import Location, Manifest, Recipe, RecipeError, canonical, differences
from featurestore.progress import Progress
from featurestore.schema import COHORT_TABLES, FEATURES, Feature
from featurestore.snapshot import index_file, resource_folder, resources_in, scaled_file, table_file
from featurestore.tiv import head_sizes
from featurestore.transaction import Transaction, begin

if TYPE_CHECKING:
    from featurestore.resources import Resource, ResourceFile


class Writer:
    """One update of a store, inside a `with` block. All of it takes effect, or none.

    Parameters
    ----------
    path
        The store's folder, such as OUTPUT/store. It is made if need be.
    wait_s
        How long to wait for another writer, in seconds. Readers never wait.

    Examples
    --------
    >>> with Writer("NEW/store") as writer:
    ...     writer.define(Feature.table("embedding", ["z0", "z1"]), {"engine": "my encoder"})
    ...     writer.put("embedding", "sub-01", [0.1, 0.2], input_sha256=None)
    ...     writer.set_scans(pd.DataFrame({"scan_id": ["sub-01"], "age": [34.5]}))
    >>> Store("NEW").table("embedding").values.tolist()
    [[0.1, 0.2]]
    """

    def __init__(self, path: Location, *, wait_s: float = 600) -> None:
        self.path = Path(path).expanduser().resolve()
        self._wait_s = wait_s
        self._open: Transaction | None = None

    def __enter__(self) -> Self:
        self._stack = ExitStack()
        self._open = self._stack.enter_context(begin(self.path, self._wait_s))
        old = self._open.old.manifest
        self._drafts = {n: Draft(self._open, f, old.recipes[n], fresh=False) for n, f in old.features.items()}
        self._replaced: dict[str, set[str]] = {}
        self._frames: dict[str, pd.DataFrame] = {}
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        with self._stack:
            try:
                if error is None:
                    self._commit()
                elif isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                    raise error
            except OSError as cause:
                raise BrainprepError(f"Could not update {self.path}: {cause}.", "Nothing is lost.") from cause
            finally:
                self._open = None

    @property
    def _transaction(self) -> Transaction:
        if self._open is None:
            raise UsageError("A Writer works only inside its `with` block.")
        return self._open

    @property
    def scans(self) -> pd.DataFrame:
        """The scans table as it stands in this update.

        Examples
        --------
        >>> with Writer("OUTPUT/store") as writer:
        ...     len(writer.scans)
        60
        """
        return self._frame("scans").set_index("scan_id")

    @property
    def qc(self) -> pd.DataFrame:
        return self._frame("qc").set_index("scan_id")

    @property
    def decisions(self) -> pd.DataFrame:
        return self._frame("decisions").copy()

    @property
    def features(self) -> dict[str, Feature]:
        return {name: draft.feature for name, draft in self._drafts.items()}

    def recipe(self, feature: str) -> Recipe | None:
        """The feature's recipe, or None if the store does not have the feature.

        Parameters
        ----------
        feature
            Its name.

        Examples
        --------
        >>> with Writer("OUTPUT/store") as writer:
        ...     writer.recipe("vbm")
        {'engine': 'simulated'}
        """
        return self._drafts[feature].recipe if feature in self._drafts else None

    def resources(self, feature: str) -> list[str]:
        """The roles of the resources that the feature has.

        Parameters
        ----------
        feature
            Its name.

        Examples
        --------
        >>> with Writer("OUTPUT/store") as writer:
        ...     writer.resources("vbm")
        ['mask']
        """
        return list(resources_in(self._transaction.files, feature))

    def resource(self, feature: str, role: str) -> "Resource":
        return self._draft(feature).resource(role)

    def stored(
        self, feature: str, what: Literal["input_sha256", "provenance"] = "input_sha256"
    ) -> dict[str, str]:
        """By id, the scans that have a feature. Use it to compute only new and changed scans.

        Parameters
        ----------
        feature
            Its name.
        what
            What to give for each scan: its input's SHA-256, or its provenance as canonical JSON.

        Examples
        --------
        >>> with Writer("OUTPUT/store") as writer:
        ...     "sub-01" in writer.stored("vbm")
        True
        """
        if feature not in self._drafts:
            return {}
        index = self._drafts[feature].index()
        return dict(zip(index["scan_id"].to_pylist(), index[what].to_pylist(), strict=True))

    def define(self, feature: str | Feature, recipe: Mapping[str, Any], *, replace: bool = False) -> None:
        """Say how the values that follow were made. Another recipe than the stored one is refused.

        Parameters
        ----------
        feature
            A `Feature`, or the name of a standard one.
        recipe
            Whatever determines the values, as a mapping that JSON can hold.
        replace
            Accept another recipe, and discard the feature's values and resources. The update then fails if
            that would lose the values of a scan that has gone from the input: `drop` or `remove` those.

        Examples
        --------
        >>> with Writer("OUTPUT/store") as writer:
        ...     writer.define(Feature.table("embedding", ["z0", "z1"]), {"engine": "mine", "version": 3})
        >>> Store("OUTPUT").recipe("embedding")["version"]
        3
        """
        if isinstance(feature, str):
            if feature not in FEATURES:
                raise UsageError(f"'{feature}' is not a standard feature.", suggest(feature, FEATURES))
            feature = FEATURES[feature]
        name, recipe = feature.name, json.loads(canonical(dict(recipe)))
        if old := self._drafts.get(name):
            if (old.feature, old.recipe) == (feature, recipe):
                return
            holders = set(self.stored(name))
            if (holders or old.fresh) and not replace:
                changes = [
                    *differences(old.recipe, recipe),
                    *differences(asdict(old.feature), asdict(feature)),
                ]
                raise RecipeError(
                    f"The store's '{name}' was made another way: {'; '.join(changes)}.",
                    "One feature has one recipe: use another store, or replace the feature.",
                )
            self.remove_feature(name)
            self._replaced.setdefault(name, holders)
        self._drafts[name] = Draft(self._transaction, feature, dict(recipe), fresh=True)

    def restate(self, feature: str, recipe: Mapping[str, Any]) -> None:
        """Change what a feature's recipe says and keep its values, as when several are pooled on purpose.

        Parameters
        ----------
        feature
            Its name.
        recipe
            The new recipe.

        Examples
        --------
        >>> with Writer("OUTPUT/store") as writer:
        ...     writer.restate("vbm", {**writer.recipe("vbm"), "pooled": True})
        >>> Store("OUTPUT").recipe("vbm")["pooled"]
        True
        """
        self._draft(feature).recipe = json.loads(canonical(dict(recipe)))

    def put(
        self,
        feature: str,
        scan_id: str,
        values: ArrayLike,
        *,
        input_sha256: str | None,
        provenance: Mapping[str, Any] | None = None,
    ) -> None:
        """Add or redo one scan's values. Several threads may put different scans.

        Parameters
        ----------
        feature
            One that is defined.
        scan_id
            It must have a row in the scans table by the end of the update.
        values
            Unscaled, in the feature's shape. An array goes to disk at once, so memory stays flat.
        input_sha256
            The checksum of the input that they came from, if it is known.
        provenance
            Notes, as a mapping that JSON can hold.

        Examples
        --------
        >>> with Writer("OUTPUT/store") as writer:
        ...     writer.put("structures", "sub-01", np.full(28, 4.0), input_sha256=None)
        >>> float(Store("OUTPUT").table("structures", tiv="raw").loc["sub-01", "brainstem"])
        4.0
        """
        self._draft(feature).put(scan_id, values, input_sha256, canonical(provenance or {}))

    def link(
        self,
        feature: str,
        scan_id: str,
        source: Path,
        *,
        sha256: str | None,
        input_sha256: str | None,
        provenance: Mapping[str, Any] | None = None,
    ) -> None:
        """Like `put`, for a `.npy` file that stays where it is. `sha256` is that file's, for `verify`."""
        self._draft(feature).link(
            scan_id, source.resolve(), sha256, input_sha256, canonical(provenance or {})
        )

    def drop(self, feature: str, scan_id: str) -> None:
        """Delete one scan's values of a feature, if it has any.

        Parameters
        ----------
        feature
            Its name.
        scan_id
            The scan keeps its row and its other features.

        Examples
        --------
        >>> with Writer("OUTPUT/store") as writer:
        ...     writer.drop("structures", "sub-01")
        >>> bool(Store("OUTPUT").has("structures")["sub-01"])
        False
        """
        if feature in self._drafts:
            self._draft(feature).drop(scan_id)

    def attach(
        self, feature: str, role: str, resource: "Resource | ResourceFile", *, overwrite: bool = True
    ) -> None:
        """Keep a mask, template, atlas or mesh beside a feature.

        Parameters
        ----------
        feature
            One that is defined.
        role
            "mask", "template", "atlas", "mesh_left" or "mesh_right".
        resource
            A NIfTI image or an array; GIFTI for a mesh. An atlas numbers the feature's regions from 1, and on
            a surface has the shape (2, vertices).
        overwrite
            Without it, a resource that differs from the one already there is refused.

        Examples
        --------
        >>> with Writer("OUTPUT/store") as writer:
        ...     writer.attach("vbm", "template", store.image("vbm", "sub-01"))
        >>> Store("OUTPUT").resources("vbm")
        ['mask', 'template']
        """
        from featurestore.resources import ResourceFile, encode, is_same

        spec = self._draft(feature).feature
        name, content = resource if isinstance(resource, ResourceFile) else encode(spec, role, resource)
        file = resource_folder(feature) + name
        if not overwrite and file in self._transaction.files:
            if not is_same(name, self._transaction.content(file), content):
                raise RecipeError(f"The store's '{feature}' has another {role}.")
            return
        self._transaction.discard(f"{resource_folder(feature)}{role}.")
        self._transaction.stage(file, content)

    def set_scans(
        self,
        scans: pd.DataFrame,
        *,
        qc: pd.DataFrame | None = None,
        decisions: pd.DataFrame | None = None,
        complete: bool = True,
    ) -> None:
        """Set the rows of some scans. Other scans keep theirs.

        Parameters
        ----------
        scans
            A row for each scan, with `scan_id` as its index or a column.
        qc
            Their QC metrics, by scan.
        decisions
            Their QC decisions, in any number of rows per scan.
        complete
            Whether `scans` is the whole input. The other scans then get `in_input` False.

        Examples
        --------
        >>> with Writer("OUTPUT/store") as writer:
        ...     writer.set_scans(writer.scans.loc[["sub-01"]].assign(age=21.5), complete=False)
        >>> float(Store("OUTPUT").scans.loc["sub-01", "age"])
        21.5
        """
        scans = tables.typed_scans(tables.with_id_column(scans, "scans"))
        old = self._frame("scans").assign(in_input=False) if complete else self._frame("scans")
        self._frames["scans"] = tables.typed_scans(tables.upsert(old, scans, scans["scan_id"]))
        for name, given in (("qc", qc), ("decisions", decisions)):
            if given is not None:
                rows = tables.with_id_column(given, name, unique=name == "qc")
                replaced = {*scans["scan_id"], *rows["scan_id"]}
                self._frames[name] = tables.upsert(self._frame(name), rows, replaced)

    def remove(self, scan_ids: Iterable[str]) -> None:
        """Delete scans from the store: rows, QC and values. `brainprep remove` also deletes their files.

        Parameters
        ----------
        scan_ids
            Scans of the store.

        Examples
        --------
        >>> with Writer("OUTPUT/store") as writer:
        ...     writer.remove(["sub-01", "sub-02"])
        >>> len(Store("OUTPUT", include="all"))
        58
        """
        ids, known = {scan_ids} if isinstance(scan_ids, str) else set(scan_ids), self.scans.index
        if unknown := sorted(ids.difference(known)):
            raise UsageError(f"The store has no scan '{unknown[0]}'.", suggest(unknown[0], known))
        for name in COHORT_TABLES:
            frame = self._frame(name)
            self._frames[name] = frame[~frame["scan_id"].isin(ids)]
        for feature in self._drafts:
            for scan_id in ids.intersection(self.stored(feature)):
                self.drop(feature, scan_id)

    def remove_feature(self, feature: str) -> None:
        """Delete a feature with all its values and resources.

        Parameters
        ----------
        feature
            Its name.

        Examples
        --------
        >>> with Writer("OUTPUT/store") as writer:
        ...     writer.remove_feature("structures_long")
        >>> "structures_long" in Store("OUTPUT").features
        False
        """
        self._draft(feature)
        del self._drafts[feature]
        for prefix in (table_file, scaled_file, index_file, resource_folder):
            self._transaction.discard(prefix(feature))
        self._transaction.supersedes_arrays = True

    def follow_sources(self, progress: Progress = iter) -> None:
        """Update the features of added atlases to match their sources. Every update ends with this."""
        old = self._transaction.old
        for draft in self._drafts.values():
            if name := derived.source_of(draft.recipe):
                had = old.table(index_file(name), ["scan_id"]) if name in old.manifest.features else None
                had_source = set() if had is None else set(had["scan_id"].to_pylist())
                lesioned = set(self.scans.reindex(columns=["lesion_ml"]).dropna().index)
                derived.follow(draft, self._drafts.get(name), had_source, lesioned, progress)

    def unmeasured(self, feature: str) -> dict[str, derived.ValueOrigin]:
        """The scans that lack an added atlas's values but have its source, with what `put` needs for each."""
        draft = self._draft(feature)
        source = self._drafts.get(derived.source_of(draft.recipe) or "")
        return derived.unmeasured(draft, source) if source else {}

    def _draft(self, feature: str) -> Draft:
        if self._transaction and feature not in self._drafts:
            raise UsageError(f"The store has no feature '{feature}'.", "Call `define` with its recipe first.")
        return self._drafts[feature]

    def _old_frame(self, name: str) -> pd.DataFrame:
        old = self._transaction.old
        if table_file(name) in old.manifest.files:
            return tables.to_frame(old.checked_table(table_file(name)))
        empty = pd.DataFrame({"scan_id": pd.Series(dtype="string")})
        return tables.typed_scans(empty) if name == "scans" else empty

    def _frame(self, name: str) -> pd.DataFrame:
        return self._frames[name] if name in self._frames else self._old_frame(name)

    def _commit(self) -> None:
        transaction, scans = self._transaction, self.scans
        self.follow_sources()
        self._refuse_silent_loss(scans)
        for name in COHORT_TABLES:
            if name in self._frames or table_file(name) not in transaction.files:
                table = tables.from_frame(self._frame(name), tables.SCAN_UNITS if name == "scans" else {})
                _refuse_unknown_scans(table, scans, f"rows of the {name} table")
                transaction.stage(table_file(name), tables.parquet_bytes(table))
        old_scans = self._old_frame("scans").set_index("scan_id") if self._frames else scans
        for name, draft in self._drafts.items():
            if draft.changed:
                _refuse_unknown_scans(draft.stage_index(), scans, f"values of '{name}'")
            old_tiv, tiv = (head_sizes(table, draft.feature) for table in (old_scans, scans))
            tiv_changed = not old_tiv.equals(tiv.reindex(old_tiv.index))
            if draft.feature.kind == "table" and (draft.changed or tiv_changed):
                draft.stage_values(tiv)
        recipes = {name: draft.recipe for name, draft in self._drafts.items()}
        transaction.commit(Manifest(self.features, recipes, transaction.files))

    def _refuse_silent_loss(self, scans: pd.DataFrame) -> None:
        gone = scans.index[~scans["in_input"].astype(bool)]
        for name in self._replaced.keys() & self._drafts.keys():
            held = self._replaced[name].intersection(gone)
            if lost := sorted(held - self._drafts[name].dropped - self.stored(name).keys()):
                raise RecipeError(
                    f"Replacing '{name}' would lose the values of {len(lost)} scan(s) that have gone from "
                    f"the input and cannot be redone: {', '.join(lost[:5])}.",
                    "Put them back in the input, or delete them with `brainprep remove OUTPUT --gone`.",
                )


def _refuse_unknown_scans(table: pa.Table, scans: pd.DataFrame, what: str) -> None:
    ids = tables.ids_of(table)
    if len(unknown := ids[scans.index.get_indexer(ids) < 0]):
        raise UsageError(f"'{unknown[0]}' has {what} but no row in the scans table.", "Call `set_scans`.")
