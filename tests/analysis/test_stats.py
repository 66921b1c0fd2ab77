import json
from types import SimpleNamespace

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from nibabel.gifti import GiftiDataArray, GiftiImage
from nilearn.image import smooth_img
from scipy.spatial import ConvexHull
from statsmodels.stats.multitest import fdrcorrection

from brainprep.analysis import fit_stats
from brainprep.analysis.settings import Stats
from brainprep.analysis.stats import figures, maps
from featurestore import Feature, Store
from featurestore.errors import UsageError
from featurestore.grids import Grid
from featurestore.merge import merge
from featurestore.resources import nifti
from tests.analysis.cohorts import people, write_store

pytestmark = pytest.mark.usefixtures("unrendered_figures")

QUICK = {"features": "regions", "permutations": 199}


@pytest.fixture
def no_page(monkeypatch):
    monkeypatch.setattr("brainprep.analysis.stats.page.write_page", lambda *_: None)


@pytest.mark.parametrize(
    ("formula", "test", "terms"),
    [
        ("age + sex + tiv", "age", ["age"]),
        ("diagnosis + age + site + tiv", "diagnosis", ["diagnosis[T.CN]"]),
        ("age * sex + tiv", "sex:age", ["age:sex[T.male]"]),
        ("site + tiv", "site", ["site[T.south]", "site[T.west]"]),
        ("bs(age, df=4) + tiv", "age", [f"bs(age, df=4)[{n}]" for n in range(4)]),
    ],
)
def test_t_f_and_p_are_statsmodels(tmp_path, scans, table, no_page, formula, test, terms):
    found = fit_stats(write_store(tmp_path, scans, table), formula=formula, test=test, **QUICK)
    results = pd.read_csv(found.folder / "results.csv", index_col=0)
    assert list(results.reset_index())[:6] == ["feature", "effect", "t", "p", "p_fdr", "p_fwe"]
    for name in table:
        fit = smf.ols(f"{name} ~ {formula}", scans.join(table)).fit()
        joint, row = (
            fit.f_test(np.eye(len(fit.params))[fit.params.index.get_indexer(terms)]),
            results.loc[name],
        )
        assert (row["p"], row["n"]) == pytest.approx((joint.pvalue, fit.nobs), rel=1e-6, abs=0)
        if len(terms) > 1:
            assert row["F"] == pytest.approx(joint.fvalue)
        else:
            expected = [fit.params[terms[0]], fit.tvalues[terms[0]], *fit.conf_int().loc[terms[0]]]
            assert row[["effect", "t", "effect_low", "effect_high"]].tolist() == pytest.approx(expected)
    np.testing.assert_allclose(results["p_fdr"], fdrcorrection(results["p"])[1])


def test_the_command_finds_the_effect_and_writes_its_page(tmp_path, scans, table, brainprep):
    scans["diagnosis"] = scans["diagnosis"].replace("AD", "<b>=AD")
    scans.loc[scans.index[:3], "age"] = np.nan
    words = ["--features", "regions", "--formula", "diagnosis + age", "--test", "diagnosis", "--name", "ad"]
    status, printed = brainprep("stats", write_store(tmp_path, scans, table), *words)
    assert status == 0 and "In 87 people, 1 of 3 measures" in printed and "within each of 3 sites" in printed
    results = pd.read_csv(tmp_path / "stats/ad/results.csv")
    assert results["effect"][0] == pytest.approx(0.5, abs=0.1) and results["p_fwe"][0] == 1 / 5001
    page = (tmp_path / "stats/ad/report.html").read_text()
    assert "CN minus &lt;b&gt;=AD" in page and "Simulated data" in page and str(tmp_path) not in page


def test_tiv_is_divided_out_or_a_covariate_and_never_both(tmp_path, scans, table, no_page):
    output, options = write_store(tmp_path, scans, table), {"test": "age", **QUICK}
    scaled = fit_stats(output, formula="age", **options).results["effect"]
    expected = [
        np.polyfit(scans["age"], y, 1)[0] for y in (table.iloc[:, 0] * 1500 / scans["tiv"], table.iloc[:, 1])
    ]
    assert scaled[:2].tolist() == pytest.approx(expected)
    with pytest.raises(UsageError, match="both divided out and a covariate"):
        fit_stats(output, formula="age + np.log(tiv)", tiv="proportion", **options)


