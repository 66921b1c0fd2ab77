import re
import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from brainprep.engines.reference.results.freesurfer import read_subject, version_of
from brainprep.exchange.importing.formats import FREESURFER, Format
from featurestore import FEATURES
from featurestore.cortex import DESIKAN
from featurestore.errors import ScanError
from tests.importing.simulated import FINISHED, HEADER, STEP, area, subject, write

CHANNELS = {
    "SurfArea": "surface_area_mm^2",
    "GrayVol": "gray_matter_volume_mm^3",
    "ThickAvg": "average_thickness_mm",
    "ThickStd": "thickness_stddev_mm",
    "MeanCurv": "integrated_rectified_mean_curvature_mm^-1",
    "GausCurv": "integrated_rectified_gaussian_curvature_mm^-2",
    "CurvInd": "intrinsic_curvature_index",
}
REAL = {"aomic-0001": "6.0", "bert-v6": "6.0.0", "stats-v5.1": "5.1", "stats-v7.4.1": "7.4.1"}


def named(run, feature):
    return pd.Series(run.tables[feature], FEATURES[feature].columns)


@pytest.mark.parametrize("name", REAL)
def test_every_value_of_a_real_subject_is_the_one_in_its_files(real_data, name):
    assert {path.name for path in (real_data / "freesurfer").iterdir()} == REAL.keys()
    folder = real_data / "freesurfer" / name
    run = read_subject(folder)
    assert run.version == REAL[name]
    for feature, stem in (("desikan_roi", "aparc"), ("destrieux_roi", "aparc.a2009s")):
        expected = {}
        for side in ("lh", "rh"):
            path = folder / f"stats/{side}.{stem}.stats"
            table = pd.read_csv(path, sep=r"\s+", comment="#", names=HEADER.split(), index_col=0)
            for (region, column), value in table[list(CHANNELS)].stack().items():
                expected[
                    f"{side}-{region.replace('G&S', 'G_and_S').replace('&', '_and_')}_{CHANNELS[column]}"
                ] = value
        assert named(run, feature).to_dict() == pytest.approx(expected)
    aseg = (folder / "stats/aseg.stats").read_text()
    assert run.columns["etiv"] == pytest.approx(float(re.search(r"cranial Volume, ([\d.]+)", aseg)[1]) / 1000)
    if tissue := re.search(r"Volume Without Ventricles, ([\d.]+)", aseg):
        assert run.metrics["brain_to_etiv"] == pytest.approx(float(tissue[1]) / 1000 / run.columns["etiv"])
    rows = [line.split() for line in aseg.splitlines() if not line.startswith("#")]
    by_name = pd.DataFrame({row[4]: [float(row[3])] for row in rows})  # the reader goes by label instead
    expected = Format(FREESURFER).structures(by_name).iloc[0].to_dict()
    assert named(run, "structures").to_dict() == pytest.approx(expected)


@pytest.mark.parametrize("name", ["bert-v6", "stats-v7.4.1"])
def test_the_euler_number_is_the_mean_of_those_that_the_last_run_logged(real_data, name):
    folder = real_data / "freesurfer" / name
    left, right = re.findall(
        r"lheno = +(\S+), rheno = +(\S+)", (folder / "scripts/recon-all.log").read_text()
    )[-1]
    assert read_subject(folder).metrics["euler"] == (int(left) + int(right)) / 2


def test_version_5_1_has_an_euler_number_only_if_its_surfaces_are_there(real_data, tmp_path):
    folder = tmp_path / "old"
    shutil.copytree(
        real_data / "freesurfer/stats-v5.1/stats", folder / "stats", copy_function=shutil.copyfile
    )
    assert "euler" not in read_subject(folder).metrics
    (folder / "surf").mkdir()
    tetrahedron = np.array([[0, 1, 2], [0, 3, 1], [1, 3, 2], [0, 2, 3]])
    torus = np.array([[i, (i + a) % 7, (i + 3) % 7] for i in range(7) for a in (1, 2)])
    nib.freesurfer.write_geometry(folder / "surf/lh.orig.nofix", np.zeros((4, 3)), tetrahedron)
    nib.freesurfer.write_geometry(folder / "surf/rh.orig.nofix", np.zeros((7, 3)), torus)
    assert read_subject(folder).metrics["euler"] == (2 + 0) / 2


