import json
import runpy
import shutil
import subprocess
import sys

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from featurestore import FEATURES, Store, Writer
from featurestore.grids import QUASIRAW_GRID, VBM_GRID
from featurestore.openbhb.export import export
from featurestore.resources import nifti
from featurestore.schema import VBM_ROI_272
from tests.store.cohorts import put, scans_of, values_of, write

THESIS_NAMES = """quasiraw_T1w cat12vbm_desc-gm_T1w cat12vbm_desc-gm_ROI
freesurfer_desc-desikan_ROI freesurfer_desc-destrieux_ROI freesurfer_desc-xhemi_T1w
brainprep_desc-structures"""
SUFFIXES = dict(zip(FEATURES, THESIS_NAMES.split(), strict=True))


def sheet(path):
    return pd.read_csv(path, sep="\t")


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """A store of all standard features, and its export."""
    folder = tmp_path_factory.mktemp("exported")
    scans = scans_of([1, 2], split=["train", "external"], site=["01", "=Guys"], note=["NA", "n/a"], kept=True)
    with Writer(folder / "store") as writer:
        put(writer, [1, 2], FEATURES)
        writer.attach("vbm", "template", np.ones(VBM_GRID.shape, np.uint8))
        writer.attach("vbm", "mask", values_of(FEATURES["vbm"], 0)[0] > 0.4)
        writer.attach("quasiraw", "template", np.ones(QUASIRAW_GRID.shape, np.uint8))
        writer.attach("vbm_roi", "atlas", nifti(np.full(VBM_GRID.shape, 21, np.uint8), VBM_GRID))
        qc = pd.DataFrame({"ncr": [2.1, np.nan], "euler": -20.0, "other": 1 / 3}, scans.index)
        writer.set_scans(scans, qc=qc, decisions=pd.DataFrame({"scan_id": ["sub-02"], "rule": "max_ncr"}))
    (note,) = export(Store(folder), folder / "export")
    assert note.startswith("'structures' is not one of OpenBHB's features")
    yield Store(folder), folder / "export"
    shutil.rmtree(folder)


def test_the_export_has_openbhbs_files_and_says_what_made_them(exported):
    _, root = exported
    people = sheet(root / "participants.tsv")
    assert people[["site", "siteXacq"]].to_numpy().tolist() == [[0, 0], [1, 1]]
    assert people["split"].tolist() == ["train", "external_test"]
    assert people["brainprep_site"].tolist() == ["01", "'=Guys"]
    key = people["participant_id"][1]
    assert len(str(key)) == 12
    for name, suffix in SUFFIXES.items():
        array = np.load(root / f"val/derivatives/sub-{key}/ses-1/sub-{key}_preproc-{suffix}.npy")
        assert np.array_equal(array, values_of(FEATURES[name], 2)[None])
    assert sheet(root / "qc.tsv").iloc[0][["reconall-euler", "cat12vbm-ncr"]].tolist() == [-20, 2.1]
    assert list(sheet(root / "official_site_class_labels.tsv")) == ["participant_id", "siteXacq"]
    assert len(list((root / "resource").iterdir())) == 10
    assert (
        "| vbm | `sub-*_preproc-cat12vbm_desc-gm_T1w.npy` | simulated | none |"
        in (root / "README.md").read_text()
    )


def test_the_exported_names_are_the_published_ones(exported, real_data):
    ours, theirs = exported[1] / "resource" / "resources.json", real_data / "grids" / "openbhb_resources.json"
    assert json.loads(ours.read_text()) == json.loads(theirs.read_text())


def test_export_then_import_returns_the_same_store(exported, tmp_path, brainprep):
    old, root = exported
    assert brainprep("import", root, tmp_path)[0] == 0
    new = Store(tmp_path)
    pd.testing.assert_frame_equal(new.scans.drop(columns="imported_from"), old.scans, check_exact=True)
    pd.testing.assert_frame_equal(new.qc, old.qc, check_exact=True)
    pd.testing.assert_frame_equal(new.decisions, old.decisions)
    assert new.features == old.features
    for name in FEATURES:
        assert np.array_equal(new.array(name), old.array(name))
        assert (new.recipe(name), new.resources(name)) == (old.recipe(name), old.resources(name))
        origin = ["input_sha256", "provenance"]
        pd.testing.assert_frame_equal(new.provenance(name)[origin], old.provenance(name)[origin])
    assert np.array_equal(new.mask("vbm"), old.mask("vbm"))


