"""Writing a store in OpenBHB's layout."""

import json
import tempfile
from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd

from featurestore import files
from featurestore.errors import UsageError
from featurestore.identifiers import left_out_message, store_columns, without_identifiers
from featurestore.manifest import Location
from featurestore.openbhb import layout, participants, sheets
from featurestore.progress import DISK_THREADS, Progress, each
from featurestore.reader import Store
from featurestore.schema import Feature
from featurestore.verify import require_intact

_REGION_LISTS = {
    "vbm_roi": "cat12vbm_labels.txt",
    "desikan_roi": "freesurfer_atlas-desikan_labels.txt",
    "destrieux_roi": "freesurfer_atlas-destrieux_labels.txt",
}
_CHANNEL_LISTS = {
    "desikan_roi": "freesurfer_channels.txt",
    "destrieux_roi": "freesurfer_channels.txt",
    "xhemi": "freesurfer_xhemi_channels.txt",
}
_LOCAL_PATHS = ["source_vbm", "source_surface"]  # of imported runs: folders may be named after people
_PATH = r"(?:^|[\s'\"(=])/[^/\s][^/]*/"
_PATH_LEFT_OUT = "Left out of this export, since it names a file."
_README = """\
# Brain features in OpenBHB's layout

Written by brainprep: {count} scans. File names follow OpenBHB so that its loaders work. "cat12vbm",
"freesurfer" and "MNI152" in a name **do not say what made the numbers**; this table does.

| Feature | Files | Engine | Template |
|---|---|---|---|
{rows}

Values are not scaled by TIV. Full recipes are in `{description}`. Each scan is one `participant_id`:
in `participants.tsv`, keep rows with the same `person` on one side of a split.
"""


def export(
    store: Store,
    destination: Location,
    *,
    features: list[str] | None = None,
    keep_columns: Collection[str] = (),
    progress: Progress = iter,
) -> list[str]:
    """Write the selected scans to a new folder, atomically. Returns remarks.

    Columns that can identify a person are left out, other than `keep_columns`.
    """
    destination = Path(destination).expanduser().resolve()
    if destination.exists() and (destination.is_file() or any(destination.iterdir())):
        raise UsageError(f"{destination} already exists and is not empty.", "Choose a new folder.")
    if not len(store):
        raise UsageError("No scan is selected, so there is nothing to export.")
    chosen = [store.feature(name) for name in dict.fromkeys(features or store.features)]
    scans, left_out = without_identifiers(store.scans, [*store_columns(store.scans), *keep_columns])
    scans = _without_paths(scans, scans.filter(regex="^(reason|notes)").columns)
    people = participants.to_openbhb(scans, store.everything().scans)
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=files.PARTIAL_PREFIX, dir=destination.parent) as scratch:
        root = Path(scratch) / "export"
        _write_cohort(store, people, root)
        for feature in chosen:
            _write_values(store, feature, people, root, progress)
        _write_names([feature for feature in chosen if layout.is_standard(feature)], root / "resource")
        remarks = [remark for feature in chosen for remark in _write_resources(store, feature, root)]
        _describe(store, scans, chosen, root)
        root.replace(destination)
    return [left_out_message(left_out), *remarks] if left_out else remarks


def _without_paths(table: pd.DataFrame, columns: Collection[str]) -> pd.DataFrame:
    """The reason for a failure may quote a path, which names users and often patients."""
    texts = table.filter(list(columns)).select_dtypes("string")
    return table.assign(
        **{
            name: text.mask(text.str.contains(_PATH, na=False), _PATH_LEFT_OUT)
            for name, text in texts.items()
        }
    )


def _write_cohort(store: Store, people: pd.DataFrame, root: Path) -> None:
    sheets.write(people.drop(columns=_LOCAL_PATHS, errors="ignore"), root / layout.PARTICIPANTS)
    sheets.write(people[["participant_id", "siteXacq"]], root / layout.SITE_LABELS)
    qc = store.qc.reindex(columns=list(dict.fromkeys([*layout.QC_COLUMNS, *store.qc])))
    sheets.write(people[["participant_id"]].join(qc.rename(columns=layout.QC_COLUMNS)), root / layout.QC)


