"""Each picture's caption, and the parts of a scan's two picture files from which a page puts it together."""

from typing import Any, NamedTuple

from qc import structures
from qc.files import sheet_rows
from qc.outlines import CYAN, ORANGE, RED, YELLOW
from qc.pictures import TISSUE_COLOURS
from qc.thickness_picture import THICKNESS_COLOURS, THICKNESS_MM

TISSUES = {1: "grey matter", 2: "white matter", 3: "CSF"}
_OVER_SCAN = {"mask", "tissues", "atlas", "surfaces"}


def _caption(title: str, hint: str, legend: dict[str, str] | None = None) -> dict[str, Any]:
    return {"title": title, "hint": hint, "legend": legend or {}}


def css_colour(rgb: Any) -> str:
    return "#" + bytes(int(channel) for channel in rgb).hex()


def _structure_legend(*kinds: str) -> dict[str, str]:
    names = {"lateral_ventricle": "ventricles", "wm_hypointensities": "WM hypointensities"}
    return {names.get(kind, kind): structures.COLOURS[kind] for kind in kinds}


CAPTIONS = {
    "scan": _caption(
        "Scan",
        "Along the scanner's axes, with the face hidden by default. Look for rings, ghosts and cut edges.",
    ),
    "mask": _caption(
        "Brain mask",
        "It should hold all of the cortex and cerebellum, and no scalp or eye.",
        {"brain": YELLOW, "lesion mask, if any": RED},
    ),
    "tissues": _caption("Tissues", "", {name: css_colour(TISSUE_COLOURS[i]) for i, name in TISSUES.items()}),
    "surfaces": _caption(
        "Surfaces", "They should follow the cortex's inner and outer edge.", {"white": YELLOW, "pial": CYAN}
    ),
    "hippocampi": _caption(
        "Hippocampi",
        "Sagittal at the ends, and coronal between them.",
        _structure_legend("hippocampus", "amygdala", "lateral_ventricle", "thalamus", "putamen", "pallidum"),
    ),
    "structures": _caption(
        "Deep structures",
        "",
        _structure_legend(
            *("thalamus", "caudate", "putamen", "pallidum", "accumbens", "hippocampus", "amygdala"),
            *("lateral_ventricle", "wm_hypointensities"),
        ),
    ),
    "atlas": _caption("Regions", "The Neuromorphometrics atlas, warped to this head."),
    "registration": _caption(
        "Registration", "The quasi-raw image.", {"template's brain": CYAN, "template's white matter": ORANGE}
    ),
    "warped": _caption(
        "Warped", "The scan after non-linear registration.", {"template's grey matter": ORANGE}
    ),
    "vbm": _caption("VBM", "Modulated grey matter.", {"template's grey matter": ORANGE}),
    "thickness": _caption(
        "Thickness",
        "",
        {f"{mm:g} mm": css_colour(rgb) for mm, rgb in zip(THICKNESS_MM, THICKNESS_COLOURS, strict=True)},
    ),
}


class Layers(NamedTuple):
    """`row` and the `tint` over it are rows of the WebP file, and `outline` is one of the SVG file."""

    name: str
    row: int
    tint: int | None
    outline: int | None


def layers_of(measures: dict[str, Any]) -> tuple[Layers, ...]:
    rows = {name: number for number, name in enumerate(sheet_rows(measures))}
    outlines = {name: number for number, name in enumerate(measures.get("outlines", ()))}
    return tuple(
        Layers(name, rows["scan"], rows.get(name), outlines.get(name))
        if name in _OVER_SCAN
        else Layers(name, rows[name], None, outlines.get(name))
        for name in CAPTIONS
        if name in measures["pictures"]
    )
