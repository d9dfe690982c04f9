"""One small model of each kind. Run this file to write the fixtures that the present format lacks.

Existing fixtures are never written again: they stand for what users already have on disk.
"""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from samples import customers, narrow_image_networks, stripes, tiny_backbone, write_folder

import deepkernels as dk
from deepkernels.cli import inputs, table_models, training
from deepkernels.retrieval import descriptor
from deepkernels.storage.migrations import FORMAT_VERSION
from deepkernels.table_io.reader import ReadOptions

FIXTURES = Path(__file__).parent / "fixtures"
NETWORK = dk.architectures.ckn([3, 4], [3, 1], [2**0.5, 2])


def stored_inputs(folder):
    table = pd.read_csv(folder / "table.csv", parse_dates=["joined"])
    rows = np.log(table[["income", "spend"]].to_numpy()) - [8, 4.7]
    data = {"table": table, "rows": rows, "images": np.load(folder / "images.npy")}
    data["matrix"] = np.exp(rows @ rows.T)
    if (folder / "reviews.csv").exists():
        data["reviews"] = pd.read_csv(folder / "reviews.csv")
    return data


def reviews(count=60):
    """Return a table with text, and with rows enough for every member."""
    table, rng = customers(count)[["income", "region", "spend", "plan"]], np.random.default_rng(0)
    words = rng.choice(["the", "price", "is", "service", "was", "very", "so", "far"], (count, 6))
    verdicts = np.where(table["plan"] == "Gold", "good", "poor")
    return table.assign(review=[" ".join(row) for row in np.c_[words, verdicts]])


def outputs(model, X):
    if isinstance(model, dk.InfiniteEnsemble):
        return model.predict(X + 0.1)
    if hasattr(model, "predict_proba"):
        return model.predict_proba(X)
    if hasattr(model, "predict_interval"):
        return np.c_[*model.predict(X, return_std=True), model.predict_interval(X, 0.8)]
    if hasattr(model, "upscale"):
        return model.upscale(X[0] / 255, 3, source=60 if model.jpeg else "auto")
    if hasattr(model, "search"):
        return [[score for _, score in model.search(image, 3)] for image in X[:3]]
    return model.transform(X)


def resumable(checkpoint):
    return dk.CKNClassifier(NETWORK, max_epochs=2, learn_alpha=True, checkpoint=checkpoint)


def resumable_fast(checkpoint):
    return dk.FastCKNClassifier(
        NETWORK, epochs=2, mirror=True, precision="float32", checkpoint=checkpoint
    )


def resumable_resolver(checkpoint):
    network = dk.architectures.ckn([4], [3], [1])
    return dk.SuperResolver(network, max_epochs=1, batch_size=1, checkpoint=checkpoint)


def fitted_models(folder):
    """Yield a name, which starts with the kind of input, and a model."""
    for models in table_estimators, kernel_machines, networks, photo_tools, image_estimators:
        yield from models(folder, **stored_inputs(folder))


