"""Models across many data sets: the statistics and plots of Arora et al., section 4."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.stats import wilcoxon

from deepkernels.runtime.errors import InputError, listed, needs_extra

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _check_models(accuracies: pd.DataFrame, *names: str) -> None:
    if not isinstance(accuracies, pd.DataFrame) or accuracies.empty:
        raise InputError("accuracies must be a DataFrame: a row a data set, and a column a model.")
    if missing := [name for name in names if name not in accuracies]:
        raise InputError(f"There is no column {listed(missing)} among {listed(accuracies)}.")


def _p_value(differences: pd.Series) -> float:
    nonzero = differences.dropna().round(9).loc[lambda values: values != 0]
    return float(wilcoxon(nonzero).pvalue) if len(nonzero) else 1.0


def rank_models(accuracies: pd.DataFrame, reference: str | None = None) -> pd.DataFrame:
    """Summarise accuracies, with a row for each data set and a column for each model.

    The result has a row for each model, best first:

    - `friedman_rank`: its mean rank, where ties share their ranks;
    - `accuracy` and `accuracy_std`;
    - `p90` and `p95`: the percentage of sets where it reaches that share of the best accuracy;
    - `pma` and `pma_std`: its mean percentage of the best accuracy;
    - `wilcoxon_p`, given a `reference` model: the signed-rank test against it.

    A missing accuracy is a failure to run, and counts as zero.
    """
    _check_models(accuracies, *([] if reference is None else [reference]))
    filled = accuracies.fillna(0.0)
    shares = 100 * filled.div(filled.max(axis=1), axis=0).fillna(1.0)
    columns = {
        "friedman_rank": filled.rank(axis=1, ascending=False).mean(),
        "accuracy": filled.mean(),
        "accuracy_std": filled.std(ddof=0),
        "p90": 100 * (shares >= 90).mean(),
        "p95": 100 * (shares >= 95).mean(),
        "pma": shares.mean(),
        "pma_std": shares.std(ddof=0),
    }
    if reference is not None:
        columns["wilcoxon_p"] = filled.sub(filled[reference], axis=0).apply(_p_value)
    return pd.DataFrame(columns).sort_values("friedman_rank")


def plot_pairwise(accuracies: pd.DataFrame, model: str, *others: str) -> "Figure":
    """Return scatter plots of one model's accuracies against each other's, a point a data set."""
    _check_models(accuracies, model, *others)
    if not others:
        raise InputError(f"Name at least one model to plot {model!r} against.")
    with needs_extra("plot", "plot_pairwise"):
        from matplotlib.figure import Figure

    figure = Figure(figsize=(3.8 * len(others), 4), layout="constrained")
    for axes, other in zip(np.ravel(figure.subplots(1, len(others))), others, strict=True):
        pair = accuracies[[other, model]].dropna()
        lead = (pair[model] - pair[other]).round(9)
        ends = [pair.min(axis=None), pair.max(axis=None)]
        axes.plot(ends, ends, color="0.7", linewidth=1, zorder=0)
        axes.scatter(pair[other], pair[model], s=14)
        record = f"{(lead > 0).sum()} wins, {(lead < 0).sum()} losses"
        axes.set_title(f"{record}; Wilcoxon p = {_p_value(lead):.2g}", fontsize=10)
        axes.set(xlabel=other, ylabel=model, aspect="equal")
    return figure
