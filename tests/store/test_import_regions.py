import numpy as np
import pandas as pd
import pytest

from brainprep.exchange.importing.columns import is_about_the_person, is_region, unit_of
from featurestore import FEATURES, Store
from featurestore.cortex import DESIKAN

TABLE = """\
subject,age,sex,site,score,Left-Hippocampus,lh_cuneus_thickness,eTIV,lh_euler
007,30.5,F,Guys,28,4000.5,2.5,1000000,-20
008,41,M,HH,25,3000,n/a,2000000,-30
"""


@pytest.fixture
def load(tmp_path, brainprep):
    def run(text, *options):
        (tmp_path / "regions.csv").write_text(text)
        return brainprep("import", tmp_path / "regions.csv", tmp_path / "out", *options)

    return run


@pytest.mark.parametrize(
    "text",
    [TABLE, TABLE.replace(",", ";").replace(".", ","), "My study\n\n" + TABLE.replace(",", "\t") + "\n\n"],
)
def test_regions_people_and_quality_go_to_their_own_tables(load, tmp_path, text):
    status, said = load(text)
    assert status == 0
    assert "(score): taken as participant columns" in said
    store = Store(tmp_path / "out")
    assert store.scans.loc["sub-007", ["age", "sex", "site", "score", "tiv"]].tolist() == [
        30.5,
        "female",
        "Guys",
        28,
        1000,
    ]
    np.testing.assert_array_equal(store.table("regions"), [[6000.75, 2.5], [2250, np.nan]])
    assert store.qc["lh_euler"].tolist() == [-20, -30]


def test_the_participants_table_is_matched_by_id_and_wins(load, tmp_path):
    (tmp_path / "people.tsv").write_text(
        "participant_id\tage\tstatus\nsub-8\t60\tpatient\nsub-7\tn/a\tcontrol\n"
    )
    assert load(TABLE)[0] == load(TABLE, "--participants", tmp_path / "people.tsv")[0] == 0
    scans = Store(tmp_path / "out").scans
    assert scans[["age", "participants_status"]].to_numpy().tolist() == [[30.5, "control"], [60, "patient"]]


def test_unknown_names_are_regions_only_if_chosen_and_are_never_scaled(load, tmp_path):
    text = "id,visit,diagnosis,a,b,TIV\n1,1,0,5,6,1.2\n1,2,1,7,8,0\n2,1,1,,,1.4\n"
    status, said = load(text)
    assert status == 2
    assert "(a, b)" in said and "--regions" in said
    assert load(text, "--regions", "^[ab]$")[0] == 0
    store = Store(tmp_path / "out")
    assert store.table("regions").to_dict("list") == {"a": [5, 7], "b": [6, 8]}
    assert store.scans["person"].to_dict() == {"sub-1_ses-1": "sub-1", "sub-1_ses-2": "sub-1"}
    np.testing.assert_array_equal(store.scans["tiv"], [1200, np.nan])


def test_freesurfers_own_table_without_tiv_stays_as_it_is(load, tmp_path):
    assert "no TIV" in load("Measure:volume\tLeft-Caudate\tCSF\nbert\t3500\t900\n")[1]
    assert Store(tmp_path / "out").table("regions").loc["sub-bert"].tolist() == [3500, 900]


def test_another_table_overwrites_only_when_asked(load, tmp_path):
    load(TABLE)
    assert "--replace" in load(TABLE.replace("3000", "3100"))[1]
    assert "--replace" in load(TABLE, "--regions", "Hippo")[1]
    assert Store(tmp_path / "out").table("regions", tiv="raw").iloc[1, 0] == 3000
    assert load(TABLE.replace("3000", "3100"), "--replace", "--regions", "Hippo")[0] == 0
    assert Store(tmp_path / "out").table("regions", tiv="raw").to_numpy().tolist() == [[4000.5], [3100]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TABLE.replace("3000", "failed"), "'failed' (column 'Left-Hippocampus', line 3"),
        (TABLE.replace("008", "007"), "Lines 2 and 3"),
        (TABLE.replace("008", ""), "Line 3"),
        (TABLE.replace("subject", "who"), "no column of ids"),
        (TABLE.replace("score", "Left-Hippocampus"), "two columns"),
        (TABLE.splitlines()[0], "no rows"),
        ("Names,Left-Caudate\nAda Lovelace,3500\n", "no column of ids"),
        ("lh.aparc.area,lh_cuneus_area,rh.aparc.area,rh_cuneus_area\n1,9,2,8\n2,7,1,6\n", "same order"),
        ("participant_id,age\n1,30\n", "no numbers for regions"),
    ],
)
def test_a_faulty_table_is_refused_with_the_cause(load, tmp_path, text, message):
    status, said = load(text)
    assert status == 2
    assert message in said
    assert not list(tmp_path.glob("out/store/[!.]*"))


SCORES = [
    "ADAS13", "CDRSB", "memory_z", "CSF_tau", "abeta_ratio", "NfL_pg_ml", "slice_thickness", "WM", "PAL",
    "hippocampal_sclerosis", "frontal_battery", "brain_age", "tumour", "CA125", "plasma_volume",
    "region", "grip_left",
]  # fmt: skip


def test_a_score_never_becomes_a_region(load, tmp_path):
    regions = tuple(f"lh_{name}_thickness" for name in DESIKAN)
    assert load(f"id,{','.join([*regions, *SCORES])}\n1{',2.5' * len(regions)}{',1' * len(SCORES)}\n")[0] == 0
    store = Store(tmp_path / "out")
    assert store.feature("regions").columns == regions
    assert store.scans[SCORES].eq(1).all(axis=None)


