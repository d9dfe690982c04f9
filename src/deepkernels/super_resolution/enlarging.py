"""Enlarging a photo with a fitted `SuperResolver`, by the network that suits its compression."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted

from deepkernels.image_io.photos import Photo
from deepkernels.networks.network import torch_device
from deepkernels.runtime import memory
from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import InputError, check_choice, check_integer
from deepkernels.runtime.progress import each, showing
from deepkernels.runtime.threads import serial_blas
from deepkernels.super_resolution.detail import DoublingNetwork, Enlarger
from deepkernels.super_resolution.jpeg import BLOCK, steps_of_quality
from deepkernels.super_resolution.tiles import enlarge_in_tiles

if TYPE_CHECKING:
    from deepkernels.super_resolution.resolver import SuperResolver

_USUAL_QUALITY = 75


def check_request(model: "SuperResolver", scale: int, source: str | int) -> None:
    """Refuse what would fail for every image."""
    check_is_fitted(model, "filters_")
    torch_device(model.device)
    check_integer("scale", scale, 1)
    check_choice("scale", int(scale), (2, 3, 4))
    if source in ("auto", "lossless"):
        return
    if source != "jpeg" and (isinstance(source, bool) or source not in range(1, 101)):
        raise InputError(
            f"source must be 'auto', 'lossless', 'jpeg' or a quality from 1 to 100, not {source!r}."
        )
    if _for_jpeg(model).preparation_.deblocking is None:
        raise InputError(
            "This model was not trained on JPEGs. Leave source as 'auto', or train one with "
            "jpeg=True (--jpeg)."
        )


def enlarge(
    model: "SuperResolver", photo: Photo, scale: int, source: str | int
) -> tuple[Photo, Array | None]:
    """Return the enlarged photo, and the steps of the compression that was repaired, if any."""
    check_request(model, scale, source)
    (height, width, _), scale = photo.frames[0].shape, int(scale)
    size = scale**2 * sum(frame.nbytes for frame in photo.frames)
    job = f"An image of {scale * width:,} x {scale * height:,} pixels"
    memory.require(size, job, "Enlarge a part of it.")
    steps = _steps_to_repair(model, photo, source)
    known = np.zeros(BLOCK**2, np.float32) if steps is None else steps
    with showing(model.progress), serial_blas(), torch.no_grad():
        first = second = _doubler(model if steps is None else _for_jpeg(model), model.device)
        if steps is not None and scale > 2:
            second = _doubler(model, model.device)
        enlarger = Enlarger(first, second, scale)
        frames = [enlarge_in_tiles(enlarger, f, known) for f in each(photo.frames, "Enlarging")]
    return replace(photo, frames=frames, steps=None), steps


def _for_jpeg(model: "SuperResolver") -> "SuperResolver":
    return model.jpeg_model_ if hasattr(model, "jpeg_model_") else model


def _steps_to_repair(model: "SuperResolver", photo: Photo, source: str | int) -> Array | None:
    deblocking = _for_jpeg(model).preparation_.deblocking
    if deblocking is None or source == "lossless":
        return None
    if source == "auto":
        is_needed = photo.steps is not None and deblocking.is_needed(photo.steps)
        return photo.steps if is_needed else None
    if source == "jpeg":
        return steps_of_quality(_USUAL_QUALITY) if photo.steps is None else photo.steps
    return steps_of_quality(int(source))


def _doubler(model: "SuperResolver", device_name: str) -> DoublingNetwork:
    device = torch_device(device_name)
    gains, head = (torch.tensor(part, device=device) for part in (model.gains_, model.head_))
    return DoublingNetwork(model.filters_.network(device), gains, head, model.preparation_)
