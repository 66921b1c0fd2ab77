"""Cortical thickness on the inflated hemispheres."""

from collections.abc import Mapping

import numpy as np
from PIL import Image
from scipy import ndimage

from qc.images import Hemisphere
from qc.pictures import TILE, marked_row

THICKNESS_MM = (1.0, 2.0, 3.0, 4.0)
THICKNESS_COLOURS = np.array([(68, 40, 130), (42, 130, 150), (110, 205, 90), (253, 231, 60)])

# A hemisphere, the name of the view, and the world directions of the picture's right and top.
VIEWS = (
    ("L", "lateral", (0, -1, 0), (0, 0, 1)),
    ("L", "medial", (0, 1, 0), (0, 0, 1)),
    ("L", "top", (1, 0, 0), (0, 1, 0)),
    ("R", "top", (1, 0, 0), (0, 1, 0)),
    ("R", "medial", (0, -1, 0), (0, 0, 1)),
    ("R", "lateral", (0, 1, 0), (0, 0, 1)),
)


def thickness_row(surfaces: Mapping[str, Hemisphere]) -> Image.Image:
    tiles = np.zeros((len(VIEWS), TILE, TILE, 3), np.uint8)
    for tile, (side, _, right, top) in zip(tiles, VIEWS, strict=True):
        if side in surfaces:
            tile[:] = _view(surfaces[side], np.array([right, top, np.cross(right, top)]))
    return marked_row(tiles, [(f"{side} {name}", "") for side, name, _, _ in VIEWS])


def _view(hemisphere: Hemisphere, camera: np.ndarray) -> np.ndarray:
    """Paint each pixel by the vertex nearest to the eye among those that fall on it or close by."""
    low, high = hemisphere.inflated.min(axis=0), hemisphere.inflated.max(axis=0)
    x, y, depth = camera @ ((hemisphere.inflated - (low + high) / 2) * (TILE - 24) / max(high - low)).T
    far_to_near = np.argsort(depth, kind="stable")
    nearest = np.full((TILE, TILE), -1)
    rows, columns = (np.round(TILE / 2 + along[far_to_near]).astype(int) for along in (-y, x))
    np.maximum.at(nearest, (rows, columns), np.arange(len(depth)))
    gap_pixels = max(2, round(2.2 * TILE / np.sqrt(len(depth))))
    nearest = ndimage.grey_closing(nearest, gap_pixels + 1)
    vertex = far_to_near[nearest]
    slope = np.hypot(*np.gradient(ndimage.gaussian_filter(np.where(nearest < 0, 0, depth[vertex]), 1.5)))
    light = (0.45 + 0.55 / np.hypot(1, slope)) * (nearest >= 0)
    thickness = np.nan_to_num(hemisphere.thickness)[vertex]
    colours = np.stack([np.interp(thickness, THICKNESS_MM, channel) for channel in THICKNESS_COLOURS.T], -1)
    return colours * light[..., None]
