"""The audit as a report tells it, for rows and images alike."""

from typing import Any

import pandas as pd

from deepkernels.inspection import page
from deepkernels.inspection.auditing import findings
from deepkernels.inspection.page import Html
from deepkernels.runtime.errors import counted

_SUSPICIOUS_PROBABILITY = 0.9
_SUSPICIOUS_DEVIATIONS = 3.0


def worst(model: Any, noun: str, most: int) -> tuple[Html, pd.DataFrame]:
    """Return a paragraph on the samples that are suspicious, and the first rows of their audit."""
    audited = findings(model).dropna(subset="suspicion")
    if model.held_out_.task == "values":
        found = audited[audited["suspicion"] > _SUSPICIOUS_DEVIATIONS]
        fault = "a value more than three typical errors from the one expected"
    else:
        found = audited[audited["suspicion"] > _SUSPICIOUS_PROBABILITY]
        fault = "a label to which the model gives less than one chance in ten"
    text = f"Each of {counted(len(audited), noun)} was checked against the others. "
    if found.empty:
        return page.paragraph(f"{text}None has {fault}."), found
    text += f"{len(found):,} {'has' if len(found) == 1 else 'have'} {fault}. "
    text += f"The worst {most} are shown. " * (len(found) > most)
    text += (
        f"Such {noun}s may have been recorded wrongly, or may just be unusual; even flawless data "
        "has a few. Check them at the source before changing anything."
    )
    return page.paragraph(text), found[:most]


def recorded_and_expected(row: pd.Series) -> tuple[Html, Html]:
    """Describe a row of the audit."""
    of = page.join(page.name(row["output"]), ": ") if "output" in row else ""
    if "deviation" in row:
        expected = f"{page.number(row['prediction'])}\u00a0±{page.number(row['deviation'], 2)}"
        return page.join(of, page.number(row["label"], 5)), Html(expected)
    label, prediction = (
        ("yes" if row[key] else "no") if of else page.name(row[key])
        for key in ("label", "prediction")
    )
    return page.join(of, label), page.join(prediction, f" ({row['probability']:.0%})")
