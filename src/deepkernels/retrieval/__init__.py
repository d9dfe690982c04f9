"""Finding similar images: regions, their CKN descriptors, and VLAD."""

from deepkernels.runtime.errors import needs_extra

with needs_extra("vision", "Image retrieval"):
    import torch  # noqa: F401
