import numpy as np
import pytest
from sklearn.linear_model import ElasticNet, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.svm import SVR

from brainprep.learn.classical import matrix, models
from brainprep.learn.classical.models import fit_classical
from featurestore.errors import UsageError

ROWS, FOLDS = np.arange(60), np.arange(60) % 4


def problem(width, classes=0):
    rng = np.random.default_rng(0)
    hidden = rng.normal(size=(80, 1))
    x = (hidden * rng.normal(size=width) + rng.normal(size=(80, width))).astype(np.float32)
    y = hidden[:60, 0] + rng.normal(0, 0.4, 60)
    return x, y.argsort().argsort() * classes // 60 if classes else (y - y.mean()) / y.std()


@pytest.fixture
def fit(tmp_path, monkeypatch):
    monkeypatch.setattr(matrix, "BLOCK_VALUES", 60 * 70)
    return lambda model, x, y, classes=0, grid=None: fit_classical(
        model, x.__getitem__, ROWS, y, classes=classes, folds=FOLDS, folder=tmp_path / "matrix", grid=grid
    )


@pytest.mark.parametrize("width", [10, 300])
@pytest.mark.parametrize(
    ("model", "peer", "grid", "classes", "tolerance"),
    [
        ("ridge", Ridge(), {"alpha": [1e4, 100, 1]}, 0, 1e-3),
        ("svm", SVR(), {"C": [0.1, 3], "gamma": [1e-3, 1e-2]}, 0, 3e-3),
        ("elastic-net", ElasticNet(), {"alpha": [1, 0.1], "l1_ratio": [0.5]}, 0, 0.05),
        ("logistic", LogisticRegression(), {"C": [1e-4, 0.02, 10]}, 2, 5e-3),
        ("logistic", LogisticRegression(), {"C": [1e-4, 0.02, 10]}, 3, 5e-3),
    ],
)
def test_the_search_is_grid_search_cvs(fit, width, model, peer, grid, classes, tolerance):
    x, y = problem(width, classes)
    scoring = "neg_log_loss" if classes else "neg_mean_absolute_error"
    theirs = GridSearchCV(peer, grid, scoring=scoring, cv=PredefinedSplit(FOLDS)).fit(x[:60], y)
    ours, setting = fit(model, x, y, classes, grid)
    assert setting == theirs.best_params_
    expected = theirs.predict_proba(x[60:]) if classes else theirs.predict(x[60:])[:, None]
    np.testing.assert_allclose(ours.predict(x[60:])[:, : classes or 1], expected, atol=tolerance)


@pytest.mark.parametrize("model", ["ridge", "svm"])
def test_the_gradient_is_the_slope_of_the_prediction(fit, model):
    x, y = problem(100)
    estimator, _ = fit(model, x, 10 * y + 50)
    steps = 0.05 * np.eye(100, dtype=np.float32)
    slope = (estimator.predict(x[70] + steps) - estimator.predict(x[70] - steps))[:, 0] / 0.1
    np.testing.assert_allclose(estimator.gradient(x[70:71])[0], slope, atol=0.02 * np.abs(slope).max())


@pytest.mark.parametrize("model", ["logistic", "svm", "elastic-net"])
def test_a_class_that_training_lacks_is_never_predicted(fit, model):
    x, y = problem(10, 2)
    probabilities = fit(model, x, 2 * y, 3)[0].predict(x[:60])
    assert probabilities[:, 1].max() < 1e-6
    assert (probabilities.argmax(1) == 2 * y).mean() > 0.75


@pytest.mark.parametrize("width", [10, 200])
def test_features_that_are_the_same_in_every_scan_predict_the_mean(fit, width):
    x, y = np.ones((60, width), np.float32), problem(1)[1] + 40
    np.testing.assert_allclose(fit("ridge", x, y)[0].predict(x)[:, 0], 40, rtol=1e-5)


def test_an_elastic_net_too_large_for_memory_is_refused(fit, monkeypatch):
    monkeypatch.setattr(models, "ELASTIC_NET_VALUES", 100)
    with pytest.raises(UsageError, match="voxel_mm"):
        fit("elastic-net", *problem(10))
