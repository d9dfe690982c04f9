"""The CKN method of format version 1: one network at one size. Only stored models use it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from deepkernels.image_io.decoding import Source
from deepkernels.images.members import Features, Method, Placement
from deepkernels.images.reading import Reading
from deepkernels.preprocessing.stages import ImagePreprocessor
from deepkernels.runtime.arrays import Array, blocks, reciprocal
from deepkernels.runtime.progress import each
from deepkernels.runtime.threads import serial_blas

NAME = "CKN"

_PIXELS_IN_A_BLOCK = 128 * 32 * 32


@dataclass(frozen=True)
class PlainCKN(Method):
    """A `CKN`'s map, normalised at each position; with `mirror`, the mean over mirror images."""

    reading: Reading
    stage: ImagePreprocessor
    ckn: Any
    mirror: bool

    @property
    def names(self) -> list[str]:
        return [NAME]

    def features(
        self, sources: Sequence[Source], names: Sequence[str], placement: Placement
    ) -> Features:
        self.ckn.set_params(device=placement.device)
        images = self.reading(sources)
        features = self._normalised(images)
        if self.mirror:
            features = (features + self._normalised(images[:, :, ::-1])) / 2
        return {NAME: features}

    def _normalised(self, images: Array) -> Array:
        parts, batch = [], _PIXELS_IN_A_BLOCK // math.prod(images.shape[1:3])
        with serial_blas():
            for part in each(blocks(len(images), batch), "Computing features"):
                found = self.ckn.transform(self.stage.transform(images[part]))
                maps = found.reshape(len(found), -1, self.ckn.architecture.layers[-1].filters)
                maps = np.copysign(np.sqrt(np.abs(maps)), maps)
                maps -= maps.mean(axis=2, keepdims=True)
                maps *= reciprocal(np.linalg.norm(maps, axis=2, keepdims=True))
                parts.append(maps.reshape(found.shape).astype(np.float16))
        return np.concatenate(parts)
