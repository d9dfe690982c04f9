"""Each kind of member against a plain reference, and on a table that only it can learn."""

import time

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import approx_fprime
from scipy.spatial.distance import cdist
from sklearn.datasets import make_friedman1
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import cross_val_predict

import deepkernels as dk
from deepkernels.solvers.problem import Problem
from deepkernels.tables import logistic, recipes, scoring, search
from deepkernels.tables.encoding import fit_encoder
from deepkernels.tables.evidence import Evidence, Prior
from deepkernels.tables.mixture import MixtureKernel
from deepkernels.tables.table import Table
from deepkernels.tables.trees import Grower, Growth, joined
from deepkernels.tables.views import fit_view
from deepkernels.tables.warps import starting_warp


def test_the_mixture_is_its_formula(rng):
    X, Y = rng.normal(size=(2, 300, 4))
    kernel = MixtureKernel(0.3, 1.2, 0.5, 0.1)
    for others in X, Y:
        r, s = cdist(X, others), X @ others.T
        expected = (0.3 + 1.2 * (1 + r + r * r / 3)) * np.exp(-r) + 0.5 * s + 0.1 * s * s
        np.testing.assert_allclose(kernel(X, None if others is X else Y), expected, atol=1e-7)
    np.testing.assert_allclose(kernel.diag(X), kernel(X).diagonal())


@pytest.mark.parametrize("ramps_apart", [False, True])
def test_the_evidences_gradient_is_that_of_its_formula(rng, ramps_apart):
    frame = pd.DataFrame({"a": rng.normal(size=25), "b": rng.choice(list("xyz"), 25)})
    encoder, clean = fit_encoder(frame, True, ())
    rows, layout = encoder.encode(clean), encoder.layout()
    view = fit_view("soft", rows, layout, unit=False)
    start = starting_warp(view, rows, layout, ramps_apart=ramps_apart)
    y, weights = rng.lognormal(size=(25, 1)), rng.uniform(0.5, 2, 25)
    evidence = Evidence(start, Prior(1, 1, 1, 1, True, True), rows, y, weights)

    def loss(vector):
        warp, kernel, noise = evidence.model(vector)
        centre, log_width = evidence.named(vector).transform
        scaled = (y[:, 0] - centre) / np.exp(log_width)
        z = np.arcsinh(scaled) - np.arcsinh(scaled).mean()
        K = kernel(warp(rows)) + 1 + np.diag(noise / weights)
        fit = 25 * np.log(z @ np.linalg.solve(K, z)) + np.linalg.slogdet(K)[1]
        return fit / 2 + np.sum(log_width + np.log1p(scaled**2) / 2)

    vector = evidence.climb(3, 100)
    expected = approx_fprime(vector, loss, 1e-6)
    np.testing.assert_allclose(evidence.gradient(vector, np.arange(25)), expected, atol=1e-3)


def test_trees_add_up_the_means_of_their_leaves(rng):
    rows, y = rng.normal(size=(80, 3)), rng.normal(size=(80, 2))
    grower, growth = Grower(rows, np.arange(3)), Growth(3, 2, 4, least_rows=5, ridge=0.0)
    trees = [grower.grow(np.arange(80), y, np.ones(80), growth, seed) for seed in range(3)]

    def leaf(tree, row, node=0):
        if tree.children[node] < 0:
            return node
        is_above = row[tree.features[node]] > tree.thresholds[node]
        return leaf(tree, row, tree.children[node] + is_above)

    expected = np.zeros(y.shape)
    for tree in trees:
        leaves = np.array([leaf(tree, row) for row in rows])
        assert 5 <= np.unique(leaves, return_counts=True)[1].min() < 40
        expected += pd.DataFrame(y).groupby(leaves).transform("mean").to_numpy() / 3
    np.testing.assert_allclose(joined(trees, 1 / 3).sums(rows), expected, atol=1e-6)


def table_of(X, labels):
    frame = pd.DataFrame(X).add_prefix("x")
    encoder, _ = fit_encoder(frame, True, ())
    problem = Problem("classes", np.eye(2)[labels], np.ones(len(X)))
    return Table(X, encoder.layout(), problem)


def test_no_member_recalls_the_labels_that_it_holds_out(rng):
    """With this many columns, any labels can be separated."""
    X = rng.normal(size=(1080, 57))
    labels = (X[:, :5].sum(axis=1) + rng.normal(size=len(X)) > 0).astype(int)
    table = table_of(X[:80], labels[:80])
    candidates = search.try_recipes(table, list(recipes.RECIPES))
    assert {"logistic", "Gaussian process on warps", "boosted trees"} < {
        c.member.name for c in candidates
    }
    for candidate in candidates:
        member = candidate.member
        new = member.scores(member.support(table.rows), X[80:])
        claimed = roc_auc_score(labels[:80], candidate.held_out[:, 1])
        assert claimed < roc_auc_score(labels[80:], new[:, 1]) + 0.12, member.name


