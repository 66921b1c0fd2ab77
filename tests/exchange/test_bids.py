"""The BIDS export of a phantom, read by ITK, the validator and nilearn."""

import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import SimpleITK
from nibabel.affines import apply_affine, from_matvec
from nilearn.surface import SurfaceImage

from brainprep.exchange import export, transform
from brainprep.exchange.exports import bids_files
from featurestore import Store
from featurestore.cortex import DESIKAN
from featurestore.grids import Grid
from tests.exchange import phantom
from tests.exchange.phantom import SPACE
from tests.folders import bids_errors
from tests.store.cohorts import contents

QUICK_GRID = Grid((97, 115, 97), from_matvec(2 * np.eye(3), [-96, -132, -78]))
LPS = np.array([-1, -1, 1])


@pytest.fixture(scope="module")
def root(finished, tmp_path_factory):
    root, before = tmp_path_factory.mktemp("bids"), contents(finished)
    with pytest.MonkeyPatch.context() as patch:
        for module in (transform, bids_files):
            patch.setattr(module, "TEMPLATE_GRID", QUICK_GRID)
        done = export(Store(finished).select(ids="sub-a"), root, "bids")
    assert (done.written, done.failed) == (["sub-a"], {})
    assert contents(finished) == before
    return root


@pytest.fixture(scope="module")
def file(root):
    return lambda name: root / f"sub-a/anat/sub-a_{name}"


def test_it_is_valid_bids(root):
    assert (root / ".bidsignore").read_text().split() == ["*_xfm.h5", "*.surf.gii", "*.shape.gii"]
    assert bids_errors(root) == []


@pytest.mark.full
def test_only_names_that_bids_lacks_are_ignored(root, tmp_path):
    shutil.copytree(root, tmp_path / "plain", ignore=shutil.ignore_patterns(".bidsignore"))
    refused = {issue["location"] for issue in bids_errors(tmp_path / "plain")}
    ignored = [path for pattern in (root / ".bidsignore").read_text().split() for path in root.rglob(pattern)]
    assert refused == {f"/{path.relative_to(root)}" for path in ignored}


def test_itk_carries_points_as_the_known_warp_does(file):
    to_template, to_scan = (
        SimpleITK.ReadTransform(file(f"from-{a}_to-{b}_mode-image_xfm.h5"))
        for a, b in (("T1w", SPACE), (SPACE, "T1w"))
    )
    points = np.random.default_rng(0).uniform((-70, -105, -65), (70, 70, 80), (200, 3))
    in_scan = np.array([to_template.TransformPoint(point) for point in points * LPS])
    assert np.abs(in_scan * LPS - phantom.in_scan(points)).max() < 0.02
    back = np.array([to_scan.TransformPoint(point) for point in in_scan])
    assert np.abs(back * LPS - points).max() < 0.05

    ours = SimpleITK.ReadImage(file(f"space-{SPACE}_desc-preproc_T1w.nii.gz"))[20:75, 25:90, 20:70]
    theirs = SimpleITK.Resample(SimpleITK.ReadImage(file("desc-preproc_T1w.nii.gz")), ours, to_template)
    assert np.corrcoef(*(SimpleITK.GetArrayFromImage(one).ravel() for one in (ours, theirs)))[0, 1] > 0.999


def test_the_scan_is_on_its_own_grid_and_lands_on_the_template(file):
    for name in ("desc-preproc_T1w", "desc-brain_mask", "dseg", "label-GM_probseg"):
        image = nib.load(file(f"{name}.nii.gz"))
        assert image.shape == phantom.GRID.shape
        assert np.allclose(image.affine, phantom.GRID.affine, atol=1e-4)
    labels = nib.load(file(f"space-{SPACE}_seg-structures_dseg.nii.gz"))
    values = np.asarray(labels.dataobj)
    assert np.unique(values).tolist() == [0, 17, 53]
    atlas = phantom.template("atlas")
    centre = apply_affine(atlas.affine, np.argwhere(atlas.get_fdata() == 48).mean(0))  # left hippocampus
    assert apply_affine(labels.affine, np.argwhere(values == 17).mean(0)) == pytest.approx(centre, abs=1)


@pytest.mark.parametrize("space", ["", f"space-{SPACE}_"])
def test_fractions_fill_the_mask_and_follow_the_tissues(file, space):
    def middle(name):
        return np.asarray(nib.load(file(f"{space}{name}.nii.gz")).dataobj[:, :, 15:70:3])

    fractions = np.stack([middle(f"label-{tissue}_probseg") for tissue in ("GM", "WM", "CSF")])
    mask = middle("desc-brain_mask")
    assert fractions.min() == 0
    assert np.array_equal(fractions.sum(0), mask)
    assert (fractions.argmax(0) + 1 == middle("dseg"))[mask > 0].mean() > 0.8


def test_modulation_keeps_the_white_matter(file):
    def volume_ml(name):
        image = nib.load(file(f"{name}_probseg.nii.gz"))
        return image.get_fdata().sum() * abs(np.linalg.det(image.affine)) / 1000

    assert volume_ml(f"space-{SPACE}_label-WM_desc-modulated") == pytest.approx(volume_ml("label-WM"), 0.01)
    assert volume_ml(f"space-{SPACE}_label-WM") > 1.1 * volume_ml("label-WM")


