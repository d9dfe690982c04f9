from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.svm import SVC

import deepkernels as dk
from deepkernels.solvers import ridge, spectrum
from deepkernels.solvers.calibration import calibrate
from deepkernels.solvers.conformal import HeldOutErrors
from deepkernels.solvers.holdout import Holdout
from deepkernels.solvers.losses import squared_errors
from deepkernels.solvers.merging import merge_identical
from deepkernels.solvers.nystrom import fit_nystrom
from deepkernels.solvers.posterior import Posterior, held_out_variances
from deepkernels.solvers.problem import Problem
from deepkernels.solvers.stacking import stack
from deepkernels.solvers.svm import fit_svm, solve_svm

KERNEL = dk.DenseKernel(2, input_bias=1)


@pytest.fixture
def data(rng):
    X = rng.normal(size=(25, 3))
    targets = np.c_[np.sin(X[:, 0]), X[:, 1] + 5] + rng.normal(0, 0.3, (25, 2))
    return X, Problem("values", targets, rng.uniform(0.5, 3, 25))


def direct(gram, cross, problem, alpha):
    """Ridge with a free intercept, from its bordered linear system."""
    ones = np.ones((len(gram), 1))
    system = np.block([[gram + np.diag(alpha / problem.weights), ones], [ones.T, np.zeros((1, 1))]])
    solution = np.linalg.solve(system, np.vstack([problem.targets, 0 * problem.targets[:1]]))
    return cross @ solution[:-1] + solution[-1]


def refitted(gram, problem, alpha):
    rests = [np.delete(np.arange(len(gram)), row) for row in range(len(gram))]
    return np.array(
        [
            direct(gram[np.ix_(r, r)], gram[i, r], problem.subset(r), alpha)
            for i, r in enumerate(rests)
        ]
    )


def test_ridge_equals_a_direct_solve_and_refitting_without_each_row(data):
    X, problem = data
    fit, cross = ridge.fit_gram(KERNEL(X), problem), KERNEL(X + 0.3, X)
    np.testing.assert_allclose(
        fit.solution.scores(cross), direct(KERNEL(X), cross, problem, fit.regularization)
    )
    np.testing.assert_allclose(fit.held_out, refitted(KERNEL(X), problem, fit.regularization))


def test_the_chosen_strength_beats_its_neighbours(data, rng):
    X, problem = data
    single = Problem("values", X[:, :1] + rng.normal(size=(25, 1)), problem.weights)
    alpha = ridge.fit_gram(KERNEL(X), single).regularization
    errors = [
        refitted(KERNEL(X), single, alpha * factor) - single.targets for factor in (1, 0.1, 10)
    ]
    assert np.argmin([single.weights @ error**2 for error in errors]) == 0


def test_class_scores_are_compared_after_shrinking_them(rng):
    targets = np.eye(3)[np.arange(30) % 3]
    scores = targets + rng.normal(size=(30, 3))
    errors = [
        np.sum((1 / 3 + gain * (scores - 1 / 3) - targets) ** 2) for gain in np.linspace(0, 1, 999)
    ]
    problem = Problem("classes", targets, np.ones(30))
    for shrink, expected in (True, min(errors)), (False, errors[-1]):
        found = squared_errors(scores[None], problem, shrink=shrink)[0]
        assert found == pytest.approx(expected, 1e-4)


def test_ridge_on_features_equals_ridge_on_their_gram_matrix(data, monkeypatch):
    X, problem = data
    for module in ridge, spectrum:
        monkeypatch.setattr(module, "ROWS_IN_A_BLOCK", 7)
    X = X + 100
    primal, dual = ridge.fit_features(X.__getitem__, problem), ridge.fit_gram(X @ X.T, problem)
    np.testing.assert_allclose(primal.held_out, dual.held_out, atol=1e-6)
    np.testing.assert_allclose(primal.solution.scores(X), dual.solution.scores(X @ X.T), atol=1e-6)