def _write_values(
    store: Store, feature: Feature, people: pd.DataFrame, root: Path, progress: Progress
) -> None:
    ids = people["participant_id"]
    parts = people["split"].where(people["split"] == "train", "val")
    values, entries = store.array(feature.name), store.provenance(feature.name).to_dict("records")
    places = list(zip(parts, ids, strict=True))

    def write(row: int) -> None:
        require_intact(store.path, feature, entries[row])
        part, participant = places[row]
        folder = root / f"{part}/derivatives/sub-{participant}/ses-1"
        folder.mkdir(parents=True, exist_ok=True)
        np.save(folder / layout.array_name(feature, participant), np.ascontiguousarray(values[row][None]))

    held = np.flatnonzero(store.has(feature.name)).tolist()
    each(write, held, progress, 1 if feature.kind == "table" else DISK_THREADS)
    if feature.kind == "table":
        keys = ids.astype("int64").to_frame().assign(session=1)
        table = pd.concat([keys, store.table(feature.name, tiv="raw")], axis="columns")
        for part, rows in table.groupby(parts):
            sheets.write_numbers(rows, root / str(part) / "derivatives" / layout.table_name(feature))


def _write_names(features: list[Feature], folder: Path) -> None:
    folder.mkdir()
    described = {}
    for feature in features:
        names = feature.columns if feature.name == "vbm_roi" else feature.regions
        shape = [-1, *feature.shape]
        described[feature.name] = {"shape": shape, "features": names or None, "channels": feature.channels}
        for lists, lines in ((_REGION_LISTS, names), (_CHANNEL_LISTS, feature.channels)):
            if feature.name in lists:
                files.write_text(folder / lists[feature.name], "".join(f"{line}\n" for line in lines))
        if feature.name == "vbm_roi":  # loaders take a row's position as its value in the atlas
            rows = (f"{i};{name};{name}\n" for i, name in enumerate(("BG", *feature.regions)))
            files.write_text(folder / "neuromorphometrics.csv", "ROIid;ROIabbr;ROIname\n" + "".join(rows))
    files.write_text(folder / "resources.json", json.dumps(described, indent=2) + "\n")


def _write_resources(store: Store, feature: Feature, root: Path) -> list[str]:
    name = feature.name
    own = root / layout.OWN_FOLDER / name
    own.mkdir(parents=True)
    origins = store.provenance(name)[["input_sha256", "provenance"]][store.has(name)]
    files.write_text(own / "provenance.json", origins.to_json(orient="index", double_precision=15))
    for role in store.resources(name):
        file, content = store.resource_file(name, role)
        (own / file).write_bytes(content)
    if not layout.is_standard(feature):
        return [
            f"'{name}' is not one of OpenBHB's features; its files are {layout.array_name(feature, '*')}."
        ]
    role, target = ("atlas", layout.ATLAS) if name == "vbm_roi" else ("template", layout.TEMPLATES.get(name))
    if target and role not in store.resources(name):
        return [f"{target} is not written: the store has no {role} for '{name}'."]
    if target and isinstance(image := store.resource(name, role), nib.Nifti1Image):
        image.to_filename(root / target)
    return []


def _describe(store: Store, scans: pd.DataFrame, features: list[Feature], root: Path) -> None:
    description = {
        "version": layout.EXPORT_VERSION,
        "features": {f.name: asdict(f) | {"recipe": store.recipe(f.name)} for f in features},
        "scan_columns": scans.dtypes.astype(str).to_dict(),
        "qc_columns": list(store.qc),
    }
    files.write_text(root / layout.DESCRIPTION, json.dumps(description, indent=1) + "\n")
    _without_paths(store.decisions, ["reason"]).to_parquet(root / layout.OWN_FOLDER / "decisions.parquet")
    rows = (
        f"| {layout.label(f)} | `{layout.array_name(f, '*')}` | {recipe.get('engine', 'not recorded')} "
        f"| {recipe.get('template', 'not recorded')} |"
        for f, recipe in ((f, store.recipe(f.name)) for f in features)
    )
    readme = _README.format(count=len(store), rows="\n".join(rows), description=layout.DESCRIPTION)
    files.write_text(root / "README.md", readme)
