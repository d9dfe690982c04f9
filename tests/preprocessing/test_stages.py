import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import deepkernels as dk
from deepkernels.preprocessing import patches
from deepkernels.preprocessing.stages import METHODS


@pytest.fixture
def images(rng):
    return rng.normal(size=(60, 6, 7, 3)).cumsum(axis=1).cumsum(axis=2)


def test_patches_are_windows_and_can_be_put_back(images):
    extracted = patches.extract(images, 3)
    np.testing.assert_array_equal(extracted[5, 1, 2], images[5, 1:4, 2:5].ravel())
    np.testing.assert_allclose(patches.rebuild(extracted, 3), images)


@pytest.mark.parametrize("method", [m for m in METHODS if m not in ("raw", "zca")])
def test_local_stages_ignore_a_colour_cast(images, method):
    stage = dk.ImagePreprocessor(method).fit(images)
    np.testing.assert_allclose(
        stage.transform(images + np.array([5, 0, -2])), stage.transform(images), atol=1e-3
    )


@pytest.mark.parametrize("method", METHODS)
def test_blank_images_stay_finite_and_images_are_independent(images, method):
    stage = dk.ImagePreprocessor(method).fit(images)
    np.testing.assert_allclose(stage.transform(images[:1]), stage.transform(images)[:1], atol=1e-4)
    assert not dk.ImagePreprocessor(method).fit_transform(0 * images).any()


@pytest.mark.parametrize(
    ("method", "width", "rank"), [("whiten_patches", 27, 24), ("zca", 126, 100)]
)
def test_whitening_levels_the_spectrum(images, method, width, rank):
    images = np.vstack([images, images[:, :, ::-1]])
    rows = (
        dk.ImagePreprocessor(method, padding="valid", ridge=1e-8)
        .fit_transform(images)
        .reshape(-1, width)
    )
    np.testing.assert_allclose(np.linalg.eigvalsh(rows.T @ rows / len(rows))[-rank:], 1, atol=0.01)


def test_kept_means_have_their_share(images):
    plain, kept = (
        dk.ImagePreprocessor("whiten_patches", padding="valid", keep_mean=share).fit_transform(
            images
        )
        for share in (0, 0.5)
    )
    assert np.linalg.norm(kept - plain) / np.linalg.norm(plain) == pytest.approx(0.5, 0.01)


def test_the_gradient_of_a_ramp():
    ramp = np.add.outer(2 * np.arange(5.0), 3 * np.arange(5.0))
    np.testing.assert_array_equal(
        dk.ImagePreprocessor("gradient").fit_transform([ramp])[0, 2, 2], [3, 2]
    )


def test_a_pipeline_can_ask_for_frames(rng):
    flatten = FunctionTransformer(lambda images: pd.DataFrame(images.reshape(len(images), -1)))
    pipeline = make_pipeline(dk.ImagePreprocessor("center"), flatten).set_output(transform="pandas")
    assert pipeline.fit_transform(rng.random((2, 4, 4, 3))).shape == (2, 48)


def test_shape_patches_square_the_cosines_of_whitened_grey_patches(images):
    grey = dk.ImagePreprocessor("whiten_patches", ridge=0.1).fit_transform(images.mean(axis=-1))
    stage = dk.ImagePreprocessor("shape_patches").fit(images)
    plain, found = grey[0].reshape(-1, 9), stage.transform(images[:1]).reshape(-1, 45)
    lengths = np.linalg.norm(plain, axis=1)
    expected = (plain @ plain.T) ** 2 / np.outer(lengths, lengths)
    np.testing.assert_allclose(found @ found.T, expected, atol=1e-3)
    np.testing.assert_allclose(abs((patches.signed(found, 9) * plain).sum(axis=1)), lengths, 1e-4)
    np.testing.assert_allclose(stage.transform(-images), stage.transform(images), atol=1e-5)
