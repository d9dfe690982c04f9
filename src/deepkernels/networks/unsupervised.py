"""`CKN`: an exact kernel's finite approximation, learned without labels."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from deepkernels.architectures import Architecture
from deepkernels.networks.estimator import CKNMixin, seeded
from deepkernels.networks.functional import read_out
from deepkernels.networks.network import Filters, torch_device
from deepkernels.networks.tangent import draw_sketches, tangent_features
from deepkernels.preprocessing.stages import ImagePreprocessor
from deepkernels.runtime import memory
from deepkernels.runtime.arrays import Array, as_images
from deepkernels.runtime.errors import InputError, check_choice, check_integer
from deepkernels.runtime.fitting import atomic_fit
from deepkernels.runtime.progress import each, showing
from deepkernels.runtime.threads import serial_blas


class CKN(CKNMixin, TransformerMixin, BaseEstimator):
    """An unsupervised convolutional kernel network: images in, feature vectors out.

    Each layer's filters come from spherical k-means on its patches. Inner products of the features
    approach `ConvKernel(architecture, kind=kind)` as filters grow and `ridge` shrinks, at a cost
    that is linear in the number of images.

    Args:
        architecture: Layers that all have `filters`.
        kind: `"nngp"`, or `"ntk"`, which adds a sketched second stream of the same width.
        preprocessing: An `ImagePreprocessor`, or its method. The patch methods act on the first
            layer's patches. After `"gradient"`, a 1 x 1 first layer has evenly spaced orientations.
        approximation: `"nystrom"` projects on the filters' span (Mairal 2016). `"gaussian"` fits
            filters and gains to the kernel of pairs of patches (Mairal et al. 2014), more slowly.
        n_patches: The patches sampled for each layer; None takes 50 a filter, and 20,000 at least.
        ridge: Added to the eigenvalues of the filters' Gram matrix.
        device: `"cpu"` or `"cuda"`.
        random_state: The seed for sampling and sketching.
        progress: Show progress on standard error.

    Examples:
        >>> import numpy as np, deepkernels as dk
        >>> images = np.random.default_rng(0).random((10, 16, 16, 3))
        >>> network = dk.architectures.ckn(filters=(8, 16), pools=(2, 4))
        >>> dk.CKN(network).fit_transform(images).shape
        (10, 64)
    """

    def __init__(
        self,
        architecture: Architecture,
        kind: str = "nngp",
        *,
        preprocessing: str | ImagePreprocessor = "raw",
        approximation: str = "nystrom",
        n_patches: int | None = None,
        ridge: float = 1e-3,
        device: str = "cpu",
        random_state: Any = 0,
        progress: bool = False,
    ) -> None:
        self.architecture = architecture
        self.kind = kind
        self.preprocessing = preprocessing
        self.approximation = approximation
        self.n_patches = n_patches
        self.ridge = ridge
        self.device = device
        self.random_state = random_state
        self.progress = progress

    @atomic_fit
    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the filters from images (n, height, width, channels)."""
        check_choice("kind", self.kind, ("nngp", "ntk"))
        check_choice("approximation", self.approximation, ("nystrom", "gaussian"))
        if self.n_patches is not None:
            check_integer("n_patches", self.n_patches, 1)
        images, generator = as_images(X), seeded(self.random_state)
        # NumPy's idle threads would spin on the cores that PyTorch needs.
        with showing(self.progress), serial_blas():
            layers = self._prepare(images, self.architecture, self.preprocessing)
            network = self._start(
                layers,
                self._maps(images),
                len(images),
                generator,
                self.ridge,
                self.n_patches,
                is_gaussian=self.approximation == "gaussian",
            )
        self.filters_ = Filters.of(network, layers.readout)
        self.sketches_ = draw_sketches(network, generator) if self.kind == "ntk" else []
        return self

    def _features(self, images: Array) -> Iterator[tuple[Array, Array]]:
        """Yield sample numbers with their features, a batch at a time."""
        network, maps = self.filters_.network(torch_device(self.device)), self._maps(images)
        batches = network.batches(np.arange(len(images)), maps(np.arange(1)).shape[2:])
        readout = self.filters_.architecture.readout
        for batch in each(batches, "Computing features"):
            with torch.no_grad():
                if self.sketches_:
                    features = tangent_features(network, self.sketches_, maps(batch), readout)
                else:
                    features = read_out(network(maps(batch)).permute(0, 2, 3, 1), readout)
            yield batch, features.cpu().numpy() * self.input_scale_

    def transform(self, X: Any) -> Array:
        """Return float32 features (n, features); for `flatten`, ordered by row, column, filter."""
        check_is_fitted(self, "filters_")
        images, features = self._read(X), np.empty(0, np.float32)
        with showing(self.progress), serial_blas():
            for batch, found in self._features(images):
                if not np.isfinite(found).all():
                    raise InputError("The features overflow: scale the images like those of fit.")
                if not features.size:
                    job = f"Features for {len(images):,} images"
                    memory.require(len(images) * found[0].nbytes, job, "Transform fewer at once.")
                    features = np.empty((len(images), found.shape[1]), np.float32)
                features[batch] = found
        return features
