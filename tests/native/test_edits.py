"""Edits in the native engine, on simulated heads and phantoms."""

import nibabel as nib
import numpy as np
import pytest
import torch
from nibabel.affines import from_matvec

from benchmarks.overlap import median_difference
from brainprep.core.edits import ADD, REMOVE
from brainprep.core.layout import DERIVATIVES
from brainprep.engines.native import jobs
from brainprep.engines.native.affine import Pose, refine_pose
from brainprep.engines.native.files import to_ras
from brainprep.engines.native.lesion_mask import fill_lesion, require_in_brain
from brainprep.engines.native.priors import Priors
from brainprep.engines.native.quasiraw import run_quasiraw
from brainprep.engines.native.surface.filling import Filled, fill_hemisphere
from brainprep.engines.native.surface.stream import euler_outside, white_surface
from brainprep.engines.native.template import template
from brainprep.engines.native.vbm import run_vbm
from brainprep.engines.native.volume import Volume, grid_points, lengths, relabel_aligned, resample
from brainprep.engines.native.warp import WarpLevel, no_warp, register
from brainprep.simulate import lesions
from brainprep.simulate.head import Person, Scanner, simulate_head
from featurestore import FEATURES
from featurestore.errors import ScanError
from featurestore.neuromorphometrics import REGIONS

pytestmark = pytest.mark.usefixtures("templates")

IN_LEFT_PUTAMEN_MM = (-27.0, -2.0, 2.0)


def ball(grid, centre_mm, radius_mm):
    return Volume(lengths(grid_points(grid) - torch.tensor(centre_mm)) < radius_mm, grid.affine)


def volume_of(image):
    return to_ras(image.get_fdata(dtype=np.float32), image.affine)


def save(mask, path):
    nib.Nifti1Image(mask.data.numpy().astype(np.uint8), mask.affine).to_filename(path)
    return path


def run_jobs(folder, image, streams, **edits):
    image.to_filename(folder / "scan.nii")
    paths, results = {kind: save(edit, folder / f"{kind}.nii") for kind, edit in edits.items()}, {}
    for name in streams:
        results[name] = jobs.JOBS[name](
            folder / "scan.nii", lambda r: folder / DERIVATIVES[r], results, paths
        )
    return results, lambda role: volume_of(nib.load(folder / DERIVATIVES[role]))


def test_a_mask_holds_and_a_lesion_counts_as_no_tissue(tmp_path):
    head = simulate_head(Person(lesion_mm=IN_LEFT_PUTAMEN_MM), Scanner(voxel_mm=2.0))
    grid = volume_of(head.image).grid
    cavity = resample(head.tissues.like(head.tissues.data.sum(0)), grid).data > 0.5
    cut_out = ball(grid, (0.0, -95.0, 5.0), 15).data | ball(grid, IN_LEFT_PUTAMEN_MM, 14).data
    mask = Volume(cavity & ~cut_out, grid.affine)
    lesion = ball(grid, IN_LEFT_PUTAMEN_MM, 15)
    results, image = run_jobs(tmp_path, head.image, ("quasiraw", "vbm"), brain_mask=mask, lesion=lesion)

    assert torch.equal(image("mask").data > 0, mask.data)
    assert torch.equal(image("tissues").data > 0, mask.data & ~lesion.data)
    columns = results["quasiraw"].columns | results["vbm"].columns
    assert columns["lesion_ml"] == pytest.approx(4 / 3 * np.pi * 1.5**3, rel=0.03)
    assert sum(columns[part] for part in ("gmv", "wmv", "csfv", "lesion_ml")) == pytest.approx(columns["tiv"])
    assert not image("vbm").data[image("lesion_vbm").data > 0.999].gt(0.01).any()
    assert image("lesion_vbm").data.max() > 0.999

    volumes = {}
    for name, values in results["vbm"].tables.items():
        volumes |= zip(FEATURES[name].columns, values, strict=True)
    assert "left_putamen (the lesion covers" in columns["missing_structures"]
    assert np.isnan([volumes[name] for name in ("left_putamen", "lPut_GM_Vol", "lAntIns_GM_Vol")]).all()
    assert volumes["right_putamen"] == pytest.approx(head.nuclei_ml["right_putamen"], rel=0.25)
    assert np.isfinite([value for name, value in volumes.items() if name.startswith("r")]).all()


def test_a_lesion_does_not_pull_the_affine():
    brain = template("t1").shrink(4.0)
    lesion = lesions.infarct(brain.like(brain.data > 0.01), np.eye(4))
    damaged, start = brain.like(brain.data * ~lesion.data), Pose(np.eye(3), np.ones(3), np.zeros(3))
    without, masked = (refine_pose(damaged, brain, start, (4.0,), mask).scale[0] for mask in (None, lesion))
    assert abs(without - 1) > 0.01 and abs(masked - 1) < 0.002


def test_a_lesion_does_not_pull_the_warp():
    target = template("gm").like(torch.stack([template("gm").data, template("wm").data])).shrink(4.5)
    lesion = lesions.infarct(target.like(target.data.sum(0) > 0.01), np.eye(4))
    damaged, levels = target.like(target.data * ~lesion.data), (WarpLevel(4.5, 6.0, 10, 5.0, 3.0),)
    without, masked = (
        register(damaged, target, no_warp(target.grid), levels, lesion=mask).data.norm(dim=0).max()
        for mask in (None, lesion)
    )
    assert without > 5 and masked < 0.5


