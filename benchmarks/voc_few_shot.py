"""Few-shot classification on VOC07, after Arora et al., section 6.

For each class, k positives and 19k negatives are drawn ten times. `paper` gives their Tables 3 to 5
(C tuned on the first ten classes, reported on the last ten) and 7 to 9 (the best C, all classes).
`default` runs `ImageClassifier`'s head, which has nothing to tune here. `causes` varies the head.
Each Gram matrix is computed once, and differences are paired by draw, ± one standard error.
"""

import warnings

import loaders
import numpy as np
import sklearn
import torch
from harness import Record, parser, show
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import SVC, LinearSVC

import deepkernels as dk
from deepkernels.estimators import machine
from deepkernels.images import pretrained
from deepkernels.images.backbone import Request, load_backbone
from deepkernels.solvers.problem import Problem

RESNET, DINO = "microsoft/resnet-50", pretrained.RECOMMENDED
COSTS = np.sort(np.r_[2.0 ** np.arange(-19, -3), 10.0 ** np.arange(-7, 3)])
WEIGHTS = {1: 2, 0: 1}
DEPTHS = range(7)
DEFAULT = dk.ImageClassifier()


def maps(name, layer, grid):
    """Return the maps of the training images, then of the test images."""
    (found,) = load_backbone(name).maps(paths, [layer], Request(7 if name == RESNET else grid))
    channels_first = torch.from_numpy(found).permute(0, 3, 1, 2)
    return torch.nn.functional.adaptive_avg_pool2d(channels_first, grid).permute(0, 2, 3, 1).numpy()


def matrices(kernel, depths, features):
    """Return the kernel of all images with the training images, at each depth."""
    train, test = features[:TRAIN], features[TRAIN:]
    return np.hstack([kernel.at_depths(depths, train), kernel.at_depths(depths, test, train)])


def linear_svms(gram, y, costs):
    # Coordinates in the span of the training rows: the same problem, in far fewer dimensions.
    values, vectors = np.linalg.eigh(gram)
    mapping = vectors[:, values > 1e-9] / np.sqrt(values[values > 1e-9])
    svms = (LinearSVC(C=cost, class_weight=WEIGHTS, dual=False) for cost in costs)
    return mapping @ np.column_stack([svm.fit(gram @ mapping, y).coef_[0] for svm in svms])


def kernel_svms(gram, y, costs):
    coefficients = np.zeros((len(y), len(costs)))
    for index in reversed(range(len(costs))):
        svm = SVC(C=costs[index], kernel="precomputed", class_weight=WEIGHTS).fit(gram, y)
        coefficients[:, : index + 1] = 0
        coefficients[svm.support_, : index + 1] = svm.dual_coef_.T
        # Once every positive is at its bound, a lower C only rescales the scores.
        if np.allclose(coefficients[y == 1, index], WEIGHTS[1] * costs[index], atol=0):
            break
    return coefficients


def default_solver(gram, y, _):
    problem = Problem("classes", np.eye(2)[y], np.ones(len(y)))
    fit, _ = machine.solve(machine.looking_up(gram.__getitem__), np.arange(len(y)), problem)
    return fit.solution.coefficients[:, 1:]


def precisions(matrix, solve, shots, costs=COSTS):
    """Return average precisions in percent: (shots, classes, draws, costs)."""
    found = []
    for k, label, draw in np.ndindex(len(shots), 20, DRAWS):
        rng, known = np.random.default_rng([shots[k], label, draw]), labels[:, label]
        positives, negatives = (
            rng.permutation(np.flatnonzero(known[:TRAIN] == s)) for s in (1, -1)
        )
        rows = np.r_[positives[: shots[k]], negatives[: 19 * shots[k]]]
        tested = TRAIN + np.flatnonzero(known[TRAIN:])
        coefficients = solve(matrix[np.ix_(rows, rows)], (known[rows] == 1).astype(int), costs)
        hits = (known[tested] == 1)[np.argsort(-(matrix[np.ix_(tested, rows)] @ coefficients).T)]
        found.append((hits * hits.cumsum(1) / np.arange(1, len(tested) + 1)).sum(1) / hits.sum(1))
    return 100 * np.reshape(found, (len(shots), 20, DRAWS, -1))


def tuned(found):
    """Return the last ten classes' mAP (shots, draws), at the first ten's best C."""
    best = found[:, :10].mean(axis=(1, 2)).argmax(axis=1)
    return np.array([found[k, 10:, :, cost].mean(axis=0) for k, cost in enumerate(best)])


def at_best_cost(found):
    best = found.mean(axis=(1, 2)).argmax(axis=1)
    return np.array([found[k, :, :, cost].mean(axis=0) for k, cost in enumerate(best)])


