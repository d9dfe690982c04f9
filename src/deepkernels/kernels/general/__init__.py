"""Kernels of any architecture: every activation, biases, strides, residuals, signals, volumes."""
