"""Neural tangent kernels and convolutional kernel networks for small data."""

from importlib.metadata import version

import lazy_loader

# `__init__.pyi` lists the public names. Each is imported on first use, so that `--help` is instant
# and extras stay optional.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__version__ = version(__name__)
