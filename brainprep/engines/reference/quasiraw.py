"""The quasi-raw stream: fslreorient2std, robustfov, N4, BET, FLIRT with 9 dof, and the mask."""

import shutil

import nibabel as nib
import numpy as np
from nibabel.affines import apply_affine, voxel_sizes
from nipype.interfaces import ants, fsl
from nipype.interfaces.base import Undefined
from scipy import ndimage

from brainprep.cohort.edit_images import read_edit
from brainprep.cohort.images import read_scan
from brainprep.core.contract import Job
from brainprep.core.deface import save_defaced
from brainprep.core.edits import BRAIN_MASK
from brainprep.core.records import Result
from brainprep.engines.reference import volumes
from brainprep.engines.reference.recipes import BET, FLIRT, FSL_TEMPLATE, N4, NECK_MM
from brainprep.engines.reference.workbench import Workbench
from featurestore.errors import ScanError, SetupError
from featurestore.files import atomic
from featurestore.grids import QUASIRAW_GRID, Grid
from featurestore.resources import nifti

fsl.FSLCommand.set_default_output_type("NIFTI")

BRAIN_ML = (150.0, 3500.0)  # outside this, a mask cannot be a brain; QC checks the rest
LEAST_AGREEMENT = 0.9  # two interpolations of one image correlate above this


def run(job: Job) -> Result:
    scan = read_scan(job.source)
    stripped = volumes.is_stripped(scan)
    bench = Workbench(job.tools.image("fsl"), job.scratch, {"FSLOUTPUTTYPE": "NIFTI"})
    folder = bench.folder
    volumes.save(scan.data, scan.affine, folder / "scan.nii")
    shutil.copyfile(job.shared / FSL_TEMPLATE, folder / "template.nii.gz")

    bench.run(fsl.Reorient2Std, in_file="scan.nii", out_file="upright.nii")
    threads = {"ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS": str(job.threads)}
    n4_bench = Workbench(job.tools.image("ants"), job.scratch, threads)
    notes = list(scan.repairs)
    if BRAIN_MASK in job.inputs:
        volumes.save(read_edit(job.inputs[BRAIN_MASK], BRAIN_MASK, scan), scan.affine, folder / "edit.nii")
        bench.run(fsl.Reorient2Std, in_file="edit.nii", out_file="upright_edit.nii")
        _use_mask(bench, n4_bench, volumes.load(folder / "upright_edit.nii")[0] > 0)
        notes.append("The brain mask is the edited one, so robustfov and BET were left out.")
    elif stripped:
        _use_mask(bench, n4_bench, ndimage.binary_fill_holes(volumes.load(folder / "upright.nii")[0] > 0))
        notes.append("The scan was already skull-stripped, so robustfov and BET were left out.")
    else:
        _extract_brain(bench, n4_bench)
    corrected, affine = volumes.load(folder / "corrected.nii")
    mask = volumes.load(folder / "brain_mask.nii")[0] > 0
    image, to_template = _register(bench)

    ceiling = 8 * np.quantile(corrected[mask], 0.9)  # a spike must not use up the 16 bits
    save_defaced(corrected.clip(0, ceiling), mask, affine, job.path("corrected"))
    volumes.save(volumes.on_scan_grid(mask, affine, scan), scan.affine, job.path("mask"))
    with atomic(job.path("quasiraw")) as partial:
        nifti(image, QUASIRAW_GRID).to_filename(partial)
    return Result(columns={"stripped": stripped}, to_template=to_template.tolist(), notes=notes)


def correct_bias(bench: Workbench, source: str, corrected: str, mask: str | None = None) -> None:
    """N4 from one file of the bench's folder to another."""
    voxel_mm = np.cbrt(voxel_sizes(nib.Nifti1Image.from_filename(bench.folder / source).affine).prod())
    bench.run(
        ants.N4BiasFieldCorrection,
        input_image=source,
        output_image=corrected,
        mask_image=mask or Undefined,
        shrink_factor=max(1, round(N4["sampling_mm"] / voxel_mm)),
        n_iterations=N4["iterations"],
        convergence_threshold=N4["threshold"],
        histogram_sharpening=tuple(N4["sharpening"]),
        args=f"--bspline-fitting [ {N4['mesh']}, 3 ]",  # nipype's own input takes only a distance
        copy_header=True,  # ITK would straighten sheared axes
    )


