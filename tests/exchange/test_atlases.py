"""Atlases on phantoms, whose grey matter is a known multiple of the template's."""

import shutil

import nibabel as nib
import numpy as np
import pytest
from nibabel.affines import from_matvec
from nibabel.freesurfer import write_annot

from brainprep.atlases.reading import read_atlas
from brainprep.atlases.settings import AtlasSettings
from brainprep.atlases.spaces import from_template, space_of
from brainprep.exchange import add_atlas
from brainprep.templates.atlases import FSL_SPACE, SURFACE_ATLASES, VOLUME_ATLASES
from brainprep.templates.cache import template_array
from featurestore import Store, Writer
from featurestore.errors import UsageError
from featurestore.grids import QUASIRAW_GRID, VBM_GRID, Grid
from tests.exchange import phantom
from tests.exchange.atlas_files import BOX, gm_in_box_ml, label_gii, saved
from tests.exchange.phantom import SPACE


def test_two_labels_that_cover_the_brain_sum_to_gmv(output, brainprep, tmp_path):
    grid = Grid((48, 56, 48), from_matvec(4 * np.eye(3), [-94, -128, -76]))
    saved(tmp_path / "My Halves.nii.gz", np.where(phantom.points_of(grid)[..., 0] < 0, 7, 300), grid)
    (tmp_path / "My Halves.csv").write_text("Regions\n\nName;Index\nright;300\n=left;7\n")
    status, said = brainprep("atlas", output, tmp_path / "My Halves.nii.gz")
    assert status == 0 and f"lie in {SPACE}" in said and "my_halves_roi: 2 region(s) in 2 scan(s)" in said
    store = Store(output)
    raw = store.table("my_halves_roi", tiv="raw")
    assert raw.sum(axis=1).tolist() == pytest.approx(store.scans["gmv"].tolist(), rel=1e-4)
    assert raw.loc["sub-b", "=left_GM_Vol"] == pytest.approx(
        gm_in_box_ml([-99, -199, -99], [0, 99, 199]), 1e-4
    )
    assert store.table("my_halves_roi").loc["sub-a"].tolist() == pytest.approx(raw.loc["sub-a"] * 1500 / 1400)
    painted = store.to_image("my_halves_roi", {"right": 5})
    assert phantom.read_at(painted, np.array([[30.0, 0, 0], [-30, 0, 0]]), 0).tolist() == [5, 0]
    assert brainprep("verify", output)[0] == 0
    assert brainprep("table", output, tmp_path / "all.csv", "--features", "my_halves_roi")[0] == 0
    assert ",=left" not in (tmp_path / "all.csv").read_text()


def test_probabilities_weigh_the_grey_matter_in_a_store_on_its_own(finished, tmp_path):
    store = shutil.copytree(finished / "store", tmp_path / "alone")
    percent = np.zeros((*BOX.shape, 3))
    percent[..., 0], percent[:5, :, :, 2] = 25, 75
    (tmp_path / "names.tsv").write_text("index\tname\n0\twhole\n1\tempty\n2\touter\n")
    added = add_atlas(store, saved(tmp_path / "maps.nii", percent), labels=tmp_path / "names.tsv")
    assert "left out: empty" in added.notes[-1]
    expected = {
        "whole_GM_Vol": 0.25 * gm_in_box_ml([-41, -21, 29], [-21, -1, 49]),
        "outer_GM_Vol": 0.75 * gm_in_box_ml([-41, -21, 29], [-31, -1, 49]),
    }
    assert Store(store).table("maps_roi", tiv="raw").loc["sub-b"].to_dict() == pytest.approx(expected, 0.003)
    with pytest.raises(UsageError, match="a store on its own"):
        add_atlas(store, "aparc")


def test_an_atlas_is_replaced_or_removed_only_when_asked(output, brainprep, tmp_path):
    path = saved(tmp_path / "box.nii", np.ones(BOX.shape))
    add_atlas(output, path)
    digest = Store(output).digest
    add_atlas(output, path)
    assert Store(output).digest == digest
    saved(path, 2 * np.ones(BOX.shape))
    status, said = brainprep("atlas", output, path)
    assert status == 2 and "another atlas (sha256" in said and Store(output).digest == digest
    assert brainprep("atlas", output, path, "--replace")[0] == 0
    assert Store(output).feature("box_roi").regions == ("label_2",)
    assert "brainprep's own" in brainprep("atlas", output, path, "--name", "vbm", "--replace")[1]
    assert "not an added atlas" in brainprep("atlas", output, "desikan", "--remove")[1]
    assert brainprep("atlas", output, "box", "--remove")[0] == 0
    assert "box_roi" not in Store(output).features


