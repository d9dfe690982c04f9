"""`ImageClassifier()` with no arguments on a few CIFAR-10 images, with and without mirrors."""

import loaders
import numpy as np
from harness import Record, mean_and_spread, parser, show, timed

import deepkernels as dk

PAPERS_BEST = {10: 15.3, 40: 21.3, 160: 30.5, 640: 42.6, 1280: 49.1}


def measure(size, draw, mirror):
    rows = loaders.balanced_draw(labels, size, seed=draw)
    model, fitting = timed(dk.ImageClassifier(mirror=mirror).fit, images[rows], labels[rows])
    accuracy, predicting = timed(model.score, test, test_labels)
    return [100 * accuracy, model.mirror_, fitting, len(test) / predicting]


def plot(means):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 3.4), layout="constrained")
    axes = figure.subplots()
    ours, plain = np.transpose(list(means.values()))
    axes.plot(list(means), ours, "o-", color="#1f66b0", label="ImageClassifier()")
    axes.plot(
        list(means),
        plain,
        "o--",
        color="#1f66b0",
        markerfacecolor="white",
        label="without mirror images",
    )
    axes.plot(
        *zip(*PAPERS_BEST.items(), strict=True), "s-", color="0.5", label="best of Arora et al."
    )
    axes.set(xscale="log", xlabel="training images", ylabel="CIFAR-10 test accuracy (%)")
    axes.set_xticks(list(PAPERS_BEST), list(PAPERS_BEST))
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(options.results / "small-cifar.png", dpi=130)


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--sizes", type=int, nargs="+", default=[10, 40, 160, 640, 1280])
    options = arguments.parse_args()
    images, labels = loaders.cifar10(options.data / "images/cifar10", "train")
    test, test_labels = loaders.cifar10(options.data / "images/cifar10", "test")
    if options.quick:
        options.sizes, test, test_labels = [20], test[:50], test_labels[:50]
    record, rows, means = Record(options, "image-defaults"), [], {}
    for size in options.sizes:
        default = [record.get(f"{size}-{draw}", measure, size, draw, "auto") for draw in range(3)]
        # Where the default did not take mirror images, it is already the plain model.
        plain = [
            record.get(f"{size}-{draw}-plain", measure, size, draw, False) if found[1] else found
            for draw, found in enumerate(default)
        ]
        default, plain = np.array(default), np.array(plain)
        means[size] = default[:, 0].mean(), plain[:, 0].mean()
        scores = mean_and_spread(default[:, 0]), mean_and_spread(plain[:, 0])
        rows.append([size, *scores, f"{default[:, 1].sum():.0f} of 3"])
    show(f"On {len(test)} test images", ["n", "default", "no mirrors", "draws with mirrors"], rows)
    plot(means)
