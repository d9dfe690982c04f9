"""How far a row lies from the training rows, compared with how far they lie from each other."""

import numpy as np
from sklearn.metrics.pairwise import euclidean_distances

from deepkernels.runtime.arrays import Array, blocks, reciprocal
from deepkernels.tables.ranges import scale_of
from deepkernels.tables.views import Layout

_MOST_REFERENCE_ROWS = 3000
_NEIGHBOURS = 5
_ROWS_IN_A_BLOCK = 2048
_FARTHEST = 1e6


def novelties(rows: Array, training: Array, units: Array, layout: Layout) -> Array:
    """Return the share of training rows that lie nearer to their neighbours than each row does.

    A training row's neighbours are taken from other `units`, as a new row's would be.
    """
    kept = np.random.default_rng(0).permutation(len(training))[:_MOST_REFERENCE_ROWS]
    is_used = ~np.isnan(training[kept]).all(axis=0)
    if layout.is_text is not None:
        is_used &= ~layout.is_text
    if not is_used.any():
        return np.zeros(len(rows))
    training, units = training[kept][:, is_used], units[kept]
    is_indicator, (origins, scales) = layout.is_indicator[is_used], scale_of(training)
    scaled = np.arcsinh((training - origins) / scales)
    centres, factors = np.nanmean(scaled, axis=0), reciprocal(np.nanstd(scaled, axis=0))

    def placed(values: Array) -> Array:
        standard = (np.arcsinh((values - origins) / scales) - centres) * factors
        return np.nan_to_num(np.where(is_indicator, values, standard)).clip(-_FARTHEST, _FARTHEST)

    points = placed(training)
    count = int(np.clip(len(points) - np.bincount(units).max(), 1, _NEIGHBOURS))

    def isolation(distances: Array) -> Array:
        # Rounded, so that rows which coincide tie.
        return np.partition(distances, count - 1, axis=1)[:, :count].mean(axis=1).round(5)

    among = np.where(units[:, None] == units, np.inf, euclidean_distances(points))
    found = [
        isolation(euclidean_distances(placed(rows[part][:, is_used]), points))
        for part in blocks(len(rows), _ROWS_IN_A_BLOCK)
    ]
    return np.searchsorted(np.sort(isolation(among)), np.concatenate(found)) / len(points)
