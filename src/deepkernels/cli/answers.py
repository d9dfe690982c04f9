"""Predictions and scores as the commands show them, for tables and images alike."""

from typing import Any

import pandas as pd

from deepkernels import metrics
from deepkernels.runtime.errors import listed, warn
from deepkernels.tables.files import as_known_labels


def label_names(model: Any) -> list[str]:
    return getattr(model, "label_names_", None) or [str(label) for label in model.classes_]


def held_out_line(measure: str, model: Any, samples: int) -> str:
    if measure == "accuracy" and samples <= len(model.classes_):
        return "unknown: with one sample of each class, none can be held out"
    return f"{measure} {model.held_out_score_:.3f}"


def classified(model: Any, found: Any, with_probabilities: bool) -> pd.DataFrame:

    names, chosen = label_names(model), model.decide(found)
    if chosen.ndim == 2:
        chosen = [
            ";".join(name for name, on in zip(names, row, strict=True) if on) for row in chosen
        ]
    shown = {f"probability {n}": column for n, column in zip(names, found.T.round(6), strict=True)}
    return pd.DataFrame({"prediction": chosen} | (shown if with_probabilities else {}))


def class_scores(model: Any, labels: Any, probabilities: Any) -> dict[str, float]:

    spelled = pd.Index(as_known_labels(labels, model.classes_), dtype=object)
    truth = pd.Index(model.classes_, dtype=object).get_indexer(spelled)
    if (truth < 0).any():
        warn(
            f"Classes that are new to the model count as errors: {listed(set(spelled[truth < 0]))}."
        )
    return metrics.of_classes(truth, probabilities)