def test_a_merge_measures_the_scans_of_the_other_store(output, finished, brainprep, tmp_path):
    add_atlas(output, saved(tmp_path / "box.nii", np.ones(BOX.shape)))
    assert (
        brainprep("merge", output, finished, "--prefix", "A", "--prefix", "B", "--into", tmp_path / "both")[0]
        == 0
    )
    values = Store(tmp_path / "both").table("box_roi").iloc[:, 0]
    assert values[["sub-Ba", "sub-Bb"]].tolist() == values[["sub-Aa", "sub-Ab"]].tolist()


def test_another_template_is_refused_and_loses_its_values(output, tmp_path):
    path = saved(tmp_path / "box.nii", np.ones(BOX.shape))
    add_atlas(output, path)
    with Writer(output / "store") as writer:
        writer.restate("vbm", {"template": "IXI555"})
    assert not Store(output).has("box_roi").any()
    with pytest.raises(UsageError, match="'IXI555', to which there is no transform"):
        add_atlas(output, path, replace=True)
    assert add_atlas(output, path, space="store", replace=True).scans == 2


@pytest.mark.parametrize(
    ("values", "shift_mm", "cause"),
    [
        (np.zeros(BOX.shape), 0, "it is empty"),
        (np.random.default_rng(0).integers(1, 200, BOX.shape), 0, "vary from voxel to voxel"),
        (np.linspace(0, 1, 1000).reshape(BOX.shape), 0, "add --probabilistic"),
        (-np.ones(BOX.shape), 0, "negative label"),
        (np.full((*BOX.shape, 2), 900), 0, "no probabilities"),
        (np.full((*BOX.shape, 2), 6.5), 0, "neither fractions nor per cents"),
        (np.full((*BOX.shape, 4), 80), 0, "far more than one"),
        (np.ones(BOX.shape), 60, "outside the template's brain"),
        (np.ones(BOX.shape), 600, "100% of .* lies outside"),
    ],
)
def test_what_is_no_atlas_is_refused_with_the_cause(templates, tmp_path, values, shift_mm, cause):
    grid = Grid(BOX.shape, from_matvec(np.eye(3), [0, 0, shift_mm]) @ BOX.affine)
    with pytest.raises(UsageError, match=cause):
        read_atlas(AtlasSettings(atlas=saved(tmp_path / "bad.nii", values, grid)), SPACE)


def test_the_space_comes_from_the_name_and_then_from_the_grid(tmp_path):
    fsl = Grid((91, 109, 91), from_matvec(np.diag([-2, 2, 2]), [90, -126, -72]))
    for name, grid, space in (
        ("Schaefer_FSLMNI152_2mm.nii.gz", BOX, FSL_SPACE),
        ("tpl-MNI152NLin6Asym_res-01_dseg.nii.gz", BOX, FSL_SPACE),
        ("x_space-MNI152NLin2009cAsym_dseg.nii.gz", fsl, SPACE),
        ("x_space-MNI152.nii.gz", fsl, FSL_SPACE),
        ("x.nii.gz", VBM_GRID, SPACE),
    ):
        assert space_of(tmp_path / name, grid)[0] == space
    with pytest.raises(UsageError, match="lies in T1w"):
        space_of(tmp_path / "x_space-T1w_dseg.nii.gz", fsl)


def test_the_warp_to_fsls_space_brings_its_template_nearer_to_ours(real_data, templates):
    fsl = nib.load(real_data / "grids/MNI152_T1_1mm_brain.nii.gz")
    voxels = np.argwhere(template_array("mask"))[::50]
    points, ours = nib.affines.apply_affine(QUASIRAW_GRID.affine, voxels), template_array("t1")[*voxels.T]
    plain, warped = (
        np.corrcoef(phantom.read_at(fsl, from_template(points, space)), ours)[0, 1]
        for space in (SPACE, FSL_SPACE)
    )
    assert warped > plain + 0.03


