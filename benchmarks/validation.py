"""Whether held-out scores, intervals and warnings say what new rows then show.

Parts: `scores` (new subjects and later days), `houses` (intervals by price), `small` (intervals
from 10 to 40 rows), `noise` (intervals where the noise varies) and `shift` (the warning).
"""

import warnings

import harness
import numpy as np

import deepkernels as dk

PARTS = ("scores", "houses", "small", "noise", "shift")
SHIFT_TABLES = ("AmesHousing.txt", "bank.csv", "credit-g.arff", "mpg.csv", "titanic.csv")


def covers(bounds, y):
    return (bounds[:, 0] <= y) & (y <= bounds[:, 1])


def visits(rng, subjects, each=6):
    """Return subjects' visits. Two columns tell the outcome, and four identify the subject."""
    traits, level = rng.normal(size=(subjects, 5)), rng.normal(size=subjects)
    who, dose = np.repeat(np.arange(subjects), each), rng.normal(size=subjects * each)
    X = np.c_[traits[who] + rng.normal(0, 0.05, (len(who), 5)), dose]
    return X, X[:, 0] + dose + level[who] + rng.normal(0, 0.3, len(who)), who


def reported_and_found(model, train, test, **holdout):
    """Return the held-out score, its standard error, the score on `test` and the coverage there."""
    model.fit(*train, **holdout)
    has_intervals = hasattr(model, "predict_interval")
    coverage = covers(model.predict_interval(test[0]), test[1]).mean() if has_intervals else np.nan
    return [model.held_out_score_, model.held_out_.standard_error, model.score(*test), coverage]


def subjects(search, classify, flag, seed):
    rng = np.random.default_rng(seed)
    (X, y, who), (new, truth, _) = visits(rng, 50), visits(rng, 2000, each=1)
    model = (dk.NTKClassifier if classify else dk.NTKRegressor)(search=search)
    y, truth = (y > 0, truth > 0) if classify else (y, truth)
    return reported_and_found(model, (X, y), (new, truth), groups=who if flag else None)


def bikes(options, flag, days):
    table = dk.read_table(options.data / "tables/bike-sharing-daily.csv")
    X, y = table.drop(columns=["casual", "registered", "cnt"]), table["cnt"].to_numpy()
    train, test = (X[:days], y[:days]), (X[days : days + 91], y[days : days + 91])
    order = train[0]["dteday"] if flag else None
    return reported_and_found(dk.NTKRegressor(search=options.search), train, test, order_by=order)


def scores(options, record):
    rows, seeds = [], range(1 if options.quick else 6)
    for flag in False, True:
        runs = {
            f"subjects, {measure}": [
                record.get(f"{measure} {flag} {s}", subjects, options.search, classify, flag, s)
                for s in (seeds if flag else seeds[:2])
            ]
            for measure, classify in (("R^2", False), ("accuracy", True))
        }
        for days in [640] if options.quick or not flag else [458, 549, 640]:
            found = record.get(f"bikes {flag} {days}", bikes, options, flag, days)
            runs[f"bike hires after {days} days, R^2"] = [found]
        for name, found in runs.items():
            reported, error, real, _ = np.transpose(found)
            within = f"{np.sum(np.abs(reported - real) <= 2 * error)} of {len(found)}"
            means = [f"{value:.3f}" for value in np.mean(found, axis=0)]
            rows.append([name, "yes" if flag else "no", *means, within])
    header = ["Reported", "Standard error", "Found", "90% intervals cover", "Within two errors"]
    harness.show("Scores", ["Data", "Flag", *header], rows)


def house_intervals(options, seed):
    table = dk.read_table(options.data / "tables/AmesHousing.txt").sample(frac=1, random_state=seed)
    X, y = table.drop(columns="SalePrice"), table["SalePrice"].to_numpy()
    count = 300 if options.quick else len(y) // 2
    model = dk.NTKRegressor(search=options.search).fit(X[:count], y[:count])
    bounds = model.predict_interval(X[count:])
    fifths = np.array_split(np.argsort(model.predict(X[count:])), 5)
    covered, widths = covers(bounds, y[count:]), np.ptp(bounds, axis=1)
    return [[values[fifth].mean() for fifth in fifths] for values in (covered, widths)]


