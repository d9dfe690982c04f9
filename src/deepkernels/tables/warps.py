"""A map from rows to points whose every slope can be learned.

Each standardised feature is cut at its quantiles into ramps, as in the piecewise-linear encoding of
Gorishniy et al. (2022). A coordinate of a point is a sum of ramps, each times its slope.

- With one coordinate for a feature, positive slopes make a length scale and a monotone warp.
- With one coordinate for each ramp, squared distances add up along a feature, as in a forest.
- A category has a coordinate for each level, and one more that all its levels share. The slopes of
  that one take either sign, and so embed the levels on a line.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from deepkernels.runtime.arrays import Array
from deepkernels.tables.views import Layout, View, quantile_bins

_MOST_RAMPS = 10
_LEAST_LEVELS_TO_EMBED = 3


@dataclass(frozen=True)
class Warp:
    """Ramp i is feature `features[i]` of the view, clipped to `lows[i]` and `highs[i]`.

    It is centred, multiplied by its slope and added to `coordinates[i]`, which never decreases.
    """

    view: View
    features: Array
    lows: Array
    highs: Array
    centres: Array
    slopes: Array
    coordinates: Array

    def __call__(self, rows: Array) -> Array:
        return self.add_up(self.ramps(rows) * self.slopes)

    def ramps(self, rows: Array) -> Array:
        return np.clip(self.view(rows)[:, self.features], self.lows, self.highs) - self.centres

    def add_up(self, ramps: Array) -> Array:
        if len(self._firsts) == len(self.coordinates):
            return ramps
        return np.add.reduceat(ramps, self._firsts, axis=1)

    @cached_property
    def _firsts(self) -> Array:
        return np.flatnonzero(np.diff(self.coordinates, prepend=-1))


@dataclass(frozen=True)
class Start:
    """A warp before learning, with each ramp's column and whether it embeds a level."""

    warp: Warp
    columns: Array
    is_embedding: Array


def starting_warp(view: View, rows: Array, layout: Layout, *, ramps_apart: bool) -> Start:
    """Return a warp that gives every column the same spread, and rows a mean squared length of 1.

    `view` must neither expand the features nor mix them.
    """
    values, layout = view(rows), layout.without_text()
    features, lows, highs = quantile_bins(values, _MOST_RAMPS)
    groups = layout.groups[features]
    is_level = layout.is_indicator[features]
    if ramps_apart:
        coordinates = np.arange(len(features))
        ramps = np.clip(values[:, features], lows, highs)
        slopes = np.where(is_level, 1.0, 1 / (highs - lows))
        slopes /= np.sqrt(np.bincount(groups, (ramps * slopes).var(axis=0))[groups]) + 1e-300
    else:
        coordinates = np.unique(features, return_inverse=True)[1]
        # The outer ramps have no end, so that a trend goes on past the training rows.
        lows = np.where(np.diff(features, prepend=-1), -np.inf, lows)
        highs = np.where(np.diff(features, append=-1), np.inf, highs)
        slopes = np.ones(len(features))
    embedded = np.flatnonzero(is_level & (np.bincount(groups)[groups] >= _LEAST_LEVELS_TO_EMBED))
    shared = coordinates[-1] + 1 + np.unique(groups[embedded], return_inverse=True)[1]
    order = np.concatenate([np.arange(len(features)), embedded])
    is_embedding = np.arange(len(order)) >= len(features)
    features, lows, highs, slopes = features[order], lows[order], highs[order], slopes[order]
    centres = np.clip(values[:, features], lows, highs).mean(axis=0)
    coordinates = np.concatenate([coordinates, shared])
    plain = Warp(view, features, lows, highs, centres, slopes * ~is_embedding, coordinates)
    slopes = slopes / (np.sqrt(np.sum(plain(rows) ** 2) / len(rows)) or 1.0)
    warp = Warp(view, features, lows, highs, centres, slopes, coordinates)
    return Start(warp, np.unique(groups[order], return_inverse=True)[1], is_embedding)
