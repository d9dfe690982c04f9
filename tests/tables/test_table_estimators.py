import numpy as np
import pandas as pd
import polars as pl
import pytest
from samples import customers
from sklearn.datasets import load_iris, make_friedman1
from sklearn.metrics import balanced_accuracy_score

import deepkernels as dk
from deepkernels.tables import kernel_learners

TABLE = customers(120)
X, PLAN, SPEND = TABLE.drop(columns=["plan", "spend"]), TABLE["plan"], TABLE["spend"]


@pytest.fixture(scope="module")
def model():
    with pytest.warns(dk.DataWarning, match="Ignored as identifiers"):
        return dk.NTKRegressor().fit(X, SPEND)


def test_learns_from_a_raw_frame(model):
    new = customers(200, seed=1)
    assert model.score(new, new["spend"]) > 0.9
    assert dk.NTKClassifier().fit(X, PLAN).score(new, new["plan"]) > 0.85


def test_columns_get_their_roles():
    extra = {
        "row": np.arange(120),
        "year": np.arange(1900, 2020),
        "same": "x",
        "empty": None,
        "code": [f"K{n}" for n in range(120)],
        "remark": [f"this one is number {n}" for n in range(120)],
        "clock": [f"{n % 24}:30" for n in range(120)],
        "dirty": ["?", *map(str, np.linspace(0, 1, 119))],
    }
    roles = dk.NTKRegressor().fit(X.assign(**extra), SPEND).column_roles_
    assert list(roles.values()) == [
        *["identifier", "number", "number", "category", "date", "category"],
        *[
            "identifier",
            "number",
            "constant",
            "constant",
            "identifier",
            "text",
            "time",
            "number",
        ],
    ]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "change",
    [
        lambda X: X[X.columns[::-1]].assign(other=1),
        lambda X: X.drop(columns="customer id"),
        lambda X: X.rename(columns=lambda name: f" {name.upper()}"),
        lambda X: X.assign(region=X["region"].str.upper() + " "),
        lambda X: X.assign(active=X["active"].map({True: "yes", False: "No"})),
        lambda X: X.assign(region=X["region"].str.replace("N", "\uff2e") + "."),
        lambda X: X.assign(active=X["active"].astype(int)),
        lambda X: X.astype({"region": "category", "age": "Int64"}),
        lambda X: X.astype(object).where(X.notna(), None),
        lambda X: X.astype(str),
        lambda X: X.set_axis([0] * len(X)),
        lambda X: X.to_numpy(),
        pl.from_pandas,
    ],
)
def test_the_same_rows_in_another_form_get_the_same_predictions(model, change):
    np.testing.assert_allclose(model.predict(change(X)), model.predict(X))


def test_the_order_of_rows_and_columns_does_not_change_the_model(model):
    turned = dk.NTKRegressor().fit(X.iloc[::-1, ::-1], SPEND[::-1])
    np.testing.assert_allclose(turned.predict(X), model.predict(X), 1e-5)


def test_a_row_does_not_depend_on_its_company(model):
    np.testing.assert_allclose(
        [model.predict(X[n : n + 1])[0] for n in range(9)], model.predict(X)[:9]
    )


def test_unseen_values_are_reported_and_predicted(model):
    with pytest.warns(dk.DataWarning) as caught:
        found = model.predict(X[:2].assign(region="Mars", income=[np.inf, 1e100], joined=pd.NaT))
    assert np.all((found > 0) & (found < 1000))
    assert ["infinite" in str(caught[0].message), "'mars'" in str(caught[1].message)] == [
        True,
        True,
    ]


def test_a_missing_or_unreadable_column_is_named(model):
    with pytest.raises(dk.InputError, match="needs: 'income'"):
        model.predict(X.drop(columns="income"))
    with pytest.raises(dk.InputError, match="'income', row 0: 'much' is not a number"):
        model.predict(X.assign(income="much"))


def test_scales_and_outliers_do_not_matter(model):
    scaled = X.assign(income=X["income"] * 1e20, age=X["age"] * 1e-20)
    np.testing.assert_allclose(
        dk.NTKRegressor().fit(scaled, SPEND * 1e-9).predict(scaled) * 1e9, model.predict(X), 1e-3
    )
    spoiled = X.assign(income=X["income"].mask(X.index == 0, 1e12))
    assert dk.NTKRegressor().fit(spoiled, SPEND).held_out_score_ > 0.9


