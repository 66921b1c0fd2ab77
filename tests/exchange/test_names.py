"""Tables of region names, as their makers and users save them."""

import pytest

from brainprep.atlases.settings import AtlasSettings
from brainprep.core.region_names import read_names
from featurestore.errors import UsageError

FSL_XML = (
    "<atlas><header><type>{}</type></header><data>"
    '<label index="{}" x="4">Left-Pole</label><label index="{}">V1</label></data></atlas>'
)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("bids.tsv", "index\tname\tcolor\n1\tLeft-Pole\t#ff0000\n12\tV1\t#00ff00\n"),
        ("cat.csv", "ROIid;ROIabbr;ROIname\n1;lP;Left-Pole\n12;V;V1\n"),
        ("excel.csv", '\ufeffMy atlas,\r\n\r\nLabel,REGION \r\n"12.0", V1\r\n01,Left-Pole\r\n,\r\n'),
        ("turned.csv", "label,id\nLeft-Pole\x00,1\nV1,12\n"),
        ("bare.csv", "1,Left-Pole\n12,V1\n"),
        (
            "FreeSurferColorLUT.txt",
            "#No. Label Name: R G B A\n\n1   Left-Pole   70 130 180 0\n12  V1  1 2 3 0\n",
        ),
        ("aal.nii.txt", "1 Left-Pole 2001\r\n12 V1 2002\r\n"),
        ("fsleyes.lut", "1 0.47 0.07 0.52 Left-Pole\n12 0.47 0.07 0.53 V1\n"),
        ("labels.xml", FSL_XML.format("Label", 1, 12)),
        ("probabilities.xml", FSL_XML.format("Probabilistic", 0, 11)),
    ],
)
def test_every_form_gives_the_same_names(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read_names(tmp_path / name) == {1: "Left-Pole", 12: "V1"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name\nPole\nV1\n", "columns `index` and `name`"),
        ("index,name\n1,Pole\n1,V1\n", "names 1 twice"),
        ("index,name\n1,Pole\nx,V1\n", "Line 3"),
    ],
)
def test_an_unclear_table_is_refused(tmp_path, text, cause):
    (tmp_path / "names.csv").write_text(text)
    with pytest.raises(UsageError, match=cause):
        read_names(tmp_path / "names.csv")


@pytest.mark.parametrize(
    ("atlas", "feature"),
    [
        ("folder/HarvardOxford-cort.nii.gz", "harvardoxford_cort_roi"),
        ("lh.aparc.a2009s.annot", "aparc_a2009s_roi"),
        ("Gordon.32k.L.label.gii", "gordon_32k_roi"),
        ("17networks.nii", "atlas_17networks_roi"),
        ("left_roi.nii", "left_roi"),
        ("Schaefer-100", "schaefer100_roi"),
    ],
)
def test_a_feature_is_named_after_the_stem(atlas, feature):
    assert AtlasSettings(atlas=atlas).feature == feature
