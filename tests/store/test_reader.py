import pickle
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from featurestore import FEATURES, Store, Writer
from featurestore.errors import BrainprepError, UsageError
from tests.store.cohorts import GRID, SMALL, put, scans_of, values_of, write


def test_default_selection_follows_qc_overall_or_by_stream(path):
    with Writer(path) as writer:
        writer.drop("small", "sub-04")
        writer.set_scans(
            scans_of(
                range(1, 7),
                qc_pass=[True, False, False, True, True, True],
                qc_pass_vbm=[True, True, False, None, True, True],
            )
        )
    assert Store(path).scans["age"].tolist() == [21, 24, 25, 26]
    assert Store(path, features=["small"]).scans["age"].tolist() == [21, 22, 25, 26]
    everything = Store(path, include="all")
    assert len(everything) == 6
    assert np.isnan(everything.array("small")[3]).all()
    with pytest.raises(UsageError, match='include="all"'):
        Store(path).image("small", "sub-03")
    with pytest.raises(UsageError, match="sub-04 has no"):
        everything.image("small", "sub-04")


def test_selection_by_query_ids_and_split(tmp_path):
    store = Store(write(tmp_path, range(1, 7), split=["train"] * 4 + ["test", None]))
    limit = 22  # noqa: F841
    assert store.select("age > @limit and sex == 'male'").scans["age"].tolist() == [23, 25]
    assert store.select("age > 22", split="train").scans["age"].tolist() == [23, 24]
    assert store.select("age > 99").table("pair").shape == (0, 2)
    shuffled = store.select(ids=["sub-05", "sub-01", "sub-03"])
    assert shuffled.qc["ncr"].tolist() == [2.5, 2.1, 2.3]
    assert shuffled.table("pair", tiv="raw")["volume"].tolist() == [5, 1, 3]
    assert shuffled.matrix("small")[:, 0].tolist() == [5, 1, 3]
    assert shuffled.provenance("pair")["provenance"].tolist() == [{"n": 5}, {"n": 1}, {"n": 3}]


def test_changing_what_was_returned_does_not_change_the_store(path):
    store = Store(path)
    scans = store.scans
    scans["age"] = 0.0
    store.array("small")[0][:] = 0
    assert store.scans["age"].iloc[0] - 20 == store.array("small")[0].flat[0] == 1


KEYS = [
    *(2, -1, slice(1, None, 2), [4, 0, 4], [], np.arange(6) % 2 == 0, ..., (..., 1), (0, 0), (2, 0, 1, 2, 3)),
    *((slice(None), 0, slice(1, 3)), ([1, 2], 0), (slice(None), 0, np.ones((4, 5, 6), bool))),
    *(([0, 1], 0, [1, 2]), (None, 1), (slice(None), None), (..., 0, 0, 0, 0, 0), np.array([[0, 1], [2, 3]])),
    *((slice(None), 0, slice(None), [1, 2]), (1, slice(None), [0, 1]), np.int64(3), (), (slice(0), 0)),
]


@pytest.mark.parametrize("key", KEYS, ids=range(len(KEYS)))
def test_an_array_is_indexed_as_numpy_does(path, key):
    whole = np.stack([values_of(SMALL, n) for n in range(1, 7)])
    np.testing.assert_array_equal(Store(path).array("small")[key], whole[key], strict=True)


def test_an_array_takes_ids_and_aligns_masks(path):
    store = Store(path)
    array = store.array("small")
    assert array.shape == np.asarray(array).shape == (6, 1, 4, 5, 6)
    assert array["sub-03"].flat[0] == array.memmap(2).flat[0] == 3
    assert array[store.scans["age"][::-1] < 23][:, 0, 0, 0, 0].tolist() == [1, 2]
    assert [scan.flat[0] for scan in array.stream([5, 0, 3, 1, 0])] == [6, 1, 4, 2, 1]
    with pytest.raises(IndexError):
        array[6]


def test_only_volumes_are_scaled_to_a_1500_ml_head(tmp_path):
    store = Store(write(tmp_path, [1, 2], ["desikan_roi", "vbm_roi"], tiv=[750.0, 3000.0]))
    ratio = store.table("desikan_roi") / store.table("desikan_roi", tiv="raw")
    volumes = ratio.filter(like="gray_matter_volume")
    np.testing.assert_allclose(volumes.T, [[2, 0.5]] * 68)
    assert (ratio.drop(columns=volumes.columns) == 1).all(axis=None)
    assert ratio.columns[2 * 68] == "lh-bankssts_average_thickness_mm"
    np.testing.assert_allclose(store.table("vbm_roi").iloc[:, 0], [2, 1])
    np.testing.assert_array_equal(store.array("desikan_roi")[1], values_of(FEATURES["desikan_roi"], 2))


