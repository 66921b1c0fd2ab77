from dataclasses import replace

import numpy as np
import pytest

from featurestore import Store, Writer
from featurestore.errors import BrainprepError
from featurestore.merge import merge
from featurestore.schema import VBM_ROI_272
from tests.store.cohorts import GRID, PAIR, RECIPE, SMALL, contents, write


def test_merged_parts_equal_the_store_written_whole(path, tmp_path, brainprep):
    parts = write(tmp_path / "a", [1, 3, 4, 5]), write(tmp_path / "b", [2, 4, 6])
    assert brainprep("merge", *parts, "--into", tmp_path / "both")[0] == 0
    assert contents(tmp_path / "both" / "store") == contents(path)


def test_streams_of_the_same_scans_come_together_and_a_failure_stands(tmp_path):
    first = write(tmp_path / "a", [1, 2], [SMALL], qc_pass_vbm=True)
    second = write(tmp_path / "b", [1, 2], [PAIR], qc_pass=[True, False], reason=[None, "Holes."])
    merge([second], first)
    store = Store(first, include="all")
    assert store.scans["qc_pass"].tolist() == [True, False]
    assert store.scans["reason"].iloc[1] == "Holes."
    assert len(Store(first, features=["small"])) == store.has("pair").sum() == 2


def test_prefixes_keep_cohorts_apart(tmp_path):
    parts = write(tmp_path / "a", [1]), write(tmp_path / "b", [1, 2], offset=50, person="sub-01")
    merge(parts, tmp_path / "both", prefixes=["A", "B"])
    store = Store(tmp_path / "both")
    assert store.scans["person"].to_dict() == {
        "sub-A01": "sub-A01",
        "sub-B01": "sub-B01",
        "sub-B02": "sub-B01",
    }
    assert store.matrix("small")[:, 0].tolist() == [1, 51, 52]


def with_mask(path, value):
    with Writer(path) as writer:
        writer.attach("small", "mask", np.full(GRID.shape, value))


def damaged(path):
    array = Store(path).array("small").path(0)
    array.write_bytes(array.read_bytes()[:-1] + b"x")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda p: write(p, [7], recipe=RECIPE | {"engine": "other"}), "engine: 'simulated' -> 'other'"),
        (lambda p: write(p, [7], [replace(PAIR, units=("mm^3", "mm"))]), "units.*ml.*mm"),
        (lambda p: write(p, [6], offset=50), "sub-06.*another input"),
        (lambda p: write(p, [6], age=80.0), "age of sub-06: 26.0 and 80.0"),
        (lambda p: with_mask(write(p, [7]), 0), "another mask"),
        (lambda p: damaged(write(p, [7])), "has changed"),
    ],
)
def test_stores_that_disagree_are_refused_by_name(path, tmp_path, make, message):
    with_mask(path, 1)
    make(tmp_path / "other")
    before = contents(path)
    with pytest.raises(BrainprepError, match=message):
        merge([tmp_path / "other"], path)
    assert contents(path) == before


def test_another_region_set_is_named_briefly(tmp_path):
    parts = write(tmp_path / "a", [1], ["vbm_roi"]), write(tmp_path / "b", [2], [VBM_ROI_272])
    with pytest.raises(BrainprepError, match=r"'l3thVen_GM_Vol' -> '3thVen_GM_Vol' \(of 284 -> 272\)"):
        merge(parts, tmp_path / "both")


def test_a_damaged_array_is_not_exported(path, tmp_path, brainprep):
    damaged(path)
    assert "has changed" in brainprep("export", path, tmp_path / "export")[1]
    assert [p.name for p in tmp_path.iterdir()] == ["out"]