def test_nystrom_with_every_row_as_a_landmark_is_exact(data):
    X, problem = data
    approximate = fit_nystrom(lambda rows: KERNEL(X[rows], X), KERNEL(X), problem, 0.5)
    np.testing.assert_allclose(approximate.held_out, refitted(KERNEL(X), problem, 0.5), atol=1e-6)


def test_the_cholesky_path_agrees_with_the_spectral_one(data):
    X, problem = data
    fit, weights = ridge.fit_gram(KERNEL(X), problem, 0.5), problem.weights
    posterior = Posterior(KERNEL(X), weights, 0.5)
    np.testing.assert_allclose(
        posterior.held_out(problem.targets, 10), fit.held_out[10:], atol=1e-2
    )
    without_first = Posterior(KERNEL(X[1:]), weights[1:], 0.5)
    expected = without_first.variances(KERNEL(X[:1], X[1:]), KERNEL.diag(X[:1]))[0]
    assert held_out_variances(fit.leverage, weights, 0.5)[0] == pytest.approx(expected, 0.02)


HOLDOUTS = {
    "groups": Holdout(np.random.default_rng(0).integers(20, size=60)),
    "a large group": Holdout(np.random.default_rng(0).integers(8, size=60).clip(0, 3)),
    "time": Holdout.by_time(np.random.default_rng(0).integers(40, size=60)),
}


def training_rows(holdout, row):
    units = holdout.units
    return np.flatnonzero(units < units[row] if holdout.is_ordered else units != units[row])


@pytest.mark.parametrize("name", HOLDOUTS)
@pytest.mark.parametrize("path", ["gram", "features", "posterior"])
def test_held_out_scores_equal_refitting_without_the_unit(rng, monkeypatch, name, path):
    monkeypatch.setattr(ridge, "HELD_OUT_ROWS", 45)
    X, holdout = rng.normal(size=(60, 6)) + 1, HOLDOUTS[name]
    problem = Problem("values", rng.normal(5, 1, (60, 2)), rng.uniform(0.5, 3, 60), holdout)
    gram, rows = X @ X.T if path == "features" else KERNEL(X), np.arange(60)
    if path == "posterior":
        posterior, rows = Posterior(gram.copy(), problem.weights, 0.5, holdout, 1e5), rows[20:]
        scores, leverage = posterior.held_out_with_leverage(problem.targets, 20)
        expected = direct(gram, gram, problem, 0.5)
        np.testing.assert_allclose(posterior.solve(problem.targets).scores(gram), expected, 1e-4)
    else:
        solve, data = (
            (ridge.fit_gram, gram.copy()) if path == "gram" else (ridge.fit_features, X.__getitem__)
        )
        fit = solve(data, problem, 0.5)
        scores, leverage, rows = fit.held_out, fit.leverage, rows[: len(fit.held_out)]
    for row, score, found in zip(rows, scores, leverage, strict=True):
        if problem.scoring_weights[row]:
            rest = training_rows(holdout, row)
            part, cross = gram[np.ix_(rest, rest)], gram[row, rest]
            np.testing.assert_allclose(score, direct(part, cross, problem.subset(rest), 0.5), 1e-4)
            alone = Posterior(part, problem.weights[rest], 0.5, None, 1e5)
            latent = (
                alone.variances(cross[None], gram[row, row])[0] - 0.5 / problem.weights[rest].mean()
            )
            assert 0.5 * found / (1 - found) / problem.weights[row] == pytest.approx(latent, 1e-3)


