"""Exact kernels: the public classes, their tiling, and the compiled loops."""