def test_qc_is_followed_a_person_counts_once_and_the_others_are_counted_by_group(
    tmp_path, scans, table, no_page
):
    scans = scans.assign(person=scans.index, qc_pass=True, diagnosis=np.resize(["AD", "CN"], 90))
    scans.loc["sub-0000", "qc_pass"] = False
    scans.loc[["sub-0001", "sub-0003"], "sex"] = None
    scans.loc[["sub-0010", "sub-0012"], ["person", "age"]] = [["twice", 71.0], ["twice", 70.0]]
    found = fit_stats(
        write_store(tmp_path, scans, table), formula="diagnosis + sex", test="diagnosis", **QUICK
    )
    assert found.counts.T.apply(list, axis=1).to_dict() == {
        "used": [43, 43],
        "failed QC, or lacks the feature": [1, 0],
        "no sex": [0, 2],
        "another scan of the person is used": [1, 0],
    }
    assert "sub-0012" in found.design.matrix.index and "sub-0010" not in found.design.matrix.index


def test_a_store_merged_with_itself_is_no_more_evidence(tmp_path, scans, table, no_page):
    once = write_store(tmp_path / "once", scans, table.fillna(0))
    merge([once, once], tmp_path / "twice/store", prefixes=["A", "B"])
    first, second = (
        fit_stats(path, formula="age", test="age", **QUICK) for path in (once, tmp_path / "twice")
    )
    pd.testing.assert_frame_equal(first.results, second.results)


@pytest.mark.parametrize(
    ("formula", "test", "message"),
    [
        ("age + months", "age", "rank-deficient: age, months"),
        ("clinic + site", "clinic", "rank-deficient: clinic"),
        ("clinic + age", "clinic", "confounded with site"),
        ("agee", "agee", "Did you mean 'age'"),
        ("age", "sex", "no term 'sex'"),
        ("y ~ age", "age", "left side"),
        ("age +", "age", "cannot be read"),
        ("0 + sex", "sex", "intercept"),
        ("age + simulated", "age", "same 'simulated'"),
    ],
)
def test_an_unsound_design_is_refused_with_its_cause(tmp_path, scans, table, formula, test, message):
    scans = scans.assign(months=12 * scans["age"], clinic=np.where(scans["site"] == "north", "yes", "no"))
    with pytest.raises(UsageError, match=message):
        fit_stats(write_store(tmp_path, scans, table), formula=formula, test=test, **QUICK)
    assert not (tmp_path / "stats").exists()


def test_analyses_keep_apart_and_replace_only_their_own_files(tmp_path, scans, table, no_page, brainprep):
    output = write_store(tmp_path, scans, table)
    first, second = (fit_stats(output, formula=f, test="age", **QUICK).folder for f in ("age", "age + sex"))
    (first / "notes.txt").write_text("mine")
    before = (first / "results.csv").read_bytes()
    assert first != second and fit_stats(output, formula="age", test="age", **QUICK).folder == first
    assert (first / "results.csv").read_bytes() == before and (first / "notes.txt").exists()
    (output / "stats/theirs").mkdir()
    (output / "stats/theirs/results.csv").write_text("mine")
    with pytest.raises(UsageError, match="did not make"):
        fit_stats(output, formula="age", test="age", name="theirs", **QUICK)
    assert second.name in brainprep("remove", output, "sub-0005")[1]
    assert not second.exists() and [path.name for path in first.iterdir()] == ["notes.txt"]


@pytest.mark.usefixtures("rendered_figures")
def test_an_effect_in_a_volume_is_found_where_it_lies(tmp_path):
    """The grid runs from right to left, and the effect is on the left."""
    grid, scans = Grid((20, 16, 14), np.diag([-3.0, 3, 3, 1]) + np.eye(4, k=3) * 30), people(40)
    template = np.pad(np.full((16, 12, 10), 0.5, np.float32), 2)
    volumes = template + np.random.default_rng(0).normal(0, 0.05, (40, *grid.shape)).astype(np.float32)
    volumes[:, 13:16, 6:9, 5:8] -= 0.002 * scans["age"].to_numpy()[:, None, None, None]
    feature = Feature.volume("grey", grid, "GM", "ml/ml")
    write_store(
        tmp_path, scans, feature=feature, values=volumes, resources={"template": nifti(template, grid)}
    )
    found = fit_stats(tmp_path, features="grey", formula="age + tiv", test="age", permutations=99)
    cluster = pd.read_csv(found.folder / "clusters.csv").iloc[0]
    assert abs(cluster["x"] + 12) <= 3 and cluster["peak_statistic"] < 0
    assert cluster[["p_fwe", "p_fwe_cluster", "p_fwe_tfce"]].tolist() == [0.01] * 3
    t, p = (nib.load(found.folder / f"{name}.nii.gz").get_fdata() for name in ("t", "p_fwe_tfce"))
    assert (p[13:16, 6:9, 5:8] < 0.05).all() and (p[:8] > 0.05).all() and not t[template == 0].any()
    smoothed = [smooth_img(nifti(volume, grid), 8).get_fdata()[14, 7, 6] for volume in volumes]
    assert t[14, 7, 6] == pytest.approx(
        smf.ols("y ~ age + tiv", scans.assign(y=smoothed)).fit().tvalues["age"], 1e-4
    )
    assert "t.nii.gz" in json.loads((found.folder / "analysis.json").read_text())["files"]


