"""Nothing that is meant to be shared shows a face or names a folder."""

import io
import json

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from brainprep.core.deface import deface_if_needed, save_defaced
from qc.cohort import assess_cohort
from qc.files import MEASURES, read_measures, read_sheet
from qc.measure import ScanImages, join_measures, measure_scan
from qc.paths import without_folders
from qc.report import ScanRecord, write_reports
from tests.qc.phantom import (
    AFFINE,
    BRAIN,
    FACE,
    RADIUS,
    SKIN,
    head,
    image,
    outline_points,
    results,
    scans_table,
    stored,
)


def sheet(images, folder, **options):
    measure_scan(images, folder, **options)
    return np.asarray(Image.open(io.BytesIO(read_sheet(folder)))).astype(int)


def change_by_face(make, folder, **options):
    """How much the pictures change when the nose and ears, and nothing else, get dimmer."""
    bright, dim = (sheet(make(head() + level * FACE), folder, **options) for level in (100, 70))
    return abs(bright - dim).max()


def with_leaked_mask(raw):
    return results(raw, brain=SKIN, tissues=image(SKIN))


@pytest.mark.parametrize(
    "make",
    [
        results,
        with_leaked_mask,
        lambda raw: ScanImages(raw=image(raw)),
        lambda raw: ScanImages(raw=image(raw.transpose(2, 0, 1)[:, ::-1].swapaxes(1, 2).swapaxes(0, 1))),
        lambda raw: ScanImages(corrected=image(raw), tissues=image(BRAIN)),
    ],
    ids=["sound", "leaked mask", "failed", "failed and swapped", "imported"],
)
def test_the_face_reaches_a_picture_only_on_request(tmp_path, make):
    assert change_by_face(make, tmp_path, show_faces=True) > 30
    assert change_by_face(make, tmp_path) < 15  # WebP and the grey scale move a little
    assert (sheet(make(head()), tmp_path)[:224, :224] > 100).mean() > 0.05


@pytest.mark.parametrize("scale", [1, 0.5])  # of the voxel size, as a wrong header has it
def test_a_leaked_mask_does_not_draw_the_head_s_outline(tmp_path, scale):
    affine = np.diag([scale, scale, scale, 1]) @ AFFINE
    leaked = ScanImages(raw=image(head() + 100 * FACE, affine), mask=image(RADIUS < 1.3, affine))
    sagittal = sheet(leaked, tmp_path)[:224, 448:672].max(axis=-1)
    from_centre = np.hypot(*(np.indices((224, 224)) - 111.5))
    assert sagittal[(from_centre > 64 * scale) & (from_centre < 90)].max() < 40
    assert outline_points(tmp_path, "mask") == {}
    measure_scan(leaked, tmp_path, show_faces=True)
    assert outline_points(tmp_path, "mask")


def report_pictures(root, folder, **options):
    scans = scans_table(["a"])
    store = stored(
        root / f"store{len(list(root.iterdir()))}", scans, assess_cohort(scans, folders={"a": folder})
    )
    write_reports(store, root / "reports", folders={"a": folder}, **options)
    return list(root.glob("reports/scans/*.webp"))


def test_pictures_with_a_face_leave_the_report_with_the_setting(tmp_path):
    measure_scan(ScanImages(raw=image(head())), tmp_path / "a", show_faces=True)
    assert report_pictures(tmp_path, tmp_path / "a", show_faces=True)
    assert not report_pictures(tmp_path, tmp_path / "a")


def test_pictures_from_before_faces_were_hidden_are_never_copied(tmp_path):
    measure_scan(ScanImages(raw=image(head())), tmp_path / "a")
    assert report_pictures(tmp_path, tmp_path / "a")
    old = read_measures(tmp_path / "a") | {"version": 3}
    del old["faces"]
    (tmp_path / "a" / MEASURES).write_text(json.dumps(old))
    assert not report_pictures(tmp_path, tmp_path / "a", show_faces=True)
    join_measures([tmp_path / "a"], tmp_path / "joined")
    assert not report_pictures(tmp_path, tmp_path / "joined")


