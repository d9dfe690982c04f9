"""`ImageIndex`: the vectors of a set of image files, and their search."""

import os
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from deepkernels.image_io.decoding import Source, is_path
from deepkernels.image_io.folders import image_files
from deepkernels.image_io.images import as_sources
from deepkernels.image_io.sizing import Failures, none_readable, read_each, warn_of_skipped
from deepkernels.networks.estimator import seeded
from deepkernels.networks.network import torch_device
from deepkernels.retrieval.descriptor import DESIGNS, CKNDescriptor
from deepkernels.retrieval.encoder import Encoder, sample_patches
from deepkernels.retrieval.projection import Projection, fit_projection
from deepkernels.retrieval.regions import PATCH, Grid, HessianAffine, Reading, Sampling
from deepkernels.retrieval.vlad import centring_for, learn_words
from deepkernels.runtime import memory
from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import InputError, check_choice, check_integer
from deepkernels.runtime.fitting import atomic_fit
from deepkernels.runtime.progress import each, showing
from deepkernels.runtime.threads import serial_blas

_MIX = ("raw", "white", "grad")
_MOST_STRETCH = 8
_SMALL_PATCH, _CONTEXT = 39, 1.5


def _as_paths(paths: Any) -> list[str]:
    """Return the images under a folder, or a list of paths, each once."""
    sources = image_files(paths) if is_path(paths) else as_sources(paths)
    if not all(map(is_path, sources)):
        raise InputError("An index holds files: pass a folder, or a list of paths.")
    return list(dict.fromkeys(map(os.fspath, sources)))


def _stamp(path: str) -> tuple[int, int]:
    """Return what changes when a file does. Reading a missing file will name the fault."""
    try:
        status = Path(path).stat()
    except OSError:
        return -1, -1
    return status.st_size, status.st_mtime_ns


