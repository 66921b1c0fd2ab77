"""Every metric in plain words, and the rules that a config makes of them."""

from collections.abc import Collection
from typing import Any, NamedTuple

import pandas as pd

from qc.config import QCConfig

STREAMS = ("quasiraw", "vbm", "surface")  # those that have metrics of their own


class Metric(NamedTuple):
    """`problem` is what a failure means, and `streams` are those that it excludes, or else all.

    A flag is 0 or 1.
    """

    title: str
    meaning: str
    problem: str = ""
    streams: tuple[str, ...] = ()
    is_flag: bool = False


# What follows a value or a threshold. The other metrics are shares, ratios, correlations and marks.
UNITS = {
    "rotation_degrees": " degrees",
    "cut_area_cm2": " cm²",
    "site_outlier": " robust SD",
    **dict.fromkeys(("tiv", "bright_veins_ml"), " ml"),
    **dict.fromkeys(("interpolated_from_mm", "original_slice_mm", "resolution_mm"), " mm"),
    **{f"resolution_{axis}_mm": " mm" for axis in "xyz"},
}
_QUASIRAW, _VBM, _SURFACE = ((stream,) for stream in STREAMS)

# Causes come before their effects: the first rule that a scan fails is the one that is named.
METRICS = {
    "misread": Metric(
        "Misread input",
        "An earlier version made the results, and missed an overflow or a header with no geometry. Run"
        " again with --redo quasiraw and the scan's --participant-label.",
        "An earlier version misread the file, so the scan must be processed again",
        is_flag=True,
    ),
    "made_up_header": Metric(
        "Made-up header",
        "The affine holds voxel sizes, but no position or tilt. A script wrote it, and may have mirrored it.",
        "The header has no real geometry, so left cannot be told from right",
        is_flag=True,
    ),
    "contrast_agent": Metric(
        "Contrast agent",
        "The file's name or sidecar says that a contrast agent was given.",
        "The scan was made with a contrast agent, such as gadolinium",
        is_flag=True,
    ),
    "clipped_fraction": Metric(
        "Clipped share",
        "The share of the brain that has the brain's highest intensity.",
        "The intensities are clipped",
    ),
    "wrapped_fraction": Metric(
        "Overflowed share",
        "The share of the brain's voxels that differ from the next by nearly the image's whole range.",
        "The intensities have overflowed",
    ),
    "rotation_degrees": Metric(
        "Head rotation",
        "Degrees by which the head was rotated to fit the template. Near 90 or 180, the header's axes are"
        " probably swapped, and left and right cannot be trusted.",
        "The head is rotated or its axes are swapped",
    ),
    "t1_contrast": Metric(
        "T1 contrast",
        "How much brighter white matter is than grey matter, where the template expects them.",
        "The contrast is not T1, or registration failed",
    ),
    "in_template_space": Metric(
        "Template-space input",
        "The input already has the template's place and size.",
        "The input is already in a template's space, so its volumes are not the person's",
        is_flag=True,
    ),
    "interpolated_from_mm": Metric(
        "Resolution before interpolation",
        "The root mean square of the real resolution, in mm, where that is coarser than the voxels.",
        "The scan was interpolated from thick slices",
        _VBM + _SURFACE,
    ),
    "original_slice_mm": Metric(
        "Slice thickness before interpolation",
        "The coarsest real resolution, in mm, among the axes that were interpolated.",
        "The scan was interpolated from thick slices",
        _SURFACE,
    ),
    "cut_area_cm2": Metric(
        "Cut area",
        "The area of brain, in cm², that lies on one face of the field of view.",
        "The brain is cut off",
    ),
    "residual_bias": Metric(
        "Remaining bias",
        "After bias correction, how many times brighter white matter is in some parts than in others.",
        "The bias field is too strong to correct",
    ),
    "mean_bias": Metric(
        "Bias before and after correction",
        "The geometric mean of the remaining bias and of the same measure in the uncorrected scan.",
        "The bias field is too strong to correct",
    ),
    "ghosting": Metric(
        "Ghosting",
        "How closely the image's edges match a shifted copy of themselves.",
        "The image has ghosts or motion",
    ),
    "air_signal": Metric(
        "Signal in the air",
        "Brightness around the head that noise does not explain, as a share of the brain's.",
        "The image has ghosts or motion",
    ),
    "missing_brain": Metric(
        "Missing brain",
        "The share of the template's brain, deeper than 9 mm, that the registered brain leaves empty.",
        "Part of the brain is missing",
    ),
    "excess_brain": Metric(
        "Excess tissue",
        "Tissue kept more than 6 mm outside the template's brain, as a share of that brain.",
        "The mask holds more than brain",
    ),
    "stretch_ratio": Metric(
        "Uneven stretch",
        "The largest scale factor of the affine over its smallest.",
        "The registration needed an implausible stretch",
    ),
    "bright_veins_ml": Metric(
        "Bright veins",
        "The volume, in ml, of deep veins and choroid plexus that are far brighter than white matter.",
        "The veins are bright, as after gadolinium",
    ),
    "ncr": Metric(
        "Noise (NCR)",
        "Noise in white matter against the brain's contrast, on CAT12's scale from 1 (best) to 6.",
        "The image is noisy",
    ),
    "edge_clarity": Metric(
        "Edge clarity",
        "How much steeper the brain's edges are than the ripples in white matter.",
        "The image is blurred or rippled",
    ),
    "iqr": Metric(
        "Image quality (IQR)",
        "Noise and voxel size together, as a mark from 1 (best) to 6. Voxels of 2 mm cannot beat 3.67.",
        "The image is too coarse or noisy",
        _VBM + _SURFACE,
    ),
    "siqr": Metric(
        "Structural quality (SIQR)", "Newer versions of CAT12 give this mark too. It is not on IQR's scale."
    ),
    "icr": Metric(
        "Bias (ICR)",
        "Slow drift in brightness before correction, against the contrast, as a mark from 1 (best) to 6.",
        "The bias field is strong",
    ),
    "resolution_mm": Metric(
        "Resolution", "The root mean square of the real resolution's three sides, in mm."
    ),
    **{
        f"resolution_{axis}_mm": Metric(
            f"Resolution, {direction}", "The voxel size in mm or, after interpolation, that of the original."
        )
        for axis, direction in zip("xyz", ("left to right", "back to front", "bottom to top"), strict=True)
    },
    "quasiraw_template_corr": Metric(
        "Quasi-raw against the template",
        "Pearson's r with the template, inside the template's brain and outside the scan's CSF.",
        "The scan does not match the template",
    ),
    "vbm_template_corr": Metric(
        "VBM against the template",
        "Pearson's r between the modulated grey matter and the template's grey matter.",
        "The grey matter does not match the template",
        _VBM,
    ),
    "folded_fraction": Metric(
        "Folded warp", "The share of the brain in which the warp folds over.", "The warp folds", _VBM
    ),
    "jacobian_min": Metric("Smallest Jacobian", "The strongest local shrinking. At 0 the warp folds."),
    "tiv": Metric("TIV", "The volume inside the skull, in ml.", "The head size is implausible", _VBM),
    "gm_fraction": Metric(
        "Grey matter share", "Grey matter volume over TIV.", "The grey matter volume is implausible", _VBM
    ),
    "wm_fraction": Metric(
        "White matter share", "White matter volume over TIV.", "The white matter volume is implausible", _VBM
    ),
    "euler": Metric(
        "Euler number",
        "The mean of both hemispheres before repair: 2 for a perfect surface, and 2 less for each hole.",
        "The surfaces had many holes",
        _SURFACE,
    ),
    "brain_to_etiv": Metric(
        "Brain over eTIV",
        "The share of FreeSurfer's eTIV that the brain fills. From 0.9 on, eTIV is probably too small.",
        "The head size is implausible",
        _SURFACE,
    ),
    "surface_template_corr": Metric(
        "Folds against the template",
        "Pearson's r between sulcal depth and fsaverage's after registration, in the worse hemisphere.",
        "The folds do not match the template",
        _SURFACE,
    ),
    "quasiraw_corr": Metric(
        "Quasi-raw against the cohort",
        "The mean Fisher z of the correlation with each other good scan, inside the template's brain.",
        "The scan is unlike the others",
        _QUASIRAW,
    ),
    "vbm_corr": Metric(
        "VBM against the cohort",
        "The mean Fisher z of the correlation with each other good scan, in the template's grey matter.",
        "The grey matter is unlike the others'",
        _VBM,
    ),
    "surface_corr": Metric(
        "Surfaces against the cohort",
        "The mean Fisher z of the correlation of sulcal depth with each other good scan.",
        "The folding is unlike the others'",
        _SURFACE,
    ),
    "site_outlier": Metric(
        "Outlier within its site",
        "By how many robust standard deviations image quality is worse than is usual at the site.",
        "The image is far worse than its site's others",
    ),
}


