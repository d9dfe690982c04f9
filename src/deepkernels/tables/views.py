"""Ways of placing encoded rows in space. Each suits other data, so the ensemble tries them all.

- `plain`: standardised.
- `soft`: standardised, with long tails drawn in.
- `ranks`: each value's rank, which ignores skew and outliers.
- `steps`: a ramp for each quantile bin, which is the piecewise-linear encoding of Gorishniy et al.
  (2022). Distances then add up along columns, as in a forest.
"""

from dataclasses import dataclass, replace

import numpy as np

from deepkernels.runtime.arrays import Array, blocks, reciprocal

_RANK_KNOTS = 129
_MOST_STEPS = 12
_MOST_STEP_FEATURES = 3000
_REACHES = {"plain": 20.0, "soft": 3.0}
_FARTHEST = 1e100  # Its square is finite.
_CELLS_IN_A_BLOCK = 2**13
_LEAST_INDICATOR_VARIANCE = 1 / 16  # A rare category is no outlier.


@dataclass(frozen=True)
class Layout:
    """For each encoded feature: its group (one category's indicators share one), and its kind.

    The codes of one text column are a group too. `is_text` is None in a table without text.
    """

    groups: Array
    is_indicator: Array
    is_text: Array | None = None

    def without_text(self) -> "Layout":
        """Return the layout of a view's features. A table of nothing but text keeps one."""
        kept = self.kept_features()
        return self if kept is None else Layout(self.groups[kept], self.is_indicator[kept])

    def kept_features(self) -> Array | None:
        """Return the features that views take, or None for all."""
        if self.is_text is None or not self.is_text.any():
            return None
        return np.flatnonzero(~self.is_text) if not self.is_text.all() else np.zeros(1, int)


