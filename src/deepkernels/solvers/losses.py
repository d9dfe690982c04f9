"""How good held-out scores are, for choosing among candidates."""

import numpy as np

from deepkernels.runtime.arrays import Array, reciprocal
from deepkernels.solvers.problem import Problem


def hits(scores: Array, problem: Problem) -> Array:
    """Return each row's share of right answers, for scores (..., n, outputs).

    A class is chosen by the highest score, and a label by a positive one.
    """
    if problem.task == "labels":
        return np.mean((scores > 0) == (problem.targets >= 0.5), axis=-1)
    return problem.targets[np.arange(len(problem.targets)), scores.argmax(axis=-1)]


def squared_errors(held_out: Array, problem: Problem, *, shrink: bool = True) -> Array:
    """Return each candidate's squared error, for scores (candidates, first rows, outputs).

    Outputs count equally, whatever their units. With `shrink`, scores of classes are first shrunk
    towards the mean as far as that helps, since calibration will rescale them. Otherwise the error
    asks for a ridge about ten times too strong to classify well. Scores that will be averaged with
    others' as they are should not be shrunk.
    """
    weights = problem.scoring_weights[: held_out.shape[1]]
    mean = problem.weights @ problem.targets / problem.weights.sum()
    targets, scores = problem.targets[: len(weights)] - mean, held_out - mean
    if problem.task == "values":
        variances = problem.weights @ (problem.targets - mean) ** 2
        squares = np.einsum("i,mik->mk", weights, (scores - targets) ** 2)
        return squares @ reciprocal(variances)
    products = np.einsum("i,mik,ik->m", weights, scores, targets)
    sizes = np.einsum("i,mik,mik->m", weights, scores, scores)
    gains = np.clip(products * reciprocal(sizes), 0, 1) if shrink else 1.0
    return weights @ np.sum(targets**2, axis=1) - gains * (2 * products - gains * sizes)
