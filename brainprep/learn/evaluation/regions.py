"""Which region each of a model's inputs belongs to."""

from pathlib import Path
from typing import NamedTuple

import nibabel as nib
import numpy as np
import pandas as pd
from nibabel.filebasedimages import ImageFileError
from scipy import ndimage

from brainprep.core.region_names import read_names, table_beside
from brainprep.learn.inputs.data import Data
from brainprep.templates.cache import template_array, template_path
from featurestore.errors import UsageError
from featurestore.grids import QUASIRAW_GRID, Grid
from featurestore.neuromorphometrics import REGIONS


class InputRegions(NamedTuple):
    """`of_input` and the voxels of `picture` count `names` from 1; 0 is no region. `picture` is RAS."""

    names: list[str]
    of_input: np.ndarray
    picture: np.ndarray | None


def regions_of(data: Data, atlas: str) -> InputRegions:
    """The atlas applies to volumes. A table brings its own regions, or else each column is one."""
    if data.is_table:
        return _of_table(data)
    if data.grid is None:
        raise UsageError(f"'{data.feature.name}' has no atlas.", "Explain a model of volumes or of a table.")
    labels, affine, names = _atlas(atlas)
    on_input = _on_grid(labels, affine, data.grid)
    present = np.setdiff1d(on_input, [0])
    if len(present) < 2:
        raise UsageError(
            f"The atlas {atlas} has fewer than two regions inside the images.", "Is it in MNI space?"
        )
    numbers = np.zeros(labels.max() + 1, np.int32)
    numbers[present] = np.arange(len(present)) + 1
    named = pd.Series([names.get(label, str(label)) for label in present.tolist()])
    named = named.where(~named.duplicated(keep=False), named + " " + present.astype(str))
    return InputRegions(named.tolist(), numbers[on_input].ravel(), _ras(numbers[labels], affine))


def _of_table(data: Data) -> InputRegions:
    feature, columns = data.feature, np.arange(data.width)
    if len(data.experiment.features) > 1 or not feature.regions:
        return InputRegions(data.columns, columns + 1, None)
    atlas = (
        data.store.resource(feature.name, "atlas") if "atlas" in data.store.resources(feature.name) else None
    )
    picture = (
        _ras(np.asarray(atlas.dataobj, np.int32), atlas.affine)
        if isinstance(atlas, nib.Nifti1Image)
        else None
    )
    return InputRegions(list(feature.regions), columns % len(feature.regions) + 1, picture)


def _atlas(atlas: str) -> tuple[np.ndarray, np.ndarray, dict[int, str]]:
    if atlas.lower() == "neuromorphometrics":
        names = {region.atlas_id: region.name[1:] if region.midline else region.name for region in REGIONS}
        return template_array("atlas").astype(np.int32), QUASIRAW_GRID.affine, names
    path = template_path("AAL3.nii.gz") if atlas.lower() == "aal3" else Path(atlas)
    try:
        image = nib.squeeze_image(nib.load(path))
    except (OSError, ImageFileError) as error:
        hint = "Give neuromorphometrics, aal3, or a NIfTI image of labels."
        raise UsageError(f"The atlas '{atlas}' cannot be read ({error}).", hint) from error
    values = image.get_fdata()
    labels = np.nan_to_num(values).round().astype(np.int32)
    if labels.ndim != 3 or labels.min() < 0 or (np.abs(values - labels) > 0.01).any():
        raise UsageError(f"{path} is not a 3D image of whole, positive labels.")
    if not (image.header["sform_code"] or image.header["qform_code"]):
        raise UsageError(f"The header of {path} does not say which side is left.")
    return labels, image.affine, _names(path)


def _names(image: Path) -> dict[int, str]:
    """From a table beside the image, if there is one."""
    table = table_beside(image, image.name.removesuffix(".gz").removesuffix(".nii"))
    return read_names(table) if table else {}


def _on_grid(labels: np.ndarray, affine: np.ndarray, grid: Grid) -> np.ndarray:
    return np.asarray(
        ndimage.affine_transform(
            labels, np.linalg.inv(affine) @ grid.affine, output_shape=grid.shape, order=0
        )
    )


def _ras(labels: np.ndarray, affine: np.ndarray) -> np.ndarray:
    return np.asarray(nib.apply_orientation(labels, nib.io_orientation(affine)))
