import json
import shutil
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest

from featurestore import FEATURES, Store, Writer, files
from featurestore.manifest import DamagedStoreError, with_digest
from featurestore.schema import VBM_ROI_272
from featurestore.verify import verify
from tests.store.cohorts import GRID, RECIPE, SMALL, contents, values_of, write


def test_other_tools_read_the_folder_without_us(path):
    with Writer(path) as writer:
        writer.put("pair", "sub-01", [np.nan, 1], input_sha256="")
    table = path / "tables" / "pair.parquet"
    assert duckdb.sql(f"SELECT avg(volume) FROM '{table}'").fetchall() == [(4,)]
    assert pl.read_parquet(table)["volume"].mean() == pd.read_parquet(table)["volume"].mean() == 4
    assert pd.read_parquet(path / "tables" / "pair.tiv1500.parquet")["volume"][1] == pytest.approx(
        3000 / 1300
    )
    assert pq.read_schema(table).field("thickness").metadata == {b"unit": b"mm"}
    assert pq.read_schema(path / "tables" / "scans.parquet").field("tiv").metadata == {b"unit": b"ml"}
    entry = pl.read_parquet(path / "index" / "small.parquet").row(2, named=True)
    assert (entry["scan_id"], entry["input_sha256"]) == ("sub-03", f"{3:064}")
    np.testing.assert_array_equal(np.load(path / entry["file"], mmap_mode="r"), values_of(SMALL, 3))
    small = json.loads((path / "manifest.json").read_text())["features"]["small"]
    assert (small["affine"], small["recipe"]) == (GRID.affine.tolist(), RECIPE)


def test_a_store_of_version_1_still_opens_and_grows(tmp_path):
    """The folder is a released store: it is never written again."""
    path = shutil.copytree(Path(__file__).with_name("version_1"), tmp_path / "store")
    store = Store(write(path, [3]))
    assert store.table("pair")["volume"].tolist() == pytest.approx([1500 / 1250, 3000 / 1300, 4500 / 1350])
    assert store.matrix("small")[:, -1].tolist() == [1.5, 2.5, 3.5]
    assert store.mask("small").sum() == 60
    assert not verify(path).problems


def test_a_newer_version_is_refused_and_left_alone(path, brainprep):
    (path / "manifest.json").write_text('{"format": "brainprep-featurestore", "version": 2}')
    before = contents(path)
    for command in (["verify", path], ["remove", path, "sub-01"], ["export", path, path.parent / "x"]):
        status, said = brainprep(*command)
        assert status == 2
        assert "version 2" in said
    assert contents(path) == before


def test_names_and_shapes_are_openbhbs(real_data):
    for name, theirs in json.loads((real_data / "grids" / "openbhb_resources.json").read_text()).items():
        ours = FEATURES[name]
        assert ([-1, *ours.shape], list(ours.channels)) == (theirs["shape"], theirs["channels"])
        assert list(ours.columns if name == "vbm_roi" else ours.regions) == (theirs["features"] or [])
    assert VBM_ROI_272.shape == (1, 272)


def test_verify_names_any_changed_or_missing_file(path):
    with Writer(path) as writer:
        writer.attach("small", "mask", np.ones(GRID.shape))
    for name, content in contents(path).items():
        for place in (0, len(content) // 2, len(content) - 1):
            (path / name).write_bytes(content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :])
            assert name in verify(path).problems[0]
        (path / name).unlink()
        assert verify(path).problems == [f"{path / name} is missing."]
        (path / name).write_bytes(content)
    assert not verify(path).problems


def test_verify_checks_the_schema_too(path, brainprep):
    assert brainprep("verify", path.parent) == (0, "The store is intact: 14 files checked.\n")
    table = path / "tables" / "pair.parquet"
    pd.read_parquet(table)[1:].to_parquet(table)
    manifest = json.loads((path / "manifest.json").read_text())
    manifest["files"]["tables/pair.parquet"] = files.sha256(table)
    (path / "manifest.json").write_text(with_digest(manifest))
    status, said = brainprep("verify", path)
    assert status == 1
    assert "list different scans" in said


def test_reading_damaged_files_is_an_error_not_a_number(path):
    table, array = path / "tables" / "pair.parquet", Store(path).array("small")
    table.write_bytes(table.read_bytes().replace(np.float64(3).tobytes(), np.float64(4).tobytes()))
    array.path(0).write_bytes(array.path(0).read_bytes()[:-4])
    array.path(1).unlink()
    for read in (lambda: Store(path).table("pair", tiv="raw"), lambda: array[0], lambda: array[1]):
        with pytest.raises(DamagedStoreError):
            read()