def test_importances_find_the_columns_that_matter(model):
    shares = dict(zip(X.columns, model.feature_importances_, strict=True))
    assert shares["income"] + shares["region"] > 0.95
    assert shares["customer id"] == 0


@pytest.mark.parametrize(
    ("estimator", "columns", "y", "message"),
    [
        (dk.NTKRegressor, {"copy": np.log(SPEND)}, SPEND, "given away by 'copy'"),
        (dk.NTKClassifier, {"copy": PLAN.str[0]}, PLAN, "given away by 'copy'"),
        (dk.NTKClassifier, {"copy": (PLAN == "Gold") + X.index / 200}, PLAN, "away by 'copy'"),
        (dk.NTKRegressor, {"rest": SPEND - X["income"]}, SPEND, "sum of 'income', 'rest'"),
        (dk.NTKRegressor, {"age": X["age"].fillna(-200)}, SPEND, "-200 looks like a code.*'age'"),
    ],
)
def test_suspicious_columns_are_reported(estimator, columns, y, message):
    with pytest.warns(dk.DataWarning, match=message):
        estimator().fit(X.assign(**columns), y)


@pytest.mark.filterwarnings("ignore:Ignored as")
@pytest.mark.filterwarnings("error")
def test_declared_codes_are_gaps(model):
    coded = X.fillna({"age": -200})
    np.testing.assert_allclose(
        dk.NTKRegressor(missing_values=[-200]).fit(coded, SPEND).predict(coded), model.predict(X)
    )


def test_held_out_scores_are_not_flattered_by_learned_metrics(rng):
    assert (
        dk.NTKRegressor().fit(rng.normal(size=(150, 30)), rng.normal(size=150)).held_out_score_
        < 0.08
    )


@pytest.mark.parametrize("regime", ["large", "just past", "nystrom"])
def test_every_regime_is_accurate_and_covers(regime, monkeypatch, tmp_path):
    if regime == "large":
        monkeypatch.setattr(kernel_learners, "_LEAST_ROWS_FOR_FLOAT32", 100)
        monkeypatch.setattr(kernel_learners, "_MOST_ROWS_FOR_ALPHA", 200)
    is_past = regime in ("just past", "nystrom")
    if is_past:
        monkeypatch.setenv("DEEPKERNELS_MEMORY", "8MB")
    if regime == "nystrom":
        monkeypatch.setattr("deepkernels.tables.large._EXACT_PART_HELPS_UP_TO", 1)
    rows, y = make_friedman1(3600, n_features=12, noise=1, random_state=0)
    dk.save(dk.NTKRegressor().fit(rows[:600], y[:600]), tmp_path / "model")
    model = dk.load(tmp_path / "model")
    low, high = model.predict_interval(rows[600:]).T
    assert model.solver_ == ("nystrom" if is_past else "ridge")
    assert model.score(rows[600:], y[600:]) > 0.92
    assert 0.85 < np.mean((low <= y[600:]) & (y[600:] <= high)) < 0.95


def test_balanced_accuracy_can_be_asked_for(rng):
    rows = rng.normal(size=(2300, 2))
    rare = rows[:, 0] + rng.normal(size=2300) > 2
    plain, tuned = (
        balanced_accuracy_score(
            rare[300:],
            dk.NTKClassifier(scoring=name).fit(rows[:300], rare[:300]).predict(rows[300:]),
        )
        for name in (None, "balanced_accuracy")
    )
    assert tuned > plain + 0.05


def test_the_papers_grid():
    rows, y = load_iris(return_X_y=True)
    model = dk.NTKClassifier(search="paper").fit(rows[::2], y[::2])
    assert model.solver_ == "svm"
    assert model.score(rows[1::2], y[1::2]) > 0.9


@pytest.mark.filterwarnings("ignore::deepkernels.DataWarning")
@pytest.mark.parametrize("count", [2, 3, 13, 31])
def test_degenerate_tables(rng, count):
    rows, labels = rng.normal(size=(count, 40)), np.arange(count) % 2
    np.testing.assert_allclose(
        dk.NTKRegressor().fit(rows, np.full(count, 0.1)).predict(rows + 1), 0.1
    )
    np.testing.assert_allclose(dk.NTKRegressor().fit(0 * rows, labels).predict(rows), labels.mean())
    assert dk.NTKClassifier().fit(rows, np.arange(count)).score(rows, np.arange(count)) == 1
