import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file
from sklearn.gaussian_process.kernels import RBF
from stored_models import (
    FIXTURES,
    outputs,
    resumable,
    resumable_fast,
    resumable_resolver,
    stored_inputs,
)

import deepkernels as dk
from deepkernels.networks.training import Trainer
from deepkernels.runtime import limits
from deepkernels.storage import container, migrations
from deepkernels.storage.schema import Node, map_nodes
from deepkernels.storage.types import TYPES

STORED = sorted(FIXTURES.glob("v*/*.dk"))
SMALL = FIXTURES / "v1/rows-classifier-svm.dk"


@pytest.mark.parametrize("path", STORED, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_stored_models_predict_as_they_did_and_can_be_saved_again(path, tmp_path, monkeypatch):
    monkeypatch.chdir(path.parent)
    X, expected = (
        stored_inputs(path.parent)[path.stem.split("-")[0]],
        np.load("expected.npz")[path.stem],
    )
    dk.save(dk.load(path), tmp_path / "again")
    for model in dk.load(path), dk.load(tmp_path / "again"):
        np.testing.assert_allclose(outputs(model, X), expected, rtol=2e-3, atol=2e-3)


def test_every_format_version_and_every_type_has_a_fixture(monkeypatch):
    versions = {f"v{number + 1}" for number in range(migrations.FORMAT_VERSION)}
    assert {path.parent.name for path in STORED} == versions
    seen = set()
    monkeypatch.setattr(
        container, "build", lambda tree: map_nodes(tree, lambda n: seen.add(n.type))
    )
    for path in STORED:
        container.read(path)
    assert seen == {name for name, stored in TYPES.items() if stored.place}


def test_a_stored_checkpoint_is_resumed(tmp_path, monkeypatch):
    images = stored_inputs(FIXTURES / "v1")["images"]
    checkpoint = shutil.copy(FIXTURES / "v1/training.checkpoint", tmp_path)
    stored = dk.load(FIXTURES / "v1/images-ckn-classifier.dk")
    monkeypatch.setattr(Trainer, "_pass", lambda *_: pytest.fail("An epoch was run again."))
    np.testing.assert_array_equal(
        resumable(checkpoint).fit(images, np.arange(10) % 2).history_, stored.history_
    )
    checkpoint = shutil.copy(FIXTURES / "v2/fast.checkpoint", tmp_path)
    fast = resumable_fast(checkpoint).fit(
        stored_inputs(FIXTURES / "v2")["images"], np.arange(10) % 2
    )
    np.testing.assert_array_equal(fast.history_, dk.load(FIXTURES / "v2/images-fast.dk").history_)
    checkpoint = shutil.copy(FIXTURES / "v1/upscaler.checkpoint", tmp_path)
    stored = dk.load(FIXTURES / "v1/images-upscaler.dk")
    np.testing.assert_array_equal(resumable_resolver(checkpoint).fit(images).head_, stored.head_)


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["a", "é"]),
        np.array(["a", "b"], object),
        np.array([False, True]),
        np.array([3, 9], np.uint8),
    ],
)
def test_labels_keep_their_type(tmp_path, labels):
    dk.save(dk.KernelClassifier().fit(np.eye(2), labels), tmp_path / "model")
    np.testing.assert_array_equal(
        dk.load(tmp_path / "model").predict(np.eye(2)), labels, strict=True
    )


@pytest.mark.parametrize("path", [SMALL, FIXTURES / "v1/images-index.dk"], ids=["model", "index"])
def test_mutants_load_whole_or_are_refused(tmp_path, rng, path):
    original, X = path.read_bytes(), stored_inputs(path.parent)[path.stem.split("-")[0]]
    expected, refused = outputs(dk.load(path), X), 0
    for number in range(300):
        content, place = bytearray(original), rng.integers(len(original))
        content[place] ^= 1 << rng.integers(8)
        (tmp_path / "mutant").write_bytes(content if number % 4 else original[:place])
        try:
            np.testing.assert_array_equal(outputs(dk.load(tmp_path / "mutant"), X), expected)
        except dk.InputError:
            refused += 1
    assert refused > 280


def test_foreign_newer_and_oversized_files_are_refused(tmp_path, monkeypatch):
    path = tmp_path / "model"
    save_file({"weight": np.ones(2)}, path)
    with pytest.raises(dk.InputError, match="did not write it"):
        dk.load(path)
    with monkeypatch.context() as later:
        later.setattr(container, "describe", lambda _: Node("os:system", {}))
        container.write(path, None)
    with pytest.raises(dk.InputError, match="newer release"):
        dk.load(path)
    with monkeypatch.context() as later:
        later.setattr(migrations, "FORMAT_VERSION", 99)
        dk.save(dk.DenseKernel(), path)
    with pytest.raises(dk.InputError, match=r"format version 99.*Upgrade"):
        dk.load(path)
    monkeypatch.setattr(limits, "MODEL_BYTES", 100)
    with pytest.raises(dk.InputError, match="past the limit"):
        dk.load(SMALL)


def test_a_failed_save_keeps_the_old_file(tmp_path):
    dk.save(dk.DenseKernel(7), tmp_path / "model")
    with pytest.raises(dk.InputError, match="RBF cannot be saved"):
        dk.save(dk.KernelRegressor(RBF()), tmp_path / "model")
    assert dk.load(tmp_path / "model").depth == 7
