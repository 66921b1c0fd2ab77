"""One scan's results from CAT12, version 12.6 and later."""

import math
import re
import zlib
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple
from xml.etree import ElementTree

import nibabel as nib
import numpy as np

from brainprep.reference.results.run import Run
from featurestore.errors import ScanError
from featurestore.grids import VBM_GRID
from featurestore.neuromorphometrics import REGIONS, WHOLE_REGIONS

TOOL = "CAT12"
_SPLIT_IDS = tuple(range(1, len(REGIONS) + 1))  # up to 12.7, where the midline structures have two sides
_MARKS = {"ncr": "NCR", "iqr": "IQR", "icr": "ICR", "siqr": "SIQR"}
_TEMPLATES = {
    "Template_0_GS.nii": "MNI152NLin2009cAsym",
    "Template_1_Dartel.nii": "MNI152NLin2009cAsym",
    "Template_0_IXI555_MNI152_GS.nii": "IXI555",
    "Template_1_IXI555_MNI152.nii": "IXI555",
}
# Each box, and the voxel of OpenBHB's grid at which it starts. From 12.8 the default is the smaller one.
_BOXES = {VBM_GRID.shape: (0, 0, 0), (113, 137, 113): (4, 4, 0)}
_NOT_AN_IMAGE = (nib.wrapstruct.WrapStructError, nib.spatialimages.HeaderDataError)


class Files(NamedTuple):
    """Where a scan's results would be. Any of them may be absent."""

    report: Path
    regions: Path
    gm_map: Path
    log: Path


class Settings(NamedTuple):
    """The choices that set one version's numbers apart. The defaults are CAT12's, from 12.8."""

    template: str = "MNI152NLin2009cAsym"
    regstr: float | None = 0.5  # 0 is DARTEL, and any other value is Shooting
    wmhc: float | None = 2.0  # what becomes of white matter hyperintensities
    tpm: str = "TPM.nii"


class GreyMatter(NamedTuple):
    """A modulated map on OpenBHB's grid, and the box in which CAT12 wrote it, such as "113x137x113"."""

    values: np.ndarray
    box: str


def recipe(version: str, settings: Settings) -> dict[str, Any]:
    """The recipe of the vbm stream, for a version such as "12.9-r2577"."""
    parameters = settings._asdict()
    template = parameters.pop("template")
    return {
        "engine": "reference",
        "tool": TOOL,
        "version": version,
        "template": template,
        "parameters": parameters,
    }


def version_of(log: str) -> str | None:
    """The version in CAT12's banner: "CAT12.9 r2577" gives "12.9-r2577"."""
    found = re.search(r"CAT(\d[\w.-]*) r(\d+)", log)
    return f"{found[1]}-r{found[2]}" if found else None


def locate(folder: Path, stem: str) -> Files:
    """The results for the input `folder/stem.nii`, in `mri/`, `report/` and `label/` or beside each other."""
    return Files(
        _find(folder, "report", f"cat_{stem}.xml"),
        _find(folder, "label", f"catROI_{stem}.xml"),
        image_path(folder, f"mwp1{stem}"),
        _find(folder, "report", f"catlog_{stem}.txt"),
    )


def image_path(folder: Path, name: str) -> Path:
    """Where the image of this name, such as "wm" and the stem, is or would be."""
    return _find(folder, "mri", f"{name}.nii", f"{name}.nii.gz")


def _find(folder: Path, subfolder: str, *names: str) -> Path:
    choices = [folder.joinpath(parent, name) for parent in (subfolder, "") for name in names]
    return next(filter(Path.exists, choices), choices[0])


def read_run(files: Files) -> Run:
    """Volumes, marks and regions. CAT12 exits 0 when it fails, so a run is judged by these files alone.

    It raises `ScanError` unless the report has no error and a finite TIV, NCR and IQR. An `err/` folder may
    be an earlier attempt's, and does not count. The map is for `read_gm_map`.
    """
    if not files.report.exists():
        raise ScanError(
            _logged_error(files.log) or f"CAT12 has not finished: there is no {files.report.name}."
        )
    report = _parse(files.report)
    if lines := [line for error in report.iterfind("error") for line in error.itertext() if line.strip()]:
        raise ScanError(f"CAT12 failed: {' '.join(' '.join(lines[:2]).split())}")
    tiv = _number(report, "subjectmeasures/vol_TIV")  # subjectratings/vol_TIV is a mark
    marks = {name: _number(report, f"qualityratings/{tag}") for name, tag in _MARKS.items()}
    if lacking := [name for name, v in (("TIV", tiv), ("NCR", marks["ncr"]), ("IQR", marks["iqr"])) if not v]:
        raise ScanError(
            _logged_error(files.log) or f"CAT12 failed: its report has no {' or '.join(lacking)}."
        )
    volumes = zip(("csfv", "gmv", "wmv"), _vector(report, "subjectmeasures/vol_abs_CGW"), strict=False)
    columns: dict[str, Any] = {"tiv": tiv, **{name: ml for name, ml in volumes if math.isfinite(ml)}}
    metrics = marks | {"resolution_mm": _number(report, "qualitymeasures/res_RMS")}
    regions = read_regions(files.regions) if files.regions.exists() else None
    return Run(
        recipe(_version(report), _settings(report)),
        {} if regions is None else {"vbm_roi": regions},
        columns | {"tiv_method": TOOL},
        {name: value for name, value in metrics.items() if value is not None},
        ["It has no Neuromorphometrics regions."] * (regions is None),
    )