def test_defacing_keeps_the_skull_s_values_and_drops_nose_and_ears(tmp_path):
    whole = (head() + 500 * FACE).astype(np.float32)
    nib.Nifti1Image(whole, AFFINE).to_filename(tmp_path / "old.nii.gz", dtype=np.uint16)
    before = nib.load(tmp_path / "old.nii.gz").get_fdata()
    nib.as_closest_canonical(image(BRAIN)).to_filename(tmp_path / "mask.nii.gz")
    deface_if_needed(tmp_path / "old.nii.gz", tmp_path / "mask.nii.gz")
    save_defaced(whole, BRAIN, AFFINE, tmp_path / "new.nii.gz")
    for path in (tmp_path / "old.nii.gz", tmp_path / "new.nii.gz"):
        after, written = nib.load(path).get_fdata(), path.stat().st_mtime_ns
        np.testing.assert_array_equal(after[RADIUS < 1.15], before[RADIUS < 1.15])
        assert after[FACE].max() < 0.01
        deface_if_needed(path, tmp_path / "mask.nii.gz")
        assert path.stat().st_mtime_ns == written


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('File "/home/Ann Lee/env/jobs.py", line 3', 'File "…/jobs.py", line 3'),
        (
            "It is a broken link to /mnt/O'Brien (old)/a.nii. Repair it.",
            "It is a broken link to …/a.nii. Repair it.",
        ),
        ("cp /a/b /c/d", "cp …/b …/d"),
        ("'/a/b' -> '/c/d'", "'…/b' -> '…/d'"),
        ("PATH=/a/bin:/b/bin --in=/a/b", "PATH=…/bin:…/bin --in=…/b"),
        ("gcc -I/a/b", "gcc -I…/b"),
        (r"C:\Users\Ann Lee\a.nii and \\server\share\b.nii", "…/a.nii and …/b.nii"),
        ("~/study/a.nii, file:///a/b", "…/a.nii, …/b"),
        ("Cannot read /a/LEE_ANN.MR.2019.01.02.IMA: no", "Cannot read …/: no"),
    ],
)
def test_paths_lose_their_folders(text, expected):
    assert without_folders(text) == expected


@pytest.mark.parametrize(
    "text", ["GM/WM and 1/2", "a / b", "https://example.org/a/b", "</script>", "mri/orig.mgz", "../a", "…/a"]
)
def test_other_slashes_stay(text):
    assert without_folders(text) == text


@given(st.lists(st.text("ab é'-_.", max_size=6), min_size=1, max_size=4), st.sampled_from(" '\"=(\n"))
def test_no_folder_survives(names, before):
    path = "".join(f"/secret{name}x" for name in names)
    assert "secret" not in without_folders(f"Cannot read{before}{path}/scan.nii: no")


def test_no_folder_reaches_a_page_or_the_store_s_reasons(tmp_path):
    path = "/home/secret name/secret/a.nii"
    scans = scans_table(["a"], status_quasiraw="failed", status_vbm="failed", reason_quasiraw=f"No {path}.")
    (tmp_path / "log").write_text(f'  File "{path}", line 1\n' * 1000)
    record = ScanRecord(notes=[path], provenance={"source": tmp_path}, logs={"quasiraw": tmp_path / "log"})
    store = stored(tmp_path / "store", scans.drop(columns="reason_quasiraw"), assess_cohort(scans))
    write_reports(store, tmp_path / "reports", records={"a": record})
    pages = "".join(page.read_text() for page in tmp_path.glob("reports/**/*.html"))
    assert "a.nii" in pages and "secret" not in pages and str(tmp_path.parent) not in pages
    assert store.scans.loc["a", "reason"] == "No …/a.nii."
