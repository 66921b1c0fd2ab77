import json
import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from brainprep.engines.reference.results import cat12, freesurfer
from featurestore import Store
from featurestore.verify import verify
from qc.files import read_measures
from tests.folders import snapshot
from tests.importing.simulated import OLD_BOX, area, cat_run, grey_map, subject, write
from tests.traces import mentions

AREA = "rh-cuneus_surface_area_mm^2"


def everything(out):
    return Store(out, include="all")


def test_subjects_reach_the_store_qc_and_the_report(brainprep, source, out, tmp_path):
    for person in (1, 2, 3, 4):
        subject(source / f"sub-0{person}", person, holes=(120, 120) if person == 2 else (10, 20))
    subject(source / "sub-05", etiv_ml=1250)
    write(source / "sub-03/scripts/recon-all.error", "")
    (source / "sub-04/stats/aseg.stats").unlink()
    write(tmp_path / "people.csv", "Subject;Age;Sex;tiv\n1;31,5;F;7\n2;40;M;7\n")
    before = snapshot(source)
    status, printed = brainprep("import", source, out, "--participants", tmp_path / "people.csv")
    assert status == 3 and "recon-all failed" in printed and "eTIV, which is probably too small" in printed
    assert snapshot(source) == before and not verify(out).problems

    store = everything(out)
    assert store.recipe("desikan_roi") == freesurfer.recipe("7.4.1")
    assert Store(out).scans.index.tolist() == ["sub-01", "sub-04", "sub-05"]
    scans, areas = store.scans, store.table("desikan_roi", tiv="raw")[AREA]
    assert scans.loc["sub-01", ["age", "sex", "tiv", "participants_tiv"]].tolist() == [
        31.5,
        "female",
        1500,
        7,
    ]
    assert scans.loc["sub-03", ["status", "reason"]].tolist() == ["failed", "recon-all failed."]
    assert "euler is -238" in scans.loc["sub-02", "reason"]
    assert areas["sub-02"] == area(2, "rh", 3) and np.isnan(areas["sub-03"])
    assert np.isnan(scans.loc["sub-04", "tiv"]) and np.isnan(store.qc.loc["sub-04", "euler"])
    listed = brainprep("status", out)[1].splitlines()
    assert listed == ["surface   4 done, 1 failed", "Failed: sub-03: surface: recon-all failed."]
    index = (out / "reports/index.html").read_text()
    assert "3 of 5 scans passed" in index and "version 7.4.1, made beforehand" in index
    assert "Fix Topology" in (out / "reports/scans/sub-03.html").read_text()


def test_ratings_and_thresholds_take_effect_and_stay(brainprep, source, out, tmp_path):
    for person, holes in enumerate((10, 60, 120), 1):
        subject(source / f"s{person}", holes=(holes, holes))
    write(tmp_path / "config.yaml", "qc:\n  min_euler: -100\n")
    brainprep("import", source, out, "--config", tmp_path / "config.yaml")
    assert Store(out).scans.index.tolist() == ["sub-s1"]
    write(out / "ratings.tsv", "scan_id\trating\nsub-s1\tbad\nsub-s3\tgood\n")
    assert brainprep("import", source, out)[0] == 0
    assert Store(out).scans.index.tolist() == ["sub-s3"]


def test_a_second_import_reads_only_what_changed(brainprep, source, out, tmp_path, monkeypatch):
    for person in (1, 2, 3, 4, 5):
        subject(source / f"s{person}", person)
    write(source / "s3/scripts/IsRunning.lh+rh", "")
    write(source / "participants.tsv", "participant_id\tage\ns1\t20\ns6\t60\n")
    brainprep("import", source, out)
    first = snapshot(out / "reports"), everything(out).digest
    assert "0 new or changed, 4 unchanged, 1 failed" in brainprep("import", source, out)[1]
    assert (snapshot(out / "reports"), everything(out).digest) == first

    subject(source / "s2", 22)
    subject(source / "s6", 6)
    (source / "s3/scripts/IsRunning.lh+rh").unlink()
    write(source / "s4/scripts/IsRunning.lh+rh", "")
    read, original = [], freesurfer.check_finished
    monkeypatch.setattr(freesurfer, "check_finished", lambda path: read.append(path.name) or original(path))
    brainprep("import", source, out)
    assert read == ["s2", "s3", "s4", "s6"]
    assert everything(out).table("desikan_roi")[AREA].fillna(0).tolist() == [
        1103,
        22103,
        3103,
        4103,
        5103,
        6103,
    ]
    (source / "s4/scripts/IsRunning.lh+rh").unlink()
    brainprep("import", source, out)
    assert everything(out).scans["age"].dropna().to_dict() == {"sub-s1": 20, "sub-s6": 60}
    brainprep("import", source, tmp_path / "afresh")
    assert everything(out).digest == everything(tmp_path / "afresh").digest

    shutil.rmtree(source / "s5")
    brainprep("import", source, out)
    assert everything(out).select("not in_input").table("desikan_roi")[AREA].to_dict() == {"sub-s5": 5103}
    brainprep("remove", out, "--gone")
    brainprep("import", source, out)
    assert len(everything(out)) == 5