def test_a_missing_tiv_gives_missing_volumes_and_says_so(tmp_path):
    store = Store(write(tmp_path, [1, 2, 3], tiv=[1500, np.nan, 0]))
    with pytest.warns(UserWarning, match="2 scan.*no TIV"):
        table = store.table("pair")
    assert table.isna().to_numpy().tolist() == [[False, False], [True, False], [True, False]]


def test_regression_learns_from_the_chosen_rows_alone(path):
    with Writer(path) as writer:
        put(writer, [5, 6], offset=10)  # 10 above the line that the other four lie on
    store = Store(path)
    train, test = store.select("age < 25"), store.select("age >= 25")
    table = test.table("pair", tiv="regression", fit_on=train)
    np.testing.assert_allclose(table, [[12.5, 15.5], [12.5, 16.5]])
    matrix = store.matrix("small", tiv="regression", fit_on=train.scans.index)
    np.testing.assert_allclose(matrix[:, 0], [2.5] * 4 + [12.5] * 2, rtol=1e-6)
    np.testing.assert_allclose(store.matrix("small", tiv="proportion")[0, 0], 1500 / 1250)


def test_thickness_on_vertices_is_never_adjusted_and_labels_are_left_out(tmp_path):
    store = Store(write(tmp_path, [1], ["xhemi"]))
    np.testing.assert_array_equal(
        store.matrix("xhemi")[0], store.array("xhemi")[0][[1, 2, 3, 5, 6, 7]].ravel()
    )
    with pytest.raises(UsageError, match="never adjusted"):
        store.matrix("xhemi", tiv="proportion")


@pytest.mark.parametrize(
    ("mistake", "hint"),
    [
        (lambda s: s.table("piar"), "'pair'"),
        (lambda s: Store(s.path, features="smal"), "'small'"),
        (lambda s: Store(s.path, include="al"), "'all'"),
        (lambda s: s.table("pair", columns=["thicknes"]), "'thickness'"),
        (lambda s: s.table("pair", tiv="Raw"), "'raw'"),
        (lambda s: s.table("pair", tiv="regression"), "fit_on"),
        (lambda s: s.table("pair", tiv="regression", fit_on=["sub-01"]), "three or more"),
        (lambda s: s.table("small"), "`array`"),
        (lambda s: s.image("small", "sub01"), "'sub-01'"),
        (lambda s: s.select("agee > 3"), "'age'"),
        (lambda s: s.select("age"), "not a condition"),
        (lambda s: s.select("age >"), "cannot be answered"),
        (lambda s: s.select(ids=["sub-01", "sub-01"]), "more than once"),
        (lambda s: s.select(split="train"), "no column 'split'"),
        (lambda s: s.dataset("small", "Sex"), "'sex'"),
    ],
)
def test_a_mistake_names_the_fix(path, mistake, hint):
    with pytest.raises(UsageError, match=hint):
        mistake(Store(path))


def test_a_copy_of_the_folder_is_complete(path, tmp_path):
    mask = values_of(SMALL, 0)[0] > 0.25
    with Writer(path) as writer:
        writer.attach("small", "mask", mask)
    shutil.copytree(path, tmp_path / "copy", ignore=shutil.ignore_patterns(".*"))
    shutil.rmtree(path)
    store = Store(tmp_path / "copy")
    np.testing.assert_array_equal(store.matrix("small")[1], values_of(SMALL, 2)[0][mask])
    np.testing.assert_array_equal(store.image("small", "sub-02").affine, GRID.affine)


def test_a_pickled_selection_is_the_same_or_refuses(path):
    store = Store(path).select("age > 24")
    pickled = pickle.dumps(store)
    pd.testing.assert_frame_equal(pickle.loads(pickled).table("pair"), store.table("pair"))
    write(path, [7])
    with pytest.raises(BrainprepError, match="updated"):
        pickle.loads(pickled)


def test_the_notebook_view_sums_up_and_keeps_text_as_text(tmp_path):
    store = Store(write(tmp_path, [1, 2, 3], site="<b>x", sex="<i>")).select("age > 21")
    assert "2 of 3 scans" in repr(store)
    page = store._repr_html_()
    assert "1x4x5x6" in page
    assert "&lt;b&gt;x" in page
    assert "<i>" not in page


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import featurestore.errors, featurestore.files, featurestore.grids", "pandas pyarrow"),
        ("import featurestore.neuromorphometrics; featurestore.digest", "pandas pyarrow"),
        ("from featurestore import *; Store(sys.argv[1]).dataset('small', 'age')[0]", "torch ants nibabel"),
    ],
)
def test_imports_stay_light(path, code, unwanted):
    check = f"import sys; {code}; assert not set(sys.modules) & set({unwanted.split()})"
    subprocess.run([sys.executable, "-c", check, path], check=True)