@pytest.mark.parametrize(
    "header",
    [
        "Left-Caudate,x1,x2,x3",
        "Left-Caudate,x1,Right-Caudate,CSF",
        "Left-Caudate,Right-Caudate,CSF,intake_ml",
        "Left-Caudate,Right-Caudate,CSF,reach_left",
    ],
)
def test_an_unclear_column_stops_the_import(load, header):
    status, said = load(f"id,{header}\n1,3500,3400,900,5\n")
    assert status == 2
    assert "It is unclear" in said and "--regions" in said


def test_every_name_of_our_own_features_is_known_as_a_region():
    names = [name for feature in FEATURES.values() for name in feature.columns]
    names += [
        "left.pars.opercularis",
        "hippocampus_R",
        "Whole_hippocampus",
        "CA1-head",
        "roi_007",
        "WMH_volume",
    ]
    assert [name for name in names if not is_region(name) or is_about_the_person(name)] == []


def test_codes_and_zeros_are_missing_but_residuals_stay(load, tmp_path):
    status, said = load(
        "id,lh_cuneus_thickness,rh_cuneus_thickness,Left-Hippocampus,5th-Ventricle,lh_euler\n"
        "1,-9999,-0.2,0,0,-99\n2,0,0,-1,12,-20\n3,2.5,-1,4000,0,-44\n4,999,0.3,3900,3,-9999\n"
    )
    assert status == 0
    assert "lh_cuneus_thickness (1 of -9999)" in said and "2 value(s) of 0" in said
    store, gap = Store(tmp_path / "out"), np.nan
    expected = [[gap, gap, 2.5, gap], [-0.2, 0, -1, 0.3], [gap, gap, 4000, 3900], [0, 12, 0, 3]]
    np.testing.assert_array_equal(store.table("regions").T, expected)
    np.testing.assert_array_equal(store.qc["lh_euler"], [-99, -20, -44, gap])


def test_the_ids_of_tables_pasted_side_by_side_are_no_regions(load, tmp_path):
    load("lh_cuneus_area,lh.aparc.area,rh.aparc.area,rh_cuneus_area\n9,1,1,8\n```\n")
    assert Store(tmp_path / "out").table("regions").to_dict("split")["data"] == [[9, 8]]


def test_no_path_reaches_the_store(load, tmp_path):
    load("id,Left-Caudate\n/home/jdoe/study/sub-01/stats/aseg.stats,3500\nC:\\jdoe\\P02_T1.nii,3400\n")
    assert Store(tmp_path / "out").scans.index.tolist() == ["sub-01", "sub-P02"]
    stored = b"".join(path.read_bytes() for path in (tmp_path / "out/store").rglob("*") if path.is_file())
    assert b"jdoe" not in stored and str(tmp_path).encode() not in stored


def test_units_are_read_from_names():
    expected = {
        "Left-Accumbens-area": "mm^3", "lh_cuneus_area": "mm^2", "rh_cuneus_volume": "mm^3",
        "lhCortexVol": "mm^3", "L_cuneus_thickavg": "mm", "hippocampus_ml": "ml", "Amygdala volume": "volume",
        "hippocampus_volume_ratio": "1", "lh_cuneus_meancurv": "mm^-1", "revolution": "",
    }  # fmt: skip
    for feature in (FEATURES["vbm_roi"], FEATURES["destrieux_roi"]):
        expected |= dict(zip(feature.columns, feature.units, strict=True))
    assert {name: unit_of(name) for name in expected} == expected


@pytest.mark.filterwarnings("ignore:.*have no TIV")
@pytest.mark.parametrize(
    ("table", "people", "shape", "sites"),
    [
        ("impac-autism/anatomy.csv", "impac-autism/participants.csv", (1150, 200), 34),
        ("fcon1000.csv", None, (1078, 210), 23),
    ],
)
def test_published_tables_keep_every_digit(real_data, tmp_path, brainprep, table, people, shape, sites):
    options = ["--participants", real_data / "tables" / people] if people else []
    assert brainprep("import", real_data / "tables" / table, tmp_path, *options)[0] == 0
    source = pd.read_csv(real_data / "tables" / table, index_col=0)
    store = Store(tmp_path).select(ids="sub-" + source.index.astype(str).str.replace("_", ""))
    raw, scaled = store.table("regions", tiv="raw"), store.table("regions")
    assert (raw.shape, store.scans["site"].nunique(), store.scans["age"].count()) == (shape, sites, shape[0])
    unmeasured = source.filter(regex="^[lr]h_").replace(0, np.nan)
    np.testing.assert_array_equal(raw, source.assign(**unmeasured)[raw.columns])
    tiv = source["eTIV"].where(source["eTIV"] > source["BrainSegVolNotVent"])
    np.testing.assert_allclose(scaled["Left-Caudate"], source["Left-Caudate"] * 1.5e6 / tiv)
    pd.testing.assert_frame_equal(scaled.filter(regex="^[lr]h_"), raw.filter(regex="^[lr]h_"))


def test_a_failed_etiv_is_pointed_out(real_data, tmp_path, brainprep):
    said = brainprep("import", real_data / "tables" / "ixi_freesurfer.csv", tmp_path)[1]
    assert "warning: sub-IXI485, sub-IXI575\n" in said