@pytest.mark.parametrize("fault", ["locked", "unmounted", "destrieux gone", "aseg gone"])
def test_a_run_that_cannot_be_read_keeps_its_values(brainprep, source, out, fault):
    subject(source / "s1", 1)
    brainprep("import", source, out)
    before = {name: everything(out).table(name) for name in everything(out).features}
    if fault == "locked":
        write(source / "s1/scripts/IsRunning.lh+rh", "")
    elif fault == "unmounted":
        shutil.rmtree(source / "s1/stats")
        (source / "s1/stats").symlink_to(source / "unmounted")
    else:
        (source / "s1/stats" / ("aseg.stats" if "aseg" in fault else "lh.aparc.a2009s.stats")).unlink()
    for _ in range(2):
        assert brainprep("import", source, out)[0] == 0 and Store(out).scans["tiv"].tolist() == [1500]
        assert all(Store(out).table(name).equals(table) for name, table in before.items())


def test_a_redone_run_that_failed_is_not_selected_and_keeps_its_values(brainprep, source, out):
    subject(source / "s1", 1)
    brainprep("import", source, out)
    subject(source / "s1", 2)
    write(source / "s1/scripts/recon-all.error", "")
    for _ in range(2):
        assert brainprep("import", source, out)[0] == 3 and not len(Store(out))
        assert everything(out).table("desikan_roi")[AREA].item() == 1103


def test_a_renamed_run_is_stored_once_with_its_labels_and_rating(brainprep, source, out, tmp_path):
    for person in (1, 2):
        subject(source / f"s{person}", person)
    write(tmp_path / "people.csv", "id,age\ns1,31\ns2,40\n")
    write(out / "ratings.tsv", "scan_id\trating\nsub-s1\tbad\n")
    brainprep("import", source, out, "--participants", tmp_path / "people.csv")
    (source / "s1").rename(source / "s9")
    brainprep("import", source, out)
    assert everything(out).table("desikan_roi")[AREA].to_dict() == {"sub-s2": 2103, "sub-s9": 1103}
    assert everything(out).scans[["age", "qc_pass"]].to_numpy().tolist() == [[40, True], [31, False]]


def test_a_removed_person_stays_out_and_no_path_is_shared(brainprep, source, out):
    for person, name in enumerate(("ann", "Zoe"), 1):
        subject(source / name, person)
    brainprep("import", source, out)
    assert mentions(out, str(source)) == [".brainprep/plan.json"]
    assert brainprep("remove", out, "sub-Zoe")[0] == 0 and mentions(out, "Zoe") == []
    brainprep("import", source, out)
    (source / "Zoe").rename(source / "Yara")
    assert "left out" in brainprep("import", source, out)[1] and mentions(out, "Zoe", "Yara") == []


def test_someone_elses_report_is_not_replaced(brainprep, source, out):
    subject(source / "a")
    write(out / "reports/index.html", "mine")
    assert brainprep("import", source, out)[0] == 2 and [path.name for path in out.rglob("*.*")] == [
        "index.html"
    ]


def test_a_moved_source_is_the_same_and_another_sites_namesake_is_not(brainprep, source, out, tmp_path):
    subject(source / "sub-01")
    brainprep("import", source, out)
    assert brainprep("import", source.rename(tmp_path / "moved"), out)[0] == 0
    subject(source / "sub-01", 9)
    status, printed = brainprep("import", source, out)
    assert status == 2 and "--replace" in printed and Store(out).table("desikan_roi")[AREA].item() == 1103
    assert brainprep("import", source, out, "--replace")[0] == 0
    assert Store(out).table("desikan_roi")[AREA].item() == 9103


