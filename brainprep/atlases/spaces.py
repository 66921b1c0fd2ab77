"""The two MNI spaces in which an atlas may lie. They are about 1.5 mm apart, and up to 5."""

import re
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from brainprep.core.layout import SPACE
from brainprep.templates.atlases import FSL_SPACE, TO_FSL_SPACE
from brainprep.templates.prepare import prepare_atlases
from featurestore.errors import UsageError
from featurestore.grids import Grid
from featurestore.tabular import bare

_NAMES = {bare(name): SPACE for name in (SPACE, "2009cAsym", "2009c")}
_NAMES |= {bare(name): FSL_SPACE for name in (FSL_SPACE, "NLin6Asym", "6Asym", "FSL", "FSLMNI152")}
_IN_FILE_NAME = re.compile(r"MNI152NLin\w+?(?![a-z0-9])|FSLMNI152|(?<=space-)[a-z0-9]+", re.IGNORECASE)
_FSL_EXTENT_MM = (182, 218, 182)


def space_named(name: str) -> str:
    if bare(name) not in _NAMES:
        raise UsageError(f"'{name}' is not a space that brainprep knows.", f"Give {SPACE} or {FSL_SPACE}.")
    return _NAMES[bare(name)]


def space_of(path: Path, grid: Grid) -> tuple[str, str]:
    """The space of an image for which none is given, and what shows it."""
    named = [name for name in _IN_FILE_NAME.findall(path.name) if bare(name) not in ("mni", "mni152")]
    if named and bare(named[-1]) not in _NAMES:
        raise UsageError(
            f"The name of {path.name} says that it lies in {named[-1]}, from which there is no transform.",
            f"Register it to {SPACE} or {FSL_SPACE}, or take it for one of them with --space.",
        )
    if named:
        return space_named(named[-1]), "as its name says"
    extent_mm = np.abs(grid.affine[:3, :3]) @ grid.shape
    if np.allclose(extent_mm, _FSL_EXTENT_MM, atol=0.1):
        return FSL_SPACE, "since it has FSL's grid"
    return SPACE, "since neither its name nor its grid is FSL's"


def from_template(points: np.ndarray, space: str) -> np.ndarray:
    """The places in `space` of `(..., 3)` points in our template."""
    if space != FSL_SPACE:
        return points
    field = nib.Nifti1Image.from_filename(prepare_atlases() / TO_FSL_SPACE)
    voxels = np.moveaxis(apply_affine(np.linalg.inv(field.affine), points), -1, 0)
    shifts = [
        ndimage.map_coordinates(component, voxels, order=1, mode="nearest")
        for component in np.moveaxis(field.get_fdata(dtype=np.float32), -1, 0)
    ]
    return np.asarray(points + np.stack(shifts, -1))
