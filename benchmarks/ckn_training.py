"""A CKN with a squared hinge head on CIFAR-10 or SVHN: its unsupervised start, then training.

Lambda and the number of epochs come from 20% of the training images; the test set only scores.
The run resumes from its checkpoint. `--epochs 0` gives the unsupervised networks, and `--wide` the
same with their features on disk.
"""

from pathlib import Path

import loaders
import numpy as np
from harness import Record, parser, peak_megabytes, show, timed

import deepkernels as dk

UNSUPERVISED = ["small", "medium", "large", "paper", "fast"]


def measure(epochs):
    if options.network in UNSUPERVISED:
        network = dk.architectures.unsupervised_ckn(options.network)
    else:
        network = dk.architectures.supervised_ckn(int(options.network), filters=options.filters)
    training = {"max_epochs": epochs, "learn_alpha": options.learn_alpha}
    training["preprocessing"] = "whiten" if options.network in UNSUPERVISED else "whiten_patches"
    model = (dk.WideCKNClassifier if options.wide else dk.CKNClassifier)(
        network,
        checkpoint=record.folder / f"{name}-{epochs}.checkpoint",
        device=options.device,
        progress=True,
        **({} if options.wide else training | {"refit": not options.no_refit}),
    )
    _, seconds = timed(model.fit, images, labels)
    accuracy = 100 * model.score(test, test_labels)
    return [
        getattr(model, "epochs_", 0),
        model.regularization_,
        accuracy,
        seconds,
        peak_megabytes(),
    ]


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--dataset", choices=["cifar10", "svhn"], default="cifar10")
    arguments.add_argument("--folder", type=Path, help="its files (default: under --data)")
    arguments.add_argument("--network", choices=["5", "9", *UNSUPERVISED], default="5")
    arguments.add_argument("--filters", type=int, help="the width of a 5- or 9-layer network")
    arguments.add_argument("--images", type=int, help="use only this many training images")
    arguments.add_argument("--epochs", type=int, default=100)
    arguments.add_argument("--wide", action="store_true", help="use WideCKNClassifier")
    arguments.add_argument("--learn-alpha", action="store_true")
    arguments.add_argument("--no-refit", action="store_true", help="keep the model of the 80%%")
    arguments.add_argument("--device", default="cpu")
    options = arguments.parse_args()
    if options.quick:
        options.images, options.filters, options.epochs = 200, 8, 1
    options.epochs *= not options.wide
    folder, read = (
        options.folder or options.data / "images" / options.dataset,
        getattr(loaders, options.dataset),
    )
    (images, labels), (test, test_labels) = read(folder, "train"), read(folder, "test")
    rows = np.random.default_rng(0).permutation(len(labels))[: options.images]
    images, labels = images[rows], labels[rows]
    settings = options.network, options.filters, len(labels), options.learn_alpha, options.no_refit
    name = "-".join(map(str, ["wide" if options.wide else "ckn", options.dataset, *settings]))
    record = Record(options, name)
    found = [record.get(str(epochs), measure, epochs) for epochs in sorted({0, options.epochs})]
    show(
        f"{options.dataset}: {len(labels)} training and {len(test)} test images",
        ["epochs chosen", "lambda", "accuracy", "seconds", "peak MB"],
        [[f"{value:.4g}" for value in row] for row in found],
    )
