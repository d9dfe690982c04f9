"""Table 1 of Arora et al.: the NTK on 90 UCI sets, ranked among 179 published classifiers.

This is the paper's protocol: choose a setting on the tuning split, and average its accuracy on the
four test splits. The tuning split includes test rows, so the protocol flatters every classifier.
The finite networks of Appendix A are slow, so they run on the smallest sets only.
"""

import itertools
import warnings

import loaders
import numpy as np
import pandas as pd
from harness import Record, parser, show

import deepkernels as dk
from deepkernels.solvers.problem import Problem
from deepkernels.tables import paper

PUBLISHED = {"rf_caret": "RF", "svm_C": "Gaussian SVM", "svmPoly_caret": "Polynomial SVM"}
INITS = {"NN (He init)": "he", "NN (NTK init)": "ntk"}


def ntk_accuracy(data):
    problem = Problem("classes", np.eye(data.y.max() + 1)[data.y], np.ones(len(data.y)))
    setting, _ = paper.search(data.X, problem, *data.tuning)
    hits = [
        setting.fit(data.X[train], problem.subset(train)).scores(data.X[test]).argmax(1)
        == data.y[test]
        for train, test in data.splits
    ]
    return 100 * np.mean([found.mean() for found in hits])


def network_accuracy(data, init):
    def accuracy(setting, train, test):
        layers, batch_norm, rate, activation = setting
        network = dk.FiniteNetworkClassifier(
            layers - 1,  # The paper counts the output layer.
            activation=activation,
            batch_norm=batch_norm,
            init=init,
            learning_rate=rate,
            max_epochs=options.steps,
        )
        with warnings.catch_warnings(action="ignore", category=dk.DataWarning):  # Some diverge.
            return network.fit(data.X[train], data.y[train]).score(data.X[test], data.y[test])

    grid = itertools.product(range(1, 6), (False, True), (0.1, 1.0), ("relu", "elu"))
    distinct = [s for s in grid if s[0] > 1 or (not s[1] and s[3] == "relu")]
    best = max(distinct, key=lambda setting: accuracy(setting, *data.tuning))
    return 100 * np.mean([accuracy(best, *split) for split in data.splits])


def table(title, accuracies, names):
    ranked = dk.rank_models(accuracies, reference="NTK")
    ranked.insert(0, "place", range(1, len(ranked) + 1))
    rows = [
        [
            name,
            f"{row.place:.0f}",
            f"{row.friedman_rank:.2f}",
            f"{row.accuracy:.2f} ± {row.accuracy_std:.2f}",
            f"{row.p90:.1f}",
            f"{row.p95:.1f}",
            f"{row.pma:.2f} ± {row.pma_std:.2f}",
            "" if name == "NTK" else f"{row.wilcoxon_p:.2g}",
        ]
        for name, row in ranked.loc[names].iterrows()
    ]
    header = ["classifier", "place", "Friedman rank", "accuracy", "P90", "P95", "PMA", "Wilcoxon p"]
    show(f"{title}, among {accuracies.shape[1]} classifiers", header, rows)
    figure = options.results / f"uci-{len(accuracies)}-sets.png"
    dk.plot_pairwise(accuracies, *names[:3]).savefig(figure, dpi=120)
    print(f"\nPairwise plots: {figure}")


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--network-sets", type=int, default=20, help="sets for finite networks")
    arguments.add_argument("--steps", type=int, default=2000, help="their most gradient steps")
    options = arguments.parse_args()
    sets = loaders.uci(options.data)
    if options.quick:
        sets, options.network_sets, options.steps = sets[:3], 2, 5
    record = Record(options, "uci-paper")
    published = pd.read_csv(options.data / "uci/published.csv", index_col=0)
    accuracies = published.rename(columns=PUBLISHED).loc[[data.name for data in sets]].copy()
    # Published figures have one decimal, and ties matter for ranks.
    accuracies["NTK"] = np.round([record.get(data.name, ntk_accuracy, data) for data in sets], 1)
    table(f"{len(sets)} sets", accuracies, ["NTK", *PUBLISHED.values()])
    if small := sets[: options.network_sets]:
        accuracies = accuracies.iloc[: len(small)].copy()
        for name, init in INITS.items():
            keys = (f"{data.name}-{init}-{options.steps}" for data in small)
            found = [
                record.get(k, network_accuracy, d, init) for k, d in zip(keys, small, strict=True)
            ]
            accuracies[name] = np.round(found, 1)
        table(f"The {len(small)} smallest sets", accuracies, ["NTK", *INITS, *PUBLISHED.values()])
        print("\nThey are:", ", ".join(data.name for data in small))
