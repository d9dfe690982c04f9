"""The finite fully connected networks that Arora et al. compare with the NTK."""

import itertools
import math
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor
from torch.nn import functional

from deepkernels.estimators.targets import label_problem
from deepkernels.networks.estimator import seeded
from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import InputError, check_choice, check_integer, check_number, warn
from deepkernels.runtime.fitting import atomic_fit

_ACTIVATIONS: dict[str, Any] = {"relu": functional.relu, "elu": functional.elu}

Statistics = list[tuple[Tensor, Tensor]]


class FiniteNetworkClassifier(ClassifierMixin, BaseEstimator):
    """A fully connected network without biases, trained by full-batch gradient descent.

    This is the baseline of Arora et al., Appendix A, with cross-entropy loss. Both initialisations
    give the same function at the start. `"he"` puts the factor `sqrt(2 / inputs)` in each layer's
    weights; `"ntk"` keeps it outside, which is the scaling whose wide limit is `DenseKernel`.

    Args:
        depth: The number of hidden layers.
        width: The units in each.
        activation: `"relu"` or `"elu"`.
        batch_norm: Standardise each hidden layer before its activation.
        init: `"ntk"` or `"he"`.
        learning_rate: The step size.
        max_epochs: The most steps.
        stop_at_zero_error: Stop once every training row is classified correctly.
        random_state: The seed of the weights.

    Attributes:
        n_iter_: The steps taken.
    """

    def __init__(
        self,
        depth: int = 3,
        *,
        width: int = 512,
        activation: str = "relu",
        batch_norm: bool = False,
        init: str = "ntk",
        learning_rate: float = 1.0,
        max_epochs: int = 2000,
        stop_at_zero_error: bool = True,
        random_state: Any = 0,
    ) -> None:
        self.depth = depth
        self.width = width
        self.activation = activation
        self.batch_norm = batch_norm
        self.init = init
        self.learning_rate = learning_rate
        self.max_epochs = max_epochs
        self.stop_at_zero_error = stop_at_zero_error
        self.random_state = random_state

    def _initial_weights(self, inputs: int, outputs: int) -> list[Tensor]:
        check_integer("depth", self.depth, 0)
        check_integer("width", self.width, 1)
        check_choice("activation", self.activation, _ACTIVATIONS)
        check_choice("init", self.init, ("ntk", "he"))
        generator = seeded(self.random_state)
        sizes = itertools.pairwise([inputs, *[self.width] * self.depth, outputs])
        weights = [torch.randn(*size, generator=generator) for size in sizes]
        if self.init == "he":
            weights = [matrix * math.sqrt(2 / len(matrix)) for matrix in weights]
        return [matrix.requires_grad_() for matrix in weights]

    def _forward(
        self, weights: list[Tensor], rows: Tensor, statistics: Statistics | None = None
    ) -> tuple[Tensor, Statistics]:
        """Return the outputs, and the batch statistics: those given, or else those of `rows`."""
        used = []
        for number, matrix in enumerate(weights):
            rows = rows @ matrix
            if self.init == "ntk":
                rows = rows * math.sqrt(2 / len(matrix))
            if number == self.depth:
                break
            if self.batch_norm:
                variance, mean = (
                    statistics[number] if statistics else torch.var_mean(rows, 0, correction=0)
                )
                used.append((variance.detach(), mean.detach()))
                rows = (rows - mean) * torch.rsqrt(variance + 1e-5)
            rows = _ACTIVATIONS[self.activation](rows)
        return rows, used

    @atomic_fit
    def fit(self, X: Any, y: Any) -> Self:
        """Fit on standardised rows (n, features) and classes (n,)."""
        check_number("learning_rate", self.learning_rate, strict=True)
        check_integer("max_epochs", self.max_epochs, 0)
        rows = torch.tensor(validate_data(self, X, dtype=np.float32, order="C"))
        problem, self.classes_ = label_problem(y, np.ones(len(rows)))
        if problem.task != "classes":
            raise InputError("A finite network takes one class a row, not labels.")
        labels = torch.tensor(problem.targets.argmax(axis=1))
        weights = self._initial_weights(rows.shape[1], len(self.classes_))
        kept: tuple[list[Tensor], Statistics, int] | None = None
        for epoch in range(self.max_epochs + 1):
            outputs, statistics = self._forward(weights, rows)
            loss = functional.cross_entropy(outputs, labels)
            if not loss.isfinite():
                warn(f"Training diverged at step {epoch}. Lower learning_rate, or standardise X.")
                break
            kept = weights, statistics, epoch
            if self.stop_at_zero_error and torch.equal(outputs.argmax(dim=1), labels):
                break
            steps = zip(weights, torch.autograd.grad(loss, weights), strict=True)
            weights = [
                w.detach().add(g, alpha=-self.learning_rate).requires_grad_() for w, g in steps
            ]
        if kept is None:
            raise InputError("The network's outputs overflow. Standardise X.")
        self.weights_ = [matrix.detach().numpy() for matrix in kept[0]]
        self.statistics_ = [(variance.numpy(), mean.numpy()) for variance, mean in kept[1]]
        self.n_iter_ = kept[2]
        return self

    def predict_proba(self, X: Any) -> Array:
        """Return the softmax of the outputs, (n, classes). It is not calibrated."""
        check_is_fitted(self, "weights_")
        rows = torch.tensor(validate_data(self, X, dtype=np.float64, order="C", reset=False))
        weights = [torch.tensor(matrix).double() for matrix in self.weights_]
        statistics = [(torch.tensor(one), torch.tensor(other)) for one, other in self.statistics_]
        return self._forward(weights, rows, statistics)[0].softmax(dim=1).numpy()

    def predict(self, X: Any) -> Array:
        """Return the classes, (n,)."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def tangent_kernel(self, X: Any) -> Array:
        """Return the inner products of a one-output network's gradients at the start, (n, n).

        With `init="ntk"`, ReLU and no batch norm, it tends to `2 / features` times
        `DenseKernel(depth)(X)` as the width grows.
        """
        rows = torch.tensor(np.asarray(X, np.float32))
        weights = self._initial_weights(rows.shape[1], 1)
        outputs = self._forward(weights, rows)[0][:, 0]
        identity = torch.eye(len(rows))
        gradients = torch.autograd.grad(outputs, weights, identity, is_grads_batched=True)
        return sum(g.flatten(1) @ g.flatten(1).T for g in gradients).double().numpy()  # type: ignore[union-attr]
