"""The fast recipe: its parts against plain versions, and what a user sees of the whole."""

import numpy as np
import pytest
import torch
from samples import stripes
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss

import deepkernels as dk
from deepkernels.networks import muon, training
from deepkernels.networks.augmentation import Augmentation
from deepkernels.networks.rules import OneCycle

DIGITS = load_digits()
IMAGES, LABELS = DIGITS.images[:500], DIGITS.target[:500]
TEST = DIGITS.images[500:], DIGITS.target[500:]
TINY = dk.architectures.ckn([6, 8], [3, 3], [2, 2], sigma=0.5)


@pytest.mark.parametrize("shape", [(5, 9), (9, 5)])
def test_a_levelled_step_keeps_its_directions_and_has_like_singular_values(rng, shape):
    left, _, right = np.linalg.svd(rng.normal(size=shape), full_matrices=False)
    found = muon.levelled(torch.tensor(left * np.geomspace(1, 0.006, 5) @ right) * 1e-6).numpy()
    core = left.T @ found @ right.T
    np.testing.assert_allclose(core, np.diag(core.diagonal()), atol=1e-9)
    assert 0.6 < core.diagonal().min() <= core.diagonal().max() < 1.21


def test_what_is_not_a_filter_moves_as_under_adam(rng):
    ours, theirs = (torch.zeros(4, 3, requires_grad=True) for _ in range(2))
    optimisers = (
        muon.Muon([{"params": [ours], "scale": 0.5}], 0.2),
        torch.optim.Adam([theirs], 0.1, (0.8, 0.99)),
    )
    for gradient in torch.tensor(rng.normal(size=(5, 4, 3))).float():
        ours.grad = theirs.grad = gradient
        for optimiser in optimisers:
            optimiser.step()
    torch.testing.assert_close(ours, theirs)


def test_the_rate_makes_one_cycle_over_all_epochs():
    shares = np.concatenate([OneCycle(1.0, 25).shares_of_rate(epoch, 4) for epoch in (1, 2, 3, 4)])
    np.testing.assert_allclose(shares[:10], np.arange(0.5, 10) / 10)
    np.testing.assert_allclose(shares[10:], np.arange(89.5, 0, -1) / 90)


def test_each_image_is_mirrored_in_every_other_epoch(rng):
    images, flip = rng.random((6, 3, 4, 2)), Augmentation(mirror=True, shift=False)
    first, second = (flip(images, np.arange(6), torch.Generator().manual_seed(s)) for s in (8, 9))
    np.testing.assert_array_equal(first, second[:, :, ::-1])
    np.testing.assert_array_equal(first[::2], images[::2])
    np.testing.assert_array_equal(second[1::2], images[1::2])


def test_shifts_are_all_the_crops_of_the_reflected_image(rng):
    image = rng.random((16, 32, 2))
    padded = np.pad(image, [(1, 1), (2, 2), (0, 0)], "reflect")
    crops = {padded[y : y + 16, x : x + 32].tobytes() for y, x in np.ndindex(3, 5)}
    shift, generator = Augmentation(mirror=False, shift=True), torch.Generator().manual_seed(0)
    found = shift(np.tile(image, (200, 1, 1, 1)), np.arange(200), generator)
    assert {crop.tobytes() for crop in found} == crops


def test_a_few_epochs_beat_the_unsupervised_start_with_sound_probabilities():
    start = dk.CKNClassifier(TINY, max_epochs=0).fit(IMAGES, LABELS)
    model = dk.FastCKNClassifier(TINY, epochs=6).fit(IMAGES, LABELS)
    assert model.score(*TEST) > start.score(*TEST) + 0.02
    assert log_loss(TEST[1], model.predict_proba(TEST[0])) < 0.6
    assert np.all(model.history_[:, 2] == model.learning_rate)


@pytest.mark.parametrize("readout", ["flatten", "average"])
def test_mirror_images_get_one_answer_which_is_the_held_out_one(readout):
    network, images = dk.Architecture(TINY.layers[:1], readout), IMAGES[:200, :6]
    model = dk.FastCKNClassifier(network, epochs=2, mirror=True, shift=True)
    found = model.fit(images, LABELS[:200]).predict_proba(images)
    np.testing.assert_allclose(model.predict_proba(images[:, :, ::-1]), found, atol=1e-4)
    kept = model.held_out_.is_held_out
    assert kept.sum() == 20
    np.testing.assert_allclose(model.held_out_.predictions[kept], found[kept], atol=1e-3)


def test_labels_are_learned_each_on_its_own():
    labels = np.c_[LABELS < 5, LABELS % 2].astype(int)
    model = dk.FastCKNClassifier(TINY, epochs=6).fit(IMAGES, labels)
    assert np.mean(model.predict(TEST[0]) == np.c_[TEST[1] < 5, TEST[1] % 2]) > 0.8


@pytest.mark.parametrize("kind", [dk.FastCKNClassifier, dk.WideCKNClassifier])
@pytest.mark.filterwarnings("ignore::deepkernels.DataWarning")
def test_two_images_or_blank_ones_give_finite_probabilities(kind):
    for images, labels in stripes(2), (np.zeros((6, 8, 8)), np.arange(6) % 2):
        np.testing.assert_allclose(kind(TINY).fit(images, labels).predict_proba(images).sum(1), 1)


def test_an_interrupted_cycle_resumes_to_the_same_model(tmp_path, monkeypatch):
    model, data = dk.FastCKNClassifier(TINY, epochs=3, mirror=True, shift=True), stripes(80, 16)
    expected, save, epochs = model.fit(*data).history_, training.Checkpoint.save, []

    def save_then_stop(self, run, state):
        save(self, run, state)
        epochs.append(len(state.history) - 1)
        if epochs == [1]:
            raise KeyboardInterrupt

    monkeypatch.setattr(training.Checkpoint, "save", save_then_stop)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(checkpoint=tmp_path / "run").fit(*data)
    np.testing.assert_allclose(model.fit(*data).history_, expected, 1e-5)
    assert epochs == [1, 2, 3]
    with pytest.raises(dk.InputError, match="other data or settings"):
        model.set_params(epochs=4).fit(*data)
