"""Finite networks approaching the NTK as they widen, on scikit-learn's wine data.

For each width and seed: the distance of the network's own tangent kernel from ours, and of its
predictions after gradient descent from those of the same descent at infinite width.
"""

import numpy as np
from harness import Record, parser, show
from scipy.special import softmax
from sklearn.datasets import load_wine
from sklearn.preprocessing import scale

import deepkernels as dk

DEPTH, STEPS, RATE = 2, 300, 1.0

X, y = load_wine(return_X_y=True)
X = scale(X)
TRAIN, TEST = slice(0, None, 4), slice(1, None, 4)
exact = dk.DenseKernel(DEPTH)(X, X[TRAIN]) * 2 / X.shape[1]


def network(width, seed, steps):
    settings = {"learning_rate": RATE, "max_epochs": steps, "stop_at_zero_error": False}
    return dk.FiniteNetworkClassifier(DEPTH, width=width, random_state=seed, **settings)


def infinite_width(logits):
    """Return the test probabilities after descent in function space, from the same start."""
    targets = np.eye(3)[y[TRAIN]]
    for _ in range(STEPS):
        logits = logits - RATE * exact @ (softmax(logits[TRAIN], axis=1) - targets) / len(targets)
    return softmax(logits[TEST], axis=1)


def measure(width, seed):
    start = network(width, seed, 0).fit(X[TRAIN], y[TRAIN])
    error = np.linalg.norm(start.tangent_kernel(X[TRAIN]) - exact[TRAIN])
    trained = network(width, seed, STEPS).fit(X[TRAIN], y[TRAIN]).predict_proba(X[TEST])
    gap = np.sqrt(np.mean((trained - infinite_width(np.log(start.predict_proba(X)))) ** 2))
    return [error / np.linalg.norm(exact[TRAIN]), gap, trained.tolist()]


if __name__ == "__main__":
    options = parser(__doc__).parse_args()
    record, rows = Record(options, "width-sweep"), []
    for width in [16, 64] if options.quick else [16, 64, 256, 1024]:
        runs = [record.get(f"{width}-{seed}", measure, width, seed) for seed in range(8)]
        errors, gaps, probabilities = (np.array(part) for part in zip(*runs, strict=True))
        spread = np.sqrt(probabilities.var(axis=0).mean())
        rows.append([width, *(f"{value:.3f}" for value in (errors.mean(), gaps.mean(), spread))])
    header = ["width", "kernel error", "gap in probabilities", "their spread over seeds"]
    show("Means over 8 seeds", header, rows)
