"""Small atlases, as a user would give them."""

import nibabel as nib
import numpy as np
from nibabel.affines import from_matvec
from nibabel.gifti import GiftiDataArray, GiftiImage

from brainprep.templates.cache import template_array
from featurestore.grids import VBM_GRID, Grid
from tests.exchange import phantom

# Its faces lie within voxels of the VBM grid: x from -41 to -21, y from -21 to -1, z from 29 to 49.
BOX = Grid((10, 10, 10), from_matvec(2 * np.eye(3), [-40, -20, 30]))


def saved(path, values, grid=BOX):
    nib.Nifti1Image(np.asarray(values, np.float32), grid.affine).to_filename(path)
    return path


def gm_in_box_ml(low, high):
    """The template's, with the exact share of each voxel."""
    centres = phantom.points_of(VBM_GRID)
    overlap = (np.minimum(centres + 0.75, high) - np.maximum(centres - 0.75, low)).clip(min=0).prod(-1)
    return (template_array("gm") * overlap).sum() / 1000


def label_gii(path, values):
    GiftiImage(darrays=[GiftiDataArray(np.int32(values), "label")]).to_filename(path)
    return path
