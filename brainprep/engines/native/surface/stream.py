"""The surface stream: from the VBM stream's tissue scale, atlas and warp to a measured, registered cortex."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from nibabel.affines import apply_affine
from scipy.spatial import KDTree

from brainprep.engines.native.device import same_device
from brainprep.engines.native.filters import dilate
from brainprep.engines.native.lesion_mask import MOST_COVERED, covered_share
from brainprep.engines.native.surface import measures, topology
from brainprep.engines.native.surface.coarsening import CoarseMesh
from brainprep.engines.native.surface.filling import Filled, fill_hemisphere
from brainprep.engines.native.surface.folding import register_folds, registered
from brainprep.engines.native.surface.inflation import inflate
from brainprep.engines.native.surface.medial_wall import medial_wall
from brainprep.engines.native.surface.mesh import Mesh, unit
from brainprep.engines.native.surface.placement import place_pial, place_white
from brainprep.engines.native.surface.pruning import without_threads
from brainprep.engines.native.surface.sphere import to_sphere, unflip
from brainprep.engines.native.volume import Volume, relabel_aligned, sample, transform
from brainprep.templates.cache import template_array
from featurestore.cortex import DESIKAN, DESTRIEUX, HEMISPHERES

PARCELLATIONS = {"desikan": DESIKAN, "destrieux": DESTRIEUX}
SEAM_VOXELS = 2
CURV_PASSES = 10  # FreeSurfer's smoothing of ?h.curv


class Hemisphere(NamedTuple):
    """Surfaces are in the scan's world coordinates.

    Labels count from 1 in OpenBHB's order; 0 is the medial wall.
    """

    mesh: Mesh
    white: np.ndarray
    pial: np.ndarray
    inflated: np.ndarray
    sphere: np.ndarray  # on fsaverage's unit sphere of this side
    maps: dict[str, np.ndarray]  # thickness, curv, sulc, and the labels of each parcellation
    tables: dict[str, np.ndarray]  # for each parcellation, (7, regions)
    xhemi: np.ndarray  # Desikan label, curv, sulc and thickness, in the order of fsaverage's left vertices
    folds_corr: float  # of sulcal depth with fsaverage's, after registration
    euler: int  # before the topology was corrected


def run_surfaces(
    scale: Volume,
    atlas: Volume,
    warp: Volume,
    to_template: np.ndarray,
    *,
    correction: Volume | None = None,
    lesion: Volume | None = None,
) -> list[Hemisphere]:
    """The left and right hemispheres, side by side if there are threads for it.

    The user's white-matter `correction` is on the grid of `scale`. The surfaces pass through a `lesion`,
    which `scale` has filled, and measure nothing there.
    """

    def hemisphere(side: str) -> Hemisphere:
        with same_device(scale.data):
            filled = fill_hemisphere(scale, atlas, left=side == "lh", correction=correction)
            return reconstruct(filled, atlas, guide(warp, to_template, side), side, lesion)

    threads = torch.get_num_threads()
    try:
        with ThreadPoolExecutor(
            min(threads, 2), initializer=torch.set_num_threads, initargs=(max(threads // 2, 1),)
        ) as pool:
            return list(pool.map(hemisphere, HEMISPHERES))
    finally:
        torch.set_num_threads(threads)


def guide(warp: Volume, to_template: np.ndarray, side: str) -> np.ndarray:
    """The template's central surface, carried into the scan."""
    central = torch.as_tensor(template_array(f"{side}.central"))
    carried = transform(np.linalg.inv(to_template), central + sample(warp, central, extend=True).T)
    return carried.contiguous().cpu().numpy()


def white_surface(filled: Filled) -> tuple[Mesh, np.ndarray]:
    ball, corners, mesh = without_threads(filled.margin)
    sure = np.abs(filled.margin / 2).clip(min=0.15)
    margin = filled.scale.like(
        torch.as_tensor(np.where(ball == (filled.margin > 0), sure, 0.15) * np.where(ball, 1, -1)).float()
    )
    vertices = apply_affine(filled.scale.affine, corners).astype(np.float32, order="C")
    return mesh, place_white(mesh, vertices, filled.scale, margin)


def euler_outside(filled: Filled, lesion: Volume | None) -> int:
    """With the lesion made solid: the handles of its filling, and of the seam, are no fault of the scan."""
    margin = filled.margin
    if lesion is not None:
        seam = dilate(relabel_aligned(lesion, filled.scale.grid).data, SEAM_VOXELS) & (filled.scale.data > 1)
        margin = np.where(seam.cpu().numpy(), np.float32(1), margin)
    return topology.euler_number(topology.solid_mask(margin))