def sphere(count=4000):
    """Even points with the area of a hemisphere."""
    height, turn = np.linspace(-1, 1, count + 2)[1:-1], np.arange(count) * np.pi * (3 - np.sqrt(5))
    points = np.column_stack(
        [np.sqrt(1 - height**2) * np.cos(turn), np.sqrt(1 - height**2) * np.sin(turn), height]
    )
    points = (points * np.sqrt(maps.HEMISPHERE_MM2 / 4 / np.pi)).astype(np.float32)
    faces = ConvexHull(points).simplices.astype(np.int32)
    return points, GiftiImage(darrays=[GiftiDataArray(points, "pointset"), GiftiDataArray(faces, "triangle")])


@pytest.mark.usefixtures("rendered_figures")
def test_a_surface_is_smoothed_as_asked_and_its_effect_stays_on_its_side(tmp_path):
    (points, mesh), scans = sphere(), people(30)
    channels = ("lh.label", "lh.thickness", "rh.label", "rh.thickness")
    feature = Feature("cortex", "surface", (4, len(points)), channels, ("label", "mm") * 2)
    distance = np.linalg.norm(points - points[2000], axis=1)
    values = np.random.default_rng(0).normal(2.5, 0.2, (30, *feature.shape))
    values[:, 3, distance < 20] -= 0.01 * scans[["age"]].to_numpy()
    write_store(tmp_path, scans, feature=feature, values=values, resources={"mesh_left": mesh})
    options = {"features": "cortex", "formula": "age", "test": "age", "permutations": 99, "fwhm": 20}
    folder = fit_stats(tmp_path, **options).folder
    left, right = (nib.load(folder / f"p_fwe_hemi-{side}.func.gii").agg_data() for side in "LR")
    assert left.min() > 0.05 and right[2000] == pytest.approx(0.01) and right[distance > 50].min() > 0.05

    impulse = np.zeros(feature.shape, np.float32)
    impulse[1, 2000] = 1
    kernel = maps.SurfaceSpace(Store(tmp_path), Stats(**options)).smoothed([impulse])[0, : len(points)]
    assert maps.SIGMAS_IN_FWHM * np.sqrt(np.average(distance**2, weights=kernel) / 2) == pytest.approx(
        20, rel=0.1
    )


def test_a_place_on_the_right_forehead_is_drawn_there_and_nowhere_else():
    points, mesh = sphere()
    halves = np.full((2, len(points)), np.nan)
    halves[1, np.linalg.norm(points - [-57, 47, 33], axis=1) < 15] = 1  # the mesh is the left one
    space = SimpleNamespace(mesh=mesh, unmasked=lambda *_: halves)
    painted = {}
    for axes in figures.hemispheres(space, halves, "t").axes[:4]:
        red, _, blue, _ = np.moveaxis(axes.images[0].get_array(), -1, 0)
        if (red > blue).any():
            painted[axes.get_title()] = np.argwhere(red > blue).mean(0) / red.shape
    assert list(painted) == ["Right, lateral"]
    assert painted["Right, lateral"] == pytest.approx([0.5 - 33 / 162, 0.5 + 47 / 162], abs=0.03)


def test_the_brain_age_gap_is_an_outcome(tmp_path, scans, table, brainprep, no_page):
    output = write_store(tmp_path, scans, table.iloc[:, :2])
    assert (
        brainprep(
            "train", output, "--target", "age", "--features", "regions", "--model", "ridge", "--name", "age"
        )[0]
        == 0
    )
    options = {"features": "gap:age", "formula": "diagnosis + age", "permutations": 0}
    assert fit_stats(output, test="diagnosis", **options).results["t"].item() < -5
    assert abs(fit_stats(output, test="age", **options).results["t"].item()) < 2


def test_a_map_says_how_many_scans_have_a_lesion(tmp_path, scans):
    scans = scans.assign(lesion_ml=[12.0, 0.5, *[np.nan] * (len(scans) - 2)])
    feature = Feature.volume("maps", Grid((3, 3, 3), np.eye(4)), "GM", "ml/ml")
    values = np.random.default_rng(0).uniform(0.4, 0.6, (len(scans), 1, 3, 3, 3))
    write_store(tmp_path, scans, feature=feature, values=values, resources={"mask": np.ones((3, 3, 3), bool)})
    notes = fit_stats(tmp_path, features="maps", formula="age", test="age", permutations=0, fwhm=0).notes
    assert any(note.startswith("2 of these scans have a lesion mask") for note in notes)
