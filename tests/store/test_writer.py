import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from featurestore import Feature, Store, Writer, digest
from featurestore.errors import UsageError
from featurestore.manifest import DamagedStoreError, RecipeError
from featurestore.verify import verify
from tests.store.cohorts import PAIR, RECIPE, SMALL, contents, name, put, scans_of, values_of, write

OTHER_RECIPE = RECIPE | {"warp": {"steps": 40}}


def stamps(folder):
    return {p: (p.stat().st_ino, p.stat().st_mtime_ns) for p in folder.rglob("[!.]*") if p.is_file()}


def test_the_same_input_gives_the_same_bytes_in_any_order(tmp_path):
    write(tmp_path / "steps", [3])
    write(tmp_path / "steps", [2, 3, 1])
    assert contents(write(tmp_path / "once", [1, 2, 3])) == contents(tmp_path / "steps")


def test_an_update_that_changes_nothing_touches_nothing(path):
    before = stamps(path)
    with Writer(path) as writer:
        writer.define(SMALL, RECIPE)
        writer.set_scans(writer.scans, qc=writer.qc)
        assert writer.stored("small")["sub-02"] == f"{2:064}"
        assert writer.recipe("small") == RECIPE
        assert (writer.recipe("vbm"), writer.stored("vbm")) == (None, {})
    assert stamps(path) == before


def test_adding_and_redoing_write_only_those_arrays(path):
    before = stamps(path / "arrays")
    with Writer(path) as writer:
        put(writer, [2, 7], offset=50)
        writer.set_scans(scans_of(range(1, 8)))
    after = stamps(path / "arrays")
    assert sorted(p.name[:6] for p, _ in after.items() - before.items()) == ["sub-02", "sub-07"]
    assert len(after) == 7
    assert Store(path).array("small")[:, 0, 0, 0, 0].tolist() == [1, 52, 3, 4, 5, 6, 57]


def test_correcting_the_scans_table_rewrites_no_values_but_rescales(path):
    before, old = stamps(path), digest(path)
    with Writer(path) as writer:
        writer.set_scans(scans_of(range(1, 7), age=70.0))
    assert {p.name for p, _ in stamps(path).items() - before.items()} == {"scans.parquet", "manifest.json"}
    assert digest(path) != old
    with Writer(path) as writer:
        writer.set_scans(scans_of(range(1, 7), tiv=750.0))
    assert Store(path).table("pair")["volume"].tolist() == [2, 4, 6, 8, 10, 12]


def test_a_scan_gone_from_the_input_stays_until_it_is_removed(path, brainprep):
    write(path, range(2, 7))
    store = Store(path)
    assert store.scans["in_input"].tolist() == [False, *[True] * 5]
    assert (store.qc.loc["sub-01", "ncr"], store.table("pair", tiv="raw").iloc[0, 0]) == (2.1, 1)
    del store
    assert brainprep("remove", path)[0] == brainprep("remove", path, "sub-2")[0] == 2
    assert brainprep("remove", path.parent, "--gone") == (0, "sub-01\nDeleted 1 scan(s).\n")
    assert not any(b"sub-01" in data or "sub-01" in file for file, data in contents(path).items())


def test_a_returning_scan_is_in_the_input_again(path):
    before = contents(path)
    write(path, [2])
    assert contents(write(path, range(1, 7))) == before


def test_decisions_are_replaced_scan_by_scan(path):
    decisions = pd.DataFrame({"scan_id": ["sub-01", "sub-01", "sub-02", "sub-03"], "rule": list("zabc")})
    with Writer(path) as writer:
        writer.set_scans(scans_of([1, 2, 3]), decisions=decisions)
    with Writer(path) as writer:
        writer.set_scans(scans_of([2, 3]), decisions=decisions[3:].assign(rule="d"))
    assert Store(path).decisions["rule"].tolist() == ["z", "a", "d"]


def test_another_recipe_is_refused_with_the_difference_named(path):
    with pytest.raises(RecipeError, match=r"warp\.steps: 20 -> 40"):
        write(path, [7], recipe=OTHER_RECIPE)
    assert len(Store(path)) == 6


def test_replacing_a_feature_neither_mixes_nor_silently_loses(path):
    def replace(then):
        with Writer(path) as writer:
            writer.define(SMALL, OTHER_RECIPE, replace=True)
            put(writer, [2, 3], [SMALL], OTHER_RECIPE, offset=50)
            writer.set_scans(scans_of(range(2, 7)))
            then(writer)

    before = contents(path)
    with pytest.raises(RecipeError, match=r"gone from the input.*sub-01"):
        replace(lambda writer: None)
    assert contents(path) == before
    replace(lambda writer: writer.drop("small", "sub-01"))
    assert Store(path).has("small").tolist() == [False, True, True, False, False, False]
    assert len(contents(path / "arrays")) == 2


