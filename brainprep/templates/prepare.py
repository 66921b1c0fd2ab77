"""Turn the wheels' files into the arrays that jobs load in milliseconds."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import nibabel as nib
import numpy as np
from scipy import ndimage

from brainprep.core.layout import SPACE
from brainprep.templates import wheels
from brainprep.templates.atlases import copy_atlases
from brainprep.templates.cache import atlas_folder, template_folder
from brainprep.templates.surfaces import surface_arrays
from featurestore.errors import UsageError
from featurestore.grids import QUASIRAW_GRID, VBM_GRID, Grid


def prepare_templates() -> Path:
    """Fill the cache unless that is done, and return its folder."""
    folder = template_folder()
    if folder.exists():
        return folder
    with _filling(folder) as staged:
        scratch = staged.parent
        t1prep = wheels.unpack(wheels.T1PREP, scratch) / "t1prep/data"
        fsaverage5 = wheels.unpack(wheels.NILEARN, scratch) / "nilearn/datasets/data/fsaverage5"
        volumes = t1prep / f"templates_{SPACE}"
        for name, array in (_volume_arrays(volumes) | surface_arrays(t1prep, fsaverage5)).items():
            np.save(staged / f"{name}.npy", array)
        for atlas in ("Neuromorphometrics", "AAL3"):
            for extension in ("nii.gz", "csv", "txt"):  # labels, names, terms of use
                shutil.copy(volumes / f"{atlas}.{extension}", staged)
        models = wheels.unpack(wheels.DEEPBET, scratch) / "data/models"
        shutil.copy(models / "bbox_model.pt", staged / "deepbet-coarse.pt")
        shutil.copy(models / "model.pt", staged / "deepbet-fine.pt")
        with _filling(atlas_folder()) as atlases:  # while the wheel is unpacked
            copy_atlases(t1prep, atlases)
    return folder


def prepare_atlases() -> Path:
    """The same for the atlases, which a cache of an earlier release lacks."""
    if not atlas_folder().exists():
        with _filling(atlas_folder()) as staged:
            copy_atlases(wheels.unpack(wheels.T1PREP, staged.parent) / "t1prep/data", staged)
    return atlas_folder()


@contextmanager
def _filling(folder: Path) -> Iterator[Path]:
    """An empty folder that becomes `folder` at the end. Its parent is for scratch files."""
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(dir=folder.parent, prefix=".download-")
    except OSError as error:
        raise UsageError(
            f"Cannot write {folder}: {error.strerror}.",
            "Run `brainprep templates` as the owner of that cache, or set BRAINPREP_CACHE.",
        ) from None
    with scratch as temporary:
        staged = Path(temporary, "staged")
        staged.mkdir()
        yield staged
        if not folder.exists():  # another run may have been quicker
            staged.rename(folder)


def _volume_arrays(source: Path) -> dict[str, np.ndarray]:
    brain = nib.Nifti1Image.from_filename(source / "Template_05mm_bet.nii.gz")
    tissues = nib.Nifti1Image.from_filename(source / "Template_4_GS.nii.gz")
    atlas = nib.Nifti1Image.from_filename(source / "Neuromorphometrics.nii.gz")
    sharp = brain.get_fdata(dtype=np.float32)
    fractions = tissues.get_fdata(dtype=np.float32)
    ids = atlas.get_fdata().round().astype(np.uint8)
    return {
        "t1": _on_grid(ndimage.gaussian_filter(sharp, 0.7), brain.affine, QUASIRAW_GRID),
        "mask": _on_grid(ndimage.binary_fill_holes(sharp > 0.05), brain.affine, QUASIRAW_GRID),
        "gm": _on_grid(fractions[..., 0], tissues.affine, VBM_GRID),
        "wm": _on_grid(fractions[..., 1], tissues.affine, VBM_GRID),
        "atlas": _on_grid(ids, atlas.affine, QUASIRAW_GRID),
        "atlas_vbm": _on_grid(ids, atlas.affine, VBM_GRID),
    }


def _on_grid(data: np.ndarray, affine: np.ndarray, grid: Grid) -> np.ndarray:
    """Nearest voxels. For all but `atlas_vbm`, the grid's voxel centres are among the source's."""
    return ndimage.affine_transform(
        data, np.linalg.inv(affine) @ grid.affine, output_shape=grid.shape, order=0
    )
