"""The kernels inside scikit-learn, and how they fail."""

import subprocess
import sys

import numpy as np
import pytest
from samples import stripes
from sklearn.datasets import load_iris
from sklearn.decomposition import KernelPCA
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import WhiteKernel
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

import deepkernels as dk

X, y = load_iris(return_X_y=True)
CNTK = dk.architectures.cntk(2)


def test_svc_searches_the_depth():
    search = GridSearchCV(SVC(kernel=dk.DenseKernel()), {"kernel__depth": [1, 2]}).fit(X, y)
    assert search.best_score_ > 0.9
    assert search.best_estimator_.kernel.depth == search.best_params_["kernel__depth"]


def test_svc_takes_images():
    images, labels = stripes()
    model = SVC(kernel=dk.ConvKernel(CNTK, normalize=True), C=1e4).fit(images - 128.0, labels)
    assert model.score(stripes(seed=1)[0] - 128.0, labels) == 1


def test_kernel_ridge_and_a_gaussian_process_agree():
    kernel = dk.DenseKernel(2)
    ridge = KernelRidge(kernel=kernel, alpha=0.5).fit(X, y).predict(X[::7] + 0.1)
    process = GaussianProcessRegressor(kernel, alpha=0.5).fit(X, y)
    np.testing.assert_allclose(process.predict(X[::7] + 0.1), ridge, atol=1e-8)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_gaussian_process_tunes_scale_and_noise():
    process = GaussianProcessRegressor(1.0 * dk.DenseKernel(2) + WhiteKernel()).fit(X, y)
    assert process.kernel_.k2.noise_level < 0.5


def test_kernel_pca_and_nystroem_reproduce_the_matrix():
    kernel = dk.DenseKernel(2)
    features = Nystroem(kernel, n_components=30).fit_transform(X[:30])
    np.testing.assert_allclose(features @ features.T, kernel(X[:30]), rtol=1e-6)
    expected = KernelPCA(2, kernel="precomputed").fit(kernel(X)).eigenvalues_
    np.testing.assert_allclose(KernelPCA(2, kernel=kernel).fit(X).eigenvalues_, expected)


@pytest.mark.parametrize(
    ("kernel", "samples", "message"),
    [
        (dk.ConvKernel(CNTK), np.ones((2, 3, 32, 32)), "channels-first"),
        (dk.ConvKernel(CNTK), np.ones((2, 5)), "height, width"),
        (dk.ConvKernel(CNTK), np.ones((2, 4, 4)) * 1e200, "overflow"),
        (dk.ConvKernel(CNTK, kind="cntk"), np.ones((2, 4, 4)), "kind must be"),
        (dk.ConvKernel(5), np.ones((2, 4, 4)), "must be an Architecture"),
        (dk.ConvKernel(dk.architectures.myrtle()), np.ones((2, 3, 3)), "too small"),
        (
            dk.ConvKernel(dk.architectures.myrtle()),
            np.ones((1, 1500, 1500), np.uint8),
            "B of memory",
        ),
        (dk.DenseKernel(), np.ones((2_000_000, 1)), "needs 32.0 TB"),
        (dk.DenseKernel(), np.ones((2, 2)) * 1e200, "overflow"),
        (dk.DenseKernel(), [["a"]], "must be numbers"),
        (dk.DenseKernel(), np.ones(3), "Reshape"),
        (dk.DenseKernel(-1), X, "depth must be"),
    ],
)
def test_errors_name_the_cause(kernel, samples, message):
    with pytest.raises(dk.InputError, match=message):
        kernel(samples)


def test_works_where_no_cache_can_be_written():
    script = """
from numba.core import caching
def refuse(self):
    raise PermissionError
caching._CacheLocator.ensure_cache_path = refuse
import deepkernels as dk
print(dk.DenseKernel(1)([[1.0]])[0, 0])
"""
    assert float(subprocess.check_output([sys.executable, "-c", script])) == 2
