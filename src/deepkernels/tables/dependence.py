"""A warning that rows share a subject or follow each other in time, when the user has not said so.

One kernel on a few hundred rows is scored twice: with the column's values held out, and with units
of the same sizes drawn at random. The second is the fair comparison, since it loses as many rows.
"""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from deepkernels.kernels.dense import DenseKernel
from deepkernels.runtime.arrays import Array, reciprocal
from deepkernels.runtime.errors import warn
from deepkernels.solvers.holdout import Holdout
from deepkernels.solvers.merging import merge_identical
from deepkernels.solvers.posterior import Posterior
from deepkernels.solvers.problem import Problem
from deepkernels.solvers.ridge import fit_gram
from deepkernels.tables.views import Layout, fit_view

_KERNEL = DenseKernel(3, input_bias=1.0, normalize=True)
_LEAST_ROWS, _MOST_ROWS = 40, 500
_MOST_CANDIDATES = 2  # Of each kind.
_LEAST_NAMED_SUBJECTS, _LEAST_SUBJECTS = 5, 15
_LEAST_RISE, _LEAST_LOSS, _CLEAR = 0.2, 0.03, 2.5  # Of the error, of R^2, and in standard errors.
_SUBJECT_NAME = re.compile(
    r"(?i:(^|[\W_])(id|patient|subject|participant|person|user|customer|client|student|animal|"
    r"mouse|donor|speaker|household|site|batch|device|specimen|pid)s?($|[\W_]*(id|no|nr|number|"
    r"code|name|#)\W*$))|[a-z](Id|ID)$"
)


def warn_of_dependence(
    clean: pd.DataFrame, roles: dict[str, str], rows: Array, layout: Layout, problem: Problem
) -> None:
    """Warn of the subject and of the date whose holding out raises the error most, if clearly."""
    if len(rows) < _LEAST_ROWS or problem.holdout.units is not None:
        return
    subjects = [name for name, role in roles.items() if _is_subject(name, role, clean[name])]
    subjects.sort(key=lambda name: not _SUBJECT_NAME.search(name))
    dates = [n for n, role in roles.items() if role == "date" and clean[n].notna().mean() > 0.9]
    for names, is_ordered in (subjects, False), (dates, True):
        rises = {
            name: _rise_in_error(clean[name], is_ordered, rows, layout, problem)
            for name in names[:_MOST_CANDIDATES]
        }
        if any(rises.values()):
            name = max(rises, key=rises.__getitem__)
            warn(_message(name, is_ordered, rises[name]))


def _is_subject(name: str, role: str, values: pd.Series) -> bool:
    """Say whether a column has values that recur, and is named or laid out like a subject's."""
    if role not in ("category", "identifier", "number"):
        return False
    is_named = bool(_SUBJECT_NAME.search(name))
    if role == "number":
        numbers = values.to_numpy()
        if np.any(np.nan_to_num(numbers) % 1):
            return False
        # Unnamed numbers are measurements, unless each one's rows stand together.
        if not is_named and np.count_nonzero(np.diff(numbers)) >= len(np.unique(numbers)):
            return False
    distinct = values.nunique()
    least = _LEAST_NAMED_SUBJECTS if is_named else max(_LEAST_SUBJECTS, len(values) ** 0.5)
    return bool(least <= distinct <= 0.8 * values.count())


def _rise_in_error(
    values: pd.Series, is_ordered: bool, rows: Array, layout: Layout, problem: Problem
) -> float:
    """Return the factor by which holding out by a column raises the squared error, or 0."""
    generator, known = np.random.default_rng(0), np.flatnonzero(values.notna())
    codes = pd.factorize(values, sort=is_ordered)[0]
    known = generator.permutation(known)
    if not is_ordered:  # Whole subjects are drawn, each with a limited number of rows.
        known = known[pd.Series(known).groupby(codes[known]).cumcount() < _MOST_ROWS // 20]
        known = known[np.argsort(generator.permutation(codes.max() + 1)[codes[known]])]
    known = known[:_MOST_ROWS]
    merged = merge_identical(rows[known], problem.subset(known))
    sample, problem = known[merged.first], merged.problem
    if len(sample) < _LEAST_ROWS or np.ptp(codes[sample]) == 0:
        return 0.0
    gram = _KERNEL(fit_view("soft", rows[sample], layout)(rows[sample]))
    alpha = fit_gram(gram.copy(), problem, shrink=False).regularization
    holdout = Holdout.by_time(codes[sample]) if is_ordered else Holdout(codes[sample])
    variances = problem.targets.var(axis=0)
    if problem.task != "values":  # Classes share one scale, and values each have their own.
        variances[:] = variances.mean()
    scales = reciprocal(variances) / len(variances)

    def errors(holdout: Holdout) -> Array:
        scores = Posterior(gram.copy(), problem.weights, alpha, holdout).held_out(problem.targets)
        return ((scores - problem.targets) ** 2 @ scales)[holdout.is_scored(len(sample))]

    units = holdout.numbered(len(sample))
    apart, mixed = errors(holdout), errors(replace(holdout, units=generator.permutation(units)))
    rise = apart.mean() - mixed.mean()
    # Groups score the same rows both ways, so their errors are compared in pairs.
    variance = apart.var() + mixed.var() if is_ordered else np.var(apart - mixed)
    least = max(_LEAST_RISE * mixed.mean(), _LEAST_LOSS, _CLEAR * np.sqrt(variance / len(apart)))
    return float(apart.mean() / max(mixed.mean(), 1e-6)) if rise > least else 0.0


def _message(name: str, is_ordered: bool, factor: float) -> str:
    size = f"{factor:,.1f} times as large"
    if is_ordered:
        return (
            f"The held-out score flatters a forecast: when later rows by {name!r} are predicted "
            f"from earlier ones, a quick model's squared error is {size}. If you will predict "
            f"later dates, pass --order-by {name!r} (order_by= in Python)."
        )
    return (
        f"The held-out score flatters the model on a new {name!r}: when rows that share one are "
        f"held out together, a quick model's squared error is {size}. If you will predict for new "
        f"ones, pass --groups {name!r} (groups= in Python)."
    )
