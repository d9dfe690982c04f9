"""The flags that say which answers `predict` and `evaluate` give, for tables and images alike."""

from dataclasses import dataclass
from typing import Annotated, Any

from typer import Option

from deepkernels.runtime.errors import InputError


@dataclass(frozen=True)
class DecisionFlags:
    threshold: Annotated[
        list[str] | None,
        Option(
            "--threshold",
            metavar="CLASS=P",
            help="Classes: choose this class from this probability on, such as fraud=0.1.",
        ),
    ] = None
    cost: Annotated[
        list[str] | None,
        Option(
            "--cost",
            metavar="TRUE[:PREDICTED]=COST",
            help="Classes: what a kind of mistake costs, such as fraud=20 for missing a fraud. "
            "Others cost 1. The class of least expected cost is chosen; repeat for more.",
        ),
    ] = None

    def check(self, model: Any) -> None:
        if (self.threshold or self.cost) and not hasattr(model, "classes_"):
            raise InputError("--threshold and --cost are for classification.")


@dataclass(frozen=True)
class AnswerFlags(DecisionFlags):
    probabilities: Annotated[
        bool, Option("--probabilities", help="Classes: add each class's probability.")
    ] = False
    sets: Annotated[
        float | None,
        Option(
            "--sets",
            metavar="SHARE",
            help="Classes: add a set of classes that holds the true one this often, such as 0.9.",
        ),
    ] = None
    coverage: Annotated[
        float | None,
        Option(
            "--coverage",
            metavar="SHARE",
            help="Regression: add an interval that covers this share, such as 0.9.",
        ),
    ] = None
    quantile: Annotated[
        list[float] | None,
        Option(
            "--quantile",
            metavar="SHARE",
            help="Regression: add the value that the target stays below this often; "
            "repeat for more.",
        ),
    ] = None

    def check(self, model: Any) -> None:
        super().check(model)
        if hasattr(model, "classes_"):
            if self.sets is not None:
                model.held_out_record("--sets")
            if self.coverage is not None or self.quantile:
                flag = "--quantile" if self.quantile else "--coverage"
                raise InputError(
                    f"{flag} is for regression; this model has --probabilities and --sets."
                )
        elif self.probabilities or self.sets is not None:
            flag = "--probabilities" if self.probabilities else "--sets"
            raise InputError(f"{flag} is for classification; this model has --coverage.")