def test_desikan_as_an_atlas_is_desikan_roi(output):
    assert add_atlas(output, "APARC").regions == 68
    store = Store(output)
    added = store.table("aparc_roi")
    assert np.allclose(added, store.table("desikan_roi")[added.columns], rtol=1e-4)
    assert np.nanmax(store.surface("aparc_roi", "sub-b", "thickness").data.parts["right"]) == 2.5


@pytest.mark.full
def test_freesurfers_own_annot_agrees_too(output, real_data, tmp_path):
    for side in ("lh", "rh"):  # on fsaverage; only the left one is at hand
        shutil.copyfile(real_data / "grids/lh.aparc.annot", tmp_path / f"{side}.full.annot")
    add_atlas(output, tmp_path / "rh.full.annot")
    full = Store(output).table("full_roi").filter(regex="^lh-.*area")
    assert np.median(np.abs(full / Store(output).table("desikan_roi")[full.columns] - 1)) < 0.03


@pytest.mark.full
def test_a_damaged_surface_fails_its_own_scan(output, brainprep):
    path = output / "sub-a/anat/sub-a_hemi-R_pial.surf.gii"
    start = (content := path.read_bytes()).index(b"<Data>") + 500
    path.write_bytes(content[:start] + b"A" * 400 + content[start + 400 :])
    status, said = brainprep("atlas", output, "aparc")
    assert status == 3 and f"{path.name} is damaged" in said
    assert Store(output).has("aparc_roi").tolist() == [False, True]


@pytest.mark.full
def test_a_cap_has_its_area_and_sides_follow_the_names(output, tmp_path):
    height = phantom.sphere()[0][:, 2]
    right = label_gii(tmp_path / "cap.R.label.gii", height > 0.8)
    left = label_gii(tmp_path / "cap.L.label.gii", height > 0.6)
    assert add_atlas(output, [right, left]).feature == "cap_roi"
    found = Store(output).table("cap_roi", tiv="raw").loc["sub-a"]
    for side, share in (("lh", 0.2), ("rh", 0.1)):
        area = share * 4 * np.pi * phantom.RADIUS_MM**2
        volume = share * 4 / 3 * np.pi * ((phantom.RADIUS_MM + 2) ** 3 - phantom.RADIUS_MM**3)
        assert found.filter(like=side + "-").tolist() == pytest.approx([area, volume, 2], rel=0.02)


def test_surface_files_that_cannot_be_placed_are_refused(templates, tmp_path):
    def refused(cause, *paths):
        with pytest.raises(UsageError, match=cause):
            read_atlas(AtlasSettings(atlas=paths), None)

    labels = phantom.parcels("L", "desikan")
    refused("which is left", *(label_gii(tmp_path / f"{n}.label.gii", labels) for n in ("one", "two")))
    refused("other hemisphere", label_gii(tmp_path / "lh.alone.label.gii", labels))
    scattered = np.random.default_rng(0).permutation(labels)
    refused("scattered", *(label_gii(tmp_path / f"hemi-{side}_x.label.gii", scattered) for side in "LR"))
    for side in ("lh", "rh"):
        write_annot(tmp_path / f"{side}.own.annot", np.zeros(500, int), np.array([[9, 9, 9, 0]]), ["x"])
        (tmp_path / f"{side}.cut.annot").write_bytes((tmp_path / f"{side}.own.annot").read_bytes()[:900])
    refused("500 vertices", tmp_path / "lh.own.annot")
    refused("cannot be read", tmp_path / "lh.cut.annot")
    (tmp_path / "both.csv").write_text("index,name\n1,left first\n35,right first\n")
    pair = [label_gii(tmp_path / f"{side}.each.label.gii", labels) for side in ("lh", "rh")]
    with pytest.raises(UsageError, match="wrong side"):
        read_atlas(AtlasSettings(atlas=pair, labels=tmp_path / "both.csv"), None)
    refused("Did you mean 'schaefer100'", "shaefer100")


@pytest.mark.full
@pytest.mark.parametrize("name", [*VOLUME_ATLASES, *SURFACE_ATLASES])
def test_every_cached_atlas_is_read(templates, name):
    regions = read_atlas(AtlasSettings(atlas=name), SPACE).feature.regions
    assert len(regions) > 10 and sum("label_" in region for region in regions) == (6 if name == "suit" else 0)