def _in_lesion(lesion: Volume | None, *surfaces: np.ndarray) -> np.ndarray:
    """Whether each vertex lies in the lesion on any of the surfaces."""
    if lesion is None:
        return np.zeros(len(surfaces[0]), bool)
    points = torch.as_tensor(np.stack(surfaces), dtype=torch.float32)
    return (sample(lesion, points) > 0.5).any(0).cpu().numpy()


def region_tables(
    mesh: Mesh,
    white: np.ndarray,
    pial: np.ndarray,
    thickness: np.ndarray,
    curvatures: tuple[np.ndarray, np.ndarray],
    labels: Mapping[str, np.ndarray],
    covered: np.ndarray,
) -> dict[str, np.ndarray]:
    """For each parcellation, `(7, regions)`. The vertices that a lesion has `covered` are left out."""
    area, volume = mesh.to_vertices(mesh.face_areas(white)), measures.grey_volumes(mesh, white, pial)
    mean, gauss = curvatures
    tables = {}
    for name, regions in PARCELLATIONS.items():
        table = measures.region_table(
            labels[name] * ~covered,
            len(regions),
            area=area,
            volume=volume,
            thick=thickness,
            mean=mean,
            gauss=gauss,
        )
        whole_area = np.bincount(labels[name], area, len(regions) + 1)[1:]
        tables[name] = np.where(covered_share(table[0], whole_area) > MOST_COVERED, np.nan, table)
    return tables


def _labels_at(sphere: np.ndarray, side: str) -> dict[str, np.ndarray]:
    nearest = KDTree(template_array(f"{side}.sphere"), balanced_tree=False).query(sphere)[1]
    return {name: template_array(f"{side}.{name}")[nearest] for name in PARCELLATIONS}


def _on_fsaverage(
    coarse: CoarseMesh, sphere: np.ndarray, folds: tuple[np.ndarray, ...], side: str, ignored: np.ndarray
) -> np.ndarray:
    """`folds` are sulcal depth, curvature and the medial wall."""
    target = template_array("folds_sphere")
    shifts = register_folds(
        unit(coarse.means(sphere)),
        np.column_stack([coarse.means(values) for values in folds]),
        target,
        np.column_stack([*template_array(f"{side}.folds"), _labels_at(target, side)["desikan"] == 0]),
        coarse.means(ignored) > 0.5,
    )
    return unflip(coarse.fine, registered(sphere, shifts))


def reconstruct(
    filled: Filled, atlas: Volume, central: np.ndarray, side: str, lesion: Volume | None = None
) -> Hemisphere:
    mesh, white = white_surface(filled)
    coarse = CoarseMesh(mesh)
    inflated, sulc = inflate(coarse, white)
    mean, gauss = measures.curvatures(mesh, white)
    curv = mesh.smooth(mean, CURV_PASSES, 6 / 7)

    wall = medial_wall(mesh, white, atlas, left=side == "lh")
    sphere = to_sphere(coarse, white, central, template_array(f"{side}.sphere"))
    sphere = _on_fsaverage(coarse, sphere, (sulc, curv, wall), side, _in_lesion(lesion, white))
    labels = {name: values * ~wall for name, values in _labels_at(sphere, side).items()}

    cortex = (labels["desikan"] > 0) | (labels["destrieux"] > 0)
    pial = place_pial(mesh, white, filled.scale, cortex)
    covered = cortex & _in_lesion(lesion, white, (white + pial) / 2, pial)
    thickness = measures.thickness(mesh, white, pial) * cortex
    tables = region_tables(mesh, white, pial, thickness, (mean, gauss), labels, covered)
    thickness, curv, sulc = (np.where(covered, np.nan, values) for values in (thickness, curv, sulc))
    vertices = KDTree(sphere, balanced_tree=False)
    nearest = vertices.query(template_array(f"{side}.xhemi"))[1]
    xhemi = np.stack([labels["desikan"], curv, sulc, thickness])[:, nearest]
    maps = {"thickness": thickness, "curv": curv, "sulc": sulc, **labels}
    average_sulc = template_array(f"{side}.folds")[0]
    on_average = vertices.query(template_array("folds_sphere"))[1]
    measured = ~covered[on_average]
    folds_corr = float(np.corrcoef(sulc[on_average][measured], average_sulc[measured])[0, 1])
    euler = euler_outside(filled, lesion)
    return Hemisphere(mesh, white, pial, inflated, sphere, maps, tables, xhemi, folds_corr, euler)
