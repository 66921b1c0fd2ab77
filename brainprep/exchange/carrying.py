"""Resample a user's image from a scan to the template, or from the template to a scan."""

from typing import Any

import nibabel as nib
import numpy as np
from torch import Tensor

from brainprep.atlases.images import FEW_VALUES, READ_ERRORS, holds_labels, open_image
from brainprep.atlases.spaces import from_template, space_named
from brainprep.core.layout import SPACE
from brainprep.engines.native.volume import grid_points
from brainprep.exchange.derivatives import Derivatives
from brainprep.exchange.nifti import as_nifti
from brainprep.exchange.transform import TEMPLATE_GRID, Transform, read_at
from featurestore.errors import UsageError
from featurestore.grids import Grid
from featurestore.manifest import Location

_WANTED = "a transform"


def to_template(
    output: Location, scan_id: str, image: Any, *, like: Any = None, labels: bool | None = None
) -> nib.Nifti1Image:
    """Resample an image of a scan, such as a lesion mask or a PET, to MNI152NLin2009cAsym.

    Values are not modulated. The image must already agree with the scan in world coordinates.

    Parameters
    ----------
    output
        The OUTPUT of `brainprep run`.
    scan_id
        A scan that has been through the native VBM stream.
    image
        A 3D or 4D nibabel image, or its file, on any grid.
    like
        An image, or its file, whose grid the result takes. By default, TemplateFlow's 1 mm grid.
    labels
        True takes the nearest voxel, and False interpolates linearly. By default a mask or a
        segmentation is recognised by its values, and is not interpolated.

    Examples
    --------
    >>> to_template("OUTPUT", "sub-01", "lesion.nii.gz").shape
    (193, 229, 193)
    """
    transform = Transform.of(Derivatives.find(output, scan_id, _WANTED))
    grid = TEMPLATE_GRID if like is None else _grid_of(like)
    values = _carried(image, transform.points_to_scan(grid_points(grid)), labels)
    return as_nifti(values, grid.affine, "mni")


def to_scan(
    output: Location,
    scan_id: str,
    image: Any,
    *,
    space: str = SPACE,
    like: Any = None,
    labels: bool | None = None,
) -> nib.Nifti1Image:
    """Resample an image in template space, such as an atlas, to a scan.

    Parameters
    ----------
    output, scan_id, image, labels
        As for `to_template`.
    space
        That of the image: "MNI152NLin2009cAsym", or FSL's "MNI152NLin6Asym".
    like
        An image of the scan, or its file, whose grid the result takes. By default, the scan's own grid.

    Examples
    --------
    >>> to_scan("OUTPUT", "sub-01", "atlas.nii.gz", space="MNI152NLin6Asym").to_filename("on_scan.nii.gz")
    """
    space = space_named(space)
    found = Derivatives.find(output, scan_id, _WANTED)
    transform = Transform.of(found)
    grid = found.grid if like is None else _grid_of(like)
    points = transform.points_to_template(grid_points(grid))
    points = points.new_tensor(from_template(points.numpy(), space))
    return as_nifti(_carried(image, points, labels), grid.affine, "scanner")


def _grid_of(source: Any) -> Grid:
    image, affine = open_image(source)
    return Grid(tuple(map(int, image.shape[:3])), affine)


def _carried(source: Any, points: Tensor, labels: bool | None) -> np.ndarray:
    image, affine = open_image(source)
    try:
        values = np.asarray(image.dataobj)
    except READ_ERRORS as error:
        raise UsageError(f"The image cannot be read ({error}).") from None
    volumes = np.moveaxis(values.reshape(*values.shape[:3], -1), -1, 0)
    if labels is None:
        labels = all(holds_labels(volume) or len(np.unique(volume)) <= FEW_VALUES for volume in volumes)
    read = _nearest if labels else read_at
    carried = np.stack([read(volume, affine, points) for volume in volumes], -1)
    if np.nan_to_num(values).any() and not np.nan_to_num(carried).any():
        raise UsageError(
            "Nothing of the image falls on the new grid.",
            "Check that it is in the right space. A very small mask may need a finer grid, through `like`.",
        )
    return carried.reshape(*points.shape[:3], *values.shape[3:])


def _nearest(values: np.ndarray, affine: np.ndarray, points: Tensor) -> np.ndarray:
    """Through each value's rank, since float32 cannot hold every label."""
    levels = np.unique(values)
    ranks = read_at(np.searchsorted(levels, values) + 1, affine, points, nearest=True)
    return np.asarray(np.insert(levels, 0, 0)[ranks])
