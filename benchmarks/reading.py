"""Reading and encoding tables: a long CSV file, a wide table, and files that expand."""

import resource
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from harness import best_time, in_new_process, parser, show, timed

import deepkernels as dk
from deepkernels.tables.encoding import as_frame, fit_encoder

MEMORY_CAP = 2 * 10**9


def long_tables(rows):
    """Yield a name, a frame, and the options with which pandas writes and reads it."""
    rng = np.random.default_rng(0)
    numbers = pd.DataFrame(rng.normal(size=(rows, 10)).round(5)).add_prefix("x")
    mixed = numbers.iloc[:, :4].assign(
        x3=numbers["x3"].mask(numbers["x3"] > 1.5),
        count=rng.integers(1000, size=rows),
        region=rng.choice(["north", "south", "east", "west, far", ""], rows),
        moment=np.datetime64("2020-01-01T00:00:00") + rng.integers(10**8, size=rows),
        code=np.char.add("C", rng.permutation(rows).astype(str)),
    )
    yield "10 numbers", numbers, {}
    yield "10 numbers with decimal commas", numbers, {"sep": ";", "decimal": ","}
    yield "10 small integers", (numbers.abs() * 10).astype(int), {}
    yield "5 numbers, a category, a timestamp and an identifier", mixed, {}


def reading_times(path, options, repeats):
    ours = best_time(lambda: dk.read_table(path), repeats)
    theirs = best_time(lambda: pd.read_csv(path, **options), repeats)
    return f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.1f}"


def encoding_times(columns):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(100, columns))).add_prefix("gene ")
    (encoder, _), fitting = timed(fit_encoder, *as_frame(X), ())
    model = dk.NTKRegressor().fit(X, X.iloc[:, :5].sum(axis=1))
    encoding = best_time(lambda: encoder.transform(X[:1], ""), 2)
    return fitting, encoding, best_time(lambda: model.predict(X[:1]), 2)


def refusal(path):
    """Return whether the file is refused under the cap, and the seconds that this takes."""
    read_table = dk.read_table
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))

    def is_refused():
        try:
            read_table(path)
        except dk.InputError:
            return True
        return False

    return timed(is_refused)


def main():
    arguments = parser(__doc__)
    parts = ["long", "wide", "expanding"]
    arguments.add_argument("--parts", nargs="+", choices=parts, default=parts)
    options = arguments.parse_args()
    rows, columns, repeats = (5000, 50, 1) if options.quick else (10**6, 5000, 2)
    warnings.simplefilter("ignore", dk.DataWarning)
    with tempfile.TemporaryDirectory() as folder:
        path, results = Path(folder, "table"), []
        if "long" in options.parts:
            for name, frame, dialect in long_tables(rows):
                frame.to_csv(path, index=False, **dialect)
                results.append([name, *reading_times(path, dialect, repeats)])
            show(
                f"Seconds for {rows:,} rows", ["Columns", "read_table", "pandas", "Ratio"], results
            )
        if "wide" in options.parts:
            header = ["Fit the encoder", "Encode one row", "Predict one row"]
            times = [f"{seconds:.3f}" for seconds in encoding_times(columns)]
            show(f"Seconds at {columns:,} columns", header, [times])
        if "expanding" in options.parts:
            sys.path.append(str(Path(__file__).parent.parent / "tests"))
            from table_files import EXPANDING

            results = []
            for name in list(EXPANDING)[: 1 if options.quick else None]:
                size = path.write_bytes(EXPANDING[name]())
                (is_refused, seconds), peak = in_new_process(refusal, path)
                results.append([name, size // 1000, is_refused, f"{seconds:.2f}", round(peak)])
            show("Under a cap of 2 GB", ["File", "KB", "Refused", "Seconds", "Peak MB"], results)


if __name__ == "__main__":
    main()
