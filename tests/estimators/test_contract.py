import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import deepkernels as dk


@pytest.mark.filterwarnings("ignore::deepkernels.DataWarning")
@parametrize_with_checks(
    [
        dk.KernelClassifier(),
        dk.KernelClassifier(solver="svm"),
        dk.KernelRegressor(),
        dk.KernelRegressor(solver="svm"),
        dk.NTKClassifier(),
        dk.NTKRegressor(),
        dk.FiniteNetworkClassifier(1, width=32, max_epochs=100),
    ]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)
