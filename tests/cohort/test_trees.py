"""Who is who in trees as cohorts lay them out. Every id here is invented."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from brainprep.cohort.find import find_scans
from brainprep.cohort.identity import Found
from brainprep.cohort.load import load_cohort
from brainprep.cohort.names import path_entities
from brainprep.cohort.options import InputOptions
from brainprep.cohort.tree import Hints, read_tree
from featurestore.errors import UsageError

LONI = "{0}/{1}/{2}_08_20_30.0/I{3}/{4}_{0}_MR_{1}_Br_20070319113623975_S{3}_I{3}"

# Each path, less its extension, with its id; or with nothing if it is left out.
TREES = {
    "adni": {
        LONI.format("999_S_0001", "MPR__GradWarp__N3", "2006-04-18", 1001, "ADNI"): "999S0001_ses-d0000",
        LONI.format("999_S_0001", "Accelerated_IR-FSPGR", "2007-05-25", 1002, "ADNI"): "999S0001_ses-d0402",
        LONI.format("999_S_0002", "MPRAGE", "2006-04-18", 1003, "ADNI"): "999S0002_ses-d0000_run-1",
        LONI.format("999_S_0002", "MPRAGE_Repeat", "2006-04-18", 1004, "ADNI"): "999S0002_ses-d0000_run-2",
    },
    "adni in one folder": {
        "ADNI_999_S_0001_MR_MPR__N3_Br_20070319113623975_S11_I1001": "999S0001_ses-I1001",
        "ADNI_999_S_0001_MR_MPR__N3_Br_20070319113623975_S12_I1002": "999S0001_ses-I1002",
    },
    "adni by diagnosis": {"MCI/999_S_0001_bl": "999S0001_ses-bl", "AD/999_S_0001_m24": "999S0001_ses-m24"},
    "ppmi": {
        "PPMI/" + LONI.format(9001, "sag_3D_FSPGR_BRAVO", "2011-03-01", 2001, "PPMI"): "9001_ses-d0000",
        "PPMI/" + LONI.format(9001, "T1-anatomical", "2011-03-31", 2002, "PPMI"): "9001_ses-d0030",
    },
    "aibl": {
        "10/MPRAGE/2006-10-17_12_53_00.0/I9086/AIBL_10_MR_T1_20100128143541_S78_I9086": "10_ses-d0000",
        "10/MPRAGE/2006-11-17_12_53_00.0/I9087/AIBL_10_MR_T1_20100128143541_S79_I9087": "10_ses-d0031",
    },
    "nki": {
        "A09326/BAS1/T1": "A09326_ses-BAS1",
        "A09326/FLU1/T1": "A09326_ses-FLU1",
        "A09399/BAS1/T1": "A09399_ses-BAS1",
    },
    "echoes": {"P01_MPRAGE_e1": "P01_run-1", "P01_MPRAGE_e2": "P01_run-2"},
    "abide": {
        "Pitt/0059002/session_1/anat_1/mprage": "0059002_ses-session1",
        "UM_1/0059003/session_1/anat_1/mprage": "0059003_ses-session1",
        "UM_1/0059004/session_1/anat_1/mprage": "0059004_ses-session1",
    },
    "corr": {
        "0029427/session_1/anat_1/anat": "0029427_ses-session1_run-1",
        "0029427/session_1/anat_2/anat": "0029427_ses-session1_run-2",
        "0029427/session_2/anat_1/anat": "0029427_ses-session2",
    },
    "fcon1000": {
        "Leiden_2180/sub91553/anat/mprage_anonymized": "sub91553",
        "Leiden_2180/sub91553/anat/mprage_skullstripped": "",
        "Oulu/sub91077/anat/mprage_anonymized": "sub91077",
    },
    "hcp": {
        "900307/T1w/T1w_acpc_dc_restore": "900307",
        "900307/T1w/T1w_acpc_dc_restore_brain": "",
        "900307/T1w/T1wDividedByT2w": "",
        "900307/T1w/BiasField_acpc_dc": "",
        "900307/MNINonLinear/T1w": "",
        "900408/unprocessed/3T/T1w_MPR1/900408_3T_T1w_MPR1": "900408_run-1",
        "900408/unprocessed/3T/T1w_MPR2/900408_3T_T1w_MPR2": "900408_run-2",
        "900408/T1w/T1w_acpc_dc_restore": "",
    },
    "hcp aging": {
        "HCA9002236_V1_MR/T1w/T1w_acpc_dc_restore": "HCA9002236_ses-V1",
        "HCA9002236_V2_MR/T1w/T1w_acpc_dc_restore": "HCA9002236_ses-V2",
    },
    "uk biobank": {
        "9000011_20252_2_0/T1/T1_orig_defaced": "9000011_ses-2",
        "9000011_20252_2_0/T1/T1": "",
        "9000011_20252_2_0/T1/T1_unbiased_brain": "",
        "9000011_20252_2_0/T1/T1_brain_to_MNI": "",
        "9000011_20252_2_0/T1/T1_fast/T1_brain_pve_0": "",
        "9000011_20252_3_0/T1/T1_orig_defaced": "9000011_ses-3",
    },
    "oasis": {
        "disc1/OAS2_9001_MR1/RAW/mpr-1.nifti": "OAS29001_ses-MR1_run-1",
        "disc1/OAS2_9001_MR1/RAW/mpr-2.nifti": "OAS29001_ses-MR1_run-2",
        "disc2/OAS2_9001_MR2/RAW/mpr-1.nifti": "OAS29001_ses-MR2",
        "OAS39001_MR_d0129/anat2/NIFTI/T1": "OAS39001_ses-d0129",
        "OAS39001_MR_d0757/anat3/NIFTI/T1": "OAS39001_ses-d0757",
    },
    "miriad": {
        "miriad_988_AD_M/miriad_988_AD_M_01_MR_1/miriad_988_AD_M_01_MR_1": "miriad988_ses-01_run-1",
        "miriad_988_AD_M/miriad_988_AD_M_01_MR_2/miriad_988_AD_M_01_MR_2": "miriad988_ses-01_run-2",
        "miriad_988_AD_M/miriad_988_AD_M_02_MR_1/miriad_988_AD_M_02_MR_1": "miriad988_ses-02",
    },
    "xnat": {
        "PROJ/S0101/S0101_MR1/scans/2-MPRAGE/resources/NIFTI/files/image": "S0101_ses-MR1",
        "PROJ/S0101/S0101_MR2/scans/3-MPRAGE/resources/NIFTI/files/image": "S0101_ses-MR2",
        "PROJ/S0102/S0102_MR1/scans/2-MPRAGE/resources/NIFTI/files/image": "S0102_ses-MR1",
    },
    "dates": {
        "P01/2019-03-01/T1": "P01_ses-d0000",
        "P01/2020-04-11/T1": "P01_ses-d0407",
        "P02/2019-03-01/T1": "P02_ses-d0000",
    },
    "other dates": {
        "alice/20190301/t1_mprage_sag_p2_iso": "alice_ses-d0000",
        "alice/20190311/t1_mprage_sag_p2_iso": "alice_ses-d0010",
        "bob_25.12.2019_T1": "bob_ses-d0000",
        "bob_01Jan2020_T1": "bob_ses-d0007",
    },
    "dates whose order is unknown": {"P01/01-02-2019/T1": "P01_ses-x1", "P01/03-04-2019/T1": "P01_ses-x2"},
    "dates first": {"2019-03-01/P01": "P01_ses-d0000", "2019-03-02/P01": "P01_ses-d0001"},
    "dates under labels": {"sub-01/2019-03-01/T1": "01_ses-d0000", "sub-01/2019-03-02/T1": "01_ses-d0001"},
    "dcm2niix": {
        "P01_t1_mprage_sag_20190301093000_3": "P01_ses-d0000",
        "P01_MPRAGE_GRAPPA2_20190401101500_5": "P01_ses-d0031",
    },
    "visit folders": {"P01/V1/T1": "P01_ses-V1", "P01/V2/T1": "P01_ses-V2", "P02/m12/T1": "P02_ses-m12"},
    "visits of named people": {"ann/pre/T1": "ann_ses-pre", "ann/post/T1": "ann_ses-post"},
    "any folders": {
        "P01/on/T1": "P01_ses-on",
        "P01/off/T1": "P01_ses-off",
        "P02/on/T1": "P02_ses-on",
        "P02/off/T1": "P02_ses-off",
    },
    "visits in names": {"P01_V1_T1": "P01_ses-V1", "P01_V2_T1": "P01_ses-V2", "P02_V1_T1": "P02_ses-V1"},
    "visits after labels": {"sub-01_tp1_T1w": "01_ses-tp1", "sub-01_tp2_T1w": "01_ses-tp2"},
    "a rescan": {
        "P01": "P01",
        "P01_rescan": "P01_ses-rescan",
        "p7_first": "p7_ses-first",
        "p7_second": "p7_ses-second",
    },
    "visits above people": {"pre/P01": "P01_ses-pre", "post/P01": "P01_ses-post", "pre/P02": "P02_ses-pre"},
    "a contrast agent": {"ann_T1w": "ann", "ann_ce-gad_T1w": "ann_ce-gad"},
    "fmriprep": {
        "sub-01/ses-a/anat/sub-01_ses-a_T1w": "01_ses-a",
        "sub-01/ses-a/anat/sub-01_ses-a_space-MNI152NLin2009cAsym_desc-preproc_T1w": "",
        "sub-01/anat/sub-01_desc-preproc_T1w": "",
        "sub-01/ses-b/anat/sub-01_ses-b_desc-defaced_T1w": "01_ses-b_desc-defaced",
        "sub-02/anat/sub-02_desc-preproc_T1w": "02_desc-preproc",
        "sub-02/anat/sub-02_space-MNI152Lin_res-2_desc-preproc_T1w": "",
    },
    "other tools' results": {
        "ann": "ann",
        "ann_brain": "",
        "wmann": "",
        "mri/mwp1ann": "",
    },
    # Controls: none of these may be merged.
    "volunteers": {f"study/V{n:02}/T1": f"V{n:02}" for n in range(1, 4)},
    "men and women": {"Lyon/M1/T1": "M1", "Lyon/M2/T1": "M2", "Lyon/F1/T1": "F1"},
    "groups": {"AD_1": "AD1", "AD_2": "AD2", "control_M01": "controlM01", "control_M02": "controlM02"},
    "numbered files": {f"cohort2012/T1_{n:02}": f"{n:02}" for n in range(1, 4)},
    "one folder with a year": {f"brains2012/T1_{name}": name for name in ("ann", "bob")},
    "sites with numbers": {"UM_1/UM_1_0059272": "UM10059272", "UM_1/UM_1_0059273": "UM10059273"},
    "ids like dates": {
        "Lyon/20110512/T1": "20110512",
        "Lyon/20110513/T1": "20110513",
        "Lyon/20110099/T1": "20110099",
    },
    "versions": {"stats-v5.1": "statsv51", "stats-v7.4": "statsv74"},
    "large sites": {f"{site}_{n:03}": f"{site}{n:03}" for site in (11, 12) for n in range(13)},
    "a site with a number": {
        n: n.replace("_", "") for n in ("Leiden_2180_s0101", "Leiden_2180_s0102", "Oulu_s0201", "Oulu_s0202")
    },
    "sex and age": {"A01_M72": "A01M72", "A02_M65": "A02M65"},
    "a prefix that is not SPM's": {"01": "01", "p101": "p101", "m01": "m01"},
}


def read(tree, paths, table=None, **options):
    root = tree(*(f"{path}.nii.gz" for path in paths), content={"participants.csv": table} if table else None)
    cohort = load_cohort(root, options=InputOptions(**options))
    found = {str(scan.path.relative_to(root))[:-7]: scan.scan_id[4:] for scan in cohort.scans}
    return dict.fromkeys(paths, "") | found, cohort


@pytest.mark.parametrize("name", TREES)
def test_people_and_visits_are_inferred(tree, name):
    found, cohort = read(tree, TREES[name])
    assert found == TREES[name]
    left_out = {path for path, scan_id in found.items() if not scan_id}
    assert left_out <= {str(problem.scan).removesuffix(".nii.gz") for problem in cohort.problems}


def test_a_freesurfer_subject_is_one_scan(tree):
    (scan,) = find_scans(tree(*(f"bert/mri/{name}.mgz" for name in ("orig", "wm", "T1", "orig/001"))))
    assert (scan.scan_id, scan.path.name) == ("sub-bert", "orig.mgz")


@pytest.mark.parametrize(
    ("cohort", "people"), [("abide", 2), ("adni", 1), ("dates", 2), ("hcp", 2), ("ukb", 1)]
)
def test_the_listed_trees(real_data, tree, cohort, people):
    paths = (real_data / "untidy/trees.txt").read_text().split()
    scans = find_scans(tree(*paths) / cohort)
    assert len(scans) == sum(path.startswith(cohort) for path in paths)
    assert len({scan.participant_id for scan in scans}) == people


@pytest.mark.parametrize(
    ("paths", "people"),
    [
        (["A/1/T1", "A/2/T1", "B/1/T1", "B/2/T1"], [4, 2, 2]),
        (["Lyon/01_T1w", "Lyon/02_T1w", "Paris/01_T1w"], [3, 2, 2]),
        (["Lyon/01/visit1/T1", "Paris/01/visit2/T1"], [1, 2, 1]),
        (["P01/883101", "P01/912002", "P02/771003"], [3, 2]),
        (["P01_1", "P01_2", "P02_1"], [3, 2]),
        (["101a_T1", "101b_T1"], [2, 1]),
        (["P01_drug", "P01_placebo", "P02_drug"], [3, 2]),
        (["x_01_a_1", "x_01_b_1", "x_02_a_1"], [3, 2]),
        (["ann/ann_1", "ann/ann_2", "bob/bob_1"], [3, 2]),
        (["Lyon/T1_ann", "Lyon/T1_bob", "Paris/T1_ann"], [3, 2, 2]),
        (["A0008326/BAS1/T1", "A0008326/FLU1/T1"], [2, 1]),
    ],
)
def test_two_possible_readings_stop_the_run_and_each_offer_works(tree, paths, people):
    with pytest.raises(UsageError) as error:
        read(tree, paths)
    offers = re.findall(r'--layout "(.+?)"', error.value.hint)
    cohorts = [read(tree, paths, layout=layout)[1] for layout in offers]
    assert [cohort.table["participant_id"].nunique() for cohort in cohorts] == people
    assert {len(cohort.scans) for cohort in cohorts} == {len(paths)}


@pytest.mark.parametrize(
    ("expected", "ids"),
    [
        ({"A/1/T1": "A_ses-1", "A/2/T1": "A_ses-2", "B/1/T1": "B_ses-1"}, "A B"),
        ({"P01_1": "P01_ses-1", "P01_2": "P01_ses-2", "P02_1": "P02_ses-1"}, "P01 P02"),
        ({"F01_1": "F011", "F01_2": "F012"}, "F01_1 F01_2"),
        (
            {"ann/x8831": "ann_ses-x8831", "ann/x9120": "ann_ses-x9120", "bob/x7710": "bob_ses-x7710"},
            "ann bob",
        ),
        ({"P01_V1": "P01_ses-V1", "P01_V2": "P01_ses-V2"}, "P01_V1 P01_V2"),
    ],
)
def test_the_participants_table_settles_it(tree, expected, ids):
    found, cohort = read(tree, expected, "id,age\n" + "".join(f"{name},30\n" for name in ids.split()))
    assert found == expected
    assert cohort.table["age"].eq(30).all()


@pytest.mark.parametrize(
    ("layout", "expected"),
    [
        ("{site}/{participant}/{session}/*", {"Lyon/7/a/x/T1": "7_ses-a", "Lyon/7/b/y": "7_ses-b", "z": ""}),
        ("{site}/{participant}/*", {"Lyon/7/T1": "Lyon7", "Paris/7/T1": "Paris7"}),
        ("{participant}_{session}.nii.gz", {"A_1_x": "A1_ses-x"}),
        ("**/{participant}_{session}_*", {"a/b/A_1_T1_x": "A_ses-1"}),
        ("{participant}/*", {"A/x": "A_run-1", "A/y": "A_run-2"}),
        (
            "{Subject}/{visit}",
            {"sub-A/2019-03-01/T1": "A_ses-d0000", "sub-A/ses-20190302/T1": "A_ses-20190302"},
        ),
    ],
)
def test_a_layout_settles_it(tree, layout, expected):
    found, cohort = read(tree, expected, layout=layout)
    assert found == expected
    assert ("Lyon" in set(cohort.table["site"])) == ("site" in layout)


def test_ids_that_sites_share_join_a_table_with_a_site_column(tree):
    table = "id,site,age\n7,Paris,40\n7,Lyon,30\n"
    _, cohort = read(tree, ["Lyon/7/T1", "Paris/7/T1"], table, layout="{site}/{participant}/*")
    assert cohort.table["age"].to_dict() == {"sub-Lyon7": 30, "sub-Paris7": 40}


@pytest.mark.parametrize(
    ("layout", "cause"),
    [
        ("{site}/*", "no {participant}"),
        ("{partcipant}", "Did you mean"),
        ("{participant", "brace"),
        ("x/{participant}", "No scan fits"),
    ],
)
def test_a_wrong_layout_names_its_fault(tree, layout, cause):
    with pytest.raises(UsageError, match=cause):
        read(tree, ["a/T1"], layout=layout)


WORDS = [
    "P01",
    "P02",
    "1",
    "V1",
    "pre",
    "anat_1",
    "T1",
    "siteA",
    "2019-03-01",
    "ann",
    "sub-1",
    "ses-a",
    "_",
    "é",
]
NAMES = st.lists(st.sampled_from(WORDS), min_size=1, max_size=3).map("_".join)


@settings(derandomize=True, max_examples=200)
@given(
    st.sets(st.lists(NAMES, min_size=1, max_size=4).map(tuple), max_size=6), st.sets(st.sampled_from(WORDS))
)
def test_any_tree_gives_safe_ids_whatever_its_order(paths, listed):
    found = [Found(None, path, path_entities(path[:-1], path[-1])) for path in sorted(paths)]
    first, second = (
        {i.origin: i.scan_id for i in read_tree(files, Hints(None, listed))} for files in (found, found[::-1])
    )
    assert first == second and len(first) == len(paths)
    assert all(re.fullmatch(r"sub-[A-Za-z0-9]+(_[a-z]+-[A-Za-z0-9]+)*", i) for i in first.values())