def test_surfaces_and_parcels_load_in_nilearn(file):
    def both(name):
        return {"left": file(f"hemi-L_{name}.gii"), "right": file(f"hemi-R_{name}.gii")}

    image = SurfaceImage(both("midthickness.surf"), both("thickness.shape"))
    thickness, points = image.data.parts["right"], image.mesh.parts["right"].coordinates
    radii = np.linalg.norm(points - phantom.CENTRES["R"], axis=1)
    assert radii == pytest.approx(phantom.RADIUS_MM + thickness / 2, abs=1e-3)
    assert thickness.max() == 2
    sphere = nib.load(both("space-fsaverage_desc-reg_sphere.surf")["left"]).darrays[0].data
    assert np.allclose(sphere, 100 * phantom.sphere()[0])
    parcels = nib.load(both("seg-desikan_dseg.label")["left"])
    assert list(parcels.labeltable.get_labels_as_dict().values()) == ["unknown", *DESIKAN]
    assert np.array_equal(parcels.agg_data(), phantom.parcels("L", "desikan"))


def test_every_label_has_a_name_and_a_colour(root):
    for path in [*root.rglob("sub-a_[ds][se][eg]*dseg.nii.gz"), *root.rglob("*_dseg.label.gii")]:
        table = pd.read_csv(path.with_name(path.name.split(".")[0] + ".tsv"), sep="\t")
        image = nib.load(path)
        values = image.agg_data() if path.suffix == ".gii" else image.get_fdata()
        assert set(np.unique(values)) <= {0, *table["index"]}
        assert table["color"].str.fullmatch("#[0-9a-f]{6}").all()


def test_no_face_name_or_path_leaves_and_text_stays_text(root, file, finished):
    assert nib.load(finished / "sub-a/anat/sub-a_desc-preproc_T1w.nii.gz").get_fdata()[phantom.FACE].all()
    assert not nib.load(file("desc-preproc_T1w.nii.gz")).get_fdata()[::-1][phantom.FACE].any()
    everything = b"".join(path.read_bytes() for path in root.rglob("*") if path.is_file())
    for private in ("Curie", "Meitner", "sub-b", finished.parent.name, root.name):
        assert private.encode() not in everything
    people = pd.read_csv(root / "participants.tsv", sep="\t")
    assert people[["participant_id", "age", "note"]].to_numpy().tolist() == [["sub-a", 30, "'=1+1"]]


@pytest.mark.parametrize(
    ("engine", "cause"),
    [("reference", "CAT12's warp"), ("native,quasiraw=reference", "quasiraw stream is native too")],
)
def test_the_reference_engine_gives_what_it_has_and_says_what_not(
    phantoms, brainprep, tmp_path, engine, cause
):
    phantoms.finish(engine=engine, streams="quasiraw,vbm", participant_label="a")
    status, said = brainprep("export", phantoms.study.output, tmp_path / "bids", "--format", "BIDS")
    assert status == 0 and "no transforms" in said and cause in said
    names = {path.name.removeprefix("sub-a_") for path in tmp_path.glob("bids/sub-a/anat/*")}
    assert {"desc-preproc_T1w.nii.gz", "dseg.nii.gz"} <= names
    assert {name for name in names if "space-" in name or "xfm" in name} == {
        f"space-{SPACE}_label-GM_desc-modulated_probseg.{extension}" for extension in ("nii.gz", "json")
    }


@pytest.mark.full
def test_two_processes_write_the_same_bytes_as_one(finished, tmp_path):
    assert export(finished, tmp_path / "two", "bids", cores=2).written == ["sub-a", "sub-b"]
    export(Store(finished).select(ids="sub-a"), tmp_path / "one", "bids")
    assert contents(tmp_path / "two/sub-a/anat") == contents(tmp_path / "one/sub-a/anat")
    assert nib.load(tmp_path / f"two/sub-b/anat/sub-b_space-{SPACE}_dseg.nii.gz").shape == (193, 229, 193)


@pytest.mark.full
def test_a_lesion_is_no_tissue(output, tmp_path):
    inside = np.linalg.norm(phantom.points_of(phantom.GRID) - phantom.CENTRES["L"], axis=-1) < 15
    anat = output / "sub-a/anat"
    nib.Nifti1Image(np.uint8(inside), phantom.GRID.affine).to_filename(anat / "sub-a_desc-lesion_mask.nii.gz")
    tissues = nib.load(anat / "sub-a_desc-tissue_dseg.nii.gz")
    nib.Nifti1Image(tissues.dataobj * ~inside, tissues.affine).to_filename(tissues.get_filename())
    for format in ("bids", "freesurfer"):
        assert export(Store(output).select(ids="sub-a"), tmp_path / format, format).failed == {}

    def image(name):
        return nib.load(tmp_path / f"bids/sub-a/anat/sub-a_{name}.nii.gz")

    assert not any(image(f"label-{one}_probseg").get_fdata()[inside].any() for one in ("GM", "WM", "CSF"))
    mask = image(f"space-{SPACE}_desc-lesion_mask")
    centre = apply_affine(mask.affine, np.argwhere(mask.get_fdata()).mean(0))
    assert phantom.in_scan(centre) == pytest.approx(phantom.CENTRES["L"], abs=1)
    assert phantom.read_at(image(f"space-{SPACE}_label-WM_desc-modulated_probseg"), centre[None]) == 0
    aseg = nib.load(tmp_path / "freesurfer/sub-a/mri/aseg.mgz")
    assert phantom.read_at(aseg, np.stack(list(phantom.CENTRES.values())), 0).tolist() == [0, 41]
