"""Cortical thickness on the inflated hemispheres."""

from collections.abc import Mapping

import numpy as np
from PIL import Image

from qc.images import CorticalMesh
from qc.pictures import TILE, marked_row
from qc.surface_view import view_surface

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


def thickness_row(surfaces: Mapping[str, CorticalMesh]) -> Image.Image:
    tiles = np.zeros((len(VIEWS), TILE, TILE, 3), np.uint8)
    for tile, (side, _, right, top) in zip(tiles, VIEWS, strict=True):
        if side in surfaces:
            tile[:] = _view(surfaces[side], right, top)
    return marked_row(tiles, [("", f"{side} {name}", "") for side, name, _, _ in VIEWS])


def _view(hemisphere: CorticalMesh, right: tuple[int, ...], top: tuple[int, ...]) -> np.ndarray:
    vertex, light = view_surface(hemisphere.inflated, right, top, TILE)
    thickness = np.nan_to_num(hemisphere.thickness)[vertex]
    colours = np.stack([np.interp(thickness, THICKNESS_MM, channel) for channel in THICKNESS_COLOURS.T], -1)
    return colours * light[..., None]
