"""Neural tangent kernels and convolutional kernel networks for small data."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from deepkernels import architectures
    from deepkernels.architectures import (
        Architecture,
        AveragePool,
        Exponential,
        GaussianPool,
        GlobalPool,
        Layer,
        ReLU,
    )
    from deepkernels.comparison.ranking import plot_pairwise, rank_models
    from deepkernels.comparison.validation import compare
    from deepkernels.estimators.kernel import KernelClassifier, KernelRegressor
    from deepkernels.images.classifier import ImageClassifier
    from deepkernels.images.retrieval.descriptor import CKNDescriptor
    from deepkernels.images.retrieval.index import ImageIndex
    from deepkernels.images.super_resolution.resolver import SuperResolver
    from deepkernels.io.tables import read_table
    from deepkernels.kernels.conv import ConvKernel
    from deepkernels.kernels.dense import DenseKernel
    from deepkernels.networks.finite import FiniteNetworkClassifier
    from deepkernels.networks.layer import CKNLayer
    from deepkernels.networks.supervised import CKNClassifier
    from deepkernels.networks.unsupervised import CKN
    from deepkernels.persistence import load, save
    from deepkernels.preprocessing.stages import ImagePreprocessor
    from deepkernels.runtime.errors import DataWarning, InputError
    from deepkernels.stores.writing import store_gram
    from deepkernels.tables.estimators import NTKClassifier, NTKRegressor

__all__ = [
    "CKN",
    "Architecture",
    "AveragePool",
    "CKNClassifier",
    "CKNDescriptor",
    "CKNLayer",
    "ConvKernel",
    "DataWarning",
    "DenseKernel",
    "Exponential",
    "FiniteNetworkClassifier",
    "GaussianPool",
    "GlobalPool",
    "ImageClassifier",
    "ImageIndex",
    "ImagePreprocessor",
    "InputError",
    "KernelClassifier",
    "KernelRegressor",
    "Layer",
    "NTKClassifier",
    "NTKRegressor",
    "ReLU",
    "SuperResolver",
    "architectures",
    "compare",
    "load",
    "plot_pairwise",
    "rank_models",
    "read_table",
    "save",
    "store_gram",
]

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
    "CKNDescriptor": "images.retrieval.descriptor",
    "ImageIndex": "images.retrieval.index",
    "SuperResolver": "images.super_resolution.resolver",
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
    return [*__all__, "__version__"]
