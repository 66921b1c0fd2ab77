"""Compare one scan's reference results with the native engine's, and with each other.

The engines share no algorithm, so they agree only where both are right. The limits lie well outside their
expected differences, and are there to catch a wrong side, place, unit or coding.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage
from scipy.spatial import KDTree

from brainprep.core import gifti
from brainprep.core.records import Result
from brainprep.engines.reference.volumes import load
from featurestore.cortex import CHANNEL_UNITS, DESIKAN
from featurestore.neuromorphometrics import REGIONS, WHOLE_REGIONS
from qc.images import pearson

BLUR_MM = 3.0  # hides what two registrations disagree on
_AREA, _THICKNESS = (
    list(CHANNEL_UNITS).index(name) for name in ("surface_area_mm^2", "average_thickness_mm")
)


@dataclass(frozen=True)
class Outputs:
    """What one engine made of the scan in one stream."""

    result: Result
    path: Callable[[str], Path]  # from a role


class Check(NamedTuple):
    title: str
    value: float
    least: float | None = None
    most: float | None = None

    @property
    def passed(self) -> bool:
        """A value that is not a number fails."""
        return bool(
            (self.least is None or self.value >= self.least)
            and (self.most is None or self.value <= self.most)
        )

    def __str__(self) -> str:
        limit = f"at least {self.least:g}" if self.most is None else f"at most {self.most:g}"
        return f"{'ok' if self.passed else 'WRONG':5}  {self.title}: {self.value:.2f} ({limit})"


def _quasiraw(found: Outputs, native: Outputs) -> Iterator[Check]:
    (mask, affine), (native_mask, _) = load(found.path("mask")), load(native.path("mask"))
    yield Check("Brain masks, Dice", _dice(mask > 0, native_mask > 0), least=0.85)
    brain = apply_affine(affine, 4 * np.argwhere(native_mask[::4, ::4, ::4]))
    here, there = (apply_affine(np.array(each.result.to_template), brain) for each in (found, native))
    yield Check("Place in the template, mm apart", np.linalg.norm(here - there, axis=1).mean(), most=6)
    yield from _maps("Quasi-raw images", found.path("quasiraw"), native.path("quasiraw"))


def _vbm(found: Outputs, native: Outputs) -> Iterator[Check]:
    tissues, native_tissues = (load(each.path("tissues"))[0] for each in (found, native))
    for label, name in ((1, "Grey"), (2, "White")):
        yield Check(f"{name} matter, Dice", _dice(tissues == label, native_tissues == label), least=0.7)
    tiv, native_tiv = (float(each.result.columns["tiv"]) for each in (found, native))
    yield Check("TIV, per cent apart", 100 * abs(tiv / native_tiv - 1), most=15)
    yield from _maps("Modulated maps", found.path("vbm"), native.path("vbm"))

    halves = np.array(native.result.tables["vbm_roi"], float)[: len(REGIONS)]
    by_id = np.bincount([region.atlas_id for region in REGIONS], halves)[list(WHOLE_REGIONS)]
    regions = np.array(found.result.tables["vbm_roi"], float)[: len(WHOLE_REGIONS)]
    yield Check("Regional volumes, r", _correlation(np.cbrt(regions), np.cbrt(by_id)), least=0.85)
    if found.path("atlas").exists():
        grey = (tissues == 1) & (native_tissues == 1)
        ids, native_ids = (load(each.path("atlas"))[0][grey] for each in (found, native))
        yield Check("Share of grey matter in the same region", np.mean(ids == native_ids), least=0.5)


def _surface(found: Outputs, native: Outputs) -> Iterator[Check]:
    for kind in ("white", "pial"):
        apart = max(_distance(found.path(f"{kind}_{side}"), native.path(f"{kind}_{side}")) for side in "LR")
        yield Check(f"{kind.capitalize()} surfaces, mm apart", apart, most=1)
    table, native_table = (
        np.array(each.result.tables["desikan_roi"], float).reshape(len(CHANNEL_UNITS), -1)
        for each in (found, native)
    )
    yield Check("Desikan areas, r", _correlation(table[_AREA], native_table[_AREA]), least=0.9)
    yield Check("Desikan thickness, mm apart", np.nanmean(abs(table - native_table)[_THICKNESS]), most=0.5)

    # The engines' xhemi meshes differ, so FreeSurfer's is compared with its own table.
    halves = np.load(found.path("xhemi")).reshape(2, 4, -1)
    left_labels, right_labels = halves[:, 0]
    same = np.mean((left_labels == right_labels)[left_labels > 0])
    yield Check("Share of xhemi's vertices in the same region on both sides", same, least=0.6)
    left, right = (ndimage.mean(half[3], half[0], range(1, len(DESIKAN) + 1)) for half in halves)
    in_table = np.subtract(*table[_THICKNESS].reshape(2, -1))
    yield Check(
        "Left minus right thickness in xhemi and the table, r",
        _correlation(left - right, in_table),
        least=0.6,
    )


COMPARISONS = {"quasiraw": _quasiraw, "vbm": _vbm, "surface": _surface}


def _maps(name: str, path: Path, native_path: Path) -> Iterator[Check]:
    """A mirrored image still correlates well, but the difference between its sides changes sign."""
    image, native = _blurred(path), _blurred(native_path)
    brain = native > native.mean()
    yield Check(f"{name}, r", pearson(image[brain], native[brain]), least=0.5)
    sides, native_sides = ((each - each[::-1])[brain] for each in (image, native))
    yield Check(f"{name}, left minus right, r", pearson(sides, native_sides), least=0.1)


def _blurred(path: Path) -> np.ndarray:
    """An image in template space, cut so that x = 0 is its middle."""
    data, affine = load(path)
    step_mm, middle = -affine[0, 0], round(-affine[0, 3] / affine[0, 0])
    return ndimage.gaussian_filter(data[: 2 * middle + 1], BLUR_MM / step_mm)


def _dice(one: np.ndarray, other: np.ndarray) -> float:
    return 2 * np.count_nonzero(one & other) / (np.count_nonzero(one) + np.count_nonzero(other))


def _correlation(one: np.ndarray, other: np.ndarray) -> float:
    known = np.isfinite(one) & np.isfinite(other)
    return pearson(one[known], other[known])


def _distance(path: Path, native_path: Path) -> float:
    """The mean distance from a vertex to the nearest one of the native surface."""
    vertices, native = (gifti.load_surface(each)[0] for each in (path, native_path))
    return float(KDTree(native).query(vertices[::10])[0].mean())
