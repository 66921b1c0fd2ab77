"""One scan's results from CAT12, version 12.6 and later."""

import math
import re
import zlib
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from brainprep.engines.reference.results.cat12_warnings import read_warnings
from brainprep.engines.reference.results.regrid import onto_vbm_grid
from brainprep.engines.reference.results.run import InvalidRunError, ToolRun, first_present
from featurestore.errors import ScanError
from featurestore.neuromorphometrics import REGIONS, WHOLE_REGIONS
from featurestore.structures import STRUCTURES

TOOL = "CAT12"
_SPLIT_IDS = tuple(range(1, len(REGIONS) + 1))  # up to 12.7, where the midline structures have two sides
_MARKS = {"ncr": "NCR", "iqr": "IQR", "icr": "ICR", "siqr": "SIQR"}
_TEMPLATES = {
    "Template_0_GS.nii": "MNI152NLin2009cAsym",
    "Template_1_Dartel.nii": "MNI152NLin2009cAsym",
    "Template_0_IXI555_MNI152_GS.nii": "IXI555",
    "Template_1_IXI555_MNI152.nii": "IXI555",
}
_TISSUES = ("Vgm", "Vwm", "Vcsf")
# What counts towards a structure within its region of the atlas, by the end of its name. Any other is grey
# matter. CAT12 calls much of the thalamus and most of the pallidum white matter.
_MADE_OF = {
    ("ventricle",): ("Vcsf",),
    ("cerebellum_white_matter",): ("Vwm",),
    ("thalamus", "pallidum", "ventral_diencephalon", "brainstem"): ("Vgm", "Vwm"),
}


class Files(NamedTuple):
    """Where a scan's results would be. Any of them may be absent."""

    report: Path
    regions: Path
    gm_map: Path
    log: Path


class CatSettings(NamedTuple):
    """The choices that set one version's numbers apart. The defaults are CAT12's, from 12.8."""

    template: str = "MNI152NLin2009cAsym"
    regstr: float | None = 0.5  # 0 is DARTEL, and any other value is Shooting
    wmhc: float | None = 2.0  # what becomes of white matter hyperintensities
    tpm: str = "TPM.nii"


class GreyMatter(NamedTuple):
    """A modulated map on OpenBHB's grid, and the box in which CAT12 wrote it, such as "113x137x113"."""

    values: np.ndarray
    box: str


class GridError(ScanError):
    """A map that CAT12's settings have put on a grid that the store cannot take."""


class _Atlas(NamedTuple):
    """The volumes in each region of the atlas. A tissue that this version does not report is NaN."""

    ids: np.ndarray  # today's; up to 12.7, the two halves of a midline structure share one
    ml: dict[str, np.ndarray]  # by CAT12's name for the tissue

    def regions(self) -> np.ndarray:
        """GM, then CSF: 284 values up to 12.7, and 272 with the newer atlas, whose midline stays whole."""
        return np.concatenate([self.ml["Vgm"], self.ml["Vcsf"]])

    def structures(self, lesions_ml: float | None) -> np.ndarray:
        """The one structure that has no region is the white matter's lesions, which the report gives."""
        volumes = []
        for structure in STRUCTURES:
            tissues = next((t for ends, t in _MADE_OF.items() if structure.name.endswith(ends)), ("Vgm",))
            in_region = sum(self.ml[tissue][self.ids == structure.atlas_id].sum() for tissue in tissues)
            volumes.append(in_region if structure.atlas_id else lesions_ml)
        return np.array(volumes, float)


def recipe(version: str, settings: CatSettings) -> dict[str, Any]:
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
    choices = [*(f"{subfolder}/{name}" for name in names), *names]
    return first_present(folder, choices) or folder / choices[0]


