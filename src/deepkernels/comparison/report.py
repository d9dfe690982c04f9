"""The result of a comparison, as text and as one HTML page."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import norm

from deepkernels.inspection import page, plots, sections
from deepkernels.inspection.page import Html, number, paragraph
from deepkernels.runtime.arrays import Array, reciprocal
from deepkernels.runtime.files import PathLike
from deepkernels.runtime.text import printable

NTK = "NTK"
_MOST_PRINTED_CLASSES = 12
_UNTUNED = "The forest and boosting keep their default settings; the other models are tuned."


@dataclass(frozen=True, repr=False)
class Comparison:
    """The result of `compare`.

    Attributes:
        metric: The name of the score that ranks the models: `"accuracy"` or `"R^2"` by default.
        scores: For each model, best first: the mean `score` and its standard `error`, the mean
            `difference` from the NTK and its `difference_error`, and the `seconds` of one fit.
        folds: Each model's score on each fold.
        predictions: For each tested row, the `target` and every model's held-out prediction.
        uncertainty: The NTK's held-out probabilities, or its standard deviations (`std`).
        importances: Each column's share of the NTK's held-out loss when columns are shuffled.
        importance_errors: The standard errors of those shares.
        metrics: Each model's mean over the folds of every metric: for classes, accuracy, balanced
            accuracy, log loss, ROC AUC, average precision and recall; else R^2, RMSE and MAE.
        confusion: For classes, how many of each class (rows) the NTK put in each (columns).
    """

    metric: str
    scores: pd.DataFrame
    folds: pd.DataFrame
    predictions: pd.DataFrame
    uncertainty: pd.DataFrame
    importances: pd.Series
    importance_errors: pd.Series
    metrics: pd.DataFrame
    confusion: pd.DataFrame | None

    def table(self) -> pd.DataFrame:
        """Return the scores as text, for people."""
        form = page.format_for(self.scores["score"].abs().max()).lstrip(",")
        rows = {
            name: [
                f"{row.score:{form}} ± {row.error:{form}}",
                "" if name == NTK else f"{row.difference:+{form}} ± {row.difference_error:{form}}",
                f"{row.seconds:.2f}",
            ]
            for name, row in self.scores.iterrows()
        }
        return pd.DataFrame(rows, index=[self.metric, "against NTK", "seconds a fit"]).T

    def __repr__(self) -> str:
        parts = [self.table().to_string(), self._other_metrics().to_string()]
        if self.confusion is not None:
            common = self.confusion.sum(axis=1).nlargest(_MOST_PRINTED_CLASSES).index.sort_values()
            counts = self.confusion.loc[common, common].to_string()
            cut = f", the {len(common)} commonest" * (len(common) < len(self.confusion))
            parts.append(f"The NTK's confusion matrix (rows are true classes{cut}):\n{counts}")
        return printable("\n\n".join([*parts, _UNTUNED]))

    def _other_metrics(self) -> pd.DataFrame:
        others = self.metrics.drop(columns=self.metric).dropna(axis=1)
        return others.apply(lambda s: s.apply(format, args=(page.format_for(s.abs().max()),)))

    def write_report(self, path: PathLike, title: str = "Model comparison") -> None:
        """Write one self-contained HTML page, with plots. It needs the `[plot]` extra."""
        plots.check_installed()
        truth, answers = self.predictions["target"].to_numpy(), self.predictions[NTK].to_numpy()
        classes = None if self.confusion is None else self.confusion.index
        if classes is None:
            deviations = self.uncertainty["std"].to_numpy()
            errors = [sections.residuals(truth, answers), _coverage(truth - answers, deviations)]
        else:
            truth, names = classes.get_indexer(truth), classes.tolist()
            errors = [
                sections.confusion(truth, classes.get_indexer(answers), names),
                sections.calibration(truth, self.uncertainty.to_numpy(), names),
            ]
        found = pd.DataFrame({"share": self.importances, "error": self.importance_errors})
        others = self._other_metrics()
        page.write_page(
            path,
            title,
            self._ranking(),
            page.section(
                "Other measures",
                page.table(["Model", *others.columns], others.itertuples()),
                sections.glossary([self.metric, *others.columns], truth, classes),
                paragraph("The rest of this page is about the NTK's held-out predictions."),
            ),
            *errors,
            sections.importances(found),
        )

    def _ranking(self) -> Html:
        scores, table = self.scores, self.table()
        values, errors = scores["score"].to_numpy(), scores["error"].fillna(0).to_numpy()
        limits = (values - errors).min(), (values + errors).max()
        return page.section(
            f"Scores: which model has the best {self.metric}?",
            paragraph(
                f"Means over {len(self.folds)} folds and {len(self.predictions):,} tested rows, ± "
                "one standard error, the best first. A difference within two of its errors may be "
                f"chance. {_UNTUNED}"
            ),
            page.dots(scores.index, values, [number(v) for v in values], limits, errors),
            page.table(["Model", *table.columns], table.itertuples()),
        )


def _coverage(errors: Array, deviations: Array) -> Html:
    stated, sizes = np.linspace(0.05, 0.95, 10), np.abs(errors) * reciprocal(deviations)
    found = np.mean(sizes[:, None] <= norm.ppf((1 + stated) / 2), axis=0)
    return page.section(
        "Calibration: does it know how far off it is?",
        paragraph(
            "From its standard deviations, the model expects a share of the true values to lie "
            "within some distance of its predictions. On the grey line, that many do."
        ),
        page.grid([plots.reliability(stated, found, "share expected", "share found")]),
    )
