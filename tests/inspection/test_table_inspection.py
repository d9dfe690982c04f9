import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import customers

import deepkernels as dk
from deepkernels.inspection.effects import effects
from deepkernels.tables.importances import held_out_importances

OLD_MODEL = Path(__file__).parents[1] / "fixtures/v1/table-regressor.dk"
TABLE = customers(80).set_axis(np.arange(80)[::-1] + 100)
X = TABLE.drop(columns=["plan", "spend"])
HOSTILE = "<script>alert(1)</script> $x^$ 收入\x1b"


@pytest.fixture(scope="module")
def classifier():
    """A model whose richest customer is mislabelled, and whose first row has no weight."""
    y = TABLE["plan"].mask(X["income"] == X["income"].max(), "basic")
    return dk.NTKClassifier(search="fast").fit(X, y, np.arange(80) > 0)


@pytest.fixture(scope="module")
def regressor():
    return dk.NTKRegressor(search="fast").fit(X, TABLE["spend"] + 90 * (np.arange(80) == 7))


def test_contributions_add_up_to_the_prediction_and_find_its_causes(regressor):
    why = dk.explain(regressor, X[:20][X.columns[::-1]], draws=16)
    assert why.contributions.index.equals(X.index[:20])
    assert why.contributions.columns.equals(X.columns)
    np.testing.assert_allclose(why.base + why.contributions.sum(axis=1), regressor.predict(X[:20]))
    np.testing.assert_allclose(why.base, regressor.predict(X).mean())
    assert set(why.contributions.std().nlargest(2).index) == {"income", "region"}
    assert not why.contributions["customer id"].any()


def test_a_class_is_explained_by_its_probability_and_its_neighbours(classifier, tmp_path):
    dk.save(classifier, tmp_path / "model.dk")
    rows = X[1:9]
    why = dk.explain(dk.load(tmp_path / "model.dk"), rows, neighbours=3, draws=8)
    probabilities = classifier.predict_proba(rows)
    np.testing.assert_allclose(why.base + why.contributions.sum(axis=1), probabilities.max(axis=1))
    np.testing.assert_array_equal(why.of, classifier.predict(rows))
    assert why.neighbours.shape == (8, 3)
    assert np.mean(why.neighbours[:, 0] == np.arange(1, 9)) > 0.7
    assert np.mean(why.neighbour_labels == TABLE["plan"].to_numpy()[why.neighbours]) > 0.9
    gold = dk.explain(classifier, rows, of="Gold", draws=8)
    signs = np.where(why.of == "Gold", 1, -1)[:, None]
    np.testing.assert_allclose(gold.contributions, signs * why.contributions, atol=1e-6)
    with pytest.raises(dk.InputError, match="no class or output 'silver'"):
        dk.explain(classifier, rows, of="silver")


def test_several_outputs_are_explained_and_audited_one_at_a_time(rng):
    rows = rng.normal(size=(40, 2))
    y = rows * [1, 100] + rng.normal(size=(40, 2)) * [0.1, 10]
    y[3, 0] += 3
    model = dk.NTKRegressor(search="fast").fit(rows, y)
    assert dk.explain(model, rows[:9], of=1, draws=4).contributions.std().idxmax() == "x1"
    with pytest.raises(dk.InputError, match="2 outputs"):
        dk.explain(model, rows)
    assert dk.audit(model).reset_index().loc[0, ["position", "output"]].tolist() == [3, 0]


def test_audit_puts_the_wrong_label_and_the_outlier_first(classifier, regressor):
    found = dk.audit(classifier)
    assert sorted(found.index) == list(range(1, 80))
    assert found.index[0] == X["income"].argmax()
    assert found.iloc[0][["label", "prediction"]].tolist() == ["basic", "Gold"]
    found = dk.audit(regressor)
    assert found.index[0] == 7
    assert found["suspicion"].iloc[0] > 3 > found["suspicion"].iloc[1]


def test_other_and_older_models_are_refused_with_the_way_out():
    old = dk.load(OLD_MODEL)
    for inspect in (dk.audit, lambda model: dk.explain(model, X)):
        with pytest.raises(dk.InputError, match="Refit"):
            inspect(old)
        with pytest.raises(dk.InputError, match="not a str"):
            inspect("model.dk")
    assert old.feature_importances_.sum() == pytest.approx(1)


def test_a_column_that_only_names_the_patient_is_not_important(rng):
    patient = np.repeat(np.arange(30), 4)
    table = pd.DataFrame({"dose": rng.normal(size=120), "height": rng.normal(size=30)[patient]})
    y = table["dose"] + rng.normal(size=30)[patient] + 0.1 * rng.normal(size=120)
    model = dk.NTKRegressor(search="fast").fit(table, y, groups=patient)
    found = held_out_importances(model)
    assert found.loc["dose", "share"] > max(0.9, 2 * found.loc["dose", "error"])
    assert found.loc["height", "share"] < 2 * found.loc["height", "error"]
    np.testing.assert_allclose(model.feature_importances_, [1, 0], atol=0.02)
    ignoring_patients = dk.NTKRegressor(search="fast").fit(table, y)
    assert ignoring_patients.feature_importances_[1] > 0.05


def test_an_effect_is_the_mean_prediction_with_the_column_set(regressor):
    found = effects(regressor, X[["age", "region", "joined"]], regressor.encode(X))
    assert sorted(found["region"].index) == ["North", "Süd", "West"]
    for name, means in found.items():
        expected = [regressor.predict(X.assign(**{name: v})).mean() for v in means.index[-2:]]
        np.testing.assert_allclose(means[0].iloc[-2:], expected)


def test_the_report_is_self_contained_and_keeps_the_users_text_as_text(tmp_path):
    table = X.rename(columns={"income": HOSTILE}).replace("Süd", "<b>south")
    y = TABLE["plan"].replace("Gold", "</table>")
    model = dk.NTKClassifier(search="fast").fit(table, y)
    dk.write_report(model, table, tmp_path / "r.html", title="<u>title", warnings=["<s>careful"])
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "clearly better than guessing" in page
    assert f"correctly {model.held_out_score_:.0%} of the time" in page
    for heading in ("Warnings", "Scores", "Confusion", "Calibration", "Importances", "Effects"):
        assert f"<h2>{heading}" in page
    for text in ("script&gt;", "b&gt;south", "/table&gt;", "u&gt;title", "s&gt;careful"):
        assert f"&lt;{text}" in page
    assert not re.search("<script|<b>south|<u>|<s>|\x1b|http", page)
    assert set(re.findall(r'src="(.{5})', page)) == {"data:"}


def test_the_report_says_when_a_model_is_useless(tmp_path, rng):
    rows = rng.normal(size=(60, 2))
    with pytest.warns(dk.DataWarning, match="no better"):
        model = dk.NTKRegressor(search="fast").fit(rows, rng.normal(size=60))
    dk.write_report(model, rows, tmp_path / "r.html")
    assert "Do not rely on it" in (tmp_path / "r.html").read_text(encoding="utf-8")
    with pytest.raises(dk.InputError, match="fewer than"):
        dk.write_report(model, rows[:9], tmp_path / "r.html")
