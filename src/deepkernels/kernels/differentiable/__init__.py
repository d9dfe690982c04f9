"""The kernels in plain PyTorch operations, which have derivatives of every order."""
