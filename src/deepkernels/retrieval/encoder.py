"""An image as one vector: its regions, their descriptors, and a VLAD for each descriptor."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.preprocessing import normalize

from deepkernels.image_io.decoding import Source
from deepkernels.image_io.sizing import Failures, none_readable, read_each
from deepkernels.retrieval import vlad
from deepkernels.retrieval.descriptor import CKNDescriptor
from deepkernels.retrieval.regions import Reading, Sampling
from deepkernels.runtime.arrays import Array
from deepkernels.runtime.progress import each

_PATCHES_TO_LEARN_FROM = 6000


def sample_patches(
    sources: Sequence[Source], read: Reading, sampling: Sampling, seed: int, device: str
) -> Array:
    """Return patches to learn from, out of a random few of the readable images."""
    generator, failures = np.random.default_rng(seed), Failures()
    wanted = min(len(sources), vlad.IMAGES_TO_LEARN_FROM)
    count = math.ceil(_PATCHES_TO_LEARN_FROM / wanted)
    images = read_each(sources, read, failures, generator.permutation(len(sources)))
    found = [
        sampling.sample(image, count, generator, device)
        for _, (_, image) in zip(each(range(wanted), "Sampling patches"), images, strict=False)
    ]
    if not found:
        raise none_readable(failures)
    return np.concatenate(found)


@dataclass(frozen=True)
class Encoder:
    """The three lists run in step: each descriptor has its sampling and its vocabulary.

    Their VLADs stand side by side, so the cosine of two images is the mean of the VLADs' cosines.
    """

    read: Reading
    samplings: list[Sampling]
    descriptors: list[CKNDescriptor]
    vocabularies: list[Array]
    centring: float

    def __call__(self, source: Source, device: str, *, is_query: bool = False) -> Array:
        """Return unit vectors (turns, length): one, or for a query, one for each turn to try."""
        image, found = self.read(source), dict[int, list[Array]]()
        for sampling in dict.fromkeys(self.samplings):  # Descriptors share their regions.
            places = [place for place, own in enumerate(self.samplings) if own == sampling]
            descriptors = [self.descriptors[place].set_params(device=device) for place in places]
            for turn in range(sampling.turns if is_query else 1):
                described = sampling.describe(np.rot90(image, turn).copy(), descriptors, device)
                for place, vectors in zip(places, described, strict=True):
                    summed = vlad.aggregate(vectors, self.vocabularies[place], self.centring)
                    found.setdefault(place, []).append(summed)
        parts, turns = [found[place] for place in sorted(found)], max(map(len, found.values()))
        return normalize(np.hstack([np.broadcast_to(p, (turns, len(p[0]))) for p in parts]))
