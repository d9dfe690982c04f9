"""`ImageClassifier()` with no arguments on a few CIFAR-10 images, with and without mirrors."""

import loaders
import numpy as np
from harness import Record, mean_and_spread, parser, show, timed

import deepkernels as dk


def measure(size, draw, mirror):
    rows = loaders.balanced_draw(labels, size, seed=draw)
    model, fitting = timed(dk.ImageClassifier(mirror=mirror).fit, images[rows], labels[rows])
    accuracy, predicting = timed(model.score, test, test_labels)
    return [100 * accuracy, model.mirror_, fitting, len(test) / predicting]


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--sizes", type=int, nargs="+", default=[10, 40, 160, 640, 1280])
    options = arguments.parse_args()
    images, labels = loaders.cifar10(options.data / "images/cifar10", "train")
    test, test_labels = loaders.cifar10(options.data / "images/cifar10", "test")
    if options.quick:
        options.sizes, test, test_labels = [20], test[:50], test_labels[:50]
    record, rows = Record(options, "image-defaults"), []
    for size in options.sizes:
        default = [record.get(f"{size}-{draw}", measure, size, draw, "auto") for draw in range(3)]
        # Where the default did not take mirror images, it is already the plain model.
        plain = [
            record.get(f"{size}-{draw}-plain", measure, size, draw, False) if found[1] else found
            for draw, found in enumerate(default)
        ]
        default, plain = np.array(default), np.array(plain)
        scores = mean_and_spread(default[:, 0]), mean_and_spread(plain[:, 0])
        rows.append([size, *scores, f"{default[:, 1].sum():.0f} of 3"])
    show(f"On {len(test)} test images", ["n", "default", "no mirrors", "draws with mirrors"], rows)