def read_regions(path: Path) -> np.ndarray | None:
    """GM, then CSF, in ml: 284 values up to 12.7 and 272 after. None if the file lacks the atlas.

    The newer atlas leaves the midline structures whole, and so they stay.
    """
    atlas = _parse(path).find("neuromorphometrics")
    if atlas is None:
        return None
    ids = _vector(atlas, "ids")
    known = next((order for order in (_SPLIT_IDS, tuple(WHOLE_REGIONS)) if {*ids} <= {*order}), None)
    names = [(item.text or "").strip() for item in atlas.iterfind("names/item")]
    if known is _SPLIT_IDS and names != [REGIONS[int(i) - 1].name for i in ids]:
        known = None  # a part of the newer atlas would fit the older ids too
    if not ids or known is None:
        raise ScanError(f"{path.name} has {len(ids)} Neuromorphometrics regions of an unknown edition.")
    values: list[float] = []
    for tissue in ("Vgm", "Vcsf"):
        volumes = _vector(atlas, f"data/{tissue}") or [math.nan] * len(ids)
        if len(volumes) != len(ids):
            raise ScanError(f"{path.name} has {len(volumes)} values of {tissue} for {len(ids)} regions.")
        by_id = dict(zip(ids, volumes, strict=True))
        values += [by_id.get(i, math.nan) for i in known]
    return np.array(values)


def read_gm_map(path: Path) -> GreyMatter:
    """An mwp1 map, never resampled. The smaller box is padded with zeros, outside the template's brain."""
    try:
        image = nib.Nifti1Image.from_filename(path)
        las = nib.orientations.axcodes2ornt("LAS")
        image = image.as_reoriented(nib.orientations.ornt_transform(nib.io_orientation(image.affine), las))
        data = image.get_fdata(dtype=np.float32)
    except (OSError, EOFError, ValueError, zlib.error, *_NOT_AN_IMAGE) as error:
        raise ScanError(f"{path.name} cannot be read: {' '.join(str(error).split())}") from None
    start, box = _BOXES.get(data.shape), "x".join(map(str, data.shape))
    if start is None or not np.allclose(
        image.affine, VBM_GRID.affine @ nib.affines.from_matvec(np.eye(3), start), atol=1e-3
    ):
        sizes = "x".join(f"{size:g}" for size in image.header.get_zooms()[:3])
        raise ScanError(
            f"{path.name} has {box} voxels of {sizes} mm, and is on neither of CAT12's 1.5 mm grids."
        )
    if not np.isfinite(data).all() or not data.any():
        raise ScanError(f"{path.name} is empty, or holds values that are not numbers.")
    margins = [(s, whole - s - n) for s, whole, n in zip(start, VBM_GRID.shape, data.shape, strict=True)]
    return GreyMatter(np.pad(data, margins), box)


def _parse(path: Path) -> ElementTree.Element:
    try:
        return ElementTree.parse(path).getroot()
    except ElementTree.ParseError as error:
        raise ScanError(f"{path.name} is cut short or damaged: {error}.") from None


def _vector(element: ElementTree.Element, path: str) -> list[float]:
    """A MATLAB number, row or column: "1", "[1 2]" or "[1;NaN]"."""
    try:
        return [
            float(word) for word in element.findtext(path, "").strip().strip("[]").replace(";", " ").split()
        ]
    except ValueError:
        raise ScanError(f"CAT12's {path} is not a number.") from None


def _number(element: ElementTree.Element, path: str) -> float | None:
    return next((value for value in _vector(element, path)[:1] if math.isfinite(value)), None)


def _version(report: ElementTree.Element) -> str:
    """Older reports give only the revision, under the name of the version."""
    version = report.findtext("software/version_cat", "").strip().removeprefix("CAT")
    if revision := report.findtext("software/revision_cat", "").strip():
        return f"{version}-r{revision}"
    return f"r{version}" if version.isdigit() else version or "unknown"


def _settings(report: ElementTree.Element) -> Settings:
    """They lie at different depths under `parameter` in different versions, so each is found by its name."""

    def file_name(tag: str) -> str:
        return PureWindowsPath(report.findtext(f"parameter//{tag}/item", "").strip()).name.removesuffix(",1")

    regstr = _number(report, "parameter//regstr")
    template = (regstr and file_name("shootingtpm")) or file_name("darteltpm")
    return Settings(
        _TEMPLATES.get(template, template), regstr, _number(report, "parameter//WMHC"), file_name("tpm")
    )


def _logged_error(log: Path) -> str | None:
    text = log.read_text(encoding="utf-8", errors="replace") if log.exists() else ""
    found = re.search(r"CAT Preprocessing error.*\n(?:-+\n)?(.+)", text)
    return f"CAT12 failed: {found[1].strip()}" if found else None