def difference(values, baseline):
    return (
        f"{np.mean(values - baseline):+.2f} ± {np.std(values - baseline, ddof=1) / DRAWS**0.5:.2f}"
    )


def table(title, baseline, others):
    """Show a baseline's mAP, and paired differences from it, for each k and on average."""
    rows = [
        [
            k,
            f"{baseline[pick].mean():.2f}",
            *(difference(o[pick].mean(0), baseline[pick].mean(0)) for o in others.values()),
        ]
        for k, pick in [*((k, [i]) for i, k in enumerate(SHOTS)), ("mean", slice(None))]
    ]
    show(title, ["k", "linear SVM", *others], rows)


def resnet_precisions(layer, depth):
    def measure():
        kernel = pretrained.head_kernel(max(DEPTHS))
        grams = record.array(
            f"gram-{layer}-{GRID}", lambda: matrices(kernel, DEPTHS, maps(RESNET, layer, GRID))
        )
        return precisions(grams[depth], kernel_svms if depth else linear_svms, SHOTS)

    return record.array(f"{layer}-{GRID}-{depth}", measure)


def paper():
    for layer in "conv5", "conv4", "conv3":
        found = [resnet_precisions(layer, depth) for depth in DEPTHS]
        baseline = head_precisions(RESNET, layer, 0, False, linear_svms)
        for title, select in (
            ("tuned C, last ten classes", tuned),
            ("best C, all classes", at_best_cost),
        ):
            others = {f"{depth} layers": select(found[depth]) for depth in DEPTHS}
            table(f"{layer}, {title}", select(baseline), others)


def head_precisions(name, layer, depth, equalize, solve):
    def measure():
        # The baseline takes the true mean: pooling 7 x 7 to 4 x 4 first would favour the edges.
        features = maps(name, layer, 1 if name == RESNET and not equalize else DEFAULT.grid)
        features = pretrained.equalized(features, layer) if equalize else features
        features = features if depth else features.mean(axis=(1, 2), keepdims=True)
        return precisions(
            matrices(pretrained.head_kernel(depth), [depth], features)[0], solve, SHOTS
        )

    return record.array(f"head-{layer}-{depth}-{equalize}", measure)


def default():
    for name, layer in (RESNET, "conv5"), (DINO, "tokens"):
        head = tuned(head_precisions(name, layer, DEFAULT.depth, True, default_solver))
        plain, equalized = (
            tuned(head_precisions(name, layer, 0, flag, linear_svms)) for flag in (False, True)
        )
        others = {"linear SVM, equalized": equalized, "default head": head}
        table(f"{name}, last ten classes", plain, others)
    papers = tuned(resnet_precisions("conv5", 1))
    print(f"\nThat head against conv5 with CNTK 1: {difference(head.mean(0), papers.mean(0))}")


def causes():
    shots, costs = [1, 2, 4, 8][: len(SHOTS)], [0.01, 1.0, 100.0]

    def measure(grid, centre, frozen):
        features = maps(RESNET, "conv5", grid)
        features = features - centre * features[:TRAIN].mean(axis=(0, 1, 2))
        kernel = pretrained.head_kernel(1).set_params(frozen=frozen)
        pairs = zip(matrices(kernel, [0, 1], features), (linear_svms, kernel_svms), strict=True)
        return [at_best_cost(precisions(*pair, shots, costs)) for pair in pairs]

    rows = []
    for setting in (1, 0, 0), (2, 0, 0), (4, 0, 0), (2, 1, 0), (2, 0, 1):
        linear, cntk = record.array("cause-{}-{}-{}".format(*setting), measure, *setting)
        rows.append([*setting, f"{linear.mean():.2f}", difference(cntk.mean(0), linear.mean(0))])
    show(
        f"conv5, mean over k = {shots}", ["grid", "centred", "frozen", "linear SVM", "CNTK 1"], rows
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (paper, default, causes)}
    arguments = parser(__doc__)
    arguments.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    arguments.add_argument("--grid", type=int, default=4, help="for `paper`; 7 at most")
    options = arguments.parse_args()
    SHOTS, DRAWS, GRID, count = (
        ([1], 2, 2, 200) if options.quick else (range(1, 9), 10, options.grid, None)
    )
    splits = [loaders.voc(options.data / "images/voc07", name) for name in ("trainval", "test")]
    paths = [path for files, _ in splits for path in files[:count]]
    labels, TRAIN = np.vstack([known[:count] for _, known in splits]), len(splits[0][0][:count])
    record = Record(options, "voc")
    sklearn.set_config(assume_finite=True, skip_parameter_validation=True)
    warnings.simplefilter("ignore", ConvergenceWarning)
    for name in options.parts:
        parts[name]()
