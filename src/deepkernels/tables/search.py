"""The search for a table's ensemble."""

from dataclasses import dataclass
from functools import partial

from deepkernels.runtime.arrays import Array
from deepkernels.solvers.problem import Merged, Problem
from deepkernels.tables import ensemble, scoring
from deepkernels.tables.ensemble import Trained
from deepkernels.tables.views import Layout


@dataclass(frozen=True)
class Search:
    """What the user asked for: the estimators' arguments of the same names."""

    search: str = "ensemble"
    scoring: str | None = None
    time_limit: float | None = None
    trees: bool = True


def train(
    samples: Array, layout: Layout, problem: Problem, merged: Merged, search: Search
) -> Trained:
    """Fit on encoded `samples` with their `problem`, whose distinct rows are `merged`."""
    weigh = partial(scoring.weigh, search.scoring)
    return ensemble.train(samples[merged.first], layout, merged.problem, weigh)
