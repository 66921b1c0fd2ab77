"""The tables of CAT12, ENIGMA, SynthSeg and FreeSurfer, with their units."""

from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from featurestore import Store

pytestmark = pytest.mark.filterwarnings("ignore:.*have no TIV")


@pytest.fixture
def load(tmp_path, brainprep):
    def run(source, text=None, *options):
        if text is not None:
            (source := tmp_path / source).write_text(text)
        status, said = brainprep("import", source, tmp_path / "out", *options)
        assert status == 0, said
        return Store(tmp_path / "out")

    return run


def structures_of(store):
    return store.table("structures", tiv="raw").iloc[0].dropna().to_dict()


@pytest.mark.parametrize(
    ("text", "tool", "units"),
    [
        ("Measure:volume\tLeft-Hippocampus\tLeft-vessel\tICV\ns1\t4000\t0\t1500000",
         "FreeSurfer", "mm^3 mm^3"),
        ("Measure:volume s1 s2\nLeft-Hippocampus 4000 4100\nCSF 900 950\nICV 1500000 1600000",
         "FreeSurfer", "mm^3 mm^3"),
        ("Measure:volume,Left-Hippocampus,CortexVol,ICV\ns1,4,500,1500", "FreeSurfer", "ml ml"),
        ("id,Left.Hippocampus,X5th.Ventricle,eTIV\ns1,4000,3,1500000", "FreeSurfer", "mm^3 mm^3"),
        ("SubjID,Lhippo,L_cuneus_thickavg,L_cuneus_surfavg,LThickness,RSurfArea,ICV\n"
         "s1,4000,2,1500,2.5,9e4,1.5e6",
         "ENIGMA", "mm^3 mm mm^2 mm mm^2"),
        (",total intracranial,left hippocampus,left cerebral cortex,ctx-lh-cuneus\ns1,1.5e6,4000,2.5e5,3000",
         "SynthSeg", "mm^3 mm^3 mm^3"),
        ("names;Left Hippocampus;Left Lateral Ventricle;Left Cun cuneus;TIV\ns1;4;0,5;3,2;1500",
         "CAT12", "ml ml ml"),
        ("id,lHip,lExtCbe,lLatVen,TIV\ns1,4,n/a,0.5,1500", "CAT12", "ml ml ml"),
    ],
)  # fmt: skip
def test_each_tool_gives_the_same_hippocampus(load, text, tool, units):
    store = load("table.csv", text)
    assert store.scans.loc["sub-s1", "tiv"] == 1500
    assert store.feature("regions").units == tuple(units.split())
    assert structures_of(store) == {"left_hippocampus": 4}
    assert store.recipe("structures")["tool"] == tool


@pytest.mark.parametrize(
    "text",
    [
        "Measure:mean,Left-Hippocampus,Left-Cerebellum-Cortex,ICV\ns1,67,62,1500000",
        "Measure:volume,Left-Hippocampus,Left-Caudate,ICV\ns1,0.27,0.23,1500000",
    ],
)
def test_intensities_and_shares_of_tiv_are_no_volumes(load, text):
    store = load("table.csv", text)
    assert store.feature("regions").volume_columns == ()
    assert "structures" not in store.features


@pytest.mark.parametrize(
    "text",
    [
        "Subject,left_CA1,left_Whole_hippocampus,Accessory-Basal-nucleus,ICV\ns1,600,3400,260,1500000",
        "PTID,Ventricles,Hippocampus,WholeBrain,ICV\ns1,30000,7000,1050000,1500000",
    ],
)
def test_the_size_of_a_hippocampus_gives_the_other_volumes_their_unit(load, text):
    assert load("table.csv", text).feature("regions").units == ("mm^3",) * 3


def test_a_tiv_that_cannot_be_true_is_missing_with_a_reason(load):
    rows = {"sound1": (4000, 1500), "sound2": (4200, 1600), "sound3": (3800, 1400), "infant": (1800, 550)}
    rows |= {"small": (3900, 700), "large": (4000, 3300), "tiny": (4000, 12)}
    text = "".join(f"{name},{volume},{tiv}000\n" for name, (volume, tiv) in rows.items())
    scans = load("table.csv", f"SubjID,Lhippo,ICV\n{text}").scans
    assert scans["tiv"].dropna().index.tolist() == ["sub-infant", "sub-sound1", "sub-sound2", "sub-sound3"]
    assert scans["tiv_reason"].notna().equals(scans["tiv"].isna())


def test_abides_three_tables_make_one_store(load, real_data):
    folder = real_data / "tables/abide"
    *_, store = (load(folder / name) for name in ("lh.thickness.tsv", "rh.thickness.tsv", "aseg.tsv"))
    thickness = store.table("regions").filter(like="_thickness")
    assert (thickness.shape, thickness.isna().sum().sum()) == ((1035, 70), 16)
    aseg = pd.read_csv(folder / "aseg.tsv", sep="\t", index_col=0)
    store = store.select(ids="sub-" + aseg.index.str.replace("_", ""))
    tiv = aseg["IntraCranialVol"]
    possible = tiv > aseg["TotalGrayVol"] + aseg["CorticalWhiteMatterVol"]
    expected = (aseg["Left-Hippocampus"] * 1500 / tiv).where(possible)
    np.testing.assert_allclose(store.table("structures")["left_hippocampus"], expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "unit", "count", "structures"),
    [("cat12_with_tiv", "ml", 136, 12), ("enigma", "mm^3", 16, 16), ("synthseg", "mm^3", 12, 7)],
)
def test_the_tools_own_tables(load, real_data, name, unit, count, structures):
    store = load(real_data / f"untidy/region-tables/{name}.csv")
    assert store.feature("regions").units == (unit,) * count
    assert store.scans["tiv"].between(1100, 2000).all()
    assert len(structures_of(store)) == structures


def cat12_tables(real_data):
    """Each atlas and measure of a real run, as CAT12 names and writes its table."""
    for path in sorted((real_data / "cat12/IXI054-Guys-0707-T1/label").iterdir()):
        for atlas in ElementTree.parse(path).getroot():
            header = ",".join(item.text for item in atlas.find("names"))
            for measure in atlas.find("data"):
                name = f"ROI_{path.name.partition('_')[0]}_{atlas.tag}_{measure.tag}.csv"
                yield name, f"names,{header},TIV\ns1,{measure.text.strip('[]').replace(';', ',')},1300\n"


@pytest.mark.full
def test_every_atlas_of_cat12_is_known(real_data, tmp_path, brainprep):
    units = {"Vgm": "ml", "thickness": "mm", "gyrification": ""}
    for name, text in cat12_tables(real_data):
        if (unit := units.get(name.removesuffix(".csv").rpartition("_")[2])) is not None:
            (tmp_path / name).write_text(text)
            assert brainprep("import", tmp_path / name, tmp_path / f"{name}.out")[0] == 0, name
            store = Store(tmp_path / f"{name}.out")
            assert store.feature("regions").units == (unit,) * (text.split("\n")[0].count(",") - 1), name
            assert ("structures" in store.features) == ("neuromorphometrics" in name)


def test_each_of_cat12s_tissues_gives_the_structures_made_of_it(load, real_data):
    *_, store = (load(*table) for table in cat12_tables(real_data) if "neuromorphometrics" in table[0])
    found = structures_of(store)
    expected = {"left_hippocampus": 2.88, "left_lateral_ventricle": 7.14, "brainstem": 16.06}
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=0.01)
    assert "left_thalamus" not in found and "left_pallidum" not in found