def table_estimators(folder, table, reviews, **_):
    X = table.drop(columns=["plan", "spend"])
    raw = inputs.read_data(folder / "table.csv", ReadOptions(), "plan")
    yield (
        "table-command",
        table_models.fit(training.training_table(raw, "plan", None, None, None, False), {})[0],
    )
    yield "table-paper", dk.NTKClassifier(search="paper").fit(X, table["plan"])
    yield "table-regressor", dk.NTKRegressor(missing_values=[-9]).fit(X, table["spend"])
    X = reviews.drop(columns=["plan", "spend"])
    with mock.patch("deepkernels.tables.search._LEAST_SHARE", 0):  # Keep every member.
        yield "reviews-classifier", dk.NTKClassifier().fit(X, reviews["plan"])
        yield "reviews-regressor", dk.NTKRegressor().fit(X, reviews["spend"], groups=X.index // 2)


def kernel_machines(folder, table, rows, matrix, images, **_):
    for solver in "ridge", "svm":
        yield (
            f"rows-classifier-{solver}",
            dk.KernelClassifier(solver=solver).fit(rows, table["region"]),
        )
        yield (
            f"rows-regressor-{solver}",
            dk.KernelRegressor(solver=solver).fit(rows, table["spend"]),
        )
    yield "rows-labels", dk.KernelClassifier().fit(rows, rows > 0)
    with mock.patch.dict(os.environ, DEEPKERNELS_MEMORY="1KB"):
        yield "rows-nystrom", dk.KernelRegressor().fit(rows, table["spend"])
    yield "matrix-precomputed", dk.KernelRegressor("precomputed").fit(matrix, table["spend"])
    kernel = dk.DenseKernel(2, activation=dk.Activation(np.tanh), weight_std=1.2, bias_std=0.1)
    yield "rows-infinite", dk.InfiniteEnsemble(kernel, ridge=0.01).fit(rows, table["spend"])
    labels = np.arange(len(images)) % 2
    layers = [
        dk.Layer(activation=dk.Erf(), bias_std=0.2, stride=2),
        dk.Layer(activation=dk.GELU(), residual=True),
        dk.Layer(activation=dk.LeakyReLU(0.1)),
    ]
    kernels = {
        "images-kernel": dk.ConvKernel(dk.architectures.myrtle(5)),
        "images-subsampled": dk.ConvKernel(dk.architectures.cntk(2), subsample=2),
        "images-layers": dk.ConvKernel(dk.Architecture(layers)),
    }
    for name, kernel in kernels.items():
        yield name, dk.KernelClassifier(kernel).fit(images, labels)


def networks(folder, table, rows, images, **_):
    labels = np.arange(len(images)) % 2
    yield (
        "rows-finite",
        dk.FiniteNetworkClassifier(1, width=4, batch_norm=True).fit(rows, table["plan"]),
    )
    yield "images-ckn", dk.CKN(NETWORK, "ntk", preprocessing="whiten_patches").fit(images)
    yield "images-ckn-2014", dk.CKN(NETWORK, approximation="gaussian").fit(images)
    supervised = resumable(folder / "training.checkpoint").fit(images, labels)
    yield "images-ckn-classifier", supervised.set_params(checkpoint=None)
    wide = dk.WideCKNClassifier(NETWORK, precision="float32")
    yield "images-wide-pair", wide.fit(images, labels)
    yield "images-wide", wide.set_params(preprocessing="whiten_patches").fit(images, labels)
    fast = resumable_fast(folder / "fast.checkpoint").fit(images, labels)
    yield "images-fast", fast.set_params(checkpoint=None)


def photo_tools(folder, images, **_):
    resolver = resumable_resolver(folder / "upscaler.checkpoint").fit(images)
    yield "images-upscaler", resolver.set_params(checkpoint=None)
    resolver = resumable_resolver(None).set_params(jpeg=True)
    yield "images-jpeg-upscaler", resolver.fit(stripes(4, side=32)[0])
    narrow = descriptor.DESIGNS["colour"]._replace(
        layers=[(3, 3, 4, 0.8), (2, 4, 4, 0.6)], components=4
    )
    with mock.patch.dict(descriptor.DESIGNS, colour=narrow), contextlib.chdir(folder):
        paths = write_folder(Path("photos"), *stripes(6, side=90))
        yield "images-index", dk.ImageIndex(n_words=4, n_components=8).fit(paths)


def image_estimators(folder, images, **_):
    labels = np.arange(len(images)) % 2
    with narrow_image_networks():
        yield "images-regressor", dk.ImageRegressor("ckn").fit(images, images.std(axis=(1, 2, 3)))
        for method in "exact", "ckn":
            yield (
                f"images-{method}-default",
                dk.ImageClassifier(method, mirror=True).fit(images, labels),
            )
    yield "images-exact-regressor", dk.ImageRegressor("exact").fit(images, images.mean((1, 2, 3)))
    with mock.patch("deepkernels.images.supervised.fast_ckn", return_value=NETWORK):
        yield "images-supervised-default", dk.ImageClassifier("supervised").fit(images, labels)
    backbone = tiny_backbone(folder / "backbone")
    yield "images-backbone", dk.ImageClassifier(backbone=backbone, grid=2).fit(images, labels)


def write_fixtures(kept, draft):
    """Write everything in `draft`, and copy what is new to `kept`."""
    kept.mkdir(exist_ok=True)
    customers(24).to_csv(draft / "table.csv", index=False)
    reviews().to_csv(draft / "reviews.csv", index=False)
    np.save(draft / "images.npy", stripes(10)[0])
    expected = {}
    for name, model in fitted_models(draft):
        expected[name] = outputs(model, stored_inputs(draft)[name.split("-")[0]])
        if "backbone" in name:
            model.set_params(backbone="backbone")
        dk.save(model, draft / f"{name}.dk")
    images = np.arange(3 * 4 * 4).reshape(3, 4, 4) % 7
    dk.store_gram(dk.ConvKernel(dk.architectures.myrtle(5)), images, path=draft / "gram.zarr")
    kernel = dk.DenseKernel(2, activation=dk.Exponential(2), input_bias=1, normalize=True)
    X = np.sin(np.arange(80.0)).reshape(40, 2)
    dk.store_gram(kernel, X, path=draft / "half-done.zarr")
    shutil.rmtree(draft / "half-done.zarr/c/1")
    for path in draft.iterdir():
        if not (kept / path.name).exists() and path.name not in ("cache", "photos"):
            shutil.move(path, kept)
    file = kept / "expected.npz"
    np.savez(file, **expected | (dict(np.load(file)) if file.exists() else {}))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["DEEPKERNELS_CACHE"] = f"{scratch}/cache"
        write_fixtures(FIXTURES.resolve() / f"v{FORMAT_VERSION}", Path(scratch))
