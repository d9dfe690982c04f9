import numpy as np
import pytest
from PIL import Image
from samples import narrow_image_networks, stripes, write_folder

import deepkernels as dk
from deepkernels.image_io import sizing
from deepkernels.images import supervised
from deepkernels.images.multiscale import MultiScale
from deepkernels.images.planning import Plan

METHODS = pytest.mark.parametrize("method", ["exact", "ckn"])


@pytest.fixture(autouse=True)
def _narrow(monkeypatch):
    monkeypatch.setattr(supervised, "_MOST_EPOCHS", 4)
    monkeypatch.setattr(supervised, "fast_ckn", lambda: dk.architectures.fast_ckn(8))
    with narrow_image_networks():
        yield


@pytest.mark.parametrize("method", ["exact", "ckn", "supervised"])
def test_arrays_pil_images_and_paths_are_the_same(tmp_path, method):
    model = dk.ImageClassifier(method).fit(*stripes())
    images, labels = stripes(8, seed=1)
    expected = model.predict_proba(images)
    assert model.method_ == method
    np.testing.assert_array_equal(model.predict(images), labels)
    for given in (
        images / 255,
        list(map(Image.fromarray, images)),
        write_folder(tmp_path, images, labels),
    ):
        np.testing.assert_allclose(model.predict_proba(given), expected, atol=1e-3)
    np.testing.assert_allclose(model.predict_proba(images[:1]), expected[:1], atol=1e-3)


def test_mixed_sizes_and_modes():
    images, labels = stripes()
    mixed = [
        Image.fromarray(image).resize((30 + n, 60 - n)).convert(["L", "RGBA", "P"][n % 3])
        for n, image in enumerate(images)
    ]
    assert dk.ImageClassifier().fit(mixed, labels).score(*stripes(seed=1)) == 1


@pytest.mark.parametrize(
    ("shape", "size", "expected"),
    [
        ((8, 8), None, (8, 8)),
        ((28, 28), None, (32, 32)),
        ((300, 400), None, (24, 40)),
        ((9, 9), 64, (64, 64)),
    ],
)
def test_the_working_size(shape, size, expected):
    assert sizing.working_shape(np.array([(*shape, 3)]), size) == (*expected, 3)


@METHODS
def test_mirrors_are_used_only_where_they_help(rng, method):
    shapes = rng.random((2, 8, 8))
    labels, is_flipped = np.arange(24) % 2, np.arange(24) % 4 > 1

    def noisy(images):
        return np.array(images) + rng.normal(0, 0.2, (24, 8, 8))

    symmetric = noisy(
        [shapes[c][:, :: -1 if flip else 1] for c, flip in zip(labels, is_flipped, strict=True)]
    )
    handed = noisy([shapes[0][:, :: -1 if c else 1] for c in labels])
    model = dk.ImageClassifier(method).fit(symmetric, labels)
    assert model.mirror_
    np.testing.assert_allclose(
        model.predict_proba(symmetric[:, :, ::-1]), model.predict_proba(symmetric), atol=1e-3
    )
    assert not dk.ImageClassifier(method).fit(handed, labels).mirror_


@METHODS
def test_neither_our_mirror_images_nor_the_users_leak(rng, method):
    images, labels = rng.random((60, 8, 8)), np.arange(60) % 2
    model = dk.ImageClassifier(method, mirror=True)
    assert (
        model.fit(np.vstack([images, images[:, :, ::-1]]), np.r_[labels, labels]).held_out_score_
        < 0.7
    )


@METHODS
def test_black_and_flat_images(method):
    images = np.repeat([0, 200], 3).astype(np.uint8)[:, None, None] * np.ones((8, 8), np.uint8)
    assert list(dk.ImageClassifier(method).fit(images, list("aaabbb")).predict(images[2:4])) == [
        "a",
        "b",
    ]
    assert np.isfinite(
        dk.ImageClassifier(method).fit(0 * images, list("aaabbb")).predict_proba(images)
    ).all()


def test_unreadable_files_are_skipped_by_fit_and_refused_by_predict(tmp_path):
    images, labels = stripes()
    paths = write_folder(tmp_path, images, labels)
    paths[3].write_bytes(b"")
    with pytest.warns(dk.DataWarning, match=r"1 unreadable image skipped.*003\.png"):
        model = dk.ImageClassifier().fit(paths, labels)
    assert list(model.skipped_) == [3]
    assert model.score(images, labels) == 1
    with pytest.raises(dk.InputError, match=r"003\.png"):
        model.predict(paths)


def test_says_what_it_chose_and_suggests_a_backbone(capsys):
    dk.ImageClassifier(progress=True).fit(*stripes(4, 128))
    notes = capsys.readouterr().err
    assert "Method ckn, for 4 images at 128 x 128: roughly" in notes
    assert "--backbone" in notes


def test_a_change_of_scale_is_reported():
    images, labels = stripes()
    with pytest.warns(dk.DataWarning, match="one scale"):
        dk.ImageClassifier().fit(images, labels).predict(images.astype(float))


def test_twelve_bits_in_a_sixteen_bit_file_are_reported():
    images, labels = stripes()
    with pytest.warns(dk.DataWarning, match="one scale"):
        dk.ImageClassifier().fit(images, labels).predict(images.astype(np.uint16) * 16)


@pytest.mark.parametrize(("is_spoiled", "kept"), [("ckn", "supervised"), ("supervised", "ckn")])
@pytest.mark.filterwarnings("ignore::deepkernels.DataWarning")
def test_with_many_images_the_better_of_two_methods_is_kept(monkeypatch, is_spoiled, kept):
    images, labels = stripes(200, 24)
    labels[::25] ^= 1
    monkeypatch.setattr(supervised, "_LEAST_IMAGES", 200)
    untrained, features, tried = supervised.untrained, MultiScale.features, []

    def network(*arguments, **keywords):
        tried.append(keywords["mirror"])
        found = untrained(*arguments, **keywords)
        return found.set_params(learning_rate=1e-9) if is_spoiled == "supervised" else found

    monkeypatch.setattr(supervised, "untrained", network)
    if is_spoiled == "ckn":
        blank = lambda *given: {name: 0 * found for name, found in features(*given).items()}  # noqa: E731
        monkeypatch.setattr(MultiScale, "features", blank)
    model = dk.ImageClassifier(mirror=True, turn=False).fit(images, labels)
    assert (model.method_, model.mirror_, tried) == (kept, True, [True])
    assert model.score(*stripes(24, 24, seed=1)) == 1


@pytest.mark.parametrize(
    ("count", "arguments", "expected"),
    [
        (4999, {}, False),
        (5000, {}, True),
        (5000, {"method": "ckn"}, False),
        (5000, {"solver": "svm"}, False),
        (5000, {"turn": True}, False),
        (5000, {"size": 128}, False),
    ],
)
def test_when_the_supervised_method_gets_a_trial(count, arguments, expected):
    plan = Plan(dk.ImageClassifier(**arguments), np.full((count, 2), 200), 3, is_for_classes=True)
    assert plan.may_train == expected


def test_a_trained_networks_heat_map_turns_over_with_the_image():
    images, labels = stripes(40, 32)
    model = dk.ImageClassifier("supervised", mirror=True).fit(images, labels)
    images[0, :, :16] = images[1, :, :16]
    _, (upright, mirrored) = model.region_shares([images[0], images[0, :, ::-1]], np.ones(2, int))
    assert upright[:, :16].sum() > upright[:, 16:].sum()
    np.testing.assert_allclose(mirrored, upright[:, ::-1], atol=1e-3 * abs(upright).max())
