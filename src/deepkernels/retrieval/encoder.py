"""An image as one vector: its regions, their descriptors, and a VLAD for each descriptor."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.preprocessing import normalize

from deepkernels.image_io.images import Source
from deepkernels.image_io.sizing import Failures, none_readable
from deepkernels.networks.network import torch_device
from deepkernels.retrieval import regions, vlad
from deepkernels.retrieval.descriptor import CKNDescriptor
from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import InputError
from deepkernels.runtime.progress import each

_PATCHES_TO_LEARN_FROM = 6000


@dataclass(frozen=True)
class Sampling:
    """The size at which images are read, and the most regions; None means the dense grid."""

    side: int
    regions: int | None

    def patches(self, sources: Sequence[Source], seed: int, device: str) -> Array:
        """Return patches to learn from, out of a random few of the readable images."""
        generator, found, failures = np.random.default_rng(seed), [], Failures()
        wanted = min(len(sources), vlad.IMAGES_TO_LEARN_FROM)
        count = math.ceil(_PATCHES_TO_LEARN_FROM / wanted)
        images = self._readable(sources, generator.permutation(len(sources)), failures)
        for _, image in zip(each(range(wanted), "Sampling patches"), images, strict=False):
            if self.regions is None:
                found.append(regions.grid_patches(image, count, generator))
            else:
                blobs = regions.hessian_affine(image, self.regions, torch_device(device))
                found.append(generator.permutation(blobs.patches)[:count].copy())
        if not found:
            raise none_readable(failures)
        return np.concatenate(found)

    def _readable(
        self, sources: Sequence[Source], order: Array, failures: Failures
    ) -> Iterator[Array]:
        for index in order:
            try:
                yield regions.read_scaled(sources[index], self.side)
            except InputError as error:
                failures[index] = str(error)


@dataclass(frozen=True)
class Encoder:
    sampling: Sampling
    descriptors: list[CKNDescriptor]
    vocabularies: list[Array]
    centring: float

    def __call__(self, source: Source, device: str) -> Array:
        image = regions.read_scaled(source, self.sampling.side)
        descriptors = [descriptor.set_params(device=device) for descriptor in self.descriptors]
        if self.sampling.regions is None:
            levels = regions.pyramid(image)
            found = [
                np.concatenate([d._describe_grid(level) for level in levels]) for d in descriptors
            ]
        else:
            blobs = regions.hessian_affine(image, self.sampling.regions, torch_device(device))
            found = [descriptor.transform(blobs.patches) for descriptor in descriptors]
        parts = [
            vlad.aggregate(*pair, self.centring)
            for pair in zip(found, self.vocabularies, strict=True)
        ]
        return normalize(np.concatenate(parts)[None])[0]
