"""The sections that the report on a model and the report on a comparison share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import confusion_matrix

from deepkernels import metrics
from deepkernels.inspection import page, plots
from deepkernels.inspection.page import Html, paragraph
from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import counted

_MOST_CLASSES = 25
_MOST_COLUMNS = 15
_LETTERS_IN_A_HEADER = 40
_SAMPLES_IN_A_BIN, _MOST_BINS = 30, 10

MEANINGS = {
    "accuracy": "the share of answers that are right",
    "accuracy for each label": "the share of yes-or-no answers that are right",
    "balanced accuracy": "accuracy, with every class counting equally",
    "log loss": "a penalty for confident mistakes; lower is better",
    "ROC AUC": "how often a case of a class is ranked above a case of another; 0.5 is chance",
    "average precision": "how many of the cases ranked highest for a class are of that class",
    "mean average precision": "how many of the cases ranked highest for a label have that label",
    "recall": "the share of a class's cases that are found",
    "R^2": "the share of the variation that is explained; 1 is perfect",
    "RMSE": "the typical error, with large ones counting more; lower is better",
    "MAE": "the average error; lower is better",
}


def glossary(labels: Sequence[str], truth: Array, classes: Sequence[Any] | None) -> Html:
    """Say what each metric means, and for which class it is taken."""
    items = [page.tag("li", page.tag("strong", label), f": {MEANINGS[label]}.") for label in labels]
    if classes is not None and len(classes) == 2:
        rarer = page.quoted(classes[metrics.classes_of_interest(truth, 2)[0]])
        items.append(page.tag("li", "Precision and recall are those of the class ", rarer, "."))
    elif classes is not None:
        items.append(page.tag("li", "AUC, precision and recall are averaged over the classes."))
    return page.tag("ul", *items, kind="glossary")


def confusion(truth: Array, chosen: Array, classes: Sequence[Any]) -> Html:
    """Show the confusion matrix of class numbers."""
    totals = np.bincount(truth, minlength=len(classes))
    shown = np.sort(np.argsort(-totals, kind="stable")[:_MOST_CLASSES])
    counts = confusion_matrix(truth, chosen, labels=shown)
    names = heads = [page.name(classes[c]) for c in shown]
    if sum(len(str(classes[c])) for c in shown) > _LETTERS_IN_A_HEADER:
        heads = [page.join(f"#{place + 1}") for place in range(len(shown))]
        names = [page.join(head, " ", name) for head, name in zip(heads, names, strict=True)]

    def cell(count: int, total: int, is_right: bool) -> Html:
        shade = f"{'31 102 176' if is_right else '208 70 40'} / {0.5 * count / (total or 1):.2f}"
        return page.tag("span", f"{count:,}", kind="count", style=f"background:rgb({shade})")

    rows = [
        [
            names[row],
            *(cell(count, total, row == column) for column, count in enumerate(counts[row])),
            f"{counts[row, row] / total:.0%}" if total else "",
        ]
        for row, total in enumerate(totals[shown])
    ]
    cut = f" The {_MOST_CLASSES} commonest classes are shown." * (len(classes) > _MOST_CLASSES)
    return page.section(
        "Confusion matrix: which mistakes does it make?",
        paragraph(
            "Each row is a true class, and each column is what the model answered. Blue counts are "
            f"right and red ones wrong. The last column is the share of the class found.{cut}"
        ),
        page.table(["True class", *heads, "Found"], rows),
    )


def calibration(truth: Array, probabilities: Array, classes: Sequence[Any]) -> Html:
    """Set probabilities against how often they come true, for class numbers or 0/1 labels."""
    if truth.ndim == 2:
        about, stated, came_true = page.join("a label"), probabilities.ravel(), truth.ravel()
    elif len(classes) == 2:
        rarer = metrics.classes_of_interest(truth, 2)[0]
        about = page.join("the class ", page.quoted(classes[rarer]))
        stated, came_true = probabilities[:, rarer], truth == rarer
    else:
        about = page.join("its answer")
        stated, came_true = probabilities.max(axis=1), probabilities.argmax(axis=1) == truth
    count = np.clip(len(stated) // _SAMPLES_IN_A_BIN, min(2, len(stated)), _MOST_BINS)
    bins = np.array_split(np.argsort(stated, kind="stable"), count)
    said, found = np.array([[stated[b].mean(), came_true[b].mean()] for b in bins]).T
    return page.section(
        "Calibration: can its probabilities be trusted?",
        paragraph(
            "Cases are grouped by the probability that the model gave to ",
            about,
            f". In the highest group it said {said[-1]:.0%}, and that came true in {found[-1]:.0%}"
            f" of {len(bins[-1]):,} cases. Points near the grey line mean that the probabilities "
            "can be taken at face value.",
        ),
        page.grid([plots.reliability(said, found, "probability given", "share that came true")]),
    )


def residuals(truth: Array, predictions: Array, of: str = "") -> Html:
    errors = truth - predictions
    half, most = map(page.number, np.quantile(np.abs(errors), [0.5, 0.9]))
    return page.section(
        f"Residuals{of}: how far off is it?",
        paragraph(
            f"Half of the predictions were within {half} of the truth, and nine in ten within "
            f"{most}. Each dot is one case, and perfect predictions would lie on the grey lines. A "
            "curve in the errors is something that the model misses; a funnel means that it is "
            "more exact for some cases than for others."
        ),
        page.grid(
            [
                plots.scatter(predictions, truth, "prediction", "true value", slope=1),
                plots.scatter(predictions, errors, "prediction", "true minus predicted", slope=0),
            ]
        ),
    )


def is_clear(found: pd.DataFrame) -> pd.Series:
    """Say which columns' importances are beyond chance."""
    return found["share"] > 2 * found["error"]


def importances(found: pd.DataFrame) -> Html:
    """Show the leading columns' `share` and `error`."""
    top = found.sort_values("share", ascending=False, kind="stable")[:_MOST_COLUMNS]
    shares, errors = top["share"].to_numpy(), top["error"].to_numpy()
    texts = [f"{max(share, 0):.0%}" for share in shares]
    clear, hidden = int(is_clear(found).sum()), len(found) - len(top)
    return page.section(
        "Importances: which columns matter?",
        paragraph(
            "Each column was shuffled in turn, on rows that the model had not learned from. A bar "
            "is the column's share of the harm that this did. The thin line is the margin of "
            "error (two standard errors); where it reaches zero, the column may not matter at all. "
            + (f"Clearly of use: {counted(clear, 'column')}." if clear else "None clearly helps.")
            + f" Left out below: {counted(hidden, 'lesser column')}." * (hidden > 0)
        ),
        page.bars([page.name(name) for name in top.index], shares, 2 * errors, texts),
        paragraph(
            "Columns that say the same thing share their importance. A column that predicts the "
            "outcome need not cause it."
        ),
    )
