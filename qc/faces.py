"""Which pixels of a slice may be shown: those of the brain, and none of the face, ears or profile."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from qc.images import ArrayImage

BRAIN_MARGIN_MM = 5  # Enough to see cortex that the mask left out, and less than skull and scalp together.
TEMPLATE_MARGIN_MM = 12  # Of a registered head, only a mask that has leaked reaches farther.
BRAIN_ML = (700, 2400)  # A head fills 3,000 ml or more, or far less if its voxel size is wrong.
# Past either, the mask holds more than brain, or the registration is too poor to tell.
MAX_EXCESS_BRAIN, MIN_TEMPLATE_CORR = 0.1, 0.6
BALL_DEPTH_MM, MAX_BALL_RADIUS_MM = 10, 60  # The ball's least distance from the skin, and its largest size.
MAX_HEAD_SHARE = 0.9  # If more of the field of view is bright, the skin cannot be found.


class Ball(NamedTuple):
    """A ball in world coordinates. Unlike a mask, it has the same outline in every head."""

    centre: np.ndarray
    radius_mm: float

    def holds(self, points: np.ndarray) -> np.ndarray:
        return np.linalg.norm(points - self.centre, axis=-1) < self.radius_mm


def inner_ball(head: ArrayImage) -> Ball:
    """The largest ball that lies well under the skin. It needs no mask, and no correct orientation."""
    coarse = head.lattice(4)
    smooth = ndimage.gaussian_filter(coarse.data.astype(np.float32), 1)
    inside = ndimage.binary_fill_holes(smooth > smooth.mean())
    depth = ndimage.distance_transform_edt(np.pad(inside, 1), coarse.grid.spacing_mm)[1:-1, 1:-1, 1:-1]
    radius = min(depth.max() - BALL_DEPTH_MM, MAX_BALL_RADIUS_MM) if inside.mean() < MAX_HEAD_SHARE else 0
    return Ball(coarse.points(depth == depth.max())[0], radius)


def is_brain(mask: ArrayImage, metrics: Mapping[str, float]) -> bool:
    """Whether a mask can be trusted to leave the face out. One that has failed may hold the whole head."""
    coarse = mask.lattice(4)
    volume_ml = np.count_nonzero(coarse.data) * coarse.grid.voxel_ml
    return (
        bool(BRAIN_ML[0] < volume_ml < BRAIN_ML[1])
        and metrics.get("excess_brain", 0) < MAX_EXCESS_BRAIN
        and metrics.get("quasiraw_template_corr", 1) > MIN_TEMPLATE_CORR
    )


def near(region: np.ndarray, margin_mm: float) -> np.ndarray:
    """The pixels of each tile, (cuts, rows, columns) at 1 mm, that lie in or near its `region`."""
    return np.stack(
        [tile.any() & (ndimage.distance_transform_edt(~tile) <= margin_mm) for tile in filled(region)]
    )


def filled(region: np.ndarray) -> np.ndarray:
    """The tiles without their holes."""
    outside = [ndimage.label(np.pad(~tile, 1, constant_values=True))[0] for tile in region]
    return np.stack([parts[1:-1, 1:-1] != parts[0, 0] for parts in outside])
