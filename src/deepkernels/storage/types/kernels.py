"""Architectures and kernels."""

from deepkernels.storage.schema import Stored

TYPES = {
    "relu": Stored("architectures.activations:ReLU", is_setting=True),
    "exponential": Stored("architectures.activations:Exponential", is_setting=True),
    "average_pool": Stored("architectures.pools:AveragePool", is_setting=True),
    "gaussian_pool": Stored("architectures.pools:GaussianPool", is_setting=True),
    "global_pool": Stored("architectures.pools:GlobalPool", is_setting=True),
    "layer": Stored("architectures.layers:Layer", is_setting=True),
    "architecture": Stored("architectures.layers:Architecture", is_setting=True),
    "dense_kernel": Stored("kernels.dense:DenseKernel", is_setting=True),
    "conv_kernel": Stored("kernels.conv:ConvKernel", is_setting=True),
}