def test_a_real_log_that_breaks_off_in_the_rerun_is_not_a_success(real_data, tmp_path):
    lines = (real_data / "freesurfer/stats-v7.4.1/scripts/recon-all.log").read_text().splitlines(True)
    folder = subject(tmp_path)
    for end in (12_030, 12_500, 17_000, len(lines) - 2):  # the first run ends on line 12,008
        write(folder / "scripts/recon-all.log", "".join(lines[:end]))
        with pytest.raises(ScanError, match="has not finished"):
            read_subject(folder)


@given(st.permutations(range(34)), st.sets(st.integers(0, 33), max_size=5))
def test_rows_are_matched_by_name_and_an_absent_one_is_missing(tmp_path_factory, order, absent):
    folder = subject(tmp_path_factory.mktemp("subject"))
    path = folder / "stats/rh.aparc.stats"
    lines = path.read_text().splitlines(True)
    write(path, "".join(lines[:3] + [lines[3 + i] for i in order if i not in absent]))
    run = read_subject(folder)
    expected = [np.nan if i in absent else area(1, "rh", i) for i in range(34)]
    np.testing.assert_array_equal(run.tables["desikan_roi"].reshape(7, 68)[0, 34:], expected)
    assert all(DESIKAN[i] in " ".join(run.notes) for i in absent)


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"scripts/recon-all.error": "", "scripts/recon-all.done": "1"}, "recon-all failed"),
        ({"scripts/IsRunning.lh+rh": ""}, "still running or was killed"),
        ({"scripts/IsRunning.rh": ""}, "IsRunning.rh"),
        ({"scripts/recon-all.log": FINISHED + STEP}, "is incomplete in the step 'Fix Topology lh'"),
        (
            {"scripts/recon-all.log": f"{STEP}ERROR: no memory\nrecon-all -s x exited with ERRORS at noon\n"},
            "failed in the step 'Fix Topology lh': no memory",
        ),
        ({"stats/rh.aparc.stats": None}, "there is no stats/rh.aparc.stats"),
        ({"stats/lh.aparc.stats": ""}, "cut short"),
        ({"stats/lh.aparc.stats": f"# ColHeaders {HEADER}\ncuneus 9 1 1 2.5 0.5 0.1 0.1 7 1"}, "cut short"),
        ({"stats/lh.aparc.stats": f"# ColHeaders {HEADER}\nV1 9 1 1 2.5 0.5 0.1 0.1 7 1\n"}, "another atlas"),
    ],
)
def test_a_run_that_did_not_end_well_has_a_reason(tmp_path, files, reason):
    folder = subject(tmp_path)
    for name, text in files.items():
        (folder / name).unlink() if text is None else write(folder / name, text)
    with pytest.raises(ScanError, match=reason):
        read_subject(folder)


def test_what_is_absent_is_missing(tmp_path):
    folder = subject(tmp_path)
    for name in ("aseg.stats", "lh.aparc.a2009s.stats"):
        (folder / "stats" / name).unlink()
    run = read_subject(folder)
    assert run.columns == run.metrics == {}
    assert named(run, "destrieux_roi").dropna().index.str.startswith("rh-").sum() == 7 * 74
    assert named(run, "destrieux_roi").isna().sum() == 7 * 74


@pytest.mark.parametrize(
    ("stamp", "version"),
    [
        ("freesurfer-Linux-centos4_x86_64-stable-pub-v5.3.0", "5.3.0"),
        ("freesurfer-Linux-centos6_x86_64-stable-pub-v5.3.0-HCP", "5.3.0-HCP"),
        ("freesurfer-Linux-centos6_x86_64-stable-pub-v6.0.1-f53a55a", "6.0.1"),
        ("freesurfer-linux-ubuntu22_x86_64-8.0.0-20250204-9ac2f31\n", "8.0.0"),
        ("freesurfer-linux-centos7_x86_64-dev-20200101-abcdef0", "dev-20200101"),
        ("$Id: mri_segstats.c,v 1.75.2.2 2011/04/27 22:18:58 nicks Exp $", None),
    ],
)
def test_versions(stamp, version):
    assert version_of(stamp) == version


def test_a_subject_that_two_versions_worked_on_names_both(tmp_path):
    write(subject(tmp_path) / "scripts/build-stamp.txt", "freesurfer-Linux-stable-pub-v6.0.0-2beb96c")
    assert read_subject(tmp_path).version == "6.0.0+7.4.1"