def houses(options, record):
    seeds = range(1 if options.quick else 2)
    found = [record.get(f"houses {seed}", house_intervals, options, seed) for seed in seeds]
    covered, widths = ([*row, row.mean()] for row in np.mean(found, axis=0))
    rows = [["Covered", *(f"{v:.1%}" for v in covered)], ["Width", *(f"{v:,.0f}" for v in widths)]]
    harness.show("90% intervals on Ames, by fifth of predicted price", ["", *"12345", "All"], rows)


def small_coverage(search, count, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(count + 500, 3))
    y = X[:, 0] + rng.normal(size=len(X))
    model = dk.NTKRegressor(search=search).fit(X[:count], y[:count])
    return covers(model.predict_interval(X[count:]), y[count:]).mean()


def small(options, record):
    rows, seeds = [], range(3 if options.quick else 100)
    for count in 10, 20, 40:
        found = [
            record.get(f"{count} {s}", small_coverage, options.search, count, s) for s in seeds
        ]
        rows.append([count, f"{np.mean(found):.1%}", f"{np.std(found) / len(found) ** 0.5:.1%}"])
    harness.show("90% intervals from few rows", ["Rows", "Covered", "Standard error"], rows)


def noisy_coverage(search, kind):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (5500, 6))
    scale = np.exp(1.5 * X[:, 1])
    y = rng.poisson(scale) if kind == "counts" else 3 * X[:, 0] + scale * rng.normal(size=len(X))
    bounds = dk.NTKRegressor(search=search).fit(X[:500], y[:500]).predict_interval(X[500:])
    covered = covers(bounds, y[500:])
    return [covered[fifth].mean() for fifth in np.array_split(np.argsort(scale[500:]), 5)]


def noise(options, record):
    rows = [
        [kind, *(f"{v:.1%}" for v in record.get(kind, noisy_coverage, options.search, kind))]
        for kind in ("counts", "noise that follows a column")
    ]
    harness.show("90% intervals, by fifth of the true noise", ["", *"12345"], rows)


def warns(model, batch):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", dk.DataWarning)
        model.encode(batch)
    return any(issubclass(each.category, dk.DataWarning) for each in caught)


def shift_rates(path, size):
    """Return how often ordinary batches are reported, and those with a column in other units."""
    rng, ordinary, changed = np.random.default_rng(0), [], []
    table = dk.read_table(path).sample(frac=1, random_state=0)
    count = min(len(table) // 2, 300)
    # The warning depends on the columns alone, so the target is arbitrary.
    model = dk.NTKRegressor(search="fast").fit(table[:count], rng.normal(size=count))
    numbers = [n for n, role in model.column_roles_.items() if role == "number"]
    numbers = [name for name in numbers if table[name].nunique() > 20]
    for rows in size:
        batches = [
            table[count:].sample(min(rows, len(table) - count), random_state=s) for s in range(25)
        ]
        ordinary.append(np.mean([warns(model, batch) for batch in batches]))
        converted = [
            batch.assign(**{name: batch[name] * factor})
            for batch, name in zip(batches[:4], rng.permutation(numbers), strict=False)
            for factor in (10.76, 1 / 10.76)
        ]
        changed.append(
            np.mean([warns(model, batch) for batch in converted]) if converted else np.nan
        )
    return [ordinary, changed]


def shift(options, record):
    paths = [options.data / "tables" / name for name in SHIFT_TABLES]
    paths = paths[-1:] if options.quick else paths + sorted(options.data.glob("regression/*.csv"))
    sizes = [1, 10, 100]
    found = [record.get(f"shift {path.name}", shift_rates, path, sizes) for path in paths]
    names = "Ordinary batches", "Square metres for square feet, or the reverse"
    rows = [[n, *(f"{v:.1%}" for v in r)] for n, r in zip(names, np.nanmean(found, 0), strict=True)]
    harness.show(f"Batches reported, on {len(paths)} tables", ["Rows in a batch", *sizes], rows)


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--search", default="ensemble", choices=("ensemble", "fast"))
    options = parser.parse_args()
    warnings.simplefilter("ignore", dk.DataWarning)
    record = harness.Record(options, f"validation-{options.search}")
    for part in options.parts:
        globals()[part](options, record)


if __name__ == "__main__":
    main()