@pytest.mark.parametrize("name", HOLDOUTS)
def test_folds_test_each_row_once_and_never_train_on_its_unit_or_its_future(rng, name):
    X, y, holdout = rng.normal(size=(60, 3)), rng.normal(size=(60, 1)), HOLDOUTS[name]
    problem = Problem("values", y, np.ones(60), holdout)
    splits = problem.splits(4)
    assert sorted(np.concatenate([test for _, test in splits])) == list(range(60))
    for train, test in splits[holdout.is_ordered :]:
        assert all(set(train) <= set(training_rows(holdout, row)) for row in test)
    is_last = holdout.units == holdout.units.max()
    changed = replace(problem, targets=y + 9 * is_last[:, None])
    before, after = (fit_svm(KERNEL(X), p, 1.0).held_out[is_last] for p in (problem, changed))
    np.testing.assert_array_equal(before, after)


def test_copies_join_the_groups_that_they_link():
    units = Holdout(np.array([0, 0, 1, 2, 3])).joined(np.array([5, 6, 6, 7, 8])).units
    assert [len(set(units[:3])), len(set(units))] == [1, 3]
    periods = Holdout(np.array([0, 1, 2, 2]), is_ordered=True).joined(np.array([0, 1, 1, 2]))
    assert list(periods.units) == [0, 1, 1, 2]


def test_merging_keeps_groups_apart_and_side_by_side(rng):
    groups = rng.permutation(np.arange(400) // 4)
    X = np.c_[np.arange(400) % 200]
    merged = merge_identical(X, Problem("values", X, np.ones(400), Holdout(groups)))
    units = merged.problem.holdout.units
    np.testing.assert_array_equal(units[merged.row_of], groups)
    assert np.count_nonzero(np.diff(units)) == 99


def test_identical_rows_merge_in_any_order(rng):
    X = np.array([[0.0], [1], [-0.0], [2], [3]])
    problem = Problem("values", np.array([[1.0], [2], [4], [8], [9]]), np.array([1.0, 1, 2, 1, 0]))
    merged = merge_identical(X, problem)
    assert merged.row_of[0] == merged.row_of[2]
    assert merged.row_of[4] == -1
    assert merged.problem.targets[merged.row_of[0]] == 3
    order = rng.permutation(5)
    again = merge_identical(X[order], problem.subset(order))
    np.testing.assert_array_equal(again.problem.targets, merged.problem.targets)


@pytest.mark.parametrize("classes", [2, 4])
def test_svm_scores_are_libsvms_worst_margins(rng, classes):
    X, labels = rng.normal(size=(60, 3)), rng.integers(classes, size=60)
    solution, support = solve_svm(
        KERNEL(X), Problem("classes", np.eye(classes)[labels], np.ones(60)), 1.0
    )
    svm = SVC(kernel="precomputed", decision_function_shape="ovo").fit(KERNEL(X), labels)
    duels = svm.decision_function(KERNEL(X))
    first_class = -duels if classes == 2 else duels[:, : classes - 1].min(axis=1)
    np.testing.assert_allclose(
        2 * solution.scores(KERNEL(X, X[support]))[:, 0] - 1, first_class, atol=0.02
    )


def test_calibration_recovers_true_probabilities(rng):
    scores = rng.normal(0.3, 0.4, (4000, 3))
    truth = softmax(6 * scores, axis=1)
    problem = Problem("classes", rng.multinomial(1, truth).astype(float), np.ones(4000))
    assert np.abs(calibrate(scores, problem).probabilities(scores) - truth).mean() < 0.01


def test_stacking_weighs_by_inverse_error(rng):
    errors = rng.normal(size=(3, 20_000, 1)) * np.array([1, 2, 100])[:, None, None]
    targets = rng.normal(size=(20_000, 1))
    weights = stack(targets + errors, Problem("values", targets, np.ones(20_000)))
    np.testing.assert_allclose(weights, [0.8, 0.2, 0], atol=0.02)


def test_the_conformal_quantile_has_the_finite_sample_correction():
    errors = HeldOutErrors(np.arange(1.0, 20)[:, None], np.ones(19), 19)
    assert errors.size_quantile(0.88) == 18
    with pytest.raises(dk.InputError, match="needs 99 distinct training rows"):
        errors.size_quantile(0.99)
