"""Everything that needs PyTorch: the CKN layer, its anchors, its training, and finite baselines."""

from deepkernels.runtime.errors import needs_extra

with needs_extra("vision", "A CKN or a finite network"):
    import torch  # noqa: F401