def test_only_a_lesion_within_white_matter_is_filled_with_it():
    scale = torch.full((40, 20, 20), 2.0)
    scale[:20] = 3
    lesion = torch.zeros(scale.shape, dtype=torch.bool)
    lesion[5:10, 5:10, 5:10] = lesion[18:30, 5:10, 5:10] = True
    all_grey = Priors(torch.ones_like(scale), *torch.zeros(6, *scale.shape))
    filled = fill_lesion(lesion, scale, all_grey).apply(scale * ~lesion)
    assert filled[7, 7, 7] == 3 and filled[19, 7, 7] == filled[25, 7, 7] == 2


def test_a_lesion_beside_the_brain_is_refused():
    grid = template("gm").grid
    require_in_brain(ball(grid, (60.0, -20.0, 20.0), 12), np.eye(4))
    with pytest.raises(ScanError, match="outside the brain"):
        require_in_brain(ball(grid, (60.0, 65.0, -45.0), 12), np.eye(4))


def test_the_white_surface_follows_a_correction():
    """A ball of white matter with a radius of 24 mm gets a thin blade on one side, and a pit on the other."""
    affine = from_matvec(np.eye(3), [-36, -36, -36])
    x, y, z = grid_points(Volume(torch.empty(73, 73, 73), affine).grid).unbind(-1)
    radius = (x**2 + y**2 + z**2).sqrt()
    scale = Volume(2 + (24.5 - radius).clamp(0, 1), affine)
    left_white = next(region.atlas_id for region in REGIONS if region.name == "lCbrWM")
    atlas = scale.like(((radius < 25) * left_white).byte())
    drawn = ADD * ((x > 20) & (x <= 32) & (y == 0) & (z.abs() < 6)) + REMOVE * ((x < -16) & (y.hypot(z) < 5))
    for correction, expected in ((None, (24, -24)), (scale.like(drawn.byte()), (32.5, -16.5))):
        _, white = white_surface(fill_hemisphere(scale, atlas, left=True, correction=correction))
        on_axis = white[np.hypot(white[:, 1], white[:, 2]) < 2, 0]
        assert (on_axis.max(), on_axis.min()) == pytest.approx(expected, abs=1)


def test_only_handles_outside_a_lesion_count():
    margin = np.full((40, 20, 20), -1, np.float32)
    margin[4:36, 4:16, 8:12] = 1
    margin[10, 10] = margin[30, 10] = -1
    filled = Filled(Volume(torch.as_tensor(margin + 2), np.eye(4)), margin)
    filled.scale.data[4:36, 4:16, 8:12] = 2
    assert euler_outside(filled, None) == -2
    assert euler_outside(filled, ball(filled.scale.grid, (10.0, 10.0, 10.0), 2)) == 0


@pytest.mark.full
def test_far_regions_move_less_with_the_mask_and_ignore_what_it_holds():
    head = volume_of(simulate_head(Person(), Scanner(voxel_mm=1.2)).image)
    sound = run_quasiraw(head)
    brain = relabel_aligned(sound.mask, head.grid)
    lesion = lesions.infarct(brain, sound.to_template)

    def grey_ml(quasiraw, mask=None):
        return run_vbm(quasiraw.corrected, quasiraw.mask, quasiraw.to_template, lesion=mask).regions_ml[:142]

    stroke = lesions.with_lesion(head, brain, lesion, lesions.CAVITY_SIGNAL)
    truth, without = grey_ml(sound), grey_ml(run_quasiraw(stroke))
    dark, bright = (
        grey_ml(run_quasiraw(image, brain_mask=brain, lesion=lesion), lesion)
        for image in (stroke, stroke.like(stroke.data + lesion.data * head.data.max() / 2))
    )
    right = np.array([not region.left for region in REGIONS])
    for regions in (right, ~right & np.isfinite(dark)):
        errors = [median_difference(found[regions], truth[regions]) for found in (dark, without)]
        assert errors[0] < 0.7 * errors[1]
    assert median_difference(dark, bright) < 0.1


@pytest.mark.full
def test_surfaces_measure_nothing_in_a_lesion_and_say_what_they_followed(tmp_path):
    head = simulate_head(Person(), Scanner(voxel_mm=1.0))
    grid = volume_of(head.image).grid
    in_air = ball(grid, (70.0, 70.0, 70.0), 3)
    lesion = ball(grid, (-45.0, -20.0, 45.0), 18)
    results, _ = run_jobs(tmp_path, head.image, jobs.JOBS, lesion=lesion, white_matter=in_air)
    table = dict(zip(FEATURES["desikan_roi"].columns, results["surface"].tables["desikan_roi"], strict=True))
    assert np.isnan(table["lh-postcentral_average_thickness_mm"])
    assert np.isfinite([value for name, value in table.items() if name.startswith("rh")]).all()
    xhemi = np.load(tmp_path / DERIVATIVES["xhemi"])
    assert xhemi.dtype == np.float32
    assert np.isnan(xhemi).any(1).tolist() == [False, True, True, True, *[False] * 4]
    assert "follow 0% of that. It must join" in results["surface"].notes[0]
