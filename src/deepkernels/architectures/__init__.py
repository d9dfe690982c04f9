"""Immutable descriptions of networks, shared by the exact kernels and the CKNs."""

from deepkernels.architectures.activations import (
    GELU,
    Activation,
    Erf,
    Exponential,
    LeakyReLU,
    ReLU,
)
from deepkernels.architectures.layers import Architecture, Layer
from deepkernels.architectures.pools import AveragePool, GaussianPool, GlobalPool
from deepkernels.architectures.presets import (
    ckn,
    cntk,
    fast_ckn,
    myrtle,
    super_resolution,
    supervised_ckn,
    unsupervised_ckn,
)

__all__ = [
    "GELU",
    "Activation",
    "Architecture",
    "AveragePool",
    "Erf",
    "Exponential",
    "GaussianPool",
    "GlobalPool",
    "Layer",
    "LeakyReLU",
    "ReLU",
    "ckn",
    "cntk",
    "fast_ckn",
    "myrtle",
    "super_resolution",
    "supervised_ckn",
    "unsupervised_ckn",
]
