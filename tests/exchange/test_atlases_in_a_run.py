"""Added atlases follow the cohort: later, redone, renamed and removed scans."""

import shutil

import nibabel as nib
import numpy as np
import pytest

from brainprep.exchange import add_atlas
from brainprep.templates.cache import template_array
from featurestore import Store
from featurestore.errors import ScanError, UsageError
from featurestore.grids import VBM_GRID
from tests import commands
from tests.exchange import phantom
from tests.exchange.atlas_files import BOX, gm_in_box_ml, label_gii, saved


@pytest.fixture
def atlases(tmp_path):
    """A box, and a cap on each hemisphere."""
    for side in "LR":
        cap = label_gii(tmp_path / f"cap.{side}.label.gii", phantom.sphere()[0][:, 2] > 0.8)
    return saved(tmp_path / "box.nii", np.ones(BOX.shape)), cap


def levels(output):
    """Each scan's level, as both atlases show it."""
    store = Store(output, include="all")
    by_volume = (
        store.table("box_roi", tiv="raw").iloc[:, 0] * 50 / gm_in_box_ml([-41, -21, 29], [-21, -1, 49])
    )
    by_thickness = store.table("cap_roi")["lh-label_1_average_thickness_mm"] * 20
    assert np.allclose(by_volume, by_thickness, rtol=0.003, equal_nan=True)
    return by_thickness.round().to_dict()


def test_an_atlas_of_the_command_follows_every_change(phantoms, atlases, brainprep):
    study = phantoms.study
    phantoms.finish()
    for atlas in atlases:
        add_atlas(study.output, atlas)
        atlas.unlink()
    assert phantoms.finish() == []
    assert levels(study.output) == {"sub-a": 40, "sub-b": 50}

    study.add("c", 60)
    study.add("a", 44)
    study.scan("b").rename(study.scan("d"))
    phantoms.finish(replace=True)
    assert levels(study.output) == {"sub-a": 44, "sub-c": 60, "sub-d": 50}

    study.add("c", 70)
    phantoms.faults["vbm sub-c"] = [ScanError("No.")]
    phantoms.finish(replace=True)
    assert levels(study.output)["sub-c"] == 60  # with the other values that a failure keeps
    assert brainprep("remove", study.output, "sub-c")[0] == 0

    phantoms.tool_version = "2"
    phantoms.finish(change_recipe=True)
    assert levels(study.output) == {"sub-a": 44, "sub-d": 50}
    store = Store(study.output)
    assert store.recipe("box_roi")["version"] == store.recipe("cap_roi")["version"] == "2"
    assert brainprep("verify", study.output)[0] == 0


@pytest.mark.full
def test_a_run_of_real_scans_takes_atlases_from_its_config_and_from_the_command(
    real_data, templates, atlases, tmp_path
):
    def brainprep(*words):
        commands.run(commands.python(), "-m", "brainprep", *words, cwd=tmp_path)

    (tmp_path / "in").mkdir()
    (tmp_path / "run.yaml").write_text("streams: vbm\nexperiments: []\natlases: [box.nii]\n")
    for name, then in (("IXI012", ["atlas", "out", "ibsr"]), ("IXI014", ["verify", "out"])):
        shutil.copy(real_data / f"ixi-2mm/sub-{name}/anat/sub-{name}_T1w.nii.gz", tmp_path / "in")
        brainprep("run", "in", "out", "--config", "run.yaml", "--cores", "1")
        brainprep(*then)
    store = Store(tmp_path / "out", include="all")
    assert store.has("box_roi").tolist() == [True, True]
    whole = store.table("ibsr_roi", tiv="raw").sum(axis=1)
    assert whole.tolist() == pytest.approx(store.scans["gmv"].tolist(), rel=0.1)  # its outline is tight


def test_the_config_adds_atlases_and_a_changed_one_must_be_confirmed(phantoms, atlases):
    box, cap = atlases
    with pytest.raises(UsageError, match="needs the surface stream"):
        phantoms.finish(atlases=[cap], streams="vbm")
    with pytest.raises(UsageError, match="Did you mean 'aal3'"):
        phantoms.finish(atlases=["aal"])
    settings = {"atlases": [str(box), {"atlas": str(cap), "name": "cap"}]}
    phantoms.finish(**settings)
    assert levels(phantoms.study.output) == {"sub-a": 40, "sub-b": 50}

    key = phantoms.session(**settings).plan.keys["store"]
    box.with_suffix(".tsv").write_text("index\tname\n1\tbox\n")
    assert phantoms.session(**settings).plan.keys["store"] != key
    with pytest.raises(UsageError, match=r"regions' names.*--change-recipe"):
        phantoms.finish(**settings)
    assert phantoms.finish(**settings, change_recipe=True) == []
    assert Store(phantoms.study.output).feature("box_roi").regions == ("box",)


@pytest.mark.full
def test_regions_under_a_lesion_are_missing_and_not_small(phantoms, atlases, tmp_path, monkeypatch):
    def with_lesion(job, level):
        result, lesion = (
            vbm(job, level),
            np.float32(phantom.points_of(VBM_GRID)[..., 0] < -36) * (level == 40),
        )
        if lesion.any():
            nib.Nifti1Image(lesion, VBM_GRID.affine).to_filename(job.path("lesion_vbm"))
            nib.Nifti1Image(template_array("gm") * (1 - lesion), VBM_GRID.affine).to_filename(job.path("vbm"))
            result.columns["lesion_ml"] = 80.0
        return result

    def save_maps(path, maps, side):
        covered = phantom.sphere()[0][:, 2] > (
            0.95 if side == "L" else 0.995
        )  # a quarter of the cap, or 2.5 %
        save(path, maps | {"thickness": np.where(covered, np.nan, maps["thickness"])}, side)

    vbm, save = phantom._vbm, phantom.gifti.save_maps
    monkeypatch.setattr(phantom, "_vbm", with_lesion)
    monkeypatch.setattr(phantom.gifti, "save_maps", save_maps)
    halves = saved(tmp_path / "two.nii", 1 + (np.indices(BOX.shape)[0] > 4))
    phantoms.finish(atlases=[halves, atlases[1]])
    store = Store(phantoms.study.output)
    assert store.table("two_roi").isna().to_numpy().tolist() == [[True, False], [False, False]]
    thickness = store.table("cap_roi").filter(like="thickness").loc["sub-a"]
    assert np.array_equal(thickness, [np.nan, 2], equal_nan=True)
