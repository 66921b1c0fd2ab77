"""The masks, templates, atlases and meshes that a store keeps beside a feature."""

import io
from typing import Any, NamedTuple

import nibabel as nib
import numpy as np
from isal import igzip

from featurestore.errors import UsageError, suggest
from featurestore.grids import Grid
from featurestore.image_files import gifti_bytes, nifti_gz_bytes
from featurestore.schema import Feature

ROLES = ("mask", "template", "atlas", "mesh_left", "mesh_right", "weights", "parcels")
Resource = np.ndarray | nib.Nifti1Image | nib.GiftiImage


class ResourceFile(NamedTuple):
    """A resource as a store keeps it. It goes from store to store as it is, since encoding a mesh is slow."""

    name: str
    content: bytes


def nifti(values: np.ndarray, grid: Grid) -> nib.Nifti1Image:
    """An image in template space, with both of its transforms set."""
    values = values.astype(np.uint8) if values.dtype == bool else values
    image = nib.Nifti1Image(values, grid.affine, dtype=values.dtype)
    image.set_sform(grid.affine, "mni")
    image.set_qform(grid.affine, "mni")
    image.header.set_xyzt_units("mm")
    return image


def on_grid(image: Any, feature: Feature) -> np.ndarray:
    """The voxels of an image or array that must lie on the feature's grid, or mesh."""
    if isinstance(image, nib.spatialimages.SpatialImage):
        if not np.allclose(image.affine, feature.grid.affine, atol=1e-3):
            raise UsageError(
                f"The image has the affine {image.affine[:3].tolist()}, but '{feature.name}' has "
                f"{feature.grid.affine[:3].tolist()}.",
                "Resample it to that grid first.",
            )
        image = image.dataobj
    values = np.asarray(image)
    if values.shape != feature.shape[1:]:
        raise UsageError(f"'{feature.name}' needs the shape {feature.shape[1:]}, not {values.shape}.")
    return values


def encode(feature: Feature, role: str, resource: Resource) -> ResourceFile:
    if role not in ROLES:
        raise UsageError(f"'{role}' is not a kind of resource.", suggest(role, ROLES))
    if role.startswith("mesh") != isinstance(resource, nib.GiftiImage):
        raise UsageError("A mesh is given as a GIFTI image, and any other resource as NIfTI or an array.")
    if isinstance(resource, nib.GiftiImage):
        return ResourceFile(f"{role}.surf.gii", gifti_bytes(resource))
    if feature.kind != "table":
        resource = on_grid(resource, feature) > 0 if role == "mask" else on_grid(resource, feature)
        resource = nifti(resource, feature.grid) if feature.kind == "volume" else resource
    if role == "atlas" and feature.kind == "table":
        _check_atlas(feature, np.asarray(getattr(resource, "dataobj", resource)))
    if isinstance(resource, nib.Nifti1Image):
        return ResourceFile(f"{role}.nii.gz", nifti_gz_bytes(resource))
    buffer = io.BytesIO()
    np.save(buffer, resource, allow_pickle=False)
    return ResourceFile(f"{role}.npy", buffer.getvalue())


def decode(name: str, content: bytes) -> Resource:
    if name.endswith(".gii"):
        return nib.GiftiImage.from_bytes(content)
    if name.endswith(".nii.gz"):
        return nib.Nifti1Image.from_bytes(igzip.decompress(content))
    return np.asarray(np.load(io.BytesIO(content)))


def is_same(name: str, first: bytes, second: bytes) -> bool:
    """Whether two files of this name hold the same resource, however each was compressed."""
    if first == second:
        return True
    if name.endswith(".nii.gz"):
        return igzip.decompress(first) == igzip.decompress(second)
    if name.endswith(".gii"):
        return gifti_bytes(nib.GiftiImage.from_bytes(first)) == gifti_bytes(nib.GiftiImage.from_bytes(second))
    return False


def _check_atlas(feature: Feature, labels: np.ndarray) -> None:
    if not np.isin(np.unique(labels), np.arange(len(feature.regions) + 1)).all():
        raise UsageError(
            f"The atlas of '{feature.name}' must number its {len(feature.regions)} regions from 1, in the "
            f"order of its columns, with 0 elsewhere; this one has values up to {labels.max()}."
        )