def _extract_brain(bench: Workbench, n4_bench: Workbench) -> None:
    """From upright.nii to corrected.nii, brain.nii and brain_mask.nii."""
    bench.run(
        fsl.RobustFOV, in_file="upright.nii", out_roi="head.nii", out_transform="crop.mat", brainsize=NECK_MM
    )
    correct_bias(n4_bench, "head.nii", "corrected.nii")
    bench.run(fsl.BET, in_file="corrected.nii", out_file="brain.nii", mask=True, **BET)
    _require_brain(*volumes.load(bench.folder / "brain_mask.nii"))


def _use_mask(bench: Workbench, n4_bench: Workbench, mask: np.ndarray) -> None:
    """The same three files from a mask of upright.nii. Unmasked, N4 would fit a stripped scan's zeros too."""
    head, affine = volumes.load(bench.folder / "upright.nii")
    _require_brain(mask, affine)
    volumes.save(mask.astype(np.uint8), affine, bench.folder / "brain_mask.nii")
    volumes.save(head, affine, bench.folder / "head.nii")  # ITK demands the very same header as the mask's
    correct_bias(n4_bench, "head.nii", "corrected.nii", "brain_mask.nii")
    corrected, affine = volumes.load(bench.folder / "corrected.nii")
    volumes.save(corrected * mask, affine, bench.folder / "brain.nii")


def _require_brain(mask: np.ndarray, affine: np.ndarray) -> None:
    brain_ml = np.count_nonzero(mask) * Grid(mask.shape, affine).voxel_ml
    if not BRAIN_ML[0] < brain_ml < BRAIN_ML[1]:
        raise ScanError(
            f"No brain was found: the mask holds {brain_ml:.0f} ml.", "Is it a T1-weighted scan of a head?"
        )


def _register(bench: Workbench) -> tuple[np.ndarray, np.ndarray]:
    """The masked brain on the template's grid, and the matrix from the scan's world to the template's."""
    template = {"reference": "template.nii.gz"}
    bench.run(
        fsl.FLIRT, in_file="brain.nii", out_file="moved.nii", out_matrix_file="fit.mat", **template, **FLIRT
    )
    bench.run(
        fsl.ApplyXFM,
        in_file="brain_mask.nii",
        out_file="moved_mask.nii",
        in_matrix_file="fit.mat",
        interp="nearestneighbour",
        **template,
    )
    brain, affine = volumes.load(bench.folder / "brain.nii")
    moved, mask = (volumes.load(bench.folder / name)[0] for name in ("moved.nii", "moved_mask.nii"))
    to_template = flirt_to_world(
        np.loadtxt(bench.folder / "fit.mat"), Grid(brain.shape, affine), QUASIRAW_GRID
    )
    if not mask.any():
        raise ScanError("FLIRT failed: it moved the brain out of the template's field of view.")
    _require_agreement(moved, mask > 0, brain, np.linalg.inv(to_template @ affine) @ QUASIRAW_GRID.affine)
    return np.where(mask > 0, moved, 0), to_template


def flirt_to_world(matrix: np.ndarray, source: Grid, reference: Grid) -> np.ndarray:
    """A FLIRT matrix in world coordinates. `source` is the very image that FLIRT read, after any cropping."""
    return np.linalg.inv(_world_to_fsl(reference)) @ matrix @ _world_to_fsl(source)


def _world_to_fsl(grid: Grid) -> np.ndarray:
    """FSL counts mm from the first voxel, and reverses the first axis of a right-handed grid."""
    scaled = np.diag([*grid.spacing_mm, 1])
    if np.linalg.det(grid.affine) > 0:
        scaled[0] = -scaled[0, 0], 0, 0, scaled[0, 0] * (grid.shape[0] - 1)
    return scaled @ np.linalg.inv(grid.affine)


def _require_agreement(moved: np.ndarray, mask: np.ndarray, brain: np.ndarray, to_voxels: np.ndarray) -> None:
    """QC trusts the world matrix, so it must give the image that FLIRT gave."""
    points = np.argwhere(mask)[::97]
    ours = ndimage.map_coordinates(brain, apply_affine(to_voxels, points).T, order=1)
    agreement = np.corrcoef(ours, moved[tuple(points.T)])[0, 1]
    if not agreement > LEAST_AGREEMENT:
        raise SetupError(f"FLIRT's matrix does not give FLIRT's image (they correlate {agreement:.2f}).")
