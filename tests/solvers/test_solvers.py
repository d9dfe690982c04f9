import numpy as np
import pytest
from scipy.special import softmax
from sklearn.svm import SVC

import deepkernels as dk
from deepkernels.solvers import ridge
from deepkernels.solvers.calibration import calibrate
from deepkernels.solvers.conformal import HeldOutErrors
from deepkernels.solvers.nystrom import fit_nystrom
from deepkernels.solvers.problem import Problem, merge_identical
from deepkernels.solvers.stacking import stack
from deepkernels.solvers.svm import solve_svm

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


def test_class_scores_are_judged_after_shrinking_them(rng):
    targets = np.eye(3)[np.arange(30) % 3]
    scores = targets + rng.normal(size=(30, 3))
    errors = [
        np.sum((1 / 3 + gain * (scores - 1 / 3) - targets) ** 2) for gain in np.linspace(0, 1, 999)
    ]
    for keeps_scale, expected in (False, min(errors)), (True, errors[-1]):
        problem = Problem("classes", targets, np.ones(30), keeps_scale)
        assert problem.errors(scores[None])[0] == pytest.approx(expected, 1e-4)


def test_ridge_on_features_equals_ridge_on_their_gram_matrix(data, monkeypatch):
    X, problem = data
    monkeypatch.setattr(ridge, "_ROWS_IN_A_BLOCK", 7)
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
    posterior = ridge.Posterior(KERNEL(X), weights, 0.5)
    np.testing.assert_allclose(
        posterior.held_out(problem.targets, 10), fit.held_out[10:], atol=1e-2
    )
    without_first = ridge.Posterior(KERNEL(X[1:]), weights[1:], 0.5)
    expected = without_first.variances(KERNEL(X[:1], X[1:]), KERNEL.diag(X[:1]))[0]
    assert ridge.held_out_variances(fit.leverage, weights, 0.5)[0] == pytest.approx(expected, 0.02)


def test_identical_rows_merge_in_any_order(rng):
    X = np.array([[0.0], [1], [-0.0], [2], [3]])
    problem = Problem("values", np.array([[1.0], [2], [4], [8], [9]]), np.array([1.0, 1, 2, 1, 0]))
    merged = merge_identical(X, problem)
    assert merged.group[0] == merged.group[2]
    assert merged.group[4] == -1
    assert merged.problem.targets[merged.group[0]] == 3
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
    assert errors.quantile(0.88) == 18
    with pytest.raises(dk.InputError, match="needs 99 distinct training rows"):
        errors.quantile(0.99)
