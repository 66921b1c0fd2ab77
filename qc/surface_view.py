"""A dense, smooth surface as a picture, drawn from its vertices alone."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

_MARGIN_PIXELS = 12


class SurfaceView(NamedTuple):
    vertex: np.ndarray  # that each pixel shows
    light: np.ndarray  # from 0.45 at the rim to 1; 0 beside the surface


def view_surface(points: np.ndarray, right: ArrayLike, top: ArrayLike, size: int) -> SurfaceView:
    """Each of `size` by `size` pixels gets the vertex nearest to the eye among those on it or close by.

    `right` and `top` are the picture's directions in the world.
    """
    camera = np.array([right, top, np.cross(np.asarray(right), np.asarray(top))])
    vertices = np.ascontiguousarray(points.T, dtype=float)
    low, high = vertices.min(axis=1, keepdims=True), vertices.max(axis=1, keepdims=True)
    x, y, depth = camera @ (vertices - (low + high) / 2) * ((size - 2 * _MARGIN_PIXELS) / (high - low).max())
    count = len(depth)
    ranks = (16 * (depth + size)).astype(int) * count + np.arange(count)  # By depth, and naming the vertex.
    nearest = np.full(size * size, -1)
    np.maximum.at(nearest, (size / 2 - y).astype(int) * size + (size / 2 + x).astype(int), ranks)
    gap_pixels = max(2, round(2.2 * size / np.sqrt(count)))
    nearest = ndimage.grey_closing(nearest.reshape(size, size), gap_pixels + 1)
    vertex = nearest % count
    slope = np.hypot(*np.gradient(ndimage.gaussian_filter(np.where(nearest < 0, 0, depth[vertex]), 1.5)))
    return SurfaceView(vertex, (0.45 + 0.55 / np.hypot(1, slope)) * (nearest >= 0))
