"""The image estimators with no arguments, on tasks like a laboratory's. Scores are of three draws.

Parts: `textures` (KTH-TIPS), `focus`, `cells` (counting), `audit` (swapped labels), `marks` (heat
maps), `turns` (turned images), `speed` and `memory` (12-megapixel photographs).
"""

import sys
import tempfile
import time
import warnings
from pathlib import Path

import image_tasks
import loaders
import numpy as np
from harness import Record, in_new_process, mean_and_spread, parser, show
from PIL import Image
from sklearn.metrics import roc_auc_score

MARK_REACH = 5  # Pixels from the middle of the 7-pixel mark.


def classifier(**arguments):
    import deepkernels as dk

    return dk.ImageClassifier(**arguments)


def accuracies(X, y, test, truth):
    model = classifier().fit(X, y)
    return {"accuracy": 100 * model.score(test, truth), "held out": 100 * model.held_out_score_}


def textures(data, seed):
    return accuracies(*image_tasks.textures(data, seed))


def focus(data, seed):
    return accuracies(*image_tasks.focus(data, seed))


def cells(data, seed):
    import deepkernels as dk

    images, counts = image_tasks.cells(400, seed)
    model = dk.ImageRegressor().fit(images[:100], counts[:100])
    low, high = model.predict_interval(images[100:]).T
    covered = np.mean((low <= counts[100:]) & (counts[100:] <= high))
    return {"100 R^2": 100 * model.score(images[100:], counts[100:]), "90% cover": 100 * covered}


def audit(data, seed):
    """Twenty images of each material, of which one in twenty has another's label."""
    import deepkernels as dk

    (paths, names), generator = image_tasks.kth_tips(data), np.random.default_rng(seed)
    rows = loaders.balanced_draw(names, 200, seed)
    is_swapped = generator.permutation(len(rows)) < len(rows) / 20
    labels = np.unique(names[rows], return_inverse=True)[1]
    labels = (labels + is_swapped * generator.integers(1, 10, len(rows))) % 10
    found = dk.audit(classifier().fit(list(paths[rows]), labels))
    return {"100 AUC": 100 * roc_auc_score(is_swapped, found["suspicion"].sort_index())}


def marks(data, seed):
    import deepkernels as dk

    model = classifier().fit(*image_tasks.marks(data, "trainval", 80, seed)[:2])
    images, labels, centres = image_tasks.marks(data, "test", 60, seed)
    maps = dk.explain(model, images[labels == 1], of=1).contributions
    peaks = [np.unravel_index(found.argmax(), found.shape) for found in maps]
    is_on_mark = np.abs(peaks - centres[labels == 1]).max(axis=1) <= MARK_REACH
    return {"accuracy": 100 * model.score(images, labels), "peak on it": 100 * is_on_mark.mean()}


def turns(data, seed):
    """320 CIFAR-10 images, each under a random quarter turn, as are 1,000 test images."""
    X, y = loaders.cifar10(data / "images/cifar10", "train")
    test, truth = loaders.cifar10(data / "images/cifar10", "test")
    rows, tested = loaders.balanced_draw(y, 320, seed), loaders.balanced_draw(truth, 1000, 0)
    X, test = image_tasks.turned(X[rows], seed), image_tasks.turned(test[tested], seed)
    return {
        name: 100 * classifier(turn=turn).fit(X, y[rows]).score(test, truth[tested])
        for name, turn in [("accuracy", "auto"), ("with turn=False", False)]
    }


def seconds_to_fit(data, source=None):
    """Return the processor seconds for 100 KTH-TIPS images, after a fit that loads the code."""
    if source:
        sys.path.insert(0, str(source))
    warnings.simplefilter("ignore")
    X, y, _, _ = image_tasks.textures(data, 0)
    classifier().fit(X[::5], y[::5])
    start = time.process_time()
    classifier().fit(X, y)
    return time.process_time() - start


def fit_folder(paths):
    warnings.simplefilter("ignore")
    classifier().fit(paths, np.arange(len(paths)) % 2)


def peak_megabytes(data, counts):
    paths = []
    with tempfile.TemporaryDirectory() as folder:
        for path in loaders.voc(data / "images/voc07", "trainval")[0][: max(counts)]:
            paths.append(Path(folder) / path.name)
            Image.open(path).resize((4000, 3000), Image.BILINEAR).save(paths[-1])
        return [in_new_process(fit_folder, paths[:count])[1] for count in counts]


SCORED = {task.__name__: task for task in (textures, focus, cells, audit, marks, turns)}

if __name__ == "__main__":
    parts, arguments = [*SCORED, "speed", "memory"], parser(__doc__)
    arguments.add_argument("--parts", nargs="+", choices=parts, default=parts)
    arguments.add_argument("--baseline", type=Path, help="the src folder of another version")
    options = arguments.parse_args()
    warnings.simplefilter("ignore")
    record, seeds = Record(options, "image-science"), range(1 if options.quick else 3)
    for name in filter(SCORED.__contains__, options.parts):
        found = [record.get(f"{name} {seed}", SCORED[name], options.data, seed) for seed in seeds]
        show(name, found[0], [[mean_and_spread([run[key] for run in found]) for key in found[0]]])
    if "speed" in options.parts:
        sources = {"ours": None} | ({"baseline": options.baseline} if options.baseline else {})
        seconds = [in_new_process(seconds_to_fit, options.data, s)[0] for s in sources.values()]
        show("Seconds to fit 100 images of 200 x 200", sources, [[f"{s:.1f}" for s in seconds]])
    if "memory" in options.parts:
        counts = [4] if options.quick else [8, 32]
        peaks = [f"{peak:.0f}" for peak in peak_megabytes(options.data, counts)]
        show("Peak MB, by the number of 12-megapixel photographs", counts, [peaks])
