"""True float32 in convolutions on a GPU, where PyTorch allows TF32's 10-bit mantissa by default."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

_lock = threading.Lock()
_earlier: list[Any] = []  # The setting that each user found; the first is the caller's own.


def _switch() -> tuple[Any, str, Any]:
    """Return the setting's owner, its name, and the value that forbids TF32."""
    cudnn = torch.backends.cudnn
    # From PyTorch 2.9 on, reading the old flag raises an error if the user has set the new one.
    if hasattr(cudnn, "conv"):
        return cudnn.conv, "fp32_precision", "ieee"
    return cudnn, "allow_tf32", False


@contextmanager
def without_tf32(device: torch.device) -> Iterator[None]:
    """Forbid TF32 in convolutions inside the block, if the device is a CUDA one.

    PyTorch reads the setting again in the backward pass, so that needs a block too. The setting is
    global: it is put back when the last thread leaves.
    """
    if device.type != "cuda":
        yield
        return
    owner, name, exact = _switch()
    with _lock:
        _earlier.append(getattr(owner, name))
        setattr(owner, name, exact)
    try:
        yield
    finally:
        with _lock:
            setattr(owner, name, _earlier.pop())