@pytest.mark.full
def test_nidl_loads_the_export(exported, tmp_path):
    """Only nidl's loader is fetched and run: the package pins an older scikit-learn than ours."""
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", tmp_path, "nidl==0.0.2"]
    subprocess.run(install, check=True)
    loader = runpy.run_path(str(tmp_path / "nidl/datasets/openbhb.py"))["OpenBHB"]
    names = {"vbm": "vbm", "quasiraw": "quasiraw", "vbm_roi": "vbm_roi"}
    names |= {f"fs_{name}": name for name in ("xhemi", "desikan_roi", "destrieux_roi")}
    for n, split in ((1, "train"), (2, "external_val")):
        dataset = loader(str(exported[1]), tuple(names), ["age", "sex", "site"], split)
        values, target = dataset[0]
        assert target == {"age": 20 + n, "sex": ("female", "male")[n % 2], "site": n - 1}
        assert all(
            np.array_equal(values[theirs], values_of(FEATURES[ours], n)) for theirs, ours in names.items()
        )
    assert dataset.get_neuromorphometrics_atlas()["labels"][21] == "lHip"
    assert dataset.get_cat12_template().shape == VBM_GRID.shape
    assert dataset.get_quasiraw_template().shape == QUASIRAW_GRID.shape
    assert dataset.get_fs_labels("desikan", symmetric=True)[0] == "bankssts"


def test_272_regions_never_take_the_name_of_the_284(tmp_path, brainprep):
    write(tmp_path / "store", [1], [VBM_ROI_272])
    assert "not one of OpenBHB's" in brainprep("export", tmp_path, tmp_path / "export")[1]
    assert not list(tmp_path.glob("export/**/*cat12vbm*"))
    assert json.loads((tmp_path / "export/resource/resources.json").read_text()) == {}
    assert brainprep("import", tmp_path / "export", tmp_path / "back")[0] == 0
    assert Store(tmp_path / "back").feature("vbm_roi") == VBM_ROI_272


def test_failed_scans_are_exported_only_on_request(path, tmp_path, brainprep):
    with Writer(path) as writer:
        writer.set_scans(scans_of([0], status="failed", reason="Corrupt."), complete=False)
    assert "6 of 7" in brainprep("export", path, tmp_path / "passed")[1]
    assert "6 of them were up to date" in brainprep("export", path, tmp_path / "passed")[1]
    assert "not empty" in brainprep("export", path, tmp_path)[1]
    assert "2 of 7" in brainprep("export", path, tmp_path / "two", "--all", "--query", "age < 22")[1]
    assert brainprep("import", tmp_path / "two", tmp_path / "back")[0] == 0
    back = Store(tmp_path / "back", include="all")
    assert back.has("pair").tolist() == back.scans["qc_pass"].tolist() == [False, True]
    assert "another kind of source" in brainprep("import", tmp_path / "two", path)[1]
    shutil.rmtree(tmp_path / "two" / "brainprep")
    assert "export.json is missing" in brainprep("import", tmp_path / "two", tmp_path / "again")[1]


def test_an_unknown_split_is_not_guessed_and_leaves_no_folder(tmp_path, brainprep):
    write(tmp_path / "store", [1, 2], split=["train", "fold3"])
    assert "'fold3'" in brainprep("export", tmp_path, tmp_path / "export")[1]
    assert [p.name for p in tmp_path.iterdir()] == ["store"]