class ImageIndex(BaseEstimator):
    """Finds the images that show the same thing as a query, with no labels and no download.

    Patches of each image are described by a `CKNDescriptor` and aggregated by VLAD into one unit
    vector; images are ranked by inner product. Filters and words are learned from the images.

    Args:
        descriptor: A kind of `CKNDescriptor`, or `"mix"` for the VLADs of `"raw"`, `"white"` and
            `"grad"` side by side.
        regions: `"dense"`, a grid at four sizes whose patches share their convolutions;
            `"hessian-affine"`, blobs that follow rotation and slant; or `"both"`, side by side.
        max_regions: The most Hessian-affine regions in an image.
        size: Larger images are reduced to the area of a square of this side.
        n_words: The size of VLAD's vocabulary. Very few patches get fewer.
        n_components: Reduce each image's vector to this length by PCA. With fewer than twice as
            many images, a seeded random projection stands in. None keeps the whole vector.
        device: `"cpu"` or `"cuda"`.
        random_state: The seed.
        progress: Show progress on standard error.

    Attributes:
        paths_: The files in the index, as they were given.
        vectors_: Their vectors, of shape (files, length).

    Examples:
        >>> import deepkernels as dk
        >>> from sklearn.datasets import load_sample_images
        >>> photos = load_sample_images()
        >>> index = dk.ImageIndex(size=128).fit(photos.filenames)
        >>> [path.name for path, score in index.search(photos.images[1][50:, 100:], k=1)]
        ['flower.jpg']
    """

    def __init__(
        self,
        descriptor: str = "colour",
        *,
        regions: str = "both",
        max_regions: int = 300,
        size: int = 400,
        n_words: int = 128,
        n_components: int | None = None,
        device: str = "cpu",
        random_state: Any = 0,
        progress: bool = False,
    ) -> None:
        self.descriptor = descriptor
        self.regions = regions
        self.max_regions = max_regions
        self.size = size
        self.n_words = n_words
        self.n_components = n_components
        self.device = device
        self.random_state = random_state
        self.progress = progress

    def _check_arguments(self) -> None:
        check_choice("descriptor", self.descriptor, [*DESIGNS, "mix"])
        check_choice("regions", self.regions, ("both", "dense", "hessian-affine"))
        check_integer("max_regions", self.max_regions, 1)
        check_integer("size", self.size, PATCH)
        check_integer("n_words", self.n_words, 1)
        if self.n_components is not None:
            check_integer("n_components", self.n_components, 1)

    @atomic_fit
    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from a folder or a list of paths, and index it. Unreadable files are skipped."""
        self._check_arguments()
        paths, device = _as_paths(X), torch_device(self.device)
        seed = seeded(self.random_state).initial_seed()
        with showing(self.progress), serial_blas():
            encoder = self._learn(paths, seed)
            paths, stamps, vectors = self._encode(paths, encoder, None, {})
            projection = None
            if self.n_components is not None:
                projection = fit_projection(vectors.copy(), self.n_components, seed, device)
                vectors = projection(vectors)
        self.encoder_, self.projection_ = encoder, projection
        self.paths_, self.stamps_, self.vectors_ = paths, stamps, vectors
        return self

    def _samplings(self) -> list[Sampling]:
        if self.regions == "both":
            return [Grid(), HessianAffine(self.max_regions, _SMALL_PATCH, _CONTEXT)]
        return [Grid() if self.regions == "dense" else HessianAffine(self.max_regions)]

    def _learn(self, paths: list[str], seed: int) -> Encoder:
        read = Reading(self.size, PATCH, _MOST_STRETCH * self.size)
        samplings, descriptors, vocabularies = [], [], []
        for sampling in self._samplings():
            patches = sample_patches(paths, read, sampling, seed, self.device)
            for kind in _MIX if self.descriptor == "mix" else [self.descriptor]:
                descriptor = CKNDescriptor(kind, device=self.device, random_state=seed)
                samplings.append(sampling)
                descriptors.append(descriptor)
                found = descriptor.fit_transform(patches)
                vocabularies.append(learn_words(found, self.n_words, seed))
        return Encoder(read, samplings, descriptors, vocabularies, centring_for(len(paths)))

    def update(self, X: Any) -> Self:
        """Make the index hold exactly these images, without learning again.

        Only new and changed files are read. If the call fails, the index is as it was.
        """
        check_is_fitted(self, "vectors_")
        known = dict(zip(zip(self.paths_, self.stamps_, strict=True), self.vectors_, strict=True))
        with showing(self.progress), serial_blas():
            found = self._encode(_as_paths(X), self.encoder_, self.projection_, known)
        self.paths_, self.stamps_, self.vectors_ = found
        return self

    def _vector(self, source: Source, encoder: Encoder, projection: Projection | None) -> Array:
        vectors = encoder(source, self.device)
        return (vectors if projection is None else projection(vectors))[0]

    def _encode(
        self,
        paths: list[str],
        encoder: Encoder,
        projection: Projection | None,
        known: dict[tuple[str, tuple[int, int]], Array],
    ) -> tuple[list[str], list[tuple[int, int]], Array]:
        """Return the readable paths, with their stamps and vectors."""
        torch_device(self.device)  # Its error must not pass for an unreadable file's.
        keys, vectors, failures = [(path, _stamp(path)) for path in paths], dict(known), Failures()
        new = [key for key in keys if key not in known]
        encode = partial(self._vector, encoder=encoder, projection=projection)
        order = each(range(len(new)), "Indexing")
        for place, vector in read_each([path for path, _ in new], encode, failures, order):
            vectors[new[place]] = vector
            if len(vectors) == len(known) + 1:
                size, job = 2 * len(keys) * vector.nbytes, f"An index of {len(keys):,} images"
                memory.require(size, job, "Fit on fewer with n_components, then update.")
        kept = [key for key in keys if key in vectors]
        if not kept:
            raise none_readable(failures)
        warn_of_skipped(failures)
        matrix = np.array([vectors[key] for key in kept], np.float32)
        return [path for path, _ in kept], [stamp for _, stamp in kept], matrix

    def search(self, image: Source, k: int = 5) -> list[tuple[Path, float]]:
        """Return the `k` best matches of a path, PIL image or array, best first.

        Scores are cosines, at the query's best quarter turn, so the same image scores 1.
        """
        check_is_fitted(self, "vectors_")
        check_integer("k", k, 1)
        with serial_blas():
            turns = self.encoder_(image, self.device, is_query=True)
        return self._ranked(turns if self.projection_ is None else self.projection_(turns), k)

    def _ranked(self, turns: Array, k: int) -> list[tuple[Path, float]]:
        scores = np.clip((self.vectors_ @ turns.T).max(axis=1), -1, 1)
        best = np.argsort(-scores, kind="stable")[:k]
        return [(Path(self.paths_[row]), float(scores[row])) for row in best]
