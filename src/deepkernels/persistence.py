"""`save` and `load`: the map between stable type names and the classes that a file may hold.

The names, and the fields of their classes, are the file format. A class may move if its entry
follows it. Renaming a field needs a new format version, and a migration in `_build`.
"""

import dataclasses
import inspect
import os
from importlib import import_module
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from deepkernels.io import container
from deepkernels.io.files import PathLike
from deepkernels.runtime.errors import InputError

_TYPES = {
    "relu": "architectures.activations:ReLU",
    "exponential": "architectures.activations:Exponential",
    "average_pool": "architectures.pools:AveragePool",
    "gaussian_pool": "architectures.pools:GaussianPool",
    "global_pool": "architectures.pools:GlobalPool",
    "layer": "architectures.layers:Layer",
    "architecture": "architectures.layers:Architecture",
    "dense_kernel": "kernels.dense:DenseKernel",
    "conv_kernel": "kernels.conv:ConvKernel",
    "linear_solution": "solvers.problem:Linear",
    "pairwise_solution": "solvers.problem:Pairwise",
    "calibration": "solvers.calibration:Calibration",
    "errors": "solvers.conformal:Errors",
    "machine": "estimators.machine:Machine",
    "spread": "estimators.machine:Spread",
    "kernel_classifier": "estimators.kernel:KernelClassifier",
    "kernel_regressor": "estimators.kernel:KernelRegressor",
    "column_format": "io.columns:Format",
    "column": "tables.encoding:Column",
    "encoder": "tables.encoding:Encoder",
    "view": "tables.views:View",
    "member": "tables.members:Member",
    "ensemble": "tables.ensemble:Ensemble",
    "paper_model": "tables.estimators:PaperModel",
    "table_source": "tables.files:Source",
    "ntk_classifier": "tables.estimators:NTKClassifier",
    "ntk_regressor": "tables.estimators:NTKRegressor",
    "image_preprocessor": "preprocessing.stages:ImagePreprocessor",
    "filters": "networks.network:Filters",
    "ckn": "networks.unsupervised:CKN",
    "ckn_classifier": "networks.supervised:CKNClassifier",
    "finite_classifier": "networks.finite:FiniteNetworkClassifier",
    "staged_kernel": "images.from_scratch:StagedKernel",
    "ckn_image_model": "images.from_scratch:CKNModel",
    "backbone_identity": "images.backbone:Identity",
    "pretrained_model": "images.pretrained:PretrainedModel",
    "image_classifier": "images.classifier:ImageClassifier",
    "super_resolver": "images.super_resolution.resolver:SuperResolver",
    "components": "images.retrieval.projection:Components",
    "sketch": "images.retrieval.projection:Sketch",
    "ckn_descriptor": "images.retrieval.descriptor:CKNDescriptor",
    "region_sampling": "images.retrieval.encoder:Sampling",
    "image_encoder": "images.retrieval.encoder:Encoder",
    "image_index": "images.retrieval.index:ImageIndex",
}
_NAMES = {f"deepkernels.{place}": name for name, place in _TYPES.items()}


def save(model: Any, path: PathLike) -> None:
    """Write an estimator, a kernel or an architecture to one safetensors file, atomically.

    A kernel model contains its training rows: share the file only where you could share those.
    """
    _describe(model)
    container.write(path, model, _describe)


def load(path: PathLike) -> Any:
    """Read what `save` wrote, in this release or an earlier one. No code in the file is run.

    Raises:
        InputError: If the file is damaged, foreign, or from a newer release.
    """
    model = container.read(path, _build)
    if _place(model) not in _NAMES:
        raise InputError(f"{path} is a training checkpoint, not a model.")
    return model


def _place(value: Any) -> str:
    return f"{type(value).__module__}:{type(value).__qualname__}"


def _is_fitted_attribute(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def _describe(value: Any) -> tuple[str, dict[str, Any]]:
    if _place(value) not in _NAMES:
        raise InputError(
            f"A {type(value).__name__} cannot be saved: only deepkernels' own estimators and "
            "kernels, with plain values as arguments, can. Use joblib for others."
        )
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    else:
        fields = {name: _plain(item) for name, item in value.get_params(deep=False).items()}
        fields |= {name: item for name, item in vars(value).items() if _is_fitted_attribute(name)}
    return _NAMES[_place(value)], fields


def _plain(argument: Any) -> Any:
    if isinstance(argument, os.PathLike):
        return os.fspath(argument)
    if isinstance(argument, np.random.RandomState):  # Its draws are already in the fitted state.
        return None
    is_dtype = isinstance(argument, np.dtype) or argument is np.float32 or argument is np.float64
    return np.dtype(argument).name if is_dtype else argument


def _build(name: str, fields: dict[str, Any]) -> Any:
    unknown = InputError(f"It holds a {name!r} from a newer release. Upgrade deepkernels.")
    if name not in _TYPES:
        raise unknown
    module, class_name = _TYPES[name].split(":")
    kind = getattr(import_module(f"deepkernels.{module}"), class_name)
    fitted = {key: item for key, item in fields.items() if _is_fitted_attribute(key)}
    arguments = {key: item for key, item in fields.items() if key not in fitted}
    if not set(arguments) <= set(inspect.signature(kind).parameters):
        raise unknown
    value = kind(**arguments)
    if isinstance(value, BaseEstimator):
        vars(value).update(fitted)
    return value
