"""Our surfaces against FreeSurfer's."""

from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from nibabel.affines import apply_affine
from scipy.spatial import KDTree

from benchmarks.runs import derivative, real_scan
from brainprep.core.gifti import load_maps, load_surface
from brainprep.engines.native.surface.collisions import crossing_faces
from brainprep.engines.native.surface.mesh import Mesh
from brainprep.engines.native.surface.sphere import flipped_faces
from featurestore.cortex import DESIKAN

STATS = (
    "vertices",
    "area",
    "volume",
    "thickness",
    "spread",
    "mean_curvature",
    "gauss_curvature",
    "folding",
    "intrinsic",
)


def freesurfer_stats(name: str) -> pd.DataFrame:
    """Desikan regions, left then right."""
    folder = real_scan(name).parents[1] / "stats"
    tables = (
        pd.read_csv(folder / f"{side}.aparc.stats", sep=r"\s+", comment="#", names=STATS)
        for side in ("lh", "rh")
    )
    return pd.concat(table.loc[list(DESIKAN)] for table in tables)


def mean_distance(one: Path, other: Path) -> float:
    """From every vertex of each surface to the nearest of 10 points on each face of the other: an upper
    bound.
    """
    weights = np.array([(i, j, 3 - i - j) for i in range(4) for j in range(4 - i)]) / 3
    distances = []
    for source, target in ((one, other), (other, one)):
        vertices, faces = nib.load(target).agg_data()
        points = (weights @ vertices[faces]).reshape(-1, 3)
        distances.append(KDTree(points, balanced_tree=False).query(nib.load(source).agg_data()[0])[0].mean())
    return float(np.mean(distances))


def parcel_dice(output: Path, name: str) -> float:
    """Mean over the 68 regions, by area of our white surface, against the nearest voxel of FreeSurfer's
    ribbon.
    """
    aseg = nib.load(real_scan(name).with_name("aparc+aseg.mgz"))
    ids, scores = np.asarray(aseg.dataobj), []
    for side, first in (("L", 1000), ("R", 2000)):
        white, faces = load_surface(derivative(output, name, f"white_{side}"))
        mesh, ribbon = Mesh(faces), (ids > first) & (ids < first + 36)
        distance, nearest = KDTree(apply_affine(aseg.affine, np.argwhere(ribbon))).query(
            white + 0.8 * mesh.normals(white)
        )
        theirs = ids[ribbon][nearest] - first
        theirs = np.where(distance < 2, theirs - (theirs > 4), 0)  # id 4, the corpus callosum, is no region
        ours = load_maps(derivative(output, name, f"maps_{side}"))["desikan"].astype(int)
        area = mesh.to_vertices(mesh.face_areas(white))
        a, b, both = (np.bincount(labels, area, 35)[1:] for labels in (ours, theirs, ours * (ours == theirs)))
        scores.append(2 * both / (a + b))
    return float(np.mean(scores))


def defects(output: Path, name: str) -> np.ndarray:
    """The worse hemisphere's distance from an Euler number of 2, per cent of crossing faces, and flipped
    faces.
    """
    rows = []
    for side in "LR":
        (white, faces), (pial, _) = (
            load_surface(derivative(output, name, f"{kind}_{side}")) for kind in ("white", "pial")
        )
        mesh, sphere = Mesh(faces), load_maps(derivative(output, name, f"maps_{side}"))["sphere"]
        crossing = 100 * max(crossing_faces(mesh, surface).mean() for surface in (white, pial))
        rows.append((abs(mesh.euler - 2), crossing, flipped_faces(mesh, sphere).sum()))
    return np.max(rows, 0)
