"""Table 1 of Arora et al.: the NTK on 90 UCI sets, ranked among 179 published classifiers.

This is the paper's protocol: choose a setting on the tuning split, and average its accuracy on the
four test splits. The tuning split includes test rows, so the protocol flatters every classifier.
"""


import loaders
import numpy as np
from harness import Record, parser

from deepkernels.solvers.problem import Problem
from deepkernels.tables import paper

BASELINES = {"rf_caret": "RF", "svm_C": "Gaussian SVM", "svmPoly_caret": "Polynomial SVM"}


def ntk_accuracy(data):
    problem = Problem("classes", np.eye(data.y.max() + 1)[data.y], np.ones(len(data.y)))
    setting, _ = paper.search(data.X, problem, *data.tuning)
    hits = [
        setting.fit(data.X[train], problem.subset(train)).scores(data.X[test]).argmax(1)
        == data.y[test]
        for train, test in data.splits
    ]
    return 100 * np.mean([found.mean() for found in hits])


if __name__ == "__main__":
    options = parser(__doc__).parse_args()
    record = Record(options, "uci-paper")
    print(np.mean([record.get(d.name, ntk_accuracy, d) for d in loaders.uci(options.data)]))