class Rule(NamedTuple):
    """One threshold on one metric. Its name is its key in the config."""

    name: str
    metric: str
    threshold: float

    @property
    def is_minimum(self) -> bool:
        return self.name.startswith("min_")

    @property
    def demand(self) -> str:
        if METRICS[self.metric].is_flag:
            return "absent"
        return f"{'above' if self.is_minimum else 'below'} {self.threshold:.10g}{UNITS.get(self.metric, '')}"

    def margin(self, metrics: Any) -> Any:
        """How far a scan, or a table of them, is inside the threshold. 0 or less fails; NaN is not judged."""
        return (metrics[self.metric] - self.threshold) * (1 if self.is_minimum else -1)

    def explain(self, value: float) -> str:
        if METRICS[self.metric].is_flag:
            return f"{METRICS[self.metric].problem}."
        shown = f"{rounded(value, [self.threshold], 4):.15g}{UNITS.get(self.metric, '')}"
        return f"{METRICS[self.metric].problem} ({self.metric} is {shown}, and must be {self.demand})."


def rounded(value: float, thresholds: Collection[float], digits: int) -> float:
    """To so many significant digits, or to more where fewer would put it on or across a threshold."""
    short = float(f"{value:.{digits}g}")
    if all((short < limit, short > limit) == (value < limit, value > limit) for limit in thresholds):
        return short
    return rounded(value, thresholds, digits + 1)


def rules_of(config: QCConfig, metrics: pd.DataFrame, streams: Collection[str]) -> list[Rule]:
    """The rules of these streams that are on and whose metric is in the table."""
    thresholds = config.model_dump()
    return [
        Rule(name, metric, thresholds[name])
        for metric, about in METRICS.items()
        for name in (f"min_{metric}", f"max_{metric}")
        if thresholds.get(name) is not None
        and metric in metrics
        and {*(about.streams or streams)} & {*streams}
    ]
