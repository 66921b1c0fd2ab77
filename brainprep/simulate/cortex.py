"""A simulated cortex of known thickness: a folded ball of white matter under a uniform layer of grey."""

import numpy as np
import torch
from scipy import ndimage
from scipy.spatial import KDTree

from brainprep.engines.native.surface.filling import solid
from brainprep.engines.native.surface.measures import thickness
from brainprep.engines.native.surface.placement import place_pial
from brainprep.engines.native.surface.stream import white_surface
from brainprep.engines.native.volume import Volume, resample_aligned, respace

RADIUS_MM, FOLD_MM = 27.0, 3.0
BLUR_MM = 0.4  # of the scanner, besides the voxel's own width


def cortex_phantom(
    thickness_mm: float, voxel_mm: float = 1.0, noise: float = 0.05, seed: int = 0
) -> np.ndarray:
    """The phantom on the tissue scale (1 CSF, 2 GM, 3 WM), centred in a cube."""
    rng = np.random.default_rng(seed)
    rays = rng.normal(size=(150_000, 3))
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    size = round(2 * (RADIUS_MM + FOLD_MM + 9) / voxel_mm)
    points = (np.moveaxis(np.indices((size,) * 3), 0, -1) - (size - 1) / 2) * voxel_mm
    radius = np.linalg.norm(points, axis=-1, keepdims=True) + 1e-9
    height = (radius - _white_radius(points / radius))[..., 0]
    near = (height > -3 * voxel_mm) & (height < 2 * thickness_mm + 3 * voxel_mm)
    height[near] = np.sign(height[near]) * KDTree(rays * _white_radius(rays)).query(points[near], eps=0.01)[0]
    scale = 1 + sum(np.clip(0.5 + (edge - height) / voxel_mm, 0, 1) for edge in (0, thickness_mm))
    return (ndimage.gaussian_filter(scale, BLUR_MM / voxel_mm) + rng.normal(0, noise, height.shape)).astype(
        np.float32
    )


def measured_thickness(thickness_mm: float, voxel_mm: float = 1.0) -> float:
    """What the surface stream finds in a phantom, after resampling it to 1 mm as the VBM stream would."""
    phantom = Volume(torch.as_tensor(cortex_phantom(thickness_mm, voxel_mm)), np.diag([voxel_mm] * 3 + [1]))
    phantom = resample_aligned(phantom, respace(phantom.grid, 1.0), cubic=True)
    everywhere = torch.ones_like(phantom.data, dtype=torch.bool)
    filled = solid(phantom, everywhere, ~everywhere)
    mesh, white = white_surface(filled)
    return float(
        thickness(mesh, white, place_pial(mesh, white, filled.scale, np.ones(mesh.size, bool))).mean()
    )


def _white_radius(rays: np.ndarray) -> np.ndarray:
    return RADIUS_MM + FOLD_MM * np.sin(6 * rays).prod(-1, keepdims=True)
