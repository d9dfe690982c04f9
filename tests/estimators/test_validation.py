"""Reported scores and intervals hold for the use that was named, and decisions follow costs."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import rbf_kernel

import deepkernels as dk
from deepkernels.solvers.holdout import Holdout
from deepkernels.solvers.posterior import Posterior

pytestmark = pytest.mark.filterwarnings("ignore::deepkernels.DataWarning")


def regressor(**arguments):
    return dk.NTKRegressor(search="fast", **arguments)


def covered(model, X, y):
    low, high = model.predict_interval(X).T
    return (low <= y) & (y <= high)


def visits(rng, subjects, each):
    """Two columns tell the outcome, and the others only tell who the subject is."""
    traits, level = rng.normal(size=(subjects, 5)), rng.normal(size=subjects)
    who, dose = np.repeat(np.arange(subjects), each), rng.normal(size=subjects * each)
    X = np.c_[traits[who] + rng.normal(0, 0.05, (len(who), 5)), dose]
    return X, X[:, 0] + dose + level[who] + rng.normal(0, 0.3, len(who)), who


@pytest.mark.parametrize("is_ordered", [False, True])
def test_holding_a_unit_out_equals_refitting_without_it(rng, is_ordered):
    X, y, weights = rng.normal(size=(30, 3)), rng.normal(size=(30, 2)), rng.uniform(0.5, 2, 30)
    units, gram = rng.integers(5, size=30), dk.DenseKernel()(X)
    found = Posterior(gram.copy(), weights, 0.3, Holdout(units, is_ordered), 1e5).held_out(y)
    for unit in range(int(is_ordered), 5):
        train, test = (units < unit if is_ordered else units != unit), units == unit
        whole = gram + 1e5 * gram.diagonal().mean()  # The prior of the intercept.
        noisy = whole[np.ix_(train, train)] + np.diag(0.3 / weights[train])
        expected = whole[np.ix_(test, train)] @ np.linalg.solve(noisy, y[train] - y.mean(axis=0))
        np.testing.assert_allclose(found[test], expected + y.mean(axis=0), atol=1e-6)


@pytest.mark.parametrize("search", ["fast", "ensemble"])
def test_with_groups_the_score_is_that_of_new_groups(rng, search):
    (X, y, who), (new, truth, _) = visits(rng, 40, 5), visits(rng, 1000, 1)
    model = dk.NTKRegressor(search=search).fit(X, y, groups=who)
    gap = model.held_out_score_ - model.score(new, truth)
    assert abs(gap) < 2 * model.held_out_.standard_error
    assert covered(model, new, truth).mean() > 0.82
    assert regressor().fit(X, y).held_out_score_ > model.score(new, truth) + 0.2


def test_a_column_of_subjects_is_pointed_out_and_can_be_named(rng):
    X, y, who = visits(rng, 40, 5)
    table = pd.DataFrame(X).add_prefix("x").assign(patient=[f"P{n}" for n in who])
    with pytest.warns(dk.DataWarning, match="'patient'.*groups"):
        regressor().fit(table, y)
    named = regressor().fit(table, y, groups="patient")
    assert named.column_roles_["patient"] == "ignore"
    np.testing.assert_array_equal(named.held_out_.units, who)


def test_in_time_order_the_score_is_that_of_a_forecast(rng):
    days = pd.date_range("2020-01-01", periods=300)
    table = pd.DataFrame({"day": days, "heat": rng.normal(size=300)})
    y = table["heat"] + np.cumsum(rng.normal(0, 0.3, 300))
    with pytest.warns(dk.DataWarning, match="'day'.*order"):
        shuffled = regressor().fit(table, y)
    forecast = regressor().fit(table[::-1], y[::-1], order_by="day")
    assert forecast.held_out_score_ < shuffled.held_out_score_ - 0.1
    assert not forecast.held_out_.is_scored[-100:].any()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"groups": [1] * 20}, "one value for all"),
        ({"groups": [1, 2]}, "each of the 20"),
        ({"groups": [None, *range(19)]}, "missing value, first in row 0"),
        ({"order_by": list("ab" * 10)}, "numbers or dates"),
        ({"groups": "absent"}, "names the column 'absent'"),
    ],
)
def test_unusable_groups_and_times_are_refused(rng, arguments, message):
    with pytest.raises(dk.InputError, match=message):
        regressor().fit(rng.normal(size=(20, 2)), rng.normal(size=20), **arguments)


def test_intervals_follow_the_noise(rng):
    X = rng.uniform(-1, 1, (3400, 3))
    noise = np.exp(1.5 * X[:, 1])
    y = 3 * X[:, 0] + noise * rng.normal(size=3400)
    model = regressor().fit(X[:400], y[:400])
    is_covered = covered(model, X[400:], y[400:])
    for third in np.array_split(np.argsort(noise[400:]), 3):
        assert 0.83 < is_covered[third].mean() < 0.97
    quantiles = model.predict_quantiles(X[400:], [0.1, 0.5, 0.9])
    np.testing.assert_allclose((y[400:, None] <= quantiles).mean(0), [0.1, 0.5, 0.9], atol=0.05)


def test_intervals_cover_from_ten_rows(rng):
    X = rng.normal(size=(30, 210, 3))
    y = X[..., 0] + rng.normal(size=(30, 210))
    shares = [
        covered(regressor().fit(rows[:10], values[:10]), rows[10:], values[10:]).mean()
        for rows, values in zip(X, y, strict=True)
    ]
    assert np.mean(shares) > 0.86


def test_intervals_cover_repeated_measurements(rng):
    X = np.tile(np.linspace(0, 3, 30), 24)[:, None]
    y = np.sin(X[:, 0]) + rng.normal(0, 0.2, len(X))
    assert 0.84 < covered(regressor().fit(X[:120], y[:120]), X[120:], y[120:]).mean() < 0.98


def test_counts_and_shares_stay_in_their_range(rng):
    X = rng.normal(size=(400, 2))
    counts, shares = rng.poisson(np.exp(2 * X[:, 0] - 2)), np.clip(X[:, 0] + 0.5, 0, 1)
    assert regressor().fit(X[:100], counts[:100]).predict_interval(2 * X).min() == 0
    assert regressor().fit(X[:100], shares[:100]).predict_interval(2 * X).max() == 1
    free = regressor(target_range=None).fit(X[:100], counts[:100])
    assert free.predict_interval(2 * X).min() < 0
    with pytest.raises(dk.InputError, match="outside its range"):
        regressor(target_range=(1, None)).fit(X, counts)


@pytest.fixture(scope="module")
def rare():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3400, 2))
    y = np.where(X[:, 0] + rng.normal(size=3400) > 2, "fraud", "ok")
    return dk.NTKClassifier(search="fast").fit(X[:400], y[:400]), X[400:], y[400:]


def test_a_threshold_or_a_cost_changes_the_choice(rare):
    model, X, _ = rare
    is_likely = model.predict_proba(X)[:, 0] >= 0.1
    assert is_likely.mean() > 2 * np.mean(model.predict(X) == "fraud")
    for choice in (
        {"threshold": {"fraud": 0.1}},
        {"costs": {"fraud": 9}},
        {"costs": {("fraud", "ok"): 9}},
        {"costs": [[0, 9], [1, 0]]},
    ):
        np.testing.assert_array_equal(model.predict(X, **choice) == "fraud", is_likely)
    with pytest.raises(dk.InputError, match="no class 'theft'"):
        model.predict(X, costs={"theft": 2})


def test_sets_of_classes_cover_the_rare_class_if_asked(rare):
    model, X, y = rare
    usual, fair = (model.predict_set(X, 0.9, per_class=flag) for flag in (False, True))
    assert usual[y[:, None] == model.classes_].mean() > 0.88
    assert fair[y == "fraud", 0].mean() > 0.8 > usual[y == "fraud", 0].mean()


def test_every_score_has_its_baseline_and_error(rare):
    record = rare[0].held_out_
    summary, is_fraud = record.summary(), record.targets[:, 0]
    assert record.baseline == pytest.approx(1 - is_fraud.mean())
    binomial = (record.score * (1 - record.score) / 400) ** 0.5
    assert record.standard_error == pytest.approx(binomial, rel=0.01)
    assert summary["roc_auc"].value == pytest.approx(
        roc_auc_score(is_fraud, record.predictions[:, 0])
    )
    assert summary["roc_auc"].baseline == 0.5


@pytest.mark.filterwarnings("error:.*:deepkernels.DataWarning")
def test_a_shift_is_reported_by_column_and_ordinary_rows_are_not(rng):
    def houses(count):
        return pd.DataFrame({"area": rng.lognormal(7, 0.3, count), "age": rng.random(count)})

    table = houses(200)
    model = regressor().fit(table, table["area"] * (2 - table["age"]) + rng.normal(0, 99, 200))
    for count in [1, 10, 100] * 10:
        model.predict(houses(count))
    new = houses(400)
    for changed, name in (
        (new.assign(area=new["area"] / 10.76), "area"),
        (new.assign(age=np.nan), "age"),
    ):
        with pytest.warns(dk.DataWarning, match=f"'{name}'"):
            model.predict(changed)
    assert 0.04 < np.mean(model.novelty(new) > 0.9) < 0.18
    with pytest.warns(dk.DataWarning):
        assert model.novelty(new.assign(age=9.0)).min() > 0.99


@pytest.mark.parametrize("estimator", [dk.KernelClassifier, dk.KernelRegressor])
def test_a_matrix_a_store_and_a_function_equal_the_kernel(rng, tmp_path, estimator):
    X, new = rng.normal(size=(2, 40, 3))
    y, kernel = (X[:, 0] > 0) * 1, dk.DenseKernel()

    def outputs(model, rows):
        return getattr(model, "predict_proba", model.predict)(rows)

    expected = outputs(estimator(kernel).fit(X, y), new)
    dk.store_gram(kernel, X, path=tmp_path / "train")
    dk.store_gram(kernel, new, X, path=tmp_path / "test")
    for given, train, test in [
        (lambda A, B: kernel(A, B), X, new),
        ("precomputed", kernel(X), kernel(new, X)),
        ("precomputed", tmp_path / "train", tmp_path / "test"),
    ]:
        found = outputs(estimator(given).fit(train, y), test)
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_what_is_no_kernel_is_refused(rng):
    X, y = rng.normal(size=(9, 2)), np.arange(9) % 2
    for kernel, data, message in [
        ("precomputed", X, "square"),
        ("precomputed", rng.random((9, 9)), "symmetric"),
        ("precomputed", (1 - rbf_kernel(X)) * (1 - np.eye(9)), "distances"),
        (lambda A, B: A, X, "a value for each pair"),
    ]:
        with pytest.raises(dk.InputError, match=message):
            dk.KernelClassifier(kernel).fit(data, y)
