import pickle

import numpy as np
import pytest
import torch
from samples import stripes
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.svm import LinearSVC

import deepkernels as dk
from deepkernels.networks import hinge, training
from deepkernels.networks.network import build
from deepkernels.preprocessing.stages import METHODS

DIGITS = load_digits()
IMAGES, LABELS = DIGITS.images[:500], DIGITS.target[:500]
TINY = dk.architectures.ckn([3, 6], [3, 3], [2, 4], sigma=0.5)


@pytest.mark.parametrize("activation", [dk.ReLU(), dk.Exponential(1.5)])
@pytest.mark.parametrize(("kind", "tolerance"), [("nngp", 0.01), ("ntk", 0.08)])
@pytest.mark.parametrize("readout", ["average", "flatten"])
def test_features_converge_to_the_exact_kernel(rng, activation, kind, tolerance, readout):
    images, errors = rng.normal(size=(8, 6, 6, 1)), []
    for filters in 4, 32, 400:
        pools = dk.GaussianPool(2**0.5), None
        layers = [dk.Layer(2, "valid", activation, pool, filters) for pool in pools]
        network = dk.Architecture(layers, readout)
        draws = [dk.CKN(network, kind, ridge=1e-6, random_state=seed) for seed in range(5)]
        grams = np.array([f @ f.T for f in (ckn.fit_transform(images) for ckn in draws)])
        exact = dk.ConvKernel(network, kind=kind)(images)
        errors.append(np.linalg.norm(grams - exact, axis=(1, 2)).mean() / np.linalg.norm(exact))
    assert errors[0] > errors[1] > errors[2]
    assert errors[2] < tolerance


@pytest.mark.parametrize("preprocessing", METHODS)
def test_every_input_stage_feeds_a_ckn(preprocessing):
    images, _ = stripes()
    images[0] = 0
    ckn = dk.CKN(TINY, preprocessing=preprocessing).fit(images)
    features = ckn.transform(images)
    assert features.shape == (24, 6)
    np.testing.assert_allclose(
        pickle.loads(pickle.dumps(ckn)).transform(images[3:4]), features[3:4], 1e-3, 1e-5
    )
    np.testing.assert_array_equal(clone(ckn).fit_transform(images), features)
    assert ckn.plot_filters().axes[0].images[0].get_array().shape == (3, 11, 3)


@pytest.mark.parametrize("scale", [1e-20, 1e20])
def test_features_are_homogeneous(scale):
    expected = dk.CKN(TINY).fit_transform(IMAGES[:9])
    np.testing.assert_allclose(
        dk.CKN(TINY).fit_transform(IMAGES[:9] * scale) / scale, expected, 0.02
    )


def test_gradients_get_evenly_spaced_orientations():
    ckn = dk.CKN(dk.architectures.ckn([4], [1], [2]), preprocessing="gradient").fit(IMAGES[:5])
    np.testing.assert_allclose(
        ckn.filters_.weights[0].squeeze(), [[1, 0], [0, 1], [-1, 0], [0, -1]], atol=1e-6
    )


def test_errors_name_the_cause():
    with pytest.raises(dk.InputError, match="filters="):
        dk.CKN(dk.architectures.cntk(2)).fit(IMAGES)
    with pytest.raises(dk.InputError, match=r"those of fit \(8, 8, 1\)"):
        dk.CKN(TINY).fit(IMAGES).transform(IMAGES[:, :6])
    if not torch.cuda.is_available():
        with pytest.raises(dk.InputError, match="finds no GPU"):
            dk.CKN(TINY, device="cuda").fit(IMAGES)


def test_the_head_agrees_with_liblinear(rng):
    features, labels = rng.normal(size=(200, 5)), rng.integers(3, size=200)
    signs = torch.tensor(2 * np.eye(3)[labels] - 1)
    head = hinge.solve_head(torch.tensor(features), signs, torch.ones(200), 0.1)
    svm = LinearSVC(C=1 / (2 * 200 * 0.1), intercept_scaling=100, tol=1e-8).fit(features, labels)
    np.testing.assert_allclose(
        head.margins(torch.tensor(features)), svm.decision_function(features), atol=0.01
    )


def test_training_beats_its_start_and_never_raises_the_objective():
    start = dk.CKNClassifier(TINY, max_epochs=0).fit(IMAGES, LABELS)
    model = dk.CKNClassifier(TINY, max_epochs=12, learn_alpha=True).fit(IMAGES, LABELS)
    test = DIGITS.images[500:], DIGITS.target[500:]
    assert model.score(*test) > start.score(*test) + 0.05
    assert np.all(np.diff(model.history_[:, 0]) <= 0)
    assert model.history_[-1, 2] < model.learning_rate
    assert model.filters_.log_alphas != start.filters_.log_alphas
    np.testing.assert_allclose(
        np.linalg.norm(model.filters_.weights[1].reshape(6, -1), axis=1), 1, 1e-5
    )


