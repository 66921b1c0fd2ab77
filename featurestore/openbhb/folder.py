"""Reading a folder in OpenBHB's layout: a download, whole or in part, or an export of ours."""

import json
import os
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd

from featurestore import files, resources
from featurestore.errors import UsageError
from featurestore.openbhb import layout, participants, sheets
from featurestore.progress import DISK_THREADS, Progress, each
from featurestore.schema import FEATURES, Feature
from featurestore.tabular import with_numbers
from featurestore.writer import Writer

_PUBLISHED_RECIPES = {
    "quasiraw": {"engine": "openbhb", "tools": "ANTs N4, FSL FLIRT", "template": "FSL MNI152"},
    "vbm": {"engine": "openbhb", "tools": "CAT12", "template": "CAT12 IXI555 MNI152"},
    "surface": {"engine": "openbhb", "tools": "FreeSurfer", "template": "fsaverage_sym"},
}
_CODE_COLUMNS = ("session", "site", "acquisition_setting", "siteXacq")


class OpenBHBFolder:
    """Files are found by name at any depth, since OpenBHB's hosts arrange them differently."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._paths: dict[str, list[Path]] = defaultdict(list)
        for folder, subfolders, names in os.walk(root):
            subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
            for name in names:
                self._paths[name].append(Path(folder, name))
        self._export = self._description()
        described = self._export.get("features")
        self.features = (
            [Feature.from_json(f) for f in described.values()] if described else [*FEATURES.values()]
        )

    def is_recognised(self) -> bool:
        tables = {Path(layout.table_name(f)).name for f in self.features if f.kind == "table"}
        return any(name in tables or ("_preproc-" in name and name.endswith(".npy")) for name in self._paths)

    def cohort(self) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame | None]:
        """Scans and QC metrics, by OpenBHB's id and with a `scan_id` column, and an export's QC decisions."""
        people = self._sheet(layout.PARTICIPANTS)
        if people.empty:
            raise UsageError(f"{self.root} has no {layout.PARTICIPANTS}.", "Download it too.")
        qc = self._sheet(layout.QC).drop(columns="participant_id").reindex(people.index)
        qc = with_numbers(qc).rename(columns={theirs: ours for ours, theirs in layout.QC_COLUMNS.items()})
        if not self._export:
            scans = self._published_scans(people)
            return scans, qc.assign(scan_id=scans["scan_id"]), None
        try:
            scans = participants.restored(people, self._export["scan_columns"])
        except (ValueError, TypeError) as error:
            raise UsageError(f"Cannot read {self.root / layout.PARTICIPANTS}: {error}.") from None
        qc = qc.reindex(columns=self._export["qc_columns"]).assign(scan_id=scans["scan_id"])
        return scans, qc, pd.read_parquet(self.root / layout.OWN_FOLDER / "decisions.parquet")

    def strays(self, ids: pd.Index) -> list[str]:
        """Participants that have arrays but no row."""
        arrays = (name for name in self._paths if "_preproc-" in name and name.endswith(".npy"))
        return sorted({name.split("_")[0].removeprefix("sub-") for name in arrays}.difference(ids))

    def write(
        self,
        writer: Writer,
        scan_ids: pd.Series,
        *,
        copy: bool = False,
        checksums: bool = True,
        replace: bool = False,
        progress: Progress = iter,
    ) -> None:
        """Put every value that is there. Arrays are linked unless `copy` is set; tables are always copied."""
        ids = scan_ids.to_dict()
        for feature in self.features:
            name = feature.name
            arrays = {key: path for key in ids if (path := self._one(layout.array_name(feature, key)))}
            rows = [*self._csv_rows(feature, scan_ids.index.difference([*arrays]))]
            if not arrays and not rows:
                continue
            writer.define(feature, self._recipe(feature), replace=replace)
            origins = self._origins(name)
            for key, values, origin in rows:
                writer.put(name, ids[key], values, **origins.get(ids[key], origin))
            is_table = feature.kind == "table"
            take = partial(self._take, writer, name, origins, copy=copy or is_table, checksums=checksums)
            each(
                take,
                [(ids[key], path) for key, path in arrays.items()],
                progress,
                1 if is_table else DISK_THREADS,
            )
            for role, resource in self._resources(feature):
                writer.attach(name, role, resource)

    def _take(
        self,
        writer: Writer,
        name: str,
        origins: dict[str, Any],
        array: tuple[str, Path],
        *,
        copy: bool,
        checksums: bool,
    ) -> None:
        scan_id, path = array
        values = _mapped(path)
        sha256 = files.sha256(path) if checksums or copy else None
        origin = origins.get(scan_id) or self._origin(path, sha256)
        if copy:
            writer.put(name, scan_id, values, **origin)
        else:
            writer.link(name, scan_id, path, sha256=sha256, **origin)

    def _description(self) -> dict[str, Any]:
        path = self.root / layout.DESCRIPTION
        description: dict[str, Any] = _json(path) if path.exists() else {}
        if description.get("version", 0) > layout.EXPORT_VERSION:
            raise UsageError(f"{self.root} was exported by a newer brainprep.", "Upgrade to import it.")
        # Without its description, an export's numbers would be taken for CAT12's and FreeSurfer's.
        columns = (self._sheet(layout.PARTICIPANTS) if not description else pd.DataFrame()).columns
        if "scan_id" in columns and "qc_pass" in columns:
            raise UsageError(
                f"{self.root} holds an export of brainprep, but {path} is missing.",
                "Give the export's own folder, whole.",
            )
        return description

    def _one(self, name: str) -> Path | None:
        found = self._paths.get(name, [])
        if found[1:]:
            raise UsageError(f"{name} is there twice: {found[0]} and {found[1]}.", "Import one copy.")
        return found[0] if found else None

    def _sheet(self, name: str) -> pd.DataFrame:
        """The table at the top, or else those of `train/` and `val/` together, by participant."""
        paths = [self.root / name] if (self.root / name).exists() else self._paths.get(name, [])
        parts = [sheets.read(path) for path in paths] or [pd.DataFrame({"participant_id": []}, dtype="str")]
        table = pd.concat(parts).dropna(how="all").drop_duplicates()
        table.index = pd.Index(table["participant_id"].str.removeprefix("sub-").to_numpy())
        if table.index.has_duplicates or table.index.hasnans:
            faulty = table.index[table.index.duplicated() | table.index.isna()][0]
            raise UsageError(f"{name} must have one row for each participant, but see '{faulty}'.")
        return table

    def _published_scans(self, people: pd.DataFrame) -> pd.DataFrame:
        labels = self._sheet(layout.SITE_LABELS)
        if "siteXacq" in labels and "siteXacq" not in people:
            people["siteXacq"] = labels["siteXacq"]
        codes = {name: people[name].str.removesuffix(".0") for name in _CODE_COLUMNS if name in people}
        names = "sub-" + people.index
        scans = with_numbers(people, keep=["participant_id", *codes]).assign(**codes)
        return scans.assign(participant_id=names, scan_id=names, tiv_method="CAT12")

    def _recipe(self, feature: Feature) -> dict[str, Any]:
        if self._export:
            return dict(self._export["features"][feature.name]["recipe"])
        return _PUBLISHED_RECIPES[str(feature.stream)]

    def _origins(self, feature: str) -> dict[str, Any]:
        return _json(self.root / layout.OWN_FOLDER / feature / "provenance.json") if self._export else {}

    def _origin(self, path: Path, sha256: str | None) -> dict[str, Any]:
        return {"input_sha256": sha256, "provenance": {"source": path.relative_to(self.root).as_posix()}}

    def _csv_rows(
        self, feature: Feature, wanted: pd.Index
    ) -> Iterator[tuple[str, np.ndarray, dict[str, Any]]]:
        """Columns are taken by name if they have ours, and otherwise in order, as OpenBHB's loaders do."""
        if feature.kind != "table" or wanted.empty:
            return
        for path in self._paths.get(Path(layout.table_name(feature)).name, []):
            table = sheets.read(path)
            keys = table.pop("participant_id").str.removeprefix("sub-")
            table = table.drop(columns="session", errors="ignore")
            if set(table) == set(feature.columns):
                table = table[list(feature.columns)]
            if table.shape[1] != len(feature.columns) or keys.duplicated().any():
                raise UsageError(
                    f"{path} must have one row a participant and {len(feature.columns)} values; "
                    f"it has {keys.duplicated().sum()} repeated rows and {table.shape[1]} values."
                )
            try:
                values = table.astype(float).to_numpy()
            except ValueError as error:
                raise UsageError(f"Cannot read {path}: {error}.") from None
            origin = self._origin(path, files.sha256(path))
            for row in np.flatnonzero(keys.isin(wanted) & ~np.isnan(values).all(axis=1)):
                yield keys.iloc[row], values[row], origin

    def _resources(
        self, feature: Feature
    ) -> Iterator[tuple[str, resources.Resource | resources.ResourceFile]]:
        name = feature.name
        if self._export:
            for path in sorted((self.root / layout.OWN_FOLDER / name).iterdir()):
                if (role := path.name.split(".")[0]) in resources.ROLES:
                    yield role, resources.ResourceFile(path.name, path.read_bytes())
        elif name in layout.TEMPLATES and (found := self._one(Path(layout.TEMPLATES[name]).name)):
            # Arrays carry no affine, and the challenge masks them with this file voxel for voxel.
            template = np.asarray(nib.Nifti1Image.from_filename(found).dataobj, np.float32).squeeze()
            yield "template", template
            yield "mask", template > layout.MASK_THRESHOLDS[name]
        elif name == "vbm_roi" and (found := self._one(Path(layout.ATLAS).name)):
            atlas = nib.Nifti1Image.from_filename(found)
            yield "atlas", nib.Nifti1Image(np.rint(atlas.get_fdata()).astype(np.int16), atlas.affine)


def _mapped(path: Path) -> np.ndarray:
    try:
        return np.asarray(np.load(path, mmap_mode="r"))
    except (OSError, ValueError, EOFError):
        raise UsageError(f"{path} is not a complete .npy file.", "Download it again, or delete it.") from None


def _json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot read {path}: {error}.") from None
