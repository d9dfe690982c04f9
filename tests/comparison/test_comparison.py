import numpy as np
import pandas as pd
import pytest
from samples import customers

import deepkernels as dk
from deepkernels.comparison.validation import _splits

TABLE = customers(70)
X = TABLE.drop(columns=["plan", "spend"])


@pytest.mark.parametrize(
    ("target", "metric", "section"),
    [("plan", "accuracy", "Confusion"), ("spend", "R^2", "Residuals")],
)
def test_scores_and_a_report_that_escapes_the_users_text(tmp_path, target, metric, section):
    y = TABLE[target].replace("Gold", "<script>alert(1)</script>")
    result = dk.compare(X.rename(columns={"income": "<b>$x^$ 收入"}), y, folds=2)
    assert (result.metric, len(result.scores)) == (metric, 6)
    assert result.scores.loc["NTK", "score"] > 0.75
    assert result.scores["score"].min() > 0.3
    assert sorted(result.predictions.index) == list(X.index)
    result.write_report(tmp_path / "report.html", "<i>title")
    page = (tmp_path / "report.html").read_text()
    assert all(word in page for word in (section, "Calibration", "Importances", "&lt;i&gt;title"))
    assert not any(text in page for text in ("<script", "<b>", "<i>", "http"))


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
