"""Reading a store."""

import copy
import json
import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd

from featurestore import matrices, summary, tables
from featurestore.arrays import LazyArray
from featurestore.change import series_of, yearly_change
from featurestore.dataset import ScanDataset
from featurestore.errors import UsageError, suggest
from featurestore.manifest import Location, Recipe, locate
from featurestore.names import check_choice, listed, positions
from featurestore.schema import Feature
from featurestore.snapshot import Lease, Snapshot, index_file, scaled_file, table_file
from featurestore.tiv import TivMethod, TivRegression, check_method, head_sizes

if TYPE_CHECKING:
    import nibabel as nib
    from nilearn.surface import SurfaceImage

    from featurestore.resources import Resource, ResourceFile


class Store:
    """A selection of scans from a store, as it was when opened.

    Every table and array that it returns has one row for each row of `scans`, in that order.

    Parameters
    ----------
    path
        An OUTPUT folder, or the store inside it.
    include
        "passed" selects the scans that passed QC, and "all" every scan. Absent values read as NaN.
    features
        Select the scans that have these features and passed QC in their streams.

    Examples
    --------
    >>> len(Store("OUTPUT")), len(Store("OUTPUT", include="all"))
    (59, 60)
    """

    def __init__(
        self,
        path: Location,
        *,
        include: Literal["passed", "all"] = "passed",
        features: str | Iterable[str] | None = None,
    ) -> None:
        check_choice("include", include, ("passed", "all"))
        self.path = locate(path)
        self._lease = Lease(self.path)
        self._snapshot = Snapshot(self.path)
        self._files_of: dict[str, pd.Series] = {}  # shared by every selection
        self._all = self._scans = self._frame("scans").set_index("scan_id")
        wanted = [self.feature(name) for name in listed(() if features is None else features)]
        if include == "passed":
            passed = [self._passed(feature) for feature in wanted] or [self._all["qc_pass"]]
            self._scans = self._all[np.all(passed, axis=0)]

    def __len__(self) -> int:
        return len(self._scans)

    def __repr__(self) -> str:
        return summary.as_text(self)

    def _repr_html_(self) -> str:
        return summary.as_html(self)

    @property
    def digest(self) -> str:
        """A SHA-256 of the whole store's content, whatever is selected.

        Examples
        --------
        >>> store.digest == store.select("age > 40").digest
        True
        """
        return self._snapshot.manifest.digest

    @property
    def features(self) -> dict[str, Feature]:
        """The definition of each feature, by name.

        Examples
        --------
        >>> store.features["structures"]
        Feature('structures', table, shape=(1, 28))
        """
        return dict(self._snapshot.manifest.features)

    @property
    def scans(self) -> pd.DataFrame:
        """By scan: person, age, sex, site, volumes, status, QC verdicts and your own columns. It is a copy.

        Examples
        --------
        >>> store.scans.loc["sub-01", ["age", "sex"]].to_dict()
        {'age': 20.0, 'sex': 'female'}
        """
        return self._scans.copy()

    @property
    def qc(self) -> pd.DataFrame:
        """Every QC metric, by scan.

        Examples
        --------
        >>> store.qc["ncr"].idxmax()
        'sub-59'
        """
        return self._frame("qc").set_index("scan_id").reindex(self._scans.index)

    @property
    def decisions(self) -> pd.DataFrame:
        """The QC decisions about these scans: a row for each scan and stream.

        Examples
        --------
        >>> Store("OUTPUT", include="all").decisions.query("not passed")[["scan_id", "rule"]].values.tolist()
        [['sub-60', 'max_ncr']]
        """
        frame = self._frame("decisions")
        return frame[frame["scan_id"].isin(self._scans.index)].reset_index(drop=True)

    def feature(self, name: str) -> Feature:
        """A feature's definition: kind, shape, channels, columns, units and grid.

        Parameters
        ----------
        name
            A key of `features`.

        Examples
        --------
        >>> store.feature("structures").columns[:2]
        ('left_hippocampus', 'right_hippocampus')
        """
        return self._snapshot.feature(name)

    def recipe(self, feature: str) -> Recipe:
        """How a feature was made: the engine, its version, the template and the parameters.

        Parameters
        ----------
        feature
            Its name.

        Examples
        --------
        >>> store.recipe("vbm")["engine"]
        'simulated'
        """
        return copy.deepcopy(self._snapshot.manifest.recipes[self.feature(feature).name])

    def has(self, feature: str) -> pd.Series:
        """For each scan, whether it has values of the feature.

        Parameters
        ----------
        feature
            Its name.

        Examples
        --------
        >>> int(store.has("vbm").sum())
        59
        """
        held = self._files(feature).index
        return pd.Series(held.get_indexer(self._scans.index) >= 0, self._scans.index, name=feature)

    def provenance(self, feature: str) -> pd.DataFrame:
        """For each scan: `input_sha256`, the `provenance` dict, and an array's `file` and `sha256`.

        Parameters
        ----------
        feature
            Its name.

        Examples
        --------
        >>> store.provenance("vbm").loc["sub-01", "file"]
        'arrays/vbm/sub-01....npy'
        """
        index = self._index(feature).reindex(self._scans.index)
        index["provenance"] = index["provenance"].map(json.loads, na_action="ignore")
        return index.astype(object).where(index.notna(), None)

    def select(
        self, query: str | None = None, *, ids: Iterable[str] | None = None, split: str | None = None
    ) -> Self:
        """A `Store` of fewer scans: those that meet every condition given.

        Parameters
        ----------
        query
            A pandas query on `scans`.
        ids
            Scan ids, in the order that the selection is to have.
        split
            A value of the participants table's `split` column.

        Examples
        --------
        >>> len(store.select("age > 40 and sex == 'female'"))
        19
        >>> store.select(ids=["sub-03", "sub-01"]).scans.index.tolist()
        ['sub-03', 'sub-01']
        """
        scans = self._scans
        if ids is not None:
            scans = scans.iloc[self._positions(ids)]
        if split is not None:
            positions(scans.columns, ["split"], "column")
            check_choice("split", split, self._all["split"].dropna().unique().astype(str).tolist())
            scans = scans[scans["split"].astype("string").isin([split])]
        if query is not None:
            try:
                scans = scans[_condition(scans.eval(query, level=1))]
            except pd.errors.UndefinedVariableError as error:
                hint = suggest(str(error).split("'")[1], scans.columns)
                raise UsageError(f"In the query {query!r}, {error}.", hint) from None
            except (SyntaxError, TypeError, KeyError, ValueError) as error:
                raise UsageError(f"The query {query!r} cannot be answered: {error}.") from None
        return self._showing(scans)

    def everything(self) -> Self:
        """Every scan of the store, whatever is selected here."""
        return self._showing(self._all)

    def table(
        self,
        feature: str,
        *,
        tiv: TivMethod = "proportion",
        columns: str | Iterable[str] | None = None,
        fit_on: "Store | Iterable[str] | None" = None,
    ) -> pd.DataFrame:
        """A table of regions, by scan. Volumes are adjusted for head size; nothing else ever is.

        Parameters
        ----------
        feature
            The name of a table.
        tiv
            "proportion" scales volumes to a 1500 ml head, and "raw" leaves them. "regression" removes their
            linear trend with TIV.
        columns
            Only these.
        fit_on
            For "regression": the scans on which to fit the trend, as a selection or as ids. They need not be
            among these.

        Examples
        --------
        >>> store.table("structures").shape
        (59, 28)
        >>> train, test = store.select(split="train"), store.select(split="test")
        >>> test.table("structures", tiv="regression", fit_on=train, columns="left_hippocampus").shape
        (19, 1)
        """
        spec = self.feature(feature)
        check_method(tiv, fit_on)
        if spec.kind != "table":
            raise UsageError(f"'{feature}' is a {spec.kind}, not a table.", "Use `array` or `matrix`.")
        names = pd.Index(spec.columns)
        if columns is not None:
            names = names[positions(names, listed(columns), "column")]
        volumes = names.intersection(spec.volume_columns)
        scaled = tiv == "proportion" and len(volumes)
        read = partial(self._snapshot.table, (scaled_file if scaled else table_file)(feature))

        def rows(ids: pd.Index) -> pd.DataFrame:
            return pd.DataFrame(
                tables.aligned_values(read, [*names], ids, spec.dtype), ids, names, copy=False
            )

        if tiv != "raw" and len(volumes):
            self._warn_of_missing_tiv(feature)
        if fit_on is None or not len(volumes):
            return rows(self._scans.index)
        training = self._training(fit_on)._scans.index
        tiv_ml = head_sizes(self._all, spec)
        return TivRegression.fit(rows(training)[volumes], tiv_ml).apply(rows(self._scans.index), tiv_ml)

    def visits(self, feature: str) -> pd.DataFrame:
        """The scans from which `change` is taken, in order of participant and time.

        Parameters
        ----------
        feature
            Only scans that have it count.

        Returns
        -------
        By scan: `participant_id`, `years` since the first visit, and the `clock` (scan dates or ages).

        Examples
        --------
        >>> store.visits("structures_long")["years"].tolist()
        [0.0, 1.0, 0.0, 1.0]
        """
        return series_of(self._scans[self.has(feature)], self.feature(feature))

    def change(self, feature: str, *, percent: bool = True) -> pd.DataFrame:
        """Each person's yearly change in a table: the least-squares slope over their visits.

        Parameters
        ----------
        feature
            A table, at best a longitudinal one.
        percent
            In per cent of the person's mean; otherwise in the column's unit, and not adjusted for TIV.

        Returns
        -------
        A row for each participant who has visits at two known times.

        Examples
        --------
        >>> store.change("structures_long")["left_hippocampus"].round(1).to_dict()
        {'sub-55': -2.0, 'sub-57': -2.0}
        """
        return yearly_change(self.table(feature, tiv="raw"), self.visits(feature), percent=percent)

    def array(self, feature: str) -> Any:
        """Unscaled values, (scans, channels, ...): a `LazyArray`, or a NumPy array for a table.

        Parameters
        ----------
        feature
            Its name.

        Examples
        --------
        >>> vbm = store.array("vbm")
        >>> len(vbm), vbm["sub-03"].ndim
        (59, 4)
        """
        spec = self.feature(feature)
        if spec.kind == "table":
            return self.table(feature, tiv="raw").to_numpy(copy=True).reshape(len(self), *spec.shape)
        files = self._files(feature).reindex(self._scans.index).fillna("").to_numpy()
        return LazyArray(self.path, spec, self._scans.index, files, self._lease)

    def matrix(
        self,
        feature: str,
        *,
        mask: Any = None,
        tiv: TivMethod | None = None,
        fit_on: "Store | Iterable[str] | None" = None,
    ) -> np.ndarray:
        """(scans, values) in memory, for scikit-learn: voxels or vertices in the mask, channel by channel.

        Parameters
        ----------
        feature
            Its name. Label channels are left out.
        mask
            An array, or an image on the feature's grid. By default, the store's mask.
        tiv, fit_on
            As for `table`. By default a table is scaled to a 1500 ml head, and an array is not.

        Examples
        --------
        >>> store.matrix("vbm").shape == (len(store), int(store.mask("vbm").sum()))
        True
        """
        if self.feature(feature).kind == "table":
            if mask is not None:
                raise UsageError(f"'{feature}' is a table, so it takes no mask.", "Use `table(columns=...)`.")
            return self.table(feature, tiv=tiv or "proportion", fit_on=fit_on).to_numpy(copy=True)
        check_method(tiv := tiv or "raw", fit_on)
        if tiv != "raw":
            self._warn_of_missing_tiv(feature)
        training = None if fit_on is None else self._training(fit_on)
        return matrices.adjusted(self, feature, self.mask(feature, mask), tiv, training)

    def dataset(
        self,
        features: str | Sequence[str],
        target: str | Sequence[str] | None = None,
        *,
        transform: Callable[[Any], Any] | None = None,
    ) -> ScanDataset:
        """Samples for a PyTorch `DataLoader`. A scan that lacks a feature or a target is refused.

        Parameters
        ----------
        features
            One name, or a list of them, which makes each input a dict.
        target
            One column of `scans`, or a list. Text becomes its position in the dataset's `classes[name]`.
        transform
            Applied to each input.

        Examples
        --------
        >>> samples = store.dataset("vbm", "sex")
        >>> volume, sex = samples[0]
        >>> samples.classes["sex"][sex]
        'female'
        """
        return ScanDataset(self, features, target, transform)

    def resource(self, feature: str, role: str) -> "Resource":
        """What the store keeps beside a feature: a NIfTI image, a GIFTI mesh, or an array on vertices.

        Parameters
        ----------
        feature
            Its name.
        role
            "mask", "template", "atlas", "mesh_left" or "mesh_right".

        Examples
        --------
        >>> store.resource("vbm", "mask").to_filename("mask.nii.gz")
        """
        from featurestore.resources import decode

        return decode(*self.resource_file(feature, role))

    def resource_file(self, feature: str, role: str) -> "ResourceFile":
        """The same as a file's name and bytes."""
        from featurestore.resources import ResourceFile

        names = self._snapshot.resources(self.feature(feature).name)
        if role not in names:
            raise UsageError(
                f"The store has no {role} for '{feature}'.", suggest(role, names) if names else ""
            )
        return ResourceFile(names[role].rpartition("/")[2], self._snapshot.content(names[role]))

    def resources(self, feature: str) -> list[str]:
        """The roles of the resources that the store has for a feature."""
        return list(self._snapshot.resources(self.feature(feature).name))

    def mask(self, feature: str, custom: Any = None) -> np.ndarray:
        """Which voxels or vertices count, as booleans. All do if the store has no mask.

        Parameters
        ----------
        feature
            Its name.
        custom
            An array or an image to use in place of the store's mask.

        Examples
        --------
        >>> grey_matter = store.array("vbm")[0, 0][store.mask("vbm")]
        >>> grey_matter.ndim
        1
        """
        from featurestore.resources import on_grid

        spec = self.feature(feature)
        if custom is None and "mask" not in self.resources(feature):
            return np.ones(spec.shape[1:], bool)
        chosen = self.resource(feature, "mask") if custom is None else custom
        return np.ascontiguousarray(on_grid(chosen, spec) > 0)

    def image(self, feature: str, scan_id: str) -> "nib.Nifti1Image":
        """One scan as a nibabel image, ready for nilearn.

        Parameters
        ----------
        feature
            The name of a volume. Its values are unscaled.
        scan_id
            A scan of this selection.

        Examples
        --------
        >>> store.image("vbm", "sub-03").to_filename("sub-03_vbm.nii.gz")
        """
        from featurestore.resources import nifti

        grid = self.feature(feature).grid
        return nifti(self._one(feature, scan_id)[0], grid)

    def surface(
        self, feature: str, scan_id: str, measure: str = "thickness", *, mesh: Any = None
    ) -> "SurfaceImage":
        """One measure of one scan on both hemispheres, ready for nilearn. Regions' values are unscaled.

        Parameters
        ----------
        feature
            "xhemi", or a table of cortical regions.
        scan_id
            A scan of this selection.
        measure
            Of "xhemi", a channel such as "thickness"; of regions, "thickness", "area" or "volume".
        mesh
            A file, or a (left, right) pair, in place of the store's mesh. A left mesh alone is mirrored.

        Examples
        --------
        >>> list(store.surface("desikan_roi", "sub-03", "thickness").data.parts)
        ['left', 'right']
        """
        from featurestore import brain

        values = self._one(feature, scan_id)
        if self.feature(feature).kind == "table":
            return brain.to_surface(self, feature, values.ravel(), measure, None, mesh)
        return brain.scan_surface(self, feature, values, measure, mesh)

    def to_image(
        self, feature: str, values: Any, *, measure: str | None = None, mask: Any = None
    ) -> "nib.Nifti1Image":
        """Values as an image in template space, ready for nilearn. Other voxels are 0.

        Parameters
        ----------
        feature
            A volume, or a table whose atlas is in the store.
        values
            For a volume, one for each column of `matrix`. For a table, named by region or by column, or in
            the order of either.
        measure
            Which to show, such as "GM_Vol", if the values hold several for each region.
        mask
            The one that `matrix` was given.

        Examples
        --------
        >>> mean = store.to_image("vbm", store.matrix("vbm").mean(axis=0))
        >>> float(store.to_image("vbm_roi", {"lHip": -2.5, "rHip": -1.5}).get_fdata().min())
        -2.5
        """
        from featurestore import brain

        return brain.to_image(self, feature, values, measure, mask)

    def to_surface(
        self, feature: str, values: Any, *, measure: str | None = None, mask: Any = None, mesh: Any = None
    ) -> "SurfaceImage":
        """Values on both hemispheres, ready for nilearn. Other vertices are NaN.

        Parameters
        ----------
        feature
            "xhemi", or a table of cortical regions.
        values, measure, mask
            As for `to_image`.
        mesh
            As for `surface`.

        Examples
        --------
        >>> mean = store.to_surface("desikan_roi", store.table("desikan_roi").mean(), measure="thickness")
        >>> list(mean.data.parts)
        ['left', 'right']
        """
        from featurestore import brain

        return brain.to_surface(self, feature, values, measure, mask, mesh)

    def _showing(self, scans: pd.DataFrame) -> Self:
        selection = copy.copy(self)
        selection._scans = scans
        return selection

    def _training(self, fit_on: "Store | Iterable[str]") -> Self:
        if isinstance(fit_on, Store) and fit_on.path != self.path:
            raise UsageError("`fit_on` is another store.", "Merge the two, or use `tiv.TivRegression`.")
        return self.everything().select(ids=fit_on.scans.index if isinstance(fit_on, Store) else fit_on)

    def _one(self, feature: str, scan_id: str) -> np.ndarray:
        scan = self.select(ids=scan_id)
        if not scan.has(feature).item():
            raise UsageError(f"{scan_id} has no '{feature}'.")
        return np.asarray(scan.array(feature)[0])

    def _frame(self, name: str) -> pd.DataFrame:
        return tables.to_frame(self._snapshot.table(table_file(name)))

    def _index(self, feature: str, columns: Sequence[str] | None = None) -> pd.DataFrame:
        index = self._snapshot.table(index_file(self.feature(feature).name), columns)
        return index.to_pandas().set_index("scan_id")

    def _files(self, feature: str) -> pd.Series:
        """By scan that has the feature, its array's file. It is kept, since `image` asks for every scan."""
        if feature not in self._files_of:
            self._files_of[feature] = self._index(feature, ["scan_id", "file"])["file"]
        return self._files_of[feature]

    def _passed(self, feature: Feature) -> pd.Series:
        overall = self._all["qc_pass"]
        verdict = self._all.get(f"qc_pass_{feature.stream}", overall).fillna(overall)
        return verdict.astype(bool) & self.has(feature.name)

    def _positions(self, ids: Iterable[str]) -> np.ndarray:
        wanted = pd.Index(listed(ids))
        in_store = self._all.index.get_indexer(wanted) >= 0
        left_out = wanted[in_store & (self._scans.index.get_indexer(wanted) < 0)]
        if len(left_out):
            raise UsageError(
                f"{left_out[0]} is in the store, but not in this selection.",
                'If it failed QC, open the store with include="all".',
            )
        if wanted.has_duplicates:
            raise UsageError(f"{wanted[wanted.duplicated()][0]} is asked for more than once.")
        return positions(self._scans.index, wanted)

    def _warn_of_missing_tiv(self, feature: str) -> None:
        unknown = ~(head_sizes(self._scans, self.feature(feature)) > 0)
        if unknown.any() and (count := int((unknown & self.has(feature)).sum())):
            message = f'{count} scan(s) have no TIV, so their adjusted volumes are NaN; tiv="raw" has them.'
            warnings.warn(message, stacklevel=3)


def _condition(result: Any) -> pd.Series:
    if not pd.api.types.is_bool_dtype(result):
        raise ValueError("it is not a condition, such as age > 40")
    return result
