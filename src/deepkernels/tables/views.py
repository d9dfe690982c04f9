"""Ways of placing encoded rows in space. Each suits other data, so the ensemble tries them all.

- `plain`: standardised.
- `soft`: standardised, with long tails drawn in.
- `ranks`: each value's rank, which ignores skew and outliers.
- `steps`: a ramp for each quantile bin. Distances then add up along columns, as in a forest.
"""

from dataclasses import dataclass, replace

import numpy as np

from deepkernels.runtime.arrays import Array, reciprocal

_RANK_KNOTS = 129
_MOST_STEPS = 12
_MOST_STEP_FEATURES = 3000
_SOFT_RANGE = 3.0
_PLAIN_RANGE = 20.0
_FARTHEST = 1e100
_LEAST_INDICATOR_VARIANCE = 1 / 16  # A rare category is no outlier.


@dataclass(frozen=True)
class Layout:
    """For each encoded feature: its group (one category's indicators share one), and its kind.

    The codes of one text column are a group too. `is_text` is None in a table without text.
    """

    groups: Array
    is_indicator: Array
    is_text: Array | None = None


@dataclass(frozen=True)
class View:
    """Fills gaps, expands features by `kind`, standardises them and applies a metric."""

    kind: str
    fills: Array
    # By feature: the quantiles for `ranks`. By step: its feature, start and width for `steps`.
    knots: Array
    centres: Array
    scales: Array
    # A factor for each feature, or a matrix.
    metric: Array

    def __call__(self, rows: Array) -> Array:
        values = np.clip((self._expand(rows) - self.centres) * self.scales, -_FARTHEST, _FARTHEST)
        if self.kind == "soft":
            values = _SOFT_RANGE * np.arcsinh(values / _SOFT_RANGE)
        elif self.kind == "plain":
            values = np.clip(values, -_PLAIN_RANGE, _PLAIN_RANGE)
        return apply_metric(values, self.metric)

    def _expand(self, rows: Array) -> Array:
        rows = np.where(np.isnan(rows), self.fills, rows)
        if self.kind == "steps":
            features, starts, widths = self.knots
            return np.clip((rows[:, features.astype(int)] - starts) / widths, 0, 1)
        if self.kind == "ranks":
            levels = np.linspace(0, 1, self.knots.shape[1])
            for column, knots in zip(rows.T, self.knots, strict=True):
                # From below and from above, so that tied values get their middle rank.
                column[:] = np.interp(column, knots, levels) - np.interp(
                    -column, -knots[::-1], levels
                )
        return rows

    def with_metric(self, metric: Array) -> "View":
        """Return this view followed by a metric."""
        if self.metric.ndim == 2:
            return replace(self, metric=apply_metric(self.metric, metric))
        return replace(self, metric=(self.metric * metric.T).T)


def apply_metric(values: Array, metric: Array) -> Array:
    return values * metric if metric.ndim == 1 else values @ metric


def to_unit_size(values: Array, metric: Array) -> Array:
    """Scale a metric so that it gives the values a mean squared length of one."""
    return metric / (np.sqrt(np.sum(apply_metric(values, metric) ** 2) / len(values)) or 1.0)


def fit_view(kind: str, rows: Array, layout: Layout, *, unit: bool = True) -> View:
    """Fit a view, whose rows have a mean squared length of one if `unit`."""
    if layout.is_text is not None:
        rows = np.where(layout.is_text, 0.0, rows)  # A constant feature gets the scale 0.
    has_values = ~np.isnan(rows).all(axis=0)
    fills = np.nanmedian(np.where(has_values, rows, 0), axis=0)
    filled = np.where(np.isnan(rows), fills, rows)
    features, knots = np.arange(rows.shape[1]), np.empty((0, 0))
    if kind == "ranks":
        levels = np.linspace(0, 1, _RANK_KNOTS)
        knots = np.quantile(filled, levels, axis=0).T
        knots[layout.is_indicator] = np.linspace(-1, 1, _RANK_KNOTS)  # They stay 0 and 1.
    elif kind == "steps":
        knots = _steps(filled)
        features = knots[0].astype(int)
    ones = np.ones(len(features))
    view = View(kind, fills, knots, 0 * ones, ones, ones)
    values = view._expand(rows)
    if kind in ("plain", "soft"):
        values = _without_outliers(values)
    groups = layout.groups[features]
    variances = np.bincount(groups, (values - values[0]).var(axis=0))[groups]
    floor = _LEAST_INDICATOR_VARIANCE * layout.is_indicator[features]
    scales = reciprocal(np.sqrt(np.maximum(variances, floor)))
    view = replace(view, centres=values.mean(axis=0), scales=scales)
    return view.with_metric(to_unit_size(view(rows), ones)) if unit else view


def _without_outliers(values: Array) -> Array:
    """Clip values so far out that they alone would set a column's scale."""
    low, high = np.quantile(values, [0.05, 0.95], axis=0, method="nearest")
    reach = np.where(high > low, 10 * (high - low), np.inf)
    return np.clip(values, low - reach, high + reach)


def _steps(rows: Array) -> Array:
    count = int(np.clip(_MOST_STEP_FEATURES // rows.shape[1], 2, _MOST_STEPS))
    steps = []
    for feature, column in enumerate(rows.T):
        edges = np.unique(column)
        if len(edges) > count + 1:
            edges = np.unique(np.quantile(column, np.linspace(0, 1, count + 1)))
        steps.append([np.full(len(edges) - 1, feature), edges[:-1], np.diff(edges)])
    found = np.hstack(steps)
    return found if found.size else np.array([[0.0], [0.0], [1.0]])
