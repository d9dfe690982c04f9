"""Enlarging images with a supervised CKN."""

from deepkernels.runtime.errors import needs_extra

with needs_extra("vision", "Super-resolution"):
    import torch  # noqa: F401
