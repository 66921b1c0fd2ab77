import pytest

from brainprep.engines.reference.results import fastsurfer
from featurestore import Store
from featurestore.errors import ScanError
from tests.importing.simulated import FAST_DONE, FAST_START, FINISHED, fast_subject, subject, write


def test_a_folder_of_fastsurfer_has_its_own_features_and_recipe(brainprep, real_data, out):
    status, said = brainprep("import", real_data / "untidy/fastsurfer", out)
    assert status == 0 and "warning" not in said
    store = Store(out)
    assert {name: store.recipe(name)["tool"] for name in store.features} == dict.fromkeys(
        ("dkt_roi", "structures"), "FastSurfer"
    )
    regions = store.table("dkt_roi", tiv="raw").loc["sub-01"]
    assert regions.count() == 7 * 62 and regions["lh-cuneus_average_thickness_mm"] == pytest.approx(2.090)
    assert store.table("structures").notna().all(axis=None)
    page = (out / "reports/index.html").read_text()
    assert "Henschel L" in page and "Fischl" not in page


def test_fsaparc_adds_freesurfers_atlases_under_the_same_recipe(tmp_path):
    run = fastsurfer.read_subject(fast_subject(tmp_path, fsaparc=True))
    assert run.tables.keys() == {"structures", "dkt_roi", "desikan_roi", "destrieux_roi"}
    assert (run.recipe["tool"], run.version) == ("FastSurfer", "2.2.0")


def test_a_segmentation_alone_gives_structures_and_is_not_pooled_unasked(brainprep, source, out):
    write(
        source / "s1/stats/aseg+DKT.stats",
        "# Title\n# FastSurfer_version 2.2.0\n# ColHeaders Index SegId Volume_mm3 StructName\n"
        "1 17 4100.0 Left-Hippocampus\n2 1005 3000.0 ctx-lh-cuneus\n",
    )
    assert brainprep("import", source, out)[0] == 0
    volumes = Store(out).table("structures", tiv="raw").loc["sub-s1"].dropna()
    assert volumes.to_dict() == pytest.approx({"left_hippocampus": 4.1})
    fast_subject(source / "s2", 2)
    status, said = brainprep("import", source, out)
    assert status == 2 and "FastSurfer-2.2.0,seg_only" in said


@pytest.mark.parametrize(
    ("log", "reason"),
    [
        (FAST_START + FINISHED, "has not finished"),
        (FAST_START + FAST_DONE + FAST_START, "has not finished"),
        (f"{FAST_START}{FINISHED}ERROR: no licence\n", "failed: no licence"),
    ],
)
def test_only_recon_surfs_own_last_words_are_a_success(tmp_path, log, reason):
    write(fast_subject(tmp_path) / "scripts/recon-surf.log", log)
    with pytest.raises(ScanError, match=reason):
        fastsurfer.read_subject(tmp_path)


def test_fastsurfer_and_freesurfer_never_share_a_store(brainprep, source, out):
    subject(source / "s1", 1)
    fast_subject(source / "s2", 2)
    status, said = brainprep("import", source, out, "--pool-versions")
    assert status == 2 and "both FreeSurfer and FastSurfer" in said
    assert brainprep("import", source, out, "--tool-version", "FastSurfer")[0] == 0
    assert Store(out).scans.index.tolist() == ["sub-s2"]
