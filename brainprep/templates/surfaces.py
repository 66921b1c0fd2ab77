"""fsaverage, as the surface stream needs it, from a 10k mesh (nilearn) and a 32k mesh (T1Prep).

On the 32k mesh, vertex i is the same place in both hemispheres, and its spheres are fsaverage's.
"""

from pathlib import Path

import nibabel as nib
import numpy as np
from scipy.spatial import KDTree

from featurestore.cortex import DESIKAN, DESTRIEUX, HEMISPHERES

PARCELLATIONS = {"desikan": ("aparc_DK40", DESIKAN), "destrieux": ("aparc_a2009s", DESTRIEUX)}


def surface_arrays(t1prep: Path, fsaverage5: Path) -> dict[str, np.ndarray]:
    """Unit spheres; labels that count from 1 in OpenBHB's order, with 0 for the medial wall."""
    arrays = {}
    for side, word in (("lh", "left"), ("rh", "right")):
        meshes = t1prep / "templates_surfaces_32k"
        arrays[f"{side}.sphere"] = _unit(_read(meshes / f"{side}.sphere.freesurfer.gii")[0])
        arrays[f"{side}.central"] = _read(meshes / f"{side}.central.Template_T1.gii")[0]
        arrays[f"{side}.folds"] = np.stack(
            [_read(fsaverage5 / f"{m}_{word}.gii.gz")[0] for m in ("sulc", "curv")]
        )
        for name, (stem, regions) in PARCELLATIONS.items():
            labels, _, names = nib.freesurfer.read_annot(
                t1prep / f"atlases_surfaces_32k/{side}.{stem}.freesurfer.annot"
            )
            numbers = [regions.index(n) + 1 if (n := raw.decode()) in regions else 0 for raw in names]
            arrays[f"{side}.{name}"] = np.array([*numbers, 0], np.uint8)[labels]
    sphere, faces = _read(fsaverage5 / "sphere_left.gii.gz")
    arrays["folds_sphere"] = _unit(sphere)
    arrays["lh.xhemi"], arrays["xhemi_faces"] = subdivide(*subdivide(_unit(sphere), faces))
    faces_32k = _read(t1prep / "templates_surfaces_32k/lh.sphere.freesurfer.gii")[1]
    for name, values in (
        ("rh.xhemi", arrays["rh.sphere"]),
        *((f"{s}.xhemi_shape", _shape(t1prep, s)) for s in ("lh", "rh")),
    ):
        arrays[name] = _interpolate(arrays["lh.sphere"], faces_32k, values, arrays["lh.xhemi"])
    arrays["rh.xhemi"] = _unit(arrays["rh.xhemi"])
    for side in HEMISPHERES:
        nearest = KDTree(arrays[f"{side}.sphere"]).query(arrays[f"{side}.xhemi"])[1]
        arrays |= {f"{side}.xhemi_{name}": arrays[f"{side}.{name}"][nearest] for name in PARCELLATIONS}
    return arrays


def subdivide(sphere: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The next icosahedron, with vertices and faces in FreeSurfer's order."""
    edges = np.sort(faces[:, [[0, 2], [1, 2], [0, 1]]].reshape(-1, 2), axis=1)
    distinct, first, which = np.unique(edges, axis=0, return_index=True, return_inverse=True)
    order = first.argsort()
    (a, b, c), (ac, bc, ab) = faces.T, (len(sphere) + order.argsort()[which]).reshape(-1, 3).T
    added = np.stack([ac, bc, c, ab, bc, ac, ab, b, bc], 1).reshape(-1, 3)
    vertices = np.concatenate([sphere, _unit(sphere[distinct[order]].sum(1))])
    return vertices, np.concatenate([np.stack([a, ab, ac], 1), added]).astype(np.int32)


def _shape(t1prep: Path, side: str) -> np.ndarray:
    return _read(t1prep / f"templates_surfaces_32k/{side}.inflated.freesurfer.gii")[0]


def _interpolate(sphere: np.ndarray, faces: np.ndarray, values: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Barycentric interpolation in the face whose centre is nearest."""
    corners = faces[KDTree(_unit(sphere[faces].sum(1))).query(points)[1]]
    weights = np.linalg.solve(sphere[corners].astype(float).swapaxes(1, 2), points[..., None])
    return ((values[corners] * weights).sum(1) / weights.sum(1)).astype(np.float32)


def _read(path: Path) -> list[np.ndarray]:
    return [array.data for array in nib.GiftiImage.from_filename(path).darrays]


def _unit(vectors: np.ndarray) -> np.ndarray:
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
