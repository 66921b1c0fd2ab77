"""What a column of a region table measures, as far as its name says."""

import re

TIV_COLUMNS = (
    "tiv", "tiv_ml", "tiv_mm3", "etiv", "EstimatedTotalIntraCranialVol", "icv", "IntraCranialVol",
    "intracranial_volume", "total_intracranial_volume", "vol_TIV",
)  # fmt: skip

# Every pattern is for a name in lower case, with "_" for each run of punctuation.
_QUALITY = re.compile(r".*(euler|surfaceholes|to_etiv).*|avg_en|ncr|icr|iqr|siqr")
_ABOUT_THE_PERSON = re.compile(
    r"diagnosis|dx(_group)?|group|label|target|class|split|fold|study|scanner|person|run|index|column_1|unnamed_0"
    r"|sitexacq|acquisition_setting|magnetic_field_strength|handedness|education|[fvp]?iq|mmse|moca|bmi|asd"
)
_ASEG = (
    r"((left|right)_)?(lateral_ventricle|inf_lat_vent|cerebellum_(white_matter|cortex)|thalamus(_proper)?"
    r"|caudate|putamen|pallidum|hippocampus|amygdala|accumbens_area|ventraldc|vessel|choroid_plexus"
    r"|(non_)?wm_hypointensities)|x?(3rd|4th|5th)_ventricle|brain_stem|csf|optic_chiasm"
    r"|cc_((mid_)?(pos|an)terior|central)"
)
_UNITS = [
    (re.compile(pattern), unit)
    for pattern, unit in (
        (r"(.*_)?(ratio|fraction|percent|pct|norm|normali[sz]ed|z|zscore|asymmetry)(_.*)?", "1"),
        (r".*_(ml|cm_?3)|[lr].*_(gm|wm|csf)_vol", "ml"),
        (r".*_mm_?3|[lr]h_.*_volume", "mm^3"),
        (
            r"(brainseg|([lr]h)?(cortex|(cerebral|cortical)whitematter)|subcortgray|totalgray)vol[a-z]*",
            "mm^3",
        ),
        (r"(supratentorial|mask)vol[a-z]*", "mm^3"),
        (r".*_meancurv|.*_mm_1", "mm^-1"),
        (r".*_gauscurv|.*curvature_mm_2", "mm^-2"),
        (r".*_(foldind|curvind|curvature_index)", "1"),
        (r"(.*_)?(thickness(std)?|thickavg)(_.*)?", "mm"),
        (r"[lr]h_.*_area|.*_surfavg|.*_mm_?2", "mm^2"),
        (r"(.*_)?vol(ume)?(_.*)?|gmv|wmv|csfv", "volume"),
        (_ASEG, "mm^3"),
    )
]


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.casefold().replace("³", "3").replace("²", "2")).strip("_")


def unit_of(name: str) -> str:
    """The unit that the naming of FreeSurfer, CAT12 or ENIGMA implies; "" if the name does not say."""
    return next((unit for pattern, unit in _UNITS if pattern.fullmatch(_plain(name))), "")


def is_quality(name: str) -> bool:
    return bool(_QUALITY.fullmatch(_plain(name)))


def is_about_the_person(name: str) -> bool:
    return bool(_ABOUT_THE_PERSON.fullmatch(_plain(name)))