def test_the_logistic_member_is_logistic_regression(rng, monkeypatch):
    monkeypatch.setattr(logistic, "_STRENGTHS", [0.1])
    monkeypatch.setattr(logistic, "_MOST_ROWS_FOR_STRENGTH", 50)
    X = rng.normal(size=(200, 5))
    labels = (X[:, 0] + rng.logistic(size=200) > 0.5).astype(int)
    table = table_of(X, labels)
    found, values = logistic.logistic("", table, "soft"), table.view("soft")(X)
    plain, folds = LogisticRegression(C=10, tol=1e-8), table.problem.splits(5)
    held_out = cross_val_predict(plain, values, labels, cv=folds, method="predict_proba")
    np.testing.assert_allclose(found.held_out, held_out, atol=1e-3)
    expected = plain.fit(values, labels).predict_proba(values)
    np.testing.assert_allclose(found.member.scores(None, X), expected, atol=1e-3)


def test_learned_warps_beat_the_fast_search_on_a_smooth_function():
    X, y = make_friedman1(700, noise=0.1, random_state=0)
    default, fast = (dk.NTKRegressor(search=s).fit(X[:150], y[:150]) for s in ("ensemble", "fast"))
    assert next(iter(default.members_)).startswith("Gaussian process")
    assert 1 - default.score(X[150:], y[150:]) < 0.5 * (1 - fast.score(X[150:], y[150:]))


def test_trees_join_for_thresholds_and_can_be_switched_off(rng):
    X = rng.random((2200, 6))
    y = (X[:, 0] > 0.3) & (X[:, 1] < 0.8) & (X[:, 2] > 0.2)
    default, kernels = (dk.NTKClassifier(trees=on).fit(X[:200], y[:200]) for on in (True, False))
    assert "boosted trees" in default.members_
    assert not any("trees" in name for name in kernels.members_)
    losses = [log_loss(y[200:], model.predict_proba(X[200:])) for model in (default, kernels)]
    assert losses[0] < losses[1]


def test_a_row_that_repeats_a_training_row_gets_its_label(rng):
    X, y = rng.normal(size=(80, 3)), rng.integers(2, size=80)
    drawn = np.r_[np.arange(80), rng.integers(80, size=60)]
    with pytest.warns(dk.DataWarning, match="better than always"):
        model = dk.NTKClassifier(search="fast").fit(X[drawn], y[drawn])
    assert log_loss(y, model.predict_proba(X)) < 0.2
    assert log_loss(y, model.predict_proba(X + 1e-3)) > 0.4


def test_text_is_learned_through_its_misspellings(rng):
    y, filler = (
        rng.integers(2, size=200),
        ["box", "came", "today", "the", "item", "was", "so", "it"],
    )

    def review(is_good):
        word = ["dreadful", "wonderful"][is_good]
        typo = rng.integers(len(word))
        return " ".join(
            [*rng.choice(filler, 5), word[:typo] + rng.choice(list("qxzk")) + word[typo:]]
        )

    table = pd.DataFrame({"review": list(map(review, y)), "size": rng.normal(size=200)})
    model = dk.NTKClassifier().fit(table[:100], y[:100])
    assert model.column_roles_["review"] == "text"
    assert roc_auc_score(y[100:], model.predict_proba(table[100:])[:, 1]) > 0.98


def test_a_time_limit_takes_members_in_order_until_it_is_spent(rng, monkeypatch):
    clock, tried = [0.0], []

    def timed(recipe):
        def learn(name, table):
            tried.append(name)
            found = recipes.RECIPES[0].learn(name, table)
            clock[0] += 1
            return found

        return recipes.Recipe(recipe.name, learn)

    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(search, "thread_count", lambda _: 1)
    monkeypatch.setattr(search, "recipes_for", lambda *_, **__: list(map(timed, recipes.RECIPES)))
    X = rng.normal(size=(50, 2))
    dk.NTKRegressor(time_limit=2.5).fit(X, X[:, 0] + rng.normal(size=50))
    assert tried == [recipe.name for recipe in recipes.RECIPES[:3]]


def test_the_weights_move_towards_the_member_that_suits_the_metric(rng):
    y = rng.normal(size=(400, 1))
    steady, mostly_exact = y + rng.choice([-1, 1], y.shape), y + 10 * (np.arange(400) < 20)[:, None]
    held_out, problem = np.array([steady, mostly_exact]), Problem("values", y, np.ones(400))
    assert scoring.weigh(None, held_out, (), problem).weights[1] < 0.25
    assert scoring.weigh("neg_mean_absolute_error", held_out, (), problem).weights[1] > 0.6


def test_only_a_table_past_the_exact_solver_gets_the_large_recipes(rng, monkeypatch):
    table = table_of(rng.normal(size=(200, 3)), np.arange(200) % 2)
    usual = recipes.recipes_for(table, fast=False, trees=True, everything=False)
    monkeypatch.setattr(recipes, "is_past_exact", lambda count: count == 200)
    large = recipes.recipes_for(table, fast=False, trees=True, everything=False)
    assert [recipe.name for recipe in large if recipe not in usual] == ["NTK with learned scales"]
