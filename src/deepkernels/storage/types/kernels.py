"""Architectures and kernels."""

from deepkernels.storage.schema import Stored

TYPES = {
    "relu": Stored("architectures.activations:ReLU", is_setting=True),
    "exponential": Stored("architectures.activations:Exponential", is_setting=True),
    "leaky_relu": Stored("architectures.activations:LeakyReLU", is_setting=True),
    "erf": Stored("architectures.activations:Erf", is_setting=True),
    "gelu": Stored("architectures.activations:GELU", is_setting=True),
    "activation": Stored("architectures.activations:Activation", is_setting=True),
    "piecewise_polynomial": Stored("architectures.piecewise:PiecewisePolynomial", is_setting=True),
    "average_pool": Stored("architectures.pools:AveragePool", is_setting=True),
    "gaussian_pool": Stored("architectures.pools:GaussianPool", is_setting=True),
    "global_pool": Stored("architectures.pools:GlobalPool", is_setting=True),
    "layer": Stored("architectures.layers:Layer", is_setting=True),
    "architecture": Stored("architectures.layers:Architecture", is_setting=True),
    "dense_kernel": Stored("kernels.dense:DenseKernel", is_setting=True),
    "conv_kernel": Stored("kernels.conv:ConvKernel", is_setting=True),
    "infinite_ensemble": Stored("kernels.inference:InfiniteEnsemble", "kernel_ ridge_ X_ y_"),
}