def read_run(files: Files) -> ToolRun:
    """Volumes, marks and regions. CAT12 exits 0 when it fails, so a run is judged by these files alone.

    It raises `ScanError` unless the report has no error, a finite TIV, NCR and IQR, and no warning that the
    registration failed. Other warnings become notes. An `err/` folder may be an earlier attempt's, and does
    not count. The map is for `read_gm_map`.
    """
    log = files.log.read_text(encoding="utf-8", errors="replace") if files.log.exists() else ""
    if not files.report.exists():
        raise ScanError(_logged_error(log) or f"CAT12 has not finished: there is no {files.report.name}.")
    report = _parse(files.report)
    if lines := [line for error in report.iterfind("error") for line in error.itertext() if line.strip()]:
        raise ScanError(f"CAT12 failed: {' '.join(' '.join(lines[:2]).split())}")
    tiv = _number(report, "subjectmeasures/vol_TIV")  # subjectratings/vol_TIV is a mark
    marks = {name: _number(report, f"qualityratings/{tag}") for name, tag in _MARKS.items()}
    if lacking := [name for name, v in (("TIV", tiv), ("NCR", marks["ncr"]), ("IQR", marks["iqr"])) if not v]:
        raise ScanError(_logged_error(log) or f"CAT12 failed: its report has no {' or '.join(lacking)}.")
    warnings = read_warnings(report, log)
    if any(warning.means_another_warp for warning in warnings):
        raise InvalidRunError(
            "CAT12's registration failed (regError), and it made the map and regions with SPM's coarser warp."
        )
    volumes = zip(("csfv", "gmv", "wmv"), _vector(report, "subjectmeasures/vol_abs_CGW"), strict=False)
    columns: dict[str, Any] = {"tiv": tiv, **{name: ml for name, ml in volumes if math.isfinite(ml)}}
    metrics = marks | {"resolution_mm": _number(report, "qualitymeasures/res_RMS")}
    settings, notes = _settings(report), [warning.note for warning in warnings]
    if atlas := files.regions.exists() and _read_atlas(files.regions):
        lesions_ml = _number(report, "subjectmeasures/vol_abs_WMH") if settings.wmhc else None
        tables = {"vbm_roi": atlas.regions(), "structures": atlas.structures(lesions_ml)}
    else:
        tables, notes = {}, [*notes, "It has no Neuromorphometrics regions."]
    return ToolRun(
        recipe(_version(report), settings),
        tables,
        columns | {"tiv_method": TOOL},
        {name: value for name, value in metrics.items() if value is not None},
        notes,
    )


def _read_atlas(path: Path) -> _Atlas | None:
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
    ml = {}
    for tissue in _TISSUES:
        volumes = _vector(atlas, f"data/{tissue}") or [math.nan] * len(ids)
        if len(volumes) != len(ids):
            raise ScanError(f"{path.name} has {len(volumes)} values of {tissue} for {len(ids)} regions.")
        by_id = dict(zip(ids, volumes, strict=True))
        ml[tissue] = np.array([by_id.get(i, math.nan) for i in known])
    return _Atlas(np.array([region.atlas_id for region in REGIONS] if known is _SPLIT_IDS else known), ml)


def read_gm_map(path: Path) -> GreyMatter:
    """An mwp1 map of 1.5 mm voxels, in whichever box CAT12 was asked to write it."""
    import nibabel as nib

    not_an_image = (nib.wrapstruct.WrapStructError, nib.spatialimages.HeaderDataError)
    try:
        image = nib.Nifti1Image.from_filename(path)
        las = nib.orientations.axcodes2ornt("LAS")
        image = image.as_reoriented(nib.orientations.ornt_transform(nib.io_orientation(image.affine), las))
        data = image.get_fdata(dtype=np.float32).reshape(image.shape[:3])
    except (OSError, EOFError, ValueError, zlib.error, *not_an_image) as error:
        raise ScanError(f"{path.name} cannot be read: {' '.join(str(error).split())}") from None
    if not np.isfinite(data).all() or not data.any():
        raise ScanError(f"{path.name} is empty, or holds values that are not numbers.")
    box = "x".join(map(str, data.shape))
    try:
        return GreyMatter(onto_vbm_grid(data, image.affine), box)
    except ValueError as error:
        sizes = "x".join(f"{size:g}" for size in image.header.get_zooms()[:3])
        raise GridError(f"{path.name} has {box} voxels of {sizes} mm, and {error}.") from None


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


def _settings(report: ElementTree.Element) -> CatSettings:
    """They lie at different depths under `parameter` in different versions, so each is found by its name."""

    def file_name(tag: str) -> str:
        return PureWindowsPath(report.findtext(f"parameter//{tag}/item", "").strip()).name.removesuffix(",1")

    regstr = _number(report, "parameter//regstr")
    template = (regstr and file_name("shootingtpm")) or file_name("darteltpm")
    return CatSettings(
        _TEMPLATES.get(template, template), regstr, _number(report, "parameter//WMHC"), file_name("tpm")
    )


def _logged_error(log: str) -> str | None:
    found = re.search(r"CAT Preprocessing error.*\n(?:-+\n)?(.+)", log)
    return f"CAT12 failed: {found[1].strip()}" if found else None