@pytest.mark.parametrize("saves", [2, 5])
def test_an_interrupted_fit_resumes_to_the_same_model(tmp_path, monkeypatch, saves):
    model = dk.CKNClassifier(TINY, max_epochs=4)
    expected = model.fit(IMAGES, LABELS).predict_proba(IMAGES)
    save, written = training.Checkpoint.save, []

    def save_then_stop(self, run, state):
        save(self, run, state)
        written.append(run)
        if len(written) == saves:
            raise KeyboardInterrupt

    monkeypatch.setattr(training.Checkpoint, "save", save_then_stop)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(checkpoint=tmp_path / "run").fit(IMAGES, LABELS)
    np.testing.assert_allclose(model.fit(IMAGES, LABELS).predict_proba(IMAGES), expected, atol=1e-5)
    assert len(written) == 4 + model.epochs_
    with pytest.raises(dk.InputError, match="other data or settings"):
        model.fit(IMAGES[1:], LABELS[1:])


@pytest.mark.slow
@pytest.mark.parametrize(
    "architecture",
    [dk.architectures.supervised_ckn(9), dk.architectures.supervised_ckn(5)],
    ids=["9 layers", "5 layers"],
)
def test_the_supervised_presets_take_a_step(architecture):
    model = dk.CKNClassifier(architecture, max_epochs=1, regularization=0.01, refit=False)
    objectives = model.fit(*stripes(10, 32)).history_[:, 0]
    assert objectives[1] < objectives[0] * (1 - 1e-5)  # Rounding alone moves it by 1e-7 or so.


@pytest.mark.slow
def test_the_widest_unsupervised_preset_takes_a_kmeans_step(monkeypatch):
    """Its projection, an eigendecomposition of side 16,384, is too slow even for a slow test."""
    from deepkernels.networks import anchors
    from deepkernels.networks.network import as_maps, learn_anchors

    monkeypatch.setattr(anchors, "_MOST_ITERATIONS", 1)
    network, images = (
        build(dk.architectures.unsupervised_ckn("paper"), 3, 1e-3),
        stripes(100, 32)[0],
    )
    before = network.layers[1].weight[0].clone()
    learn_anchors(
        network, lambda rows: as_maps(images[rows], "cpu"), 100, torch.Generator(), 17_000
    )
    filters = network.layers[1].weight.detach()
    assert filters.shape == (16384, 1024, 2, 2)
    assert not torch.equal(filters[0], before)
    torch.testing.assert_close(filters.flatten(1).norm(dim=1), torch.ones(16384))


def test_a_finite_networks_kernel_approaches_the_ntk(rng):
    X = rng.normal(size=(6, 4))
    exact = dk.DenseKernel(2)(X) * 2 / 4
    errors = [
        np.mean(
            [
                np.abs(
                    dk.FiniteNetworkClassifier(2, width=w, random_state=s).tangent_kernel(X)
                    / exact.max()
                    - exact / exact.max()
                ).max()
                for s in range(4)
            ]
        )
        for w in (16, 1024)
    ]
    assert errors[1] < min(0.12, errors[0] / 3)


@pytest.mark.parametrize("init", ["he", "ntk"])
@pytest.mark.parametrize(("batch_norm", "activation"), [(False, "relu"), (True, "elu")])
def test_finite_networks_stop_at_zero_training_error(init, batch_norm, activation):
    X, y = DIGITS.data[:60] / 8 - 0.6, LABELS[:60]
    rate = 0.1 if init == "he" else 1.0
    model = dk.FiniteNetworkClassifier(
        2, width=64, init=init, batch_norm=batch_norm, activation=activation, learning_rate=rate
    ).fit(X, y)
    assert model.score(X, y) == 1
    assert 0 < model.n_iter_ < 2000


def test_the_2014_layer_approximates_the_same_kernel(rng, monkeypatch):
    monkeypatch.setattr("deepkernels.networks.gaussian._EPOCHS", 4)
    images = rng.normal(size=(40, 6, 6, 1)) + 1
    network = dk.architectures.ckn([48], [2], [2], sigma=0.8)
    features = dk.CKN(network, approximation="gaussian").fit_transform(images)
    exact = dk.ConvKernel(network, kind="nngp")(images)
    assert np.linalg.norm(features @ features.T - exact) < 0.03 * np.linalg.norm(exact)
    with pytest.raises(dk.InputError, match="Exponential"):
        dk.CKN(dk.architectures.cntk(1, filters=4), approximation="gaussian").fit(images)
