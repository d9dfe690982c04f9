import numpy as np
import pytest
from samples import stripes
from sklearn.gaussian_process.kernels import RBF

import deepkernels as dk
from deepkernels.runtime import memory

SOLVERS = pytest.mark.parametrize("solver", ["ridge", "svm"])


def curve(rng, count):
    X = rng.normal(size=(count, 3))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] + rng.normal(0, 0.3, count)


def coverage(model, X, y):
    low, high = model.predict_interval(X, 0.9).T
    return np.mean((low <= y) & (y <= high))


@SOLVERS
def test_doubling_every_row_changes_nothing(rng, solver):
    (X, y), (new, _) = curve(rng, 53), curve(rng, 10)
    once = dk.KernelRegressor(solver=solver).fit(X, y)
    twice = dk.KernelRegressor(solver=solver).fit(np.vstack([X, X]), np.r_[y, y])
    np.testing.assert_allclose(
        twice.predict(new, return_std=True), once.predict(new, return_std=True), atol=1e-3
    )


@SOLVERS
def test_intervals_and_deviations_are_honest(rng, solver):
    model, (X, y) = dk.KernelRegressor(solver=solver).fit(*curve(rng, 400)), curve(rng, 3000)
    mean, deviation = model.predict(X, return_std=True)
    assert 0.86 < coverage(model, X, y) < 0.94
    assert 0.85 < np.std((y - mean) / deviation) < 1.15


def test_deviations_grow_away_from_the_data(rng):
    X = rng.uniform(-1, 1, (40, 1))
    _, (near, far) = (
        dk.KernelRegressor().fit(X, X[:, 0] ** 2).predict([X[0], [10]], return_std=True)
    )
    assert 0 <= near < far / 5


def test_deviations_survive_a_float32_kernel_of_low_rank(rng):
    images = rng.normal(size=(300, 2, 2, 1))
    kernel = dk.ConvKernel(dk.architectures.cntk(0), normalize=True)
    model = dk.KernelRegressor(kernel, alpha=0).fit(images, np.sign(images.mean(axis=(1, 2, 3))))
    assert np.isfinite(model.predict(images[:3], return_std=True)).all()


@SOLVERS
@pytest.mark.parametrize("scale", [1e-20, 1e20])
def test_the_scale_of_the_data_does_not_matter(rng, solver, scale):
    X, y = curve(rng, 41)
    model = dk.KernelRegressor(dk.DenseKernel(), solver)
    expected = model.fit(X, y).predict(X[:5] + 0.1)
    found = model.fit(X * scale, y * scale).predict((X[:5] + 0.1) * scale) / scale
    np.testing.assert_allclose(found, expected, atol=1e-2)


@SOLVERS
def test_singular_problems_get_the_right_answer(solver):
    model = dk.KernelClassifier(dk.DenseKernel(), solver)
    model.fit([[0, 0]] * 4 + [[1, 0]] * 3 + [[1, 0.1], [0, 0.1], [0, 1]], list("aaabbbabaa"))
    assert list(model.predict([[0, 0], [1, 0]])) == ["a", "b"]
    assert list(model.fit(np.zeros((3, 2)), list("abb")).predict([[1, 1]])) == ["b"]
    regressor = dk.KernelRegressor(dk.DenseKernel(), solver)
    mean, deviation = regressor.fit(np.eye(3), [7.0] * 3).predict([[1, 2, 3]], return_std=True)
    np.testing.assert_allclose([mean[0], deviation[0]], [7, 0], atol=1e-9)


@SOLVERS
def test_a_few_kinds_of_row_that_recur_are_learned_by_heart(rng, solver):
    X = (rng.random((600, 2)) < 0.3).astype(float)
    y = (X[:, 0] != X[:, 1]) ^ (rng.random(600) < 0.1)
    model = dk.KernelClassifier(solver=solver).fit(X, y)
    found = model.predict_proba([[0, 0], [0, 1], [1, 0], [1, 1]])[:, 1]
    np.testing.assert_allclose(found, [0.1, 0.9, 0.9, 0.1], atol=0.1)
    assert model.held_out_score_ == pytest.approx(0.9, abs=0.04)


@SOLVERS
def test_classes_with_one_example(rng, solver):
    X = np.vstack(
        [rng.normal([3, 0, 0], 0.3, (10, 3)), rng.normal([0, 3, 0], 0.3, (10, 3)), [[0, 0, 3]]]
    )
    y = np.repeat([0, 1, 2], [10, 10, 1])
    assert dk.KernelClassifier(solver=solver).fit(X, y).score(X, y) == 1
    assert dk.KernelClassifier(solver=solver).fit(X[::10], y[::10]).score(X, y) == 1


