"""All three engines hand over the same typed result, and it is true of a simulated head.

The imported engine takes what the reference engine's tools left. It offers no quasi-raw stream, and keeps
no file in the scan's own space.
"""

import json

import nibabel as nib
import numpy as np
import pytest
from nibabel.affines import apply_affine

from brainprep.core import gifti
from brainprep.engines.registry import STAGES, default_streams
from featurestore import Store
from featurestore.cortex import DESIKAN
from featurestore.grids import QUASIRAW_GRID, VBM_GRID
from featurestore.neuromorphometrics import REGIONS
from featurestore.schema import features_of
from qc.images import load

from_scans = pytest.mark.parametrize("run", ["native", "reference"], indirect=True)


@pytest.fixture(params=["native", "reference", "imported"])
def run(request):
    return request.getfixturevalue(f"{request.param}_run")


@pytest.fixture
def store(run):
    return Store(run.root, include="all")


def on_scan_grid(run, role, phantom):
    image, scan = nib.load(run.path(role)), nib.load(phantom.path)
    assert image.shape == scan.shape
    assert np.allclose(image.affine, scan.affine, atol=1e-3)
    assert image.get_data_dtype() == np.uint8
    return load(image)


def to_template(run, points):
    return apply_affine(np.array(run.record("quasiraw").result.to_template), points)


@pytest.mark.parametrize(
    ("run", "stream"),
    [
        (engine, stream)
        for engine in ("native", "reference", "imported")
        for stream in default_streams()
        if stream in STAGES[engine]
    ],
    indirect=["run"],
)
def test_each_stream_leaves_its_files_recipe_and_features(run, store, stream):
    record, stage = run.record(stream), run.plan.stage(stream)
    assert record.status == "ok"
    assert all(run.path(role).exists() for role in stage.files.keys() - {"lesion", "lesion_vbm"})
    assert json.loads(json.dumps(record.recipe)) == record.recipe
    for feature in features_of(stream):
        recipe = store.recipe(feature.name)
        assert {"engine", "version", "template"} <= recipe.keys()
        assert stage.methods(recipe).endswith(".")
        assert store.features[feature.name].shape in [
            f.shape for f in stage.features if f.name == feature.name
        ]
        assert np.isfinite(store.array(feature.name)[store.scans.index.get_loc("sub-good")]).mean() > 0.99


@from_scans
def test_the_mask_holds_the_brain_and_no_neck(run, phantom):
    mask = on_scan_grid(run, "mask", phantom)
    brain = apply_affine(phantom.affine, np.argwhere(phantom.tissues[:2].sum(0) > 0.9)[::20])
    assert mask.at(brain).mean() > 0.95
    assert np.mean(phantom.true_at(mask.points(mask.data > 0)).sum(0) > 0.5) > 0.95
    assert load(nib.load(run.path("corrected"))).at(phantom.lesion[None]) < 500  # WM is 1000


def test_maps_lie_on_openbhbs_grid(run, store):
    for feature, grid in (("quasiraw", QUASIRAW_GRID), ("vbm", VBM_GRID)):
        if feature in run.plan.config.streams:
            assert np.array_equal(store.image(feature, "sub-good").affine, grid.affine)


@from_scans
def test_the_lesion_stays_on_the_left(run, store, phantom):
    lesion = to_template(run, phantom.lesion)
    assert lesion == pytest.approx(phantom.lesion_in_template, abs=5)
    there, opposite = load(store.image("quasiraw", "sub-good")).at(np.array([lesion, lesion * [-1, 1, 1]]))
    assert there < 0.5 * opposite


@from_scans
def test_tissues_are_coded_gm_wm_csf(run, phantom):
    tissues = on_scan_grid(run, "tissues", phantom)
    for label in (1, 2, 3):
        assert phantom.true_at(tissues.points(tissues.data == label))[label - 1].mean() > 0.6


@from_scans
def test_the_atlas_has_todays_ids_on_the_right_sides(run, phantom):
    atlas = on_scan_grid(run, "atlas", phantom)
    for region in (region for region in REGIONS if region.name[1:] in ("Hip", "AngGy", "ExtCbe")):
        x = to_template(run, atlas.points(atlas.data == region.atlas_id))[:, 0].mean()
        assert x * (-1 if region.left else 1) > 15


def test_volumes_are_in_ml_and_modulation_keeps_them(run, store, phantom):
    scan = store.scans.loc["sub-good"]
    for name, true_ml in phantom.volumes_ml.items():
        assert scan[name] == pytest.approx(true_ml, rel=0.1)
    assert scan.gmv + scan.wmv + scan.csfv == pytest.approx(scan.tiv, rel=0.01)
    in_map = store.image("vbm", "sub-good").get_fdata().sum() * VBM_GRID.voxel_ml
    assert in_map == pytest.approx(scan.gmv, rel=0.03)
    regions = store.table("vbm_roi", tiv="raw").loc["sub-good"]
    assert regions.filter(like="_GM_").sum() == pytest.approx(scan.gmv, rel=0.1)
    assert 2 < regions["lHip_GM_Vol"] < 6


@from_scans
@pytest.mark.parametrize(("side", "sign"), [("L", -1), ("R", 1)])
def test_surfaces_lie_in_the_scans_world_on_their_own_side(run, phantom, side, sign):
    (white, faces), (pial, _) = (gifti.load_surface(run.path(f"{kind}_{side}")) for kind in ("white", "pial"))
    maps = gifti.load_maps(run.path(f"maps_{side}"))
    assert len(white) - len(faces) / 2 == 2
    assert maps.keys() == {"thickness", "curv", "sulc", "desikan", "destrieux", "sphere", "inflated"}
    assert {len(values) for values in maps.values()} == {len(white)}
    assert np.unique(maps["destrieux"]).tolist() == list(range(75))
    assert sign * to_template(run, white)[:, 0].mean() > 20
    assert phantom.true_at((white + pial) / 2)[0].mean() > 0.5  # a shift of 10 mm would give 0.4


def test_xhemi_has_openbhbs_channels_and_the_tables_numbering(run, store):
    halves = np.load(run.path("xhemi")).reshape(2, 4, -1)
    table = store.table("desikan_roi").loc["sub-good"]
    assert np.mean(halves[0, 0] == halves[1, 0]) > 0.8
    for side, (labels, curv, sulc, thickness) in zip(("lh", "rh"), halves, strict=True):
        assert np.unique(labels).tolist() == list(range(35))
        assert np.corrcoef(curv, sulc)[0, 1] > 0.3
        found = [thickness[labels == number].mean() for number in range(1, 35)]
        expected = [table[f"{side}-{region}_average_thickness_mm"] for region in DESIKAN]
        assert np.corrcoef(found, expected)[0, 1] > 0.95
        assert np.mean(found) == pytest.approx(np.mean(expected), abs=0.1)
    assert run.record("surface").result.metrics["euler"] <= 2
