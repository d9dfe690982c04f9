"""Scale, symmetry, numbers and heat maps, on made-up micrographs."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from samples import narrow_image_networks, stripes, write_folder
from scipy.ndimage import gaussian_filter

import deepkernels as dk
from deepkernels.images import symmetry
from deepkernels.images.members import Placement
from deepkernels.images.pooling import Grid, Peak, SecondOrder


@pytest.fixture(autouse=True, scope="module")
def _narrow():
    with narrow_image_networks():
        yield


def marked(count, seed):
    """Return smooth noise, its classes, and where the images of class 1 have a small cross."""
    rng = np.random.default_rng(seed)
    images = 0.4 + gaussian_filter(rng.normal(0, 0.3, (count, 40, 40)), (0, 1.5, 1.5))
    places = rng.integers(4, 36, (count, 2))
    for image, (y, x) in zip(images[1::2], places[1::2], strict=True):
        image[y - 2 : y + 3, x] = image[y, x - 2 : x + 3] = 0.9
    return images.clip(0, 1), np.arange(count) % 2, places


@pytest.fixture(scope="module")
def finder(_narrow):
    images, labels, _ = marked(30, 0)
    labels[0] = 1
    return dk.ImageClassifier().fit(images, labels)


def test_detail_that_only_the_native_scale_shows_is_found(rng):
    labels = np.arange(36) % 2
    coarse = gaussian_filter(rng.normal(0, 1, (36, 96, 96)), (0, 4, 4))
    grain = np.indices((96, 96)).sum(axis=0) % 2 - 0.5
    images = 0.5 + coarse + rng.normal(0, 0.01, coarse.shape) + 0.04 * labels[:, None, None] * grain
    model = dk.ImageClassifier().fit(images[:16], labels[:16])
    assert model.score(images[16:], labels[16:]) == 1
    assert "32 x 32" not in next(iter(model.members_))


@pytest.mark.parametrize("method", ["exact", "ckn"])
def test_turns_are_used_only_where_they_help(rng, method):
    shapes, labels = rng.random((2, 8, 8)), np.arange(16) % 2
    turned = [np.rot90(shapes[label], n // 2) for n, label in enumerate(labels)]
    turned = turned + rng.normal(0, 0.2, (16, 8, 8))
    model = dk.ImageClassifier(method).fit(turned, labels)
    assert model.turn_
    expected = model.predict_proba(turned)
    np.testing.assert_allclose(
        model.predict_proba(np.rot90(turned, 1, (1, 2))), expected, atol=5e-3
    )
    assert not dk.ImageClassifier(method).fit(*stripes()).turn_


@pytest.mark.parametrize("pose", symmetry.POSES[1:])
def test_reordered_features_are_those_of_the_posed_image(rng, pose, colour_method):
    method, image = colour_method
    sources = [image, symmetry.posed(image, pose).copy()]
    for name, features in method.features(sources, method.names, Placement()).items():
        order = method.descriptors[name].order(pose)
        np.testing.assert_allclose(features[0][order], features[1], atol=5e-3, err_msg=name)


@pytest.fixture(scope="module")
def colour_method(_narrow):
    from deepkernels.images.descriptors import learn
    from deepkernels.images.scales import whole_scales

    rng = np.random.default_rng(0)
    images = list(gaussian_filter(rng.random((6, 24, 24, 3)), (0, 1, 1, 0)).astype(np.float32))
    return learn(images, (24, 24, 3), whole_scales((24, 24)), "auto", rng, "cpu"), images[0]


@pytest.mark.parametrize("pooling", [Grid(), Grid(2, 3, 0.3), Peak(), SecondOrder()], ids=repr)
def test_the_positions_shares_add_up_to_the_read_out(rng, pooling):
    maps = rng.random((2, 6, 7, 8))
    (features,) = pooling(maps[None])
    direction, reference = rng.normal(size=(2, len(features)))
    total = pooling.shares(maps, direction, reference).sum()
    assert total == pytest.approx(direction @ (features - reference), rel=1e-3)


def test_the_heat_map_peaks_on_the_mark_and_adds_up(finder):
    images, _, places = (part[1::2] for part in marked(12, 1))
    why = dk.explain(finder, images, of=1)
    assert why.contributions.shape == images.shape
    peaks = [np.unravel_index(found.argmax(), found.shape) for found in why.contributions]
    assert np.abs(peaks - places).max() <= 4
    total = why.base + why.contributions.sum(axis=(1, 2))
    np.testing.assert_allclose(total, finder.predict_proba(images)[:, 1], atol=1e-3)
    assert np.mean(why.neighbours[:, 0] % 2) > 0.8


def test_audit_finds_the_wrong_label(finder):
    assert dk.audit(finder).index[0] == 0


def test_features_bring_a_class_together(finder):
    images, labels, _ = marked(20, 2)
    features = finder.transform(images)
    distances = np.linalg.norm(features[:, None] - features, axis=2) + 1e9 * np.eye(20)
    assert np.mean(labels[distances.argmin(axis=1)] == labels) >= 0.9


def test_a_count_is_learned_with_intervals(rng):
    counts, images = rng.integers(3, 25, 140), np.zeros((140, 32, 32))
    for image, count in zip(images, counts, strict=True):
        image.flat[rng.choice(image.size, count, replace=False)] = 3
    images = gaussian_filter(images, (0, 1, 1)) + rng.normal(0.1, 0.02, images.shape)
    model = dk.ImageRegressor().fit(images[:60], counts[:60])
    low, high = model.predict_interval(images[60:]).T
    assert model.score(images[60:], counts[60:]) > 0.9
    assert 0.78 < np.mean((low <= counts[60:]) & (counts[60:] <= high)) < 1


def test_a_slide_is_held_out_whole(rng):
    slides = np.repeat(np.arange(20), 3)
    images = rng.random((20, 8, 8))[slides] + rng.normal(0, 0.02, (60, 8, 8))
    assert dk.ImageClassifier().fit(images, slides % 2).held_out_score_ > 0.95
    with pytest.warns(dk.DataWarning, match="better than always answering"):
        model = dk.ImageClassifier().fit(images, slides % 2, groups=slides)
    assert model.held_out_score_ < 0.75


def test_squeezed_images_are_reported(rng):
    with pytest.warns(dk.DataWarning, match="1 x 200"):
        dk.ImageClassifier("exact").fit(rng.random((6, 1, 200)), np.arange(6) % 2)


def test_the_commands_take_a_table_of_paths_with_numbers(run, rng, tmp_path):
    (tmp_path / "slides").mkdir()
    levels = rng.uniform(20, 200, 30)
    for number, level in enumerate(levels):
        pixels = (level + rng.normal(0, 4, (8, 8))).astype(np.uint8)
        Image.fromarray(pixels).save(tmp_path / f"slides/{number}.png")
    names = [f"{number}.png" for number in range(30)]
    table = pd.DataFrame({"file": names, "level": levels, "slide": np.arange(30) // 2})
    table.to_csv("slides/labels.csv", index=False)
    arguments = "--images file --target level --groups slide -o model --report page.html"
    assert "R^2" in run("fit", "slides/labels.csv", *arguments.split()).out
    assert dk.load("model").held_out_score_ > 0.9
    assert "data:image" in (tmp_path / "page.html").read_text(encoding="utf-8")
    assert len(run("audit", "model").out.splitlines()) == 31


def test_the_commands_show_what_a_classifier_saw(run, tmp_path):
    images, labels = stripes()
    labels[0] = 1
    paths = write_folder(tmp_path / "photos", images, labels)
    run("fit", "photos", "-o", "model", "--report", "page.html")
    assert "<h2>Confusion" in (tmp_path / "page.html").read_text(encoding="utf-8")
    assert paths[0].name in run("audit", "model").out.splitlines()[1]
    run("explain", "model", paths[1], "--heat-maps", "maps")
    assert len(list((tmp_path / "maps").rglob("*.png"))) == 1
    assert "training" in run("evaluate", "model", "photos").err
