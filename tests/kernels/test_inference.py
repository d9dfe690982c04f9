"""Ensembles in training, posteriors, and hyperparameters."""

import numpy as np
import pytest
from reference import FURTHER_LAYERS, kernel_of, relative_error
from scipy import linalg
from sklearn.exceptions import NotFittedError
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import WhiteKernel

import deepkernels as dk
from deepkernels.kernels.inference import InfiniteEnsemble

ERF = dk.DenseKernel(2, activation=dk.Erf(), weight_std=1.5, bias_std=0.2)


@pytest.mark.parametrize("kind", ["nngp", "ntk"])
@pytest.mark.parametrize("case", FURTHER_LAYERS["inference"], ids=["no ridge", "ridge"])
def test_matches_neural_tangents(case, kind):
    ensemble = InfiniteEnsemble(kernel_of(case["network"], kind=kind), ridge=case["ridge"])
    ensemble.fit(case["X"], case["y"])
    times = [*case["times"][:-1], np.inf]
    found = [*ensemble.distribution(case["new"], t=times), *ensemble.posterior(case["new"])]
    for ours, theirs in zip(found, case[kind] + case["posterior"], strict=True):
        assert ours.shape == np.shape(theirs)
        assert relative_error(ours, theirs) < 1e-7
    np.testing.assert_allclose(ensemble.predict(case["new"], t=times), found[0])


def test_follows_the_linear_dynamics_on_images(rng):
    kernel = dk.ConvKernel(dk.architectures.cntk(2), dtype="float64")
    X, y = rng.normal(size=(7, 4, 4)), rng.normal(size=4)
    prior, tangent = kernel.nngp_and_ntk(X)
    flow = linalg.expm(-3 * tangent * (np.arange(7) < 4) / 4)
    mean, covariance = InfiniteEnsemble(kernel).fit(X[:4], y).distribution(X, t=3)
    np.testing.assert_allclose(mean, (np.eye(7) - flow)[:, :4] @ y, atol=1e-9)
    np.testing.assert_allclose(covariance, flow @ prior @ flow.T, atol=1e-9)


def test_repeated_samples_share_their_mean_target():
    ensemble = InfiniteEnsemble(dk.DenseKernel(2)).fit([[1, 0], [1, 0], [0, 1]], [1, 3, 5])
    mean, covariance = ensemble.distribution([[1, 0], [0, 1]])
    np.testing.assert_allclose(mean, [2, 5])
    np.testing.assert_allclose(covariance, 0, atol=1e-9)


def test_refits_saves_and_loads(rng, tmp_path):
    X, y = rng.normal(size=(6, 2)), rng.normal(size=6)
    ensemble = InfiniteEnsemble(ERF, ridge=0.1).fit(X[:3], y[:3])
    ensemble.posterior(X)
    dk.save(ensemble.fit(X, y), tmp_path / "ensemble")
    with pytest.raises(dk.InputError, match="y must have shape"):
        ensemble.fit(X, y[:2])
    loaded = dk.load(tmp_path / "ensemble")
    np.testing.assert_array_equal(loaded.predict(X + 1, t=2), ensemble.predict(X + 1, t=2))
    np.testing.assert_array_equal(loaded.posterior(X + 1).mean, ensemble.posterior(X + 1).mean)


def test_refuses_bad_times_and_use_before_fitting():
    for method in "predict", "distribution", "posterior":
        with pytest.raises(NotFittedError):
            getattr(InfiniteEnsemble(ERF), method)([[1]])
    for t in -1, np.nan, None, []:
        with pytest.raises(dk.InputError, match="t must be"):
            InfiniteEnsemble(ERF).fit([[1]], [1]).predict([[1]], t=t)


def tuned(kernel):
    return {each.name: tuple(each.bounds[0]) for each in kernel.hyperparameters if not each.fixed}


@pytest.mark.parametrize(
    ("kernel", "names"),
    [
        (dk.DenseKernel(), []),
        (dk.DenseKernel(activation=dk.Erf()), ["weight_std"]),
        (dk.DenseKernel(bias_std=0.1), ["weight_std", "bias_std"]),
        (dk.DenseKernel(activation=dk.Exponential(), input_bias=1), ["alpha", "input_bias"]),
        (dk.DenseKernel(activation=dk.LeakyReLU(-1), input_bias=1, theta_bounds="fixed"), []),
        (dk.DenseKernel(bias_std=1, theta_bounds={"weight_std": "fixed"}), ["bias_std"]),
        (dk.ConvKernel(dk.architectures.ckn()), ["layer0__alpha", "layer1__alpha"]),
    ],
)
def test_theta_holds_the_positive_continuous_arguments(kernel, names):
    assert list(tuned(kernel)) == names
    assert len(kernel.bounds) == len(names)
    np.testing.assert_allclose(kernel.clone_with_theta(kernel.theta - 1).theta, kernel.theta - 1)


def test_bounds_are_the_users_or_include_the_value():
    bounds = tuned(dk.DenseKernel(bias_std=1e5, theta_bounds={"weight_std": (1, 2)}))
    assert bounds == {"weight_std": (1, 2), "bias_std": (1e-3, 1e5)}
    for wrong in {"depth": (1, 2)}, {"alpha": (0, 1)}, (1, 2):
        with pytest.raises(dk.InputError, match="theta_bounds"):
            tuned(dk.DenseKernel(theta_bounds=wrong))


def test_the_gradient_by_theta_matches_a_closed_form(rng):
    X = rng.normal(size=(4, 5))
    _, gradient = dk.DenseKernel(0, weight_std=2, bias_std=3)(X, eval_gradient=True)
    np.testing.assert_allclose(gradient, np.dstack([8 * X @ X.T, np.full((4, 4), 18)]), 1e-7)
    layers = [dk.Layer(weight_std=2), dk.Layer(residual=True)]
    matrix, gradient = dk.ConvKernel(dk.Architecture(layers, dimensions=1))(X, eval_gradient=True)
    np.testing.assert_allclose(gradient[..., 0], 2 * matrix, atol=1e-5 * matrix.max())


def test_a_gaussian_process_finds_the_scale_that_made_the_data(rng):
    X = rng.normal(size=(60, 2))
    truth = dk.DenseKernel(1, kind="nngp", activation=dk.Erf(), weight_std=3, bias_std=1)
    noise = 0.05  # Well above the kernel's least eigenvalues, or the data could not reveal it.
    y = rng.multivariate_normal(np.zeros(60), truth(X) + noise * np.eye(60), 20).T
    start = truth.clone_with_theta(np.log([1, 0.3])) + WhiteKernel(1)
    found = GaussianProcessRegressor(start).fit(X, y).kernel_
    np.testing.assert_allclose(np.exp(found.theta), [3, 1, noise], rtol=0.25)