@pytest.fixture
def download(tmp_path):
    """Made as OpenBHB's description has it: float64, regions in a CSV, and not every file fetched."""
    root = tmp_path / "download"
    for folder in ("train/derivatives/sub-100/ses-1", "val/derivatives/freesurfer_roi", "resource"):
        (root / folder).mkdir(parents=True)
    vbm = values_of(FEATURES["vbm"], 1).astype(float)
    np.save(root / "train/derivatives/sub-100/ses-1/sub-100_preproc-cat12vbm_desc-gm_T1w.npy", vbm[None])
    regions = pd.DataFrame({"participant_id": [200], "session": 1} | {f"c{i}": i for i in range(476)})
    regions.to_csv(root / "val/derivatives/freesurfer_roi/desikan_roi_features.csv", index=False)
    nib.save(
        nifti(vbm[0].astype("f4") - 1, VBM_GRID), root / "resource/cat12vbm_space-MNI152_desc-gm_TPM.nii.gz"
    )
    (root / "participants.tsv").write_text(
        "participant_id\tsex\tage\tsite\ttiv\tsiteXacq\tsplit\n100\tmale\t30\t3.0\t1500\t4.0\ttrain\n"
        "200\tfemale\t40\t5.0\t1500\t6.0\tinternal_test\n300\tmale\t50\t3.0\t1500\t4.0\ttrain\n"
    )
    (root / "qc.tsv").write_text("participant_id\treconall-euler\n200\t-24\n100\t-10\n")
    return root


def test_a_download_is_opened_without_copying(download, tmp_path, brainprep):
    (tmp_path / "extra.csv").write_text("participant_id,age,score\n200,41,7\n")
    status, said = brainprep("import", download, tmp_path / "out", "--participants", tmp_path / "extra.csv")
    assert status == 0
    assert "1 participant(s) have no files" in said
    store = Store(tmp_path / "out")
    assert store.scans[["age", "site", "siteXacq"]].to_numpy().tolist() == [[30, "3", "4"], [41, "5", "6"]]
    assert store.qc["euler"].tolist() == [-10, -24]
    assert store.table("desikan_roi").loc["sub-200", "lh-bankssts_average_thickness_mm"] == 136
    assert store.recipe("vbm")["engine"] == "openbhb"
    assert store.mask("vbm").mean() == pytest.approx(0.9, abs=1e-3)
    array = store.select(split="train").array("vbm")
    np.testing.assert_array_equal(array[0], values_of(FEATURES["vbm"], 1), strict=True)
    assert array.path(0).resolve().is_relative_to(download)
    assert brainprep("merge", tmp_path / "out", "--into", tmp_path / "merged")[0] == 0
    assert Store(tmp_path / "merged").array("vbm").path(0).is_symlink()


def test_verify_follows_links_and_a_moved_download_can_be_linked_again(download, tmp_path, brainprep):
    for name, options in (("linked", []), ("copied", ["--copy"]), ("quick", ["--no-checksums"])):
        assert brainprep("import", download, tmp_path / name, *options)[0] == 0
    assert "no checksum" in brainprep("verify", tmp_path / "quick")[1]
    moved = download.rename(tmp_path / "moved")
    assert [brainprep("verify", tmp_path / name)[0] for name in ("linked", "copied")] == [1, 0]
    assert (
        brainprep("import", moved, tmp_path / "linked")[0] == brainprep("verify", tmp_path / "linked")[0] == 0
    )
    np.load(next(moved.rglob("*.npy")), mmap_mode="r+")[..., 0] = 0
    assert "has changed" in brainprep("verify", tmp_path / "linked")[1]


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (
            lambda root: next(root.rglob("*.npy")).write_bytes(b"version https://git-lfs"),
            "not a complete .npy",
        ),
        (lambda root: np.save(next(root.rglob("*.npy")), np.zeros((113, 137, 113), "u1")), "(113, 137, 113)"),
        (lambda root: (root / "participants.tsv").unlink(), "has no participants.tsv"),
        (lambda root: next(root.rglob("*.csv")).write_text("participant_id,a\n200,1\n"), "476 values"),
        (lambda root: shutil.copytree(root / "train", root / "again"), "twice"),
    ],
)
def test_a_faulty_download_is_refused(download, tmp_path, brainprep, harm, message):
    harm(download)
    status, said = brainprep("import", download, tmp_path / "out")
    assert status == 2
    assert message in said
    assert not (tmp_path / "out" / "store" / "manifest.json").exists()