@SOLVERS
def test_probabilities_are_calibrated_and_decide(rng, solver):
    X, y = curve(rng, 3400)
    labels = np.digitize(y, [-0.6, 0.6])
    model = dk.KernelClassifier(solver=solver).fit(X[:400], labels[:400])
    probabilities = model.predict_proba(X[400:])
    np.testing.assert_array_equal(probabilities.argmax(1), model.predict(X[400:]))
    assert probabilities.max(1).mean() == pytest.approx(
        model.score(X[400:], labels[400:]), abs=0.05
    )
    np.testing.assert_allclose(model.predict_proba(X[400:401]), probabilities[:1], atol=1e-9)


@SOLVERS
def test_balanced_weights_find_more_of_the_rare_class(rng, solver):
    X, y = curve(rng, 1300)
    rare = y + rng.normal(0, 1, 1300) > 2.2
    plain, balanced = (
        dk.KernelClassifier(solver=solver, class_weight=weight)
        .fit(X[:300], rare[:300])
        .predict(X[rare])
        for weight in (None, "balanced")
    )
    assert balanced.mean() > plain.mean() + 0.1


@SOLVERS
def test_several_labels_and_outputs(rng, solver):
    X = rng.normal(size=(300, 3))
    labels = (X > 0.3).astype(int)
    model = dk.KernelClassifier(solver=solver).fit(X[:200], labels[:200])
    assert np.mean(model.predict(X[200:]) == labels[200:]) > 0.9
    regressor = dk.KernelRegressor(solver=solver).fit(X[:200], X[:200, :2] * [1, 1e6])
    assert regressor.score(X[200:], X[200:, :2] * [1, 1e6]) > 0.9
    assert regressor.predict_interval(X[:4]).shape == (4, 2, 2)


@SOLVERS
def test_images_and_foreign_kernels(rng, solver):
    images, labels = stripes()
    kernel = dk.ConvKernel(dk.architectures.cntk(2), normalize=True)
    assert dk.KernelClassifier(kernel, solver).fit(images, labels).score(*stripes(seed=1)) > 0.9
    assert dk.KernelRegressor(RBF(), solver).fit(*curve(rng, 200)).score(*curve(rng, 200)) > 0.7


def test_past_the_budget_nystrom_takes_over_and_says_so(rng, monkeypatch, capsys, tmp_path):
    (X, y), (new, truth) = curve(rng, 1500), curve(rng, 2000)
    exact = dk.KernelRegressor().fit(X, y).score(new, truth)
    monkeypatch.setenv("DEEPKERNELS_MEMORY", "10MB")
    dk.save(dk.KernelRegressor(progress=True).fit(X, y), tmp_path / "model")
    model = dk.load(tmp_path / "model")
    assert "Nystrom" in capsys.readouterr().err
    assert model.solver_ == "nystrom"
    assert len(model.machine_.samples) < 200
    assert model.score(new, truth) > exact - 0.02
    assert 0.87 < coverage(model, new, truth) < 0.93
    assert dk.KernelClassifier().fit(X, y > 0).score(new, truth > 0) > 0.88


def test_an_svm_too_large_is_refused_before_it_starts(rng, monkeypatch):
    monkeypatch.setattr(memory, "available", lambda: 10**9)
    with pytest.raises(dk.InputError, match=r"needs 19\.2 GB of memory, and 1\.0 GB is free"):
        dk.KernelRegressor(solver="svm").fit(*curve(rng, 20_000))


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (dk.KernelClassifier(), [1, 1, 1], "one class"),
        (dk.KernelClassifier(), ["a", None, "b"], "missing value, first in row 1"),
        (dk.KernelClassifier(), np.array(["a", 1, "b"], object), "mixes kinds"),
        (dk.KernelClassifier(class_weight={5: 1}), [0, 1, 1], "y lacks: 5"),
        (dk.KernelClassifier("rbf"), [0, 1, 1], "kernel must be"),
        (dk.KernelClassifier(C=0), [0, 1, 1], "C must be"),
        (dk.KernelRegressor(), [0, 1], "3 samples"),
    ],
)
def test_errors_name_the_cause(model, y, message):
    with pytest.raises(dk.InputError, match=message):
        model.fit(np.eye(3), y)
