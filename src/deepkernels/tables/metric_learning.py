"""Metrics that adapt a kernel to a task, as in recursive feature machines.

A metric stretches the directions along which a fitted predictor changes: its square is the mean
outer product of the predictor's gradients (Radhakrishnan et al., 2024).
"""

import numpy as np
from scipy import linalg

from deepkernels.kernels.dense import DenseKernel
from deepkernels.runtime.arrays import Array
from deepkernels.solvers.problem import Problem
from deepkernels.tables.views import apply_metric, to_unit_size

_MOST_FEATURES_FOR_A_FULL_METRIC = 500
_GRADIENT_ROWS = 400
_GRADIENT_OUTPUTS = 10


def next_metric(
    kernel: DenseKernel, values: Array, metric: Array, coefficients: Array, full: bool
) -> Array:
    """Return the next metric, given the coefficients of a fit on `values` under this one.

    It is a matrix if `full` and the values are narrow enough, and otherwise a factor a feature.
    """
    moved = apply_metric(values, metric)
    gradients = kernel.gradients(moved[:_GRADIENT_ROWS], moved, coefficients)
    gradients = apply_metric(gradients.reshape(-1, len(metric)), metric.T)
    if np.abs(gradients).max() < 1e-12:
        return metric
    if not full or len(metric) > _MOST_FEATURES_FOR_A_FULL_METRIC:
        return to_unit_size(values, np.sqrt(np.sum(gradients**2, axis=0)))
    eigenvalues, vectors = linalg.eigh(gradients.T @ gradients)
    return to_unit_size(values, (vectors * np.sqrt(np.maximum(eigenvalues, 0))) @ vectors.T)


def few_outputs(problem: Problem) -> Array:
    """Return targets with about the same inner products between rows, in few columns."""
    targets = problem.targets - problem.targets[0]
    if problem.task == "values":
        deviations = targets.std(axis=0)
        targets = targets / np.where(deviations > 0, deviations, np.inf)
    if problem.task == "classes" and targets.shape[1] == 2:
        return targets[:, :1]
    if targets.shape[1] <= _GRADIENT_OUTPUTS:
        return targets
    return targets @ np.random.default_rng(0).normal(size=(targets.shape[1], _GRADIENT_OUTPUTS))
