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
    return {"table": table, "rows": rows, "images": np.load(folder / "images.npy")}


def outputs(model, X):
    if hasattr(model, "predict_proba"):
        return model.predict_proba(X)
    if hasattr(model, "predict_interval"):
        return np.c_[*model.predict(X, return_std=True), model.predict_interval(X, 0.8)]
    if hasattr(model, "upscale"):
        return model.upscale(X[0] / 255, 3)
    if hasattr(model, "search"):
        return [[score for _, score in model.search(image, 3)] for image in X[:3]]
    return model.transform(X)


def resumable(checkpoint):
    return dk.CKNClassifier(NETWORK, max_epochs=2, learn_alpha=True, checkpoint=checkpoint)


def resumable_resolver(checkpoint):
    network = dk.architectures.ckn([4], [3], [1])
    return dk.SuperResolver(network, max_epochs=1, batch_size=1, checkpoint=checkpoint)


def fitted_models(folder):
    """Yield a name, which starts with the kind of input, and a model."""
    data = stored_inputs(folder)
    table, rows, images = data["table"], data["rows"], data["images"]
    X, labels = table.drop(columns=["plan", "spend"]), np.arange(len(images)) % 2
    raw = inputs.read_data(folder / "table.csv", ReadOptions(), "plan")
    yield (
        "table-command",
        table_models.fit(training.training_table(raw, "plan", None, None, None, False), {})[0],
    )
    yield "table-paper", dk.NTKClassifier(search="paper").fit(X, table["plan"])
    yield "table-regressor", dk.NTKRegressor(missing_values=[-9]).fit(X, table["spend"])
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
    yield (
        "rows-finite",
        dk.FiniteNetworkClassifier(1, width=4, batch_norm=True).fit(rows, table["plan"]),
    )
    yield (
        "images-kernel",
        dk.KernelClassifier(dk.ConvKernel(dk.architectures.myrtle(5))).fit(images, labels),
    )
    yield "images-ckn", dk.CKN(NETWORK, "ntk", preprocessing="whiten_patches").fit(images)
    yield "images-ckn-2014", dk.CKN(NETWORK, approximation="gaussian").fit(images)
    resolver = resumable_resolver(folder / "upscaler.checkpoint").fit(images)
    yield "images-upscaler", resolver.set_params(checkpoint=None)
    narrow = descriptor.DESIGNS["colour"]._replace(
        layers=[(3, 3, 4, 0.8), (2, 4, 4, 0.6)], components=4
    )
    with mock.patch.dict(descriptor.DESIGNS, colour=narrow), contextlib.chdir(folder):
        paths = write_folder(Path("photos"), *stripes(6, side=90))
        yield "images-index", dk.ImageIndex(n_words=4, n_components=8).fit(paths)
    supervised = resumable(folder / "training.checkpoint").fit(images, labels)
    yield "images-ckn-classifier", supervised.set_params(checkpoint=None)
    with narrow_image_networks():
        yield "images-regressor", dk.ImageRegressor("ckn").fit(images, images.std(axis=(1, 2, 3)))
        for method in "exact", "ckn":
            yield (
                f"images-{method}-default",
                dk.ImageClassifier(method, mirror=True).fit(images, labels),
            )
    with mock.patch("deepkernels.images.supervised.supervised_ckn", return_value=NETWORK):
        yield "images-supervised-default", dk.ImageClassifier("supervised").fit(images, labels)
    backbone = tiny_backbone(folder / "backbone")
    yield "images-backbone", dk.ImageClassifier(backbone=backbone, grid=2).fit(images, labels)


def write_fixtures(kept, draft):
    """Write everything in `draft`, and copy what is new to `kept`."""
    kept.mkdir(exist_ok=True)
    customers(24).to_csv(draft / "table.csv", index=False)
    np.save(draft / "images.npy", stripes(10)[0])
    expected = {}
    for name, model in fitted_models(draft):
        expected[name] = outputs(model, stored_inputs(draft)[name.split("-")[0]])
        if "backbone" in name:
            model.set_params(backbone="backbone")
        dk.save(model, draft / f"{name}.dk")
    images = np.arange(3 * 4 * 4).reshape(3, 4, 4) % 7
    dk.store_gram(dk.ConvKernel(dk.architectures.myrtle(5)), images, path=draft / "gram.zarr")
    for path in draft.iterdir():
        if not (kept / path.name).exists() and path.name not in ("cache", "photos"):
            shutil.move(path, kept)
    file = kept / "expected.npz"
    np.savez(file, **expected | (dict(np.load(file)) if file.exists() else {}))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["DEEPKERNELS_CACHE"] = f"{scratch}/cache"
        write_fixtures(FIXTURES.resolve() / f"v{FORMAT_VERSION}", Path(scratch))
