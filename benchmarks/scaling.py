"""Tables past the exact solver, and a Gram store on Dask against local threads. Use idle cores.

The table has 50 columns, of which 15 are informative, and two classes of four clusters each.
"""

import os
import tempfile
from pathlib import Path

import numpy as np
from harness import Record, in_new_process, parser, show, timed
from sklearn.datasets import make_classification

import deepkernels as dk

TEST_ROWS = 10_000


def fit(rows, exact_rows):
    if exact_rows:
        os.environ["DEEPKERNELS_MEMORY"] = str(32 * exact_rows**2)
    X, y = make_classification(
        rows + TEST_ROWS, 50, n_informative=15, n_clusters_per_class=4, random_state=0
    )
    model, seconds = timed(dk.NTKClassifier().fit, X[:rows], y[:rows])
    return [model.solver_, 100 * model.score(X[rows:], y[rows:]), seconds]


def tables(options):
    record, rows = Record(options, "scaling"), []
    runs = [(10_000, 10_001), (10_000, None), (20_000, None), (200_000, None)]
    for count, exact_rows in [(300, None), (300, 100)] if options.quick else runs:
        (solver, accuracy, seconds), peak = record.get(
            f"{count}-{exact_rows}", in_new_process, fit, count, exact_rows
        )
        rows.append([f"{count:,}", solver, f"{accuracy:.2f}", f"{seconds:.0f}", f"{peak:,.0f}"])
    show("NTKClassifier()", ["rows", "solver", "accuracy", "seconds", "peak MB"], rows)


def cluster(options):
    from distributed import Client, LocalCluster

    images = np.random.default_rng(0).normal(
        size=(40, 8, 8, 3) if options.quick else (320, 16, 16, 3)
    )
    kernel = dk.ConvKernel(dk.architectures.cntk(14), n_jobs=2)
    settings = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(host="127.0.0.1", **settings) as workers,
        Client(workers) as client,
    ):
        kernel(images[:2])
        client.run(kernel, images[:2])  # Each process loads the compiled code before the timing.
        dask = timed(dk.store_gram, kernel, images, path=Path(folder, "a"), client=client)[1]
        threads = timed(dk.store_gram, kernel, images, path=Path(folder, "b"))[1]
    header = ["two threads", "two one-thread workers", "share of the speed"]
    show(
        f"A store of {len(images)} images",
        header,
        [[f"{threads:.1f} s", f"{dask:.1f} s", f"{threads / dask:.0%}"]],
    )


if __name__ == "__main__":
    parts = {"tables": tables, "cluster": cluster}
    arguments = parser(__doc__)
    arguments.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    options = arguments.parse_args()
    for name in options.parts:
        parts[name](options)
