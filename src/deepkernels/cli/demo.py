"""`deepkernels demo`."""

import time
from typing import Any

from typer import echo

from deepkernels.cli import options
from deepkernels.cli.console import show


def demo(quiet: options.Quiet = False) -> None:
    """Train and score a table model and an image model on data that scikit-learn bundles."""
    from sklearn import datasets

    import deepkernels as dk
    from deepkernels.runtime.progress import note, showing

    with showing(not quiet):
        note("The first run compiles the kernels for this CPU; later runs reuse them.")
        X, y = datasets.load_breast_cancer(return_X_y=True, as_frame=True)
        _train_and_score(
            "Table: breast cancer diagnoses, with NTKClassifier()", dk.NTKClassifier(), X, y
        )
        digits = datasets.load_digits()
        model = dk.ImageClassifier("exact")
        _train_and_score(
            "Images: 8 x 8 digits, with ImageClassifier('exact')",
            model,
            digits.images,
            digits.target,
        )
    echo("Next, with your own data: deepkernels fit DATA --target COLUMN -o MODEL")


def _train_and_score(title: str, model: Any, X: Any, y: Any) -> None:
    from sklearn.model_selection import train_test_split

    from deepkernels.runtime.progress import format_duration

    start = time.perf_counter()
    train, test, y_train, y_test = train_test_split(X, y, test_size=0.5, stratify=y, random_state=0)
    accuracy = model.fit(train, y_train).score(test, y_test)
    echo(title)
    show(
        {
            "  Samples": f"{len(train)} to train, {len(test)} to test",
            "  Test accuracy": f"{accuracy:.3f}",
            "  Time": format_duration(time.perf_counter() - start),
        }
    )
