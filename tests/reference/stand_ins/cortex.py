"""The cortex that the stand-in for FreeSurfer finds: the template's, moved onto the scan."""

import numpy as np
from nibabel.affines import apply_affine
from nibabel.freesurfer import write_annot, write_geometry, write_morph_data

from featurestore.cortex import DESIKAN, DESTRIEUX
from tests.reference.stand_ins.common import template

THICKNESS_MM = {"lh": 2.4, "rh": 2.7}
VERTICES = {"lh": 15_000, "rh": 15_500}
HOLES = {"lh": 9, "rh": 14}
# FreeSurfer's tables hold names that are no regions, so its numbers are not OpenBHB's.
TABLES = {
    "aparc": ("unknown", *DESIKAN[:3], "corpuscallosum", *DESIKAN[3:]),
    "aparc.a2009s": ("Unknown", *DESTRIEUX[:41], "Medial_wall", *DESTRIEUX[41:]),
}
ATLASES = {"aparc": ("desikan", DESIKAN), "aparc.a2009s": ("destrieux", DESTRIEUX)}
COLUMNS = "StructName NumVert SurfArea GrayVol ThickAvg ThickStd MeanCurv GausCurv FoldInd CurvInd"


def chosen(side):
    """Each hemisphere has its own number and order of vertices, so maps of the wrong side do not fit."""
    return np.random.default_rng(VERTICES[side]).permutation(len(template("lh.sphere")))[: VERTICES[side]]


def thickness_of(side, labels):
    """It differs a little from region to region, and differently on each side."""
    return (THICKNESS_MM[side] + 0.1 * np.sin(HOLES[side] * labels.astype(int))) * (labels > 0)


def write_annotation(path, labels, stem):
    """`labels` count the regions from 1. Version 6 writes G&S for G_and_S."""
    names, regions = TABLES[stem], ATLASES[stem][1]
    numbers = np.array([-1, *(names.index(region) for region in regions)])[labels]
    colours = np.array([(25 + i, 5, 200 - i, 0) for i in range(len(names))])
    write_annot(path, numbers, colours, [name.replace("_and_", "&") for name in names])


def write_surfaces(subject, side, to_surface):
    """`to_surface` goes from the template's world to FreeSurfer's surface coordinates."""
    from scipy.spatial import ConvexHull, KDTree

    pick = chosen(side)
    sphere = template(f"{side}.sphere")[pick]
    faces = ConvexHull(sphere).simplices
    faces = np.where(np.linalg.det(sphere[faces])[:, None] > 0, faces, faces[:, ::-1])
    central = apply_affine(to_surface, template(f"{side}.central")[pick])
    normals = np.zeros_like(central)
    corners = central[faces]
    np.add.at(normals, faces, np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])[:, None])
    step = normals / np.linalg.norm(normals, axis=1, keepdims=True) * THICKNESS_MM[side] / 2
    surfaces = dict.fromkeys(("orig", "white", "smoothwm"), central - step) | {
        "pial.T1": central + step,
        "sphere": 100 * template("lh.sphere")[pick] * [1 if side == "lh" else -1, 1, 1],
        "sphere.reg": 100 * sphere,
        "inflated": template(f"{side}.xhemi_shape")[KDTree(template(f"{side}.xhemi")).query(sphere)[1]],
    }
    for name, vertices in surfaces.items():
        write_geometry(subject / f"surf/{side}.{name}", vertices, faces)
    (subject / f"surf/{side}.pial").symlink_to(f"{side}.pial.T1")
    sulc, curv = template(f"{side}.folds")[:, KDTree(template("folds_sphere")).query(sphere)[1]]
    thickness = thickness_of(side, template(f"{side}.desikan")[pick])
    for name, values in {"sulc": sulc, "curv": curv, "inflated.H": curv, "thickness": thickness}.items():
        write_morph_data(subject / f"surf/{side}.{name}", values)


def write_regions(subject, side, stamp):
    for stem, (atlas, regions) in ATLASES.items():
        labels = template(f"{side}.{atlas}")[chosen(side)]
        write_annotation(subject / f"label/{side}.{stem}.annot", labels, stem)
        counts, means = np.bincount(labels)[1:], thickness_of(side, 1 + np.arange(len(regions)))
        rows = [
            f"{region} {count} {6 * count} {6 * count * mm:.0f} {mm:.3f} 0.5 0.12 0.03 20 2.5\n"
            for region, count, mm in zip(regions, counts, means, strict=True)
        ]
        text = f"# Table\n# cvs_version {stamp}\n# ColHeaders {COLUMNS}\n{''.join(rows)}"
        (subject / f"stats/{side}.{stem}.stats").write_text(text)


def write_aseg_stats(subject, brain_mm3, stamp):
    """mri_segstats/mri_segstats.cpp: with partial volumes, Volume_mm3 is not the count of voxels."""
    measures = {
        "BrainSeg, BrainSegVol, Brain Segmentation Volume": f"{0.8 * brain_mm3:.1f}, mm^3",
        "EstimatedTotalIntraCranialVol, eTIV, Estimated Total Intracranial Volume": f"{brain_mm3:.1f}, mm^3",
        **{f"{s}SurfaceHoles, {s}SurfaceHoles, Number of holes": f"{n}, unitless" for s, n in HOLES.items()},
    }
    lines = [f"# Measure {name}, {value}\n" for name, value in measures.items()]
    table = "# ColHeaders Index SegId NVoxels Volume_mm3 StructName\n"
    labels = (4, 5, 7, 8, *range(10, 19), 26, 28, 43, 44, 46, 47, *range(49, 55), 58, 60, 77)
    table += "".join(f"{row} {label} 4150 4000.0 Structure-{label}\n" for row, label in enumerate(labels, 1))
    (subject / "stats/aseg.stats").write_text(f"# Title\n# cvs_version {stamp}\n{''.join(lines)}{table}")