@dataclass(frozen=True)
class View:
    """Fills missing values, expands features by `kind`, standardises them and applies a metric.

    Attributes:
        knots: For `ranks`, each feature's quantiles. For `steps`, each step's feature, start and
            width.
        metric: A factor for each feature, or a matrix.
        reach: In standard deviations, where `soft` bends to a logarithm and other kinds are cut.
        features: Those that are used, if the others are codes of text.
    """

    kind: str
    fills: Array
    knots: Array
    centres: Array
    scales: Array
    metric: Array
    reach: float
    features: Array | None = None

    def __call__(self, rows: Array) -> Array:
        rows = rows if self.features is None else rows[:, self.features]
        values = (self.expanded(rows) - self.centres) * self.scales
        if self.kind == "soft":
            values = self.reach * np.arcsinh(np.clip(values, -_FARTHEST, _FARTHEST) / self.reach)
        else:
            values = np.clip(values, -self.reach, self.reach)
        return apply_metric(values, self.metric)

    def expanded(self, rows: Array) -> Array:
        """Return the features before they are standardised."""
        rows = np.where(np.isnan(rows), self.fills, rows)
        if self.kind == "steps":
            features, starts, widths = self.knots
            return np.clip((rows[:, features.astype(int)] - starts) / widths, 0, 1)
        if self.kind == "ranks":
            mirrored = -self.knots[:, ::-1]
            for part in blocks(len(rows), _CELLS_IN_A_BLOCK // rows.shape[1]):
                # From below and from above, so that tied values get their middle rank.
                rows[part] = _levels(rows[part], self.knots) - _levels(-rows[part], mirrored)
        return rows

    def with_metric(self, metric: Array) -> "View":
        """Return this view followed by a metric."""
        if self.metric.ndim == 2:
            return replace(self, metric=apply_metric(self.metric, metric))
        return replace(self, metric=(self.metric * metric.T).T)


def _levels(rows: Array, knots: Array) -> Array:
    """Return `np.interp(column, its knots, even levels from 0 to 1)` for all columns at once."""
    last, features = knots.shape[1] - 1, np.arange(len(knots))
    below = np.zeros(rows.shape, int)
    for power in reversed(range(last.bit_length())):
        further = np.minimum(below + 2**power, last)
        below = np.where(knots[features, further] <= rows, further, below)
    low, high = knots[features, below], knots[features, np.minimum(below + 1, last)]
    return (below + (np.clip(rows, low, high) - low) * reciprocal(high - low)) / last


def apply_metric(values: Array, metric: Array) -> Array:
    return values * metric if metric.ndim == 1 else values @ metric


def to_unit_size(values: Array, metric: Array) -> Array:
    """Scale a metric so that it gives the values a mean squared length of one."""
    return metric / (np.sqrt(np.sum(apply_metric(values, metric) ** 2) / len(values)) or 1.0)


def fit_view(kind: str, rows: Array, layout: Layout, *, unit: bool = True) -> View:
    """Fit a view, whose rows have a mean squared length of one if `unit`."""
    if layout.is_text is not None and (kept := layout.kept_features()) is not None:
        others = np.where(layout.is_text[kept], 0.0, rows[:, kept])  # A constant gets the scale 0.
        return replace(fit_view(kind, others, layout.without_text(), unit=unit), features=kept)
    fills = medians(rows)
    filled = np.where(np.isnan(rows), fills, rows)
    features, knots = np.arange(rows.shape[1]), np.empty((0, 0))
    if kind == "ranks":
        levels = np.linspace(0, 1, _RANK_KNOTS)
        knots = np.quantile(filled, levels, axis=0).T
        knots[layout.is_indicator] = np.linspace(-1, 1, _RANK_KNOTS)  # They stay 0 and 1.
    elif kind == "steps":
        features, starts, ends = quantile_bins(filled, _MOST_STEPS)
        knots = np.array([features, starts, ends - starts])
    ones = np.ones(len(features))
    view = View(kind, fills, knots, 0 * ones, ones, ones, _REACHES.get(kind, _FARTHEST))
    values = view.expanded(rows)
    if kind in ("plain", "soft"):
        values = _without_outliers(values)
    groups = layout.groups[features]
    variances = np.bincount(groups, (values - values[0]).var(axis=0))[groups]
    floor = _LEAST_INDICATOR_VARIANCE * layout.is_indicator[features]
    scales = reciprocal(np.sqrt(np.maximum(variances, floor)))
    view = replace(view, centres=values.mean(axis=0), scales=scales)
    return view.with_metric(to_unit_size(view(rows), ones)) if unit else view


def medians(rows: Array) -> Array:
    """Return each feature's median, or 0 if it has no values."""
    ordered, counts = np.sort(rows, axis=0), np.sum(~np.isnan(rows), axis=0)
    middle = np.take_along_axis(ordered, np.array([(counts - 1) // 2, counts // 2]), axis=0)
    return np.nan_to_num(middle.mean(axis=0))


def _without_outliers(values: Array) -> Array:
    """Clip values so far out that they alone would set a column's scale."""
    low, high = np.quantile(values, [0.05, 0.95], axis=0, method="nearest")
    reach = np.where(high > low, 10 * (high - low), np.inf)
    return np.clip(values, low - reach, high + reach)


def quantile_bins(rows: Array, most: int) -> tuple[Array, Array, Array]:
    """Return the feature, start and end of each bin. A feature with few values is cut at each."""
    count = int(np.clip(_MOST_STEP_FEATURES // rows.shape[1], 2, most))
    ordered = np.sort(rows, axis=0).T
    edges = np.quantile(ordered, np.linspace(0, 1, count + 1), axis=1).T
    is_new = np.diff(ordered, axis=1, prepend=-np.inf) > 0
    for feature in np.flatnonzero(is_new.sum(axis=1) <= count + 1):
        values = ordered[feature, is_new[feature]]
        edges[feature], edges[feature, : len(values)] = values[-1], values
    features, bins = np.nonzero(np.diff(edges, axis=1) > 0)
    if not len(features):
        return np.zeros(1, int), np.zeros(1), np.ones(1)
    return features, edges[features, bins], edges[features, bins + 1]
