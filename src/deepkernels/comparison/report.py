"""A comparison as one HTML page, which loads nothing and runs nothing."""

import base64
import io
import warnings
from collections.abc import Callable
from html import escape
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import norm

from deepkernels.comparison.validation import NTK, Comparison
from deepkernels.runtime.errors import needs_extra
from deepkernels.runtime.files import PathLike, replacing

with needs_extra("plot", "A report"):
    import matplotlib
    from matplotlib.figure import Figure

_MOST_CLASSES = 25
_MOST_COLUMNS = 15
_MOST_POINTS = 3000
_BLUE, _GREY = "#1f66b0", "#999999"
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 46rem; margin: 2rem auto; padding: 0 1rem; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .25rem .8rem; text-align: right; border-bottom: 1px solid #ddd; }
th:first-child { text-align: left; }
div { overflow-x: auto; } img { max-width: 100%; margin-top: 1rem; } p { color: #444; }
"""
_PLOT_SETTINGS: Any = {
    "svg.fonttype": "none",  # The browser has fonts for any script.
    "font.family": "sans-serif",
    "text.parse_math": False,  # A column's name may hold dollar signs.
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def _plot(
    draw: Callable[[Any, Comparison], None], result: Comparison, height: float, alt: str
) -> str:
    with matplotlib.rc_context(_PLOT_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(7, height), layout="constrained")
        draw(figure.subplots(), result)
        figure.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None})
    content = base64.b64encode(buffer.getvalue()).decode()
    return f'<img alt="{alt}" src="data:image/svg+xml;base64,{content}">'


def _table(frame: pd.DataFrame) -> str:
    return f"<div>{frame.to_html(escape=True, border=0)}</div>"


def _scores(axes: Any, result: Comparison) -> None:
    for place, (name, row) in enumerate(result.scores[::-1].iterrows()):
        axes.errorbar(
            row.score, place, xerr=row.error, fmt="o", color=_BLUE if name == NTK else _GREY
        )
    axes.set_yticks(range(len(result.scores)), result.scores.index[::-1])
    axes.set_xlabel(result.metric)


def _residuals(axes: Any, result: Comparison) -> None:
    rows = result.predictions.iloc[:: 1 + len(result.predictions) // _MOST_POINTS]
    axes.axhline(0, color=_GREY, linewidth=1)
    axes.scatter(rows[NTK], rows["target"] - rows[NTK], s=8, alpha=0.5, color=_BLUE, linewidths=0)
    axes.set(xlabel="prediction", ylabel="target minus prediction")


def _calibration(axes: Any, result: Comparison) -> None:
    truth, guess = (result.predictions[name].to_numpy() for name in ("target", NTK))
    if result.metric == "accuracy":
        confidence = result.uncertainty.max(axis=1).to_numpy()
        bins = np.array_split(np.argsort(confidence), int(np.clip(len(truth) // 30, 2, 10)))
        stated = np.array([confidence[rows].mean() for rows in bins])
        found = [np.mean(truth[rows] == guess[rows]) for rows in bins]
        axes.set(xlabel="probability of the predicted class", ylabel="share that is right")
    else:
        stated = np.linspace(0.05, 0.95, 10)
        ratios = np.abs(truth - guess) / np.maximum(result.uncertainty["std"].to_numpy(), 1e-300)
        found = [np.mean(ratios <= norm.ppf((1 + share) / 2)) for share in stated]
        axes.set(
            xlabel="share expected from the standard deviations", ylabel="share of targets inside"
        )
    axes.plot([stated.min(), 1], [stated.min(), 1], color=_GREY, linewidth=1)
    axes.plot(stated, found, "o-", color=_BLUE)


def _importances(axes: Any, result: Comparison) -> None:
    top = result.importances.iloc[:_MOST_COLUMNS][::-1]
    names = ["".join(filter(str.isprintable, name))[:40] for name in top.index]
    axes.barh(range(len(top)), top, tick_label=names, color=_BLUE)
    axes.set_xlabel("share of the effect")


def _confusion(result: Comparison) -> str:
    rows = result.predictions
    common = rows["target"].value_counts().index[:_MOST_CLASSES].sort_values()
    counts = pd.crosstab(rows["target"].to_numpy(), rows[NTK].to_numpy())
    counts = counts.reindex(index=common, columns=common, fill_value=0)
    return _table(counts.rename_axis(index=None, columns=None))


def write_report(result: Comparison, path: PathLike, title: str) -> None:
    if result.metric == "accuracy":
        cut = f" The {_MOST_CLASSES} commonest classes are shown."
        errors = (
            "Confusion matrix",
            "Rows are true classes, and columns the NTK's held-out predictions."
            + cut * (result.predictions["target"].nunique() > _MOST_CLASSES),
            _confusion(result),
        )
    else:
        plot = _plot(_residuals, result, 3.5, "Residuals against predictions")
        errors = (
            "Residuals",
            "The NTK's held-out errors. A pattern here is something it misses.",
            plot,
        )
    shown = min(len(result.importances), _MOST_COLUMNS)
    sections = [
        (
            "Scores",
            f"Means over {len(result.folds)} folds and {len(result.predictions):,} tested rows, ± "
            "one standard error. A difference within two of its errors may be chance.",
            _table(result.table()) + _plot(_scores, result, 2.6, "Scores with their errors"),
        ),
        errors,
        (
            "Calibration",
            "On the grey line, the NTK is right as often as it expects to be.",
            _plot(_calibration, result, 3.5, "Stated against observed confidence"),
        ),
        (
            "Importances",
            "How much the NTK's predictions change when a column is shuffled.",
            _plot(_importances, result, 1 + 0.25 * shown, "Importance of each column"),
        ),
    ]
    body = "\n".join(
        f"<h2>{head}</h2>\n<p>{text}</p>\n{content}" for head, text, content in sections
    )
    page = (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width">\n'
        f"<title>{escape(title)}</title>\n<style>{_STYLE}</style>\n"
        f"<h1>{escape(title)}</h1>\n{body}\n</html>\n"
    )
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="backslashreplace")
