"""Classes can change, and what earlier releases stored still opens and resumes."""

import dataclasses
import inspect
import json
import pkgutil
import shutil

import numpy as np
import pytest
import zarr
from stored_models import FIXTURES, outputs, resumable, stored_inputs

import deepkernels as dk
from deepkernels.architectures import layers
from deepkernels.networks.training import Trainer
from deepkernels.storage import migrations
from deepkernels.storage.encoding import encode, fingerprint
from deepkernels.storage.objects import describe
from deepkernels.storage.schema import Node, Stored
from deepkernels.storage.types import PRODUCTS, TYPES
from deepkernels.stores.tiles import Job

VERSIONS = sorted(FIXTURES.glob("v*"))
each_version = pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)


@pytest.fixture(params=["today", "later"])
def release(request, monkeypatch):
    """In the later release, `Layer` has another field and `Architecture` another name."""
    if request.param == "today":
        yield
        return
    signature = inspect.signature(dk.Layer)
    added = inspect.Parameter("dilation", inspect.Parameter.KEYWORD_ONLY, default=1)
    wider = signature.replace(parameters=[*signature.parameters.values(), added])
    monkeypatch.setattr(dk.Layer, "__signature__", wider, raising=False)
    monkeypatch.setattr(dk.Layer, "dilation", 1, raising=False)
    monkeypatch.setattr(dk.Layer, "__repr__", lambda _: "Layer(..., dilation=1)")
    dk.Architecture.__qualname__ = "Stack"
    monkeypatch.setattr(layers, "Stack", dk.Architecture, raising=False)
    renamed = dataclasses.replace(TYPES["architecture"], place="architectures.layers:Stack")
    monkeypatch.setitem(TYPES, "architecture", renamed)
    yield
    dk.Architecture.__qualname__ = "Architecture"


def counting(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a: calls.append(a) or original(*a))
    return calls


@each_version
def test_a_model_predicts_as_it_did(release, folder):
    found = outputs(dk.load(folder / "images-ckn.dk"), stored_inputs(folder)["images"])
    np.testing.assert_allclose(found, np.load(folder / "expected.npz")["images-ckn"], atol=2e-3)


@each_version
def test_stores_resume_with_their_own_kernel_only(release, folder, tmp_path, monkeypatch):
    computed = counting(monkeypatch, Job, "compute")
    path = shutil.copytree(folder / "half-done.zarr", tmp_path / "dense")
    kernel = dk.DenseKernel(2, activation=dk.Exponential(2), input_bias=1, normalize=True)
    X = np.sin(np.arange(80.0)).reshape(40, 2)
    np.testing.assert_allclose(dk.store_gram(kernel, X, path=path)[:], kernel(X))
    assert len(computed) == 2
    path = shutil.copytree(folder / "gram.zarr", tmp_path / "convolutional")
    images = np.arange(3 * 4 * 4).reshape(3, 4, 4) % 7
    dk.store_gram(dk.ConvKernel(dk.architectures.myrtle(5)), images, path=path)
    assert len(computed) == 2
    with pytest.raises(dk.InputError, match="another kernel"):
        dk.store_gram(dk.ConvKernel(dk.architectures.myrtle(7)), images, path=path)


@each_version
def test_a_checkpoint_resumes_with_its_own_settings_only(release, folder, tmp_path, monkeypatch):
    images, labels = stored_inputs(folder)["images"], np.arange(10) % 2
    model = resumable(shutil.copy(folder / "training.checkpoint", tmp_path))
    with pytest.raises(dk.InputError, match="other data or settings"):
        resumable(model.checkpoint).set_params(learning_rate=1.0).fit(images, labels)
    passes = counting(monkeypatch, Trainer, "_pass")
    model.set_params(max_epochs=3, refit=False).fit(images, labels)
    assert len({generator.initial_seed() for _, _, generator, *_ in passes}) == 1
    stored = dk.load(folder / "images-ckn-classifier.dk")
    np.testing.assert_array_equal(model.history_[:3], stored.history_)


def test_no_two_types_share_a_name():
    assert sum(len(product.TYPES) for product in PRODUCTS) == len(TYPES)


def test_the_defaults_that_files_leave_out_never_change():
    """A file omits these arguments, so another default would change what it means."""
    pinned = json.loads((FIXTURES / "omitted_defaults.json").read_text())
    assert omitted_defaults() == pinned


def omitted_defaults():
    found = {}
    for name, stored in TYPES.items():
        if stored.is_setting:
            kind = pkgutil.resolve_name(f"deepkernels.{stored.place}")
            for argument in inspect.signature(kind).parameters.values():
                if argument.default is not argument.empty:
                    found[f"{name}.{argument.name}"] = encode(describe(argument.default), {})
    return found


def test_a_fingerprint_follows_values_and_not_their_spelling():
    plain = fingerprint(dk.Layer(pool=dk.GaussianPool(3)))
    assert plain == fingerprint(dk.Layer(np.int64(3), "same", dk.ReLU(), dk.GaussianPool(3.0)))
    assert plain != fingerprint(dk.Layer(pool=dk.GaussianPool(3.5)))
    assert plain != fingerprint(dk.Layer(pool=dk.AveragePool(3)))
    assert fingerprint({}, [np.zeros((2, 3))]) != fingerprint({}, [np.zeros((3, 2))])


def test_upgrades_run_in_order_from_the_files_version_on(monkeypatch):
    upgrades = {
        2: lambda node: node.renamed(a="b"),
        3: lambda node: Node("whole", {"part": Node("new", node.with_fields(c=3).fields)}),
    }
    monkeypatch.setitem(TYPES, "old", Stored("", upgrades=upgrades))
    monkeypatch.setattr(migrations, "FORMAT_VERSION", 3)
    expected = {"key": [Node("whole", {"part": Node("new", {"b": 1, "c": 3})})]}
    assert migrations.upgraded({"key": [Node("old", {"a": 1})]}, 1) == expected
    assert migrations.upgraded({"key": [Node("old", {"b": 1})]}, 2) == expected
    assert migrations.upgraded(Node("old", {"a": 1}), 3) == Node("old", {"a": 1})


def test_a_store_from_a_newer_release_is_refused(tmp_path):
    dk.store_gram(dk.DenseKernel(), np.eye(2), path=tmp_path / "store")
    attributes = zarr.open_array(tmp_path / "store").attrs
    attributes["deepkernels"] = attributes["deepkernels"] | {"version": 99}
    with pytest.raises(dk.InputError, match="Upgrade"):
        dk.store_gram(dk.DenseKernel(), np.eye(2), path=tmp_path / "store")


def test_an_undeclared_attribute_is_not_dropped_in_silence(tmp_path):
    model = dk.ImagePreprocessor().fit(np.ones((1, 2, 2)))
    model.extra_ = 1
    with pytest.warns(dk.DataWarning, match="extra_"):
        dk.save(model, tmp_path / "model")
