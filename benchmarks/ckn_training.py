"""CKN classifiers on CIFAR-10 or SVHN. All choices come from training images; the test set scores.

| --method | Estimator |
| --- | --- |
| mairal | `CKNClassifier`: its unsupervised start, then training |
| wide | `WideCKNClassifier` |
| fast | `FastCKNClassifier` |
| auto | `ImageClassifier()` |

All but the last resume from a checkpoint.
"""

from pathlib import Path

import loaders
import numpy as np
from harness import Record, parser, peak_megabytes, show, timed

import deepkernels as dk

UNSUPERVISED = ["small", "medium", "large", "paper", "cpu"]
NETWORKS = {"mairal": "5", "wide": "cpu", "fast": "3"}


def architecture():
    name, width = options.network or NETWORKS[options.method], given("filters")
    if name in UNSUPERVISED:
        return dk.architectures.unsupervised_ckn(name)
    if name == "3":
        return dk.architectures.fast_ckn(**width)
    return dk.architectures.supervised_ckn(int(name), **width)


def given(*names):
    return {name: value for name in names if (value := getattr(options, name))}


def estimator(epochs):
    shared = {"device": options.device, "progress": True}
    if options.method == "auto":
        return dk.ImageClassifier(**shared)
    shared["checkpoint"] = record.folder / f"{name}-{epochs}.checkpoint"
    if options.method == "wide":
        return dk.WideCKNClassifier(architecture(), **shared)
    if options.method == "fast":
        return dk.FastCKNClassifier(architecture(), **given("epochs", "mirror", "shift"), **shared)
    return dk.CKNClassifier(
        architecture(),
        preprocessing="whiten" if options.network in UNSUPERVISED else "whiten_patches",
        max_epochs=epochs,
        learn_alpha=options.learn_alpha,
        refit=not options.no_refit,
        **shared,
    )


def measure(epochs):
    model, seconds = timed(estimator(epochs).fit, images, labels)
    scores = 100 * model.held_out_score_, 100 * model.score(test, test_labels)
    return [getattr(model, "epochs_", ""), *scores, seconds, peak_megabytes()]


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--method", choices=[*NETWORKS, "auto"], default="mairal")
    arguments.add_argument("--dataset", choices=["cifar10", "svhn"], default="cifar10")
    arguments.add_argument("--folder", type=Path, help="its files (default: under --data)")
    arguments.add_argument("--network", choices=["3", "5", "9", *UNSUPERVISED])
    arguments.add_argument("--filters", type=int, help="the width of a network of 3, 5 or 9 layers")
    arguments.add_argument("--images", type=int, help="use only this many training images")
    arguments.add_argument("--epochs", type=int, help="default: the estimator's own")
    arguments.add_argument("--mirror", action="store_true", help="for fast")
    arguments.add_argument("--shift", action="store_true", help="for fast")
    arguments.add_argument("--learn-alpha", action="store_true", help="for mairal")
    arguments.add_argument("--no-refit", action="store_true", help="keep the model of the 80%%")
    arguments.add_argument("--device", default="cpu")
    options = arguments.parse_args()
    if options.quick:
        options.images, options.filters, options.epochs = 200, 8, 1
    folder = options.folder or options.data / "images" / options.dataset
    read = getattr(loaders, options.dataset)
    (images, labels), (test, test_labels) = read(folder, "train"), read(folder, "test")
    rows = np.random.default_rng(0).permutation(len(labels))[: options.images]
    images, labels = images[rows], labels[rows]
    settings = given(
        "method", "dataset", "network", "filters", "mirror", "shift", "learn_alpha", "no_refit"
    )
    name = "-".join([*(f"{key}={value}" for key, value in settings.items()), str(len(labels))])
    record, runs = Record(options, name), [options.epochs]
    if options.method == "mairal":
        runs = sorted({0, 100 if options.epochs is None else options.epochs})
    found = [record.get(str(epochs), measure, epochs) for epochs in runs]
    show(
        f"{options.dataset}: {len(labels)} training and {len(test)} test images",
        ["epochs chosen", "held out", "test", "seconds", "peak MB"],
        [[epochs, *(f"{value:.4g}" for value in row)] for epochs, *row in found],
    )
