"""Neural tangent kernels and convolutional kernel networks for small data."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    pass

# Each name is imported on first use, so that `--help` is instant and extras stay optional.
_HOMES = {
    "Architecture": "architectures",
    "AveragePool": "architectures",
    "Exponential": "architectures",
    "GaussianPool": "architectures",
    "GlobalPool": "architectures",
    "Layer": "architectures",
    "ReLU": "architectures",
    "ConvKernel": "kernels.conv",
    "DenseKernel": "kernels.dense",
    "KernelClassifier": "estimators.kernel",
    "KernelRegressor": "estimators.kernel",
    "NTKClassifier": "tables.estimators",
    "NTKRegressor": "tables.estimators",
    "ImageClassifier": "images.classifier",
    "store_gram": "stores.writing",
    "ImagePreprocessor": "preprocessing.stages",
    "CKN": "networks.unsupervised",
    "CKNClassifier": "networks.supervised",
    "CKNLayer": "networks.layer",
    "FiniteNetworkClassifier": "networks.finite",
    "compare": "comparison.validation",
    "rank_models": "comparison.ranking",
    "plot_pairwise": "comparison.ranking",
    "read_table": "io.tables",
    "load": "persistence",
    "save": "persistence",
    "DataWarning": "runtime.errors",
    "InputError": "runtime.errors",
}


def __getattr__(name: str) -> Any:
    if name == "architectures":
        return import_module(f"{__name__}.architectures")
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*_HOMES, "architectures", "__version__"])