def test_versions_are_pooled_only_when_asked(brainprep, source, out):
    for name, version in (("a", "7.4.1"), ("b", "7.4.1"), ("c", "8.0.0")):
        subject(source / name, version=version)
    status, printed = brainprep("import", source, out)
    assert status == 2 and "--tool-version 7.4.1" in printed and not (out / "store/manifest.json").exists()
    assert brainprep("import", source, out, "--tool-version", "7")[0] == 0
    assert Store(out).scans.index.tolist() == ["sub-a", "sub-b"]
    assert brainprep("import", source, out)[0] == brainprep("import", source / "c", out)[0] == 2

    assert brainprep("import", source, out, "--pool-versions")[0] == 0
    recipe = Store(out).recipe("desikan_roi")
    assert (recipe["version"], recipe["pooled"]) == ("7.4.1, 8.0.0", True)
    assert Store(out).scans["version_surface"].tolist() == ["7.4.1", "7.4.1", "8.0.0"]
    status, printed = brainprep("import", source, out)
    assert status == 0 and "are pooled" in printed

    for name in "abc":
        subject(source / name, version="8.1.0")
    assert brainprep("import", source, out)[0] == 2
    assert brainprep("import", source, out, "--replace")[0] == 0
    assert Store(out).recipe("desikan_roi") == freesurfer.recipe("8.1.0")
    status, printed = brainprep("import", source, out, "--tool-version", "6")
    assert status == 2 and "There are: 8.1.0" in printed


def test_cat12s_settings_count_as_versions_and_its_templates_are_never_pooled(brainprep, source, out):
    cat_run(source, "a")
    cat_run(source, "b", regstr=0)
    status, printed = brainprep("import", source, out)
    assert status == 2 and "12.9-r2577,regstr=0" in printed
    cat_run(source, "b", old=True)
    status, printed = brainprep("import", source, out, "--pool-versions")
    assert status == 2 and "different templates" in printed
    assert brainprep("import", source, out, "--tool-version", "r1450")[0] == 0
    assert Store(out).table("vbm_roi").shape == (1, 284)


def test_maps_are_stored_and_judged_against_the_cohort(brainprep, source, out, grey):
    for person in range(1, 9):
        folder, stem = source / f"sub-{person}/anat", f"sub-{person}_T1w"
        cat_run(folder, stem, person, flat=True, ncr=4.2 if person == 6 else 2)
        if person < 8:
            path = folder / f"mwp1{stem}.nii{'.gz' * (person == 1)}"
            options = {2: {"box": OLD_BOX}, 7: {"shift": 25}}.get(person, {})
            grey_map(path, grey, person, **options)
    status, printed = brainprep("import", source, out)
    assert status == 0 and "no mwp1 map" in printed
    store = everything(out)
    assert store.recipe("vbm") == cat12.recipe("12.9-r2577", cat12.CatSettings())
    assert store.decisions["rule"].tolist()[4:] == [
        "all_passed",
        "max_ncr",
        "min_vbm_template_corr",
        "all_passed",
    ]
    assert store.qc["vbm_corr"].iloc[:6].min() > 0.8 > 0.3 > store.qc.loc["sub-7", "vbm_corr"]
    theirs = nib.load(source / "sub-1/anat/mwp1sub-1_T1w.nii.gz").get_fdata()
    np.testing.assert_array_equal(store.array("vbm")[0, 0, 4:-4, 4:-4, :-8], theirs)
    assert [origin["box"] for origin in store.provenance("vbm")["provenance"][:2]] == [
        "113x137x113",
        "121x145x121",
    ]
    assert np.isnan(store.array("vbm")["sub-8"]).all() and len(Store(out, features="vbm")) == 5
    assert store.table("vbm_roi").loc["sub-3", "lHip_GM_Vol"] == pytest.approx(3.048 * 1500 / 1403)
    assert store.select(ids="sub-1").matrix("vbm").shape[1] < theirs.size / 2

    arrays, digest = snapshot(out / "store/arrays"), store.digest
    shutil.rmtree(out / ".brainprep/measures")
    brainprep("import", source, out)
    assert snapshot(out / "store/arrays") == arrays and everything(out).digest == digest


