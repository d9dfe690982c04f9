from math import comb

import numpy as np
import pytest

from deepkernels.inspection import shapley
from deepkernels.inspection.shapley import shapley_values


def exact(predict, rows, background, sources):
    """Return the Shapley values of the first output, by trying every set of columns."""
    count = sources.max() + 1
    sets = (np.arange(2**count)[:, None] >> np.arange(count) & 1).astype(bool)
    weights = [
        [1 / comb(count - 1, s.sum() - 1) if has else -1 / comb(count - 1, s.sum()) for has in s]
        for s in sets
    ]
    worths = [
        [predict(np.where(s[sources], row, background))[:, 0].mean() for s in sets] for row in rows
    ]
    return np.array(worths) @ weights / count


def interacting(x):
    value = 2 * x[:, 0] + np.sin(2 * x[:, 1]) + x[:, 2] * x[:, 3] + np.tanh(x[:, 4:7].prod(axis=1))
    return np.column_stack([value, -value])


@pytest.mark.parametrize(("draws", "tolerance"), [(None, 0.02), (40, 0.05)])
def test_values_are_near_the_exact_ones_and_add_up(rng, draws, tolerance):
    training, rows, sources = rng.normal(size=(700, 8)), rng.normal(size=(8, 8)), np.arange(8)
    outputs = np.arange(8) % 2
    values, base = shapley_values(interacting, rows, outputs, training, sources, draws)
    expected = exact(interacting, rows, training, sources) * (1 - 2 * outputs[:, None])
    assert np.sqrt(np.mean((values - expected) ** 2)) < tolerance * expected.std()
    np.testing.assert_allclose(base + values.sum(axis=1), interacting(rows)[range(8), outputs])
    assert not values[:, 7].any()


@pytest.mark.parametrize("draws", [1, 7, 30, 100])
def test_a_sum_of_effects_is_exact_with_blocks_of_features_and_missing_values(
    rng, draws, monkeypatch
):
    def additive(x):
        return (x[:, 0] * x[:, 1] + np.nan_to_num(x[:, 2], nan=3) ** 2 + x[:, 3])[:, None]

    monkeypatch.setattr(shapley, "_CELLS_IN_A_BLOCK", 40)
    table, sources = rng.integers(0, 3, (35, 4)).astype(float), np.array([0, 0, 1, 2])
    table[::3, 2] = np.nan
    values, _ = shapley_values(additive, table[30:], np.zeros(5, int), table[:30], sources, draws)
    np.testing.assert_allclose(values, exact(additive, table[30:], table[:30], sources), atol=1e-12)


def test_representative_rows_match_the_mean_better_than_chance(rng):
    rows = rng.normal(size=(500, 4))
    chosen = shapley.representative_rows(rows, np.arange(4), 25)
    assert len(np.unique(chosen, axis=0)) == 25
    assert np.linalg.norm(chosen.mean(axis=0) - rows.mean(axis=0)) < 0.15  # 0.4 at random.
