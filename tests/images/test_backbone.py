import json
import shutil

import huggingface_hub
import numpy as np
import pytest
from samples import stripes, tiny_backbone, write_folder

import deepkernels as dk
from deepkernels.images.backbone import Backbone, Request, load_backbone


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    return tiny_backbone(tmp_path_factory.mktemp("resnet"))


def test_zero_layers_are_linear_in_pooled_normalised_features(resnet):
    (maps,) = load_backbone(resnet).maps(stripes(6)[0], ["conv4"], Request(3))
    pooled = maps.mean(axis=(1, 2))
    pooled /= np.linalg.norm(pooled, axis=1, keepdims=True)
    np.testing.assert_allclose(
        dk.ConvKernel(dk.architectures.cntk(0), normalize=True)(maps), pooled @ pooled.T, atol=1e-6
    )


def test_every_layer_has_its_map(resnet):
    backbone = load_backbone(resnet)
    maps = backbone.maps(stripes(2)[0], backbone.layers, Request(20))
    assert [m.shape[1:] for m in maps] == [
        (20, 20, 8),
        (20, 20, 8),
        (20, 20, 8),
        (14, 14, 16),
        (7, 7, 32),
    ]


@pytest.mark.parametrize(
    ("kind", "solver"),
    [("resnet", "ridge"), ("resnet", "svm"), ("dinov2", "ridge"), ("vit", "ridge")],
)
def test_fits_silently_and_predicts(tmp_path, capsys, kind, solver):
    folder = tiny_backbone(tmp_path, kind)
    capsys.readouterr()
    model = dk.ImageClassifier(backbone=folder, solver=solver).fit(*stripes())
    assert model.score(*stripes(seed=1)) > 0.85
    assert tuple(capsys.readouterr()) == ("", "")


def test_only_new_content_runs_the_backbone(resnet, tmp_path, monkeypatch):
    images, labels = stripes(7)
    paths, counts, original = write_folder(tmp_path, images, labels), [], Backbone._run
    monkeypatch.setattr(
        Backbone,
        "_run",
        lambda self, batch, *rest: counts.append(len(batch)) or original(self, batch, *rest),
    )
    dk.ImageClassifier(backbone=resnet, layer="conv5").fit(paths[:6], labels[:6])
    paths[0] = paths[0].rename(tmp_path / "renamed.png")
    model = dk.ImageClassifier(backbone=resnet, layer="conv5").fit(paths, labels)
    damaged = next((tmp_path / "cache").rglob("*.npy"))
    content = bytearray(damaged.read_bytes())
    content[len(content) // 2] ^= 1
    damaged.write_bytes(content)
    model.predict(paths)
    model.predict(paths)
    assert counts == [6, 1, 1]


def test_a_saved_model_names_its_weights(resnet, tmp_path):
    images, labels = stripes(6)
    model = dk.ImageClassifier(backbone=resnet, layer="conv5").fit(images, labels)
    dk.save(model, tmp_path / "model")
    moved = dk.load(tmp_path / "model").set_params(
        backbone=shutil.copytree(resnet, tmp_path / "moved")
    )
    np.testing.assert_allclose(moved.predict_proba(images), model.predict_proba(images))
    with pytest.raises(dk.InputError, match="not those that the model was fitted with"):
        moved.set_params(backbone=tiny_backbone(tmp_path / "other", seed=1)).predict(images)


def test_without_a_network_the_error_says_how_to_use_a_folder(monkeypatch):
    def offline(*_, **__):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "snapshot_download", offline)
    with pytest.raises(dk.InputError, match="give that folder as the backbone"):
        dk.ImageClassifier(backbone="some/model").fit(*stripes(4))


def test_an_unknown_layer_is_refused(resnet):
    with pytest.raises(dk.InputError, match="'conv5', not 'tokens'"):
        dk.ImageClassifier(backbone=resnet, layer="tokens").fit(*stripes(4))


@pytest.mark.slow
def test_the_real_resnet_50_tells_two_photographs_apart():
    from sklearn.datasets import load_sample_images

    photos = load_sample_images().images
    crops = [
        photo[top : top + 300, left : left + 400]
        for top, left in [(0, 100), (100, 200), (60, 140)]
        for photo in photos
    ]
    model = dk.ImageClassifier(backbone="microsoft/resnet-50", layer="conv5").fit(
        crops[:4], [0, 1, 0, 1]
    )
    assert list(model.predict(crops[4:])) == [0, 1]
    assert len(model.model_.methods[0].identity.revision) == 40


@pytest.mark.parametrize(
    ("kind", "preprocessing", "mean", "deviation"),
    [
        ("resnet", None, 0.485, 0.229),
        ("vit", None, 0.5, 0.5),
        ("vit", {"image_mean": [0.1] * 3, "image_std": [0.2] * 3}, 0.1, 0.2),
        ("vit", {"do_normalize": False, "image_mean": [0.1] * 3}, 0, 1),
    ],
)
def test_pixels_are_normalised_as_the_backbone_asks(tmp_path, kind, preprocessing, mean, deviation):
    tiny_backbone(tmp_path, kind)
    if preprocessing:
        (tmp_path / "preprocessor_config.json").write_text(json.dumps(preprocessing))
    backbone, seen = load_backbone(str(tmp_path)), []
    first = backbone._model.embedder if kind == "resnet" else backbone._model
    first.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    backbone.maps([np.full((8, 8, 3), 0.75)], backbone.layers[-1:], Request(1))
    assert float(seen[0][0, 0, 0, 0]) == pytest.approx((0.75 - mean) / deviation, rel=1e-4)


def test_a_backbone_is_loaded_once_and_named_by_its_settings_too(resnet, tmp_path):
    assert load_backbone(resnet) is load_backbone(resnet)
    file = shutil.copytree(resnet, tmp_path / "other") / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"hidden_act": "gelu"}))
    assert load_backbone(str(file.parent)).identity != load_backbone(resnet).identity
