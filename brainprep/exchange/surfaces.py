"""A scan's own cortical surfaces, with the maps on them."""

from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from brainprep.core.gifti import load_maps, load_surface
from brainprep.exchange.derivatives import Derivatives
from featurestore.errors import UsageError
from featurestore.manifest import Location
from featurestore.names import check_choice

if TYPE_CHECKING:
    from nilearn.surface import SurfaceImage

SPHERE_RADIUS_MM = 100  # FreeSurfer's
MEASURES = ("thickness", "curv", "sulc")


class ScanHemisphere(NamedTuple):
    side: str  # "L" or "R"
    faces: np.ndarray
    # white, pial, midthickness and inflated in the scan's world; sphere is registered to fsaverage
    surfaces: dict[str, np.ndarray]
    maps: dict[str, np.ndarray]  # `MEASURES`, and desikan and destrieux, whose labels count from 1

    @classmethod
    def of(cls, found: Derivatives, side: str) -> Self:
        white, faces = load_surface(found.file(f"white_{side}"))
        pial, _ = load_surface(found.file(f"pial_{side}"))
        maps = load_maps(found.file(f"maps_{side}"))
        inflated = maps.pop("inflated")
        surfaces = {
            "white": white,
            "pial": pial,
            "midthickness": (white + pial) / 2,
            "inflated": inflated - inflated.mean(0) + white.mean(0),
            "sphere": maps.pop("sphere") * SPHERE_RADIUS_MM,
        }
        return cls(side, faces, surfaces, maps)

    @property
    def prefix(self) -> str:
        """FreeSurfer's "lh" or "rh"."""
        return f"{self.side.lower()}h"

    @property
    def cortex(self) -> np.ndarray:
        """All but the medial wall."""
        return np.asarray((self.maps["desikan"] > 0) | (self.maps["destrieux"] > 0))


def load_surface_image(
    output: Location, scan_id: str, measure: str = "thickness", *, mesh: str = "pial"
) -> "SurfaceImage":
    """A measure on a scan's own cortex, for nilearn.

    Parameters
    ----------
    output
        The OUTPUT of `brainprep run`.
    scan_id
        A scan that has been through the surface stream.
    measure
        "thickness", which is NaN on the medial wall, "curv" or "sulc"; or the labels "desikan" or
        "destrieux".
    mesh
        "white", "pial", "midthickness" or "inflated", in the scan's world coordinates, or "sphere".

    Examples
    --------
    >>> list(load_surface_image("OUTPUT", "sub-01", "thickness", mesh="inflated").data.parts)
    ['left', 'right']
    """
    from nilearn.surface import InMemoryMesh, SurfaceImage

    found = Derivatives.find(output, scan_id, "a scan's own surfaces")
    if "surface" not in found.records:
        raise UsageError(f"{scan_id} has no result of the surface stream.")
    meshes, values = {}, {}
    for part, side in (("left", "L"), ("right", "R")):
        half = ScanHemisphere.of(found, side)
        check_choice("measure", measure, list(half.maps))
        check_choice("mesh", mesh, list(half.surfaces))
        meshes[part] = InMemoryMesh(half.surfaces[mesh], half.faces)
        values[part] = np.where(half.cortex | (measure != "thickness"), half.maps[measure], np.nan)
    return SurfaceImage(meshes, values)