def test_removing_a_feature_leaves_no_file_of_it(path):
    with Writer(path) as writer:
        writer.remove_feature("small")
        writer.remove_feature("pair")
    assert not [file for file in contents(path) if "small" in file or "pair" in file]


MIRRORED = nib.Nifti1Image(np.ones((4, 5, 6), np.uint8), np.diag([2.0, 2, 2, 1]))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda w: w.put("small", "sub-01", np.zeros((6, 5, 4)), input_sha256=""), "shape"),
        (lambda w: w.put("vbm", "sub-01", 0, input_sha256=""), "define"),
        (lambda w: put(w, [9]), "sub-09.*no row"),
        (lambda w: w.define("vbm_rio", {}), "vbm_roi"),
        (lambda w: w.define(Feature.table("../scans", ["a"]), {}), "cannot name"),
        (lambda w: w.set_scans(scans_of([1, 1])), "more than once"),
        (lambda w: w.set_scans(pd.DataFrame({"age": [1]})), "scan_id"),
        (lambda w: w.set_scans(scans_of([1], age="old")), "'age'"),
        (lambda w: w.attach("small", "mask", MIRRORED), "affine"),
        (lambda w: w.attach("pair", "atlas", np.array([[207]])), "from 1"),
    ],
)
def test_mistakes_are_refused_and_change_nothing(path, mistake, message):
    before = contents(path)
    with pytest.raises(UsageError, match=message), Writer(path) as writer:
        put(writer, [2], offset=50)
        mistake(writer)
    assert contents(path) == before


def test_a_store_without_its_manifest_is_not_taken_for_a_new_one(path):
    (path / "manifest.json").unlink()
    before = contents(path)
    with pytest.raises(UsageError, match="not empty"):
        write(path, [1])
    assert contents(path) == before


def test_damage_does_not_get_a_fresh_checksum(path):
    table = path / "tables" / "pair.parquet"
    table.write_bytes(table.read_bytes().replace(np.float64(3).tobytes(), np.float64(4).tobytes()))
    with pytest.raises(DamagedStoreError):
        write(path, [7])


def test_any_text_can_be_a_scan_id(tmp_path):
    ids = ["../up", ".hidden", "Zoë 7", "a/b", "x" * 400]
    with Writer(tmp_path / "store") as writer:
        writer.define(SMALL, RECIPE)
        for n, scan_id in enumerate(ids):
            writer.put("small", scan_id, values_of(SMALL, n), input_sha256="")
        writer.set_scans(pd.DataFrame(index=ids))
    assert Store(tmp_path).array("small")[ids, 0, 0, 0, 0].tolist() == [0, 1, 2, 3, 4]
    assert len(list(tmp_path.glob("store/arrays/small/[!.]*.npy"))) == 5


STEP = st.tuples(st.sampled_from(["put", "drop", "remove"]), st.integers(1, 4), st.integers(0, 2))


@given(st.lists(st.lists(STEP, max_size=4), min_size=1, max_size=3))
def test_rows_stay_in_step_through_any_history(updates):
    expected = {}
    with tempfile.TemporaryDirectory() as folder:
        for steps in updates:
            with Writer(folder) as writer:
                put(writer, [])
                for action, n, offset in steps:
                    if action == "put":
                        put(writer, [n], offset=10 * offset)
                        writer.set_scans(scans_of([n]), complete=False)
                        expected[name(n)] = n + 10 * offset
                    elif action == "drop" and name(n) in expected:
                        writer.drop(SMALL.name, name(n))
                        writer.drop(PAIR.name, name(n))
                        expected[name(n)] = np.nan
                    elif name(n) in expected:
                        writer.remove([name(n)])
                        del expected[name(n)]
        store, truth = Store(folder), [expected[key] for key in sorted(expected)]
        assert store.scans.index.tolist() == sorted(expected)
        np.testing.assert_array_equal(store.array("small")[:, 0, 0, 0, 0], truth)
        np.testing.assert_array_equal(store.table("pair", tiv="raw")["volume"], truth)
        assert len(list(Path(folder).rglob("*.npy"))) == np.isfinite(truth).sum()
        assert not verify(folder).problems