@pytest.mark.parametrize(
    "order",
    [("fs", "cat"), *(pytest.param(other, marks=pytest.mark.full) for other in (("cat", "fs"), ("",)))],
)
def test_both_tools_results_of_one_person_share_a_row(brainprep, source, out, order):
    for person in (1, 2, 3, 5):
        subject(source / f"fs/sub-0{person}", person)
    for stem in ("sub-01", "sub-02_ses-a_run-1", "sub-04", "sub-05_ses-a", "sub-05_ses-b"):
        cat_run(source / "cat", f"{stem}_T1w", int(stem[4:6]))
    printed = "".join(brainprep("import", source / part, out)[1] for part in order)
    assert "has a row of its own" in printed and "differ systematically" in printed
    store = everything(out)
    scans = store.scans.assign(area=store.table("desikan_roi", tiv="raw")[AREA]).set_index("participant_id")
    assert scans.loc["sub-02", ["session", "tiv", "etiv", "area"]].tolist() == ["a", 1402, 1500, 2103]
    assert scans.loc["sub-03", ["etiv", "status_vbm"]].tolist() == [1500, "skipped"]
    assert scans["tiv"].notna().equals(scans["status_vbm"] == "ok")
    brainprep("export", out, out.with_name("export"))
    assert str(source) not in out.with_name("export").joinpath("participants.tsv").read_text()
    assert scans.loc["sub-04", "status_surface"] == "skipped" and len(scans.loc["sub-05"]) == 3
    assert len(Store(out)) == 7 and store.qc.loc["sub-01", ["ncr", "euler"]].tolist() == [2, -28]

    shutil.rmtree(out / ".brainprep")  # the store alone is enough to go on from
    brainprep("import", source / order[0], out)
    assert everything(out).digest == store.digest


def test_other_kinds_of_source_are_kept_apart(brainprep, source, out, tmp_path):
    subject(source / "a")
    write(tmp_path / "table.csv", "id,thalamus_ml\nb,7\n")
    assert brainprep("import", tmp_path / "table.csv", out, "--xhemi")[0] == 2
    brainprep("import", tmp_path / "table.csv", out)
    status, printed = brainprep("import", source, out)
    assert status == 2 and "another kind of source" in printed


def test_the_real_results_go_into_one_output(brainprep, real_data, out):
    assert brainprep("import", real_data / "freesurfer", out, "--pool-versions")[0] == 0
    assert brainprep("import", real_data / "cat12", out, "--pool-versions")[0] == 0
    store = everything(out)
    assert len(Store(out)) == 7 and store.has("desikan_roi").sum() == 4 and store.has("vbm_roi").sum() == 2
    assert pd.isna(store.qc.loc["sub-statsv51", "euler"]) and "vbm" not in store.features
    pictures = {
        "sub-bertv6": ["scan", "tissues", "hippocampi", "structures"],
        "sub-IXI170Guys0843": ["warped"],
    }
    for scan_id, names in pictures.items():
        page = (out / f"reports/scans/{scan_id}.html").read_text()
        assert read_measures(out / f".brainprep/measures/{scan_id}")["pictures"] == names
        assert 'id="pictures"' in page


def test_a_cohort_of_failures_with_odd_names_gives_rows_and_safe_pages(brainprep, source, out):
    for name in ("<b>Zoë 7", "=cmd"):
        write(source / name / "scripts/recon-all.log", "ERROR: <script>x</script>\nexited with ERRORS\n")
    write(source / "report/catlog_anna.txt", "CAT12.9 r2577\n")
    assert brainprep("import", source, source)[0] == 2
    for _ in range(2):
        assert brainprep("import", source, out)[0] == 3
    store = everything(out)
    assert store.scans["status"].to_dict() == dict.fromkeys(["sub-anna", "sub-bZoe7", "sub-cmd"], "failed")
    assert not store.features and not verify(out).problems
    pages = "".join(path.read_text() for path in out.rglob("*.html"))
    assert "<script>x" not in pages and "<b>Zo" not in pages


@pytest.mark.full
def test_an_imported_store_can_be_exported_merged_and_trained_on(brainprep, source, out, tmp_path):
    for person in range(1, 31):
        subject(source / f"{person:02}", person)
    write(source / "participants.tsv", "id\tage\n" + "".join(f"{n}\t{20 + 2 * n}\n" for n in range(1, 31)))
    brainprep("import", source, out)
    assert brainprep("export", out, tmp_path / "export")[0] == 0
    assert brainprep("merge", out, "--prefix", "A", "--into", tmp_path / "merged")[0] == 0
    subject(source / "31", 31)
    assert brainprep("import", source, tmp_path / "merged")[0] == 0
    assert everything(tmp_path / "merged").scans.index[-2:].tolist() == ["sub-A29", "sub-A30"]
    assert len(everything(tmp_path / "merged")) == 31
    training = ("--target", "age", "--features", "desikan_roi", "--model", "ridge", "--name", "age")
    assert brainprep("train", out, *training)[0] == 0
    assert json.loads((out / "models/age/metrics.json").read_text())["internal"]["mae"] < 2
