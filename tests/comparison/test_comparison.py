import numpy as np
import pandas as pd
import pytest
from samples import customers
from sklearn import metrics

import deepkernels as dk
from deepkernels.comparison import baselines
from deepkernels.comparison.validation import _splits

TABLE = customers(70)
X = TABLE.drop(columns=["plan", "spend"])


@pytest.mark.parametrize(
    ("target", "metric", "section"),
    [("plan", "accuracy", "Confusion"), ("spend", "R^2", "Residuals")],
)
def test_scores_and_a_report_that_escapes_the_users_text(tmp_path, target, metric, section):
    y = TABLE[target].replace("Gold", "<script>alert(1)</script>")
    result = dk.compare(X.rename(columns={"income": "<b>$x^$ 收入"}), y, folds=2, search="fast")
    assert (result.metric, len(result.scores)) == (metric, 6)
    assert result.scores.loc["NTK", "score"] > 0.75
    assert result.scores["score"].min() > 0.3
    assert set(result.importances.index[:2]) == {"<b>$x^$ 收入", "region"}
    assert sorted(result.predictions.index) == list(X.index)
    result.write_report(tmp_path / "report.html", "<i>title")
    page = (tmp_path / "report.html").read_text()
    assert all(word in page for word in (section, "Calibration", "Importances", "&lt;i&gt;title"))
    assert not any(text in page for text in ("<script", "<b>", "<i>", "http"))


def test_scoring_ranks_the_models_and_every_metric_is_that_of_the_predictions(monkeypatch):
    monkeypatch.setattr(baselines, "NAMES", ("Gaussian SVM", "Linear model"))
    y = TABLE["spend"] > TABLE["spend"].quantile(0.8)
    result = dk.compare(X, y, folds=2, scoring="neg_log_loss", search="fast")
    assert result.metric == "log loss"
    assert result.scores["score"].is_monotonic_increasing
    assert result.metrics["ROC AUC"].min() > 0.8
    truth, chosen = result.predictions["target"], result.predictions["NTK"]
    np.testing.assert_array_equal(result.confusion, metrics.confusion_matrix(truth, chosen))
    for label, score, found in [
        ("log loss", metrics.log_loss, result.uncertainty[True]),
        ("ROC AUC", metrics.roc_auc_score, result.uncertainty[True]),
        ("average precision", metrics.average_precision_score, result.uncertainty[True]),
        ("recall", metrics.recall_score, chosen),
    ]:
        halves = score(truth[:35], found[:35]), score(truth[35:], found[35:])
        assert result.metrics.loc["NTK", label] == pytest.approx(np.mean(halves))
        assert label in repr(result)


@pytest.mark.parametrize("holding_out", [{"groups": np.arange(70) // 5}, {"ordered": True}])
def test_groups_and_order_reach_the_tuning(monkeypatch, holding_out):
    holdouts, fit = [], dk.NTKClassifier.fit

    def spying(model, *arguments, **keywords):
        holdouts.append(fit(model, *arguments, **keywords).held_out_.holdout)
        return model

    monkeypatch.setattr(dk.NTKClassifier, "fit", spying)
    monkeypatch.setattr(baselines, "NAMES", ("Linear model",))
    y = TABLE["plan"].mask(np.arange(70) == 69, "a class that no training fold of time has")
    result = dk.compare(X, y, folds=2, search="fast", **holding_out)
    assert all(holdout.units is not None for holdout in holdouts)
    assert [holdout.is_ordered for holdout in holdouts] == ["ordered" in holding_out] * 3
    assert result.scores["score"].min() > 0.6


def test_roles_and_text_reach_the_baselines(monkeypatch, rng):
    monkeypatch.setattr(baselines, "NAMES", ("Linear model",))
    y = np.arange(40) % 2
    notes = [f"{['fine', 'broken'][label]} on day {rng.integers(99)}" for label in y]
    table = pd.DataFrame({"note": notes, "leak": y + rng.normal(size=40) / 9})

    def accuracy(role):
        roles = {"note": role, "leak": "ignore"}
        result = dk.compare(table, y, folds=2, search="fast", roles=roles)
        return result.scores.loc["Linear model", "score"]

    assert accuracy("text") > 0.95 > 0.75 > accuracy("category")


def test_folds_respect_groups_and_time():
    y, groups = np.arange(40) % 2, np.arange(40) // 4
    assert all(
        not set(groups[a]) & set(groups[b]) for a, b in _splits(y, True, 3, groups, False, 0)
    )
    assert all(train.max() < test.min() for train, test in _splits(y, True, 3, None, True, 0))
    with pytest.raises(dk.InputError, match="3 groups or more"):
        _splits(y, True, 3, y, False, 0)


def test_rank_statistics_of_a_small_example():
    accuracies = pd.DataFrame({"a": [100, 80, 50], "b": [92, 80, np.nan], "c": [50, 40, 100]})
    ranked = dk.rank_models(accuracies, reference="a")
    columns = ["friedman_rank", "p90", "p95", "pma", "wilcoxon_p"]
    np.testing.assert_allclose(ranked.loc["a", columns], [1.5, 200 / 3, 200 / 3, 250 / 3, 1])
    np.testing.assert_allclose(ranked.loc["b", columns], [6.5 / 3, 200 / 3, 100 / 3, 64, 0.5])
    assert (
        dk.plot_pairwise(accuracies, "a", "b", "c")
        .axes[1]
        .get_title()
        .startswith("2 wins, 1 losses")
    )
