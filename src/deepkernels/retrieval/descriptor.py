"""`CKNDescriptor`: a patch as a short unit vector."""

import math
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.preprocessing import normalize
from sklearn.utils.validation import check_is_fitted

from deepkernels.architectures import Architecture, Exponential, GaussianPool, Layer
from deepkernels.image_io.images import to_unit_range
from deepkernels.networks.estimator import input_maps, seeded
from deepkernels.networks.network import torch_device
from deepkernels.networks.unsupervised import CKN
from deepkernels.preprocessing.stages import ImagePreprocessor
from deepkernels.retrieval.projection import fit_projection
from deepkernels.runtime import memory
from deepkernels.runtime.arrays import Array, as_images, blocks
from deepkernels.runtime.errors import check_choice, check_integer
from deepkernels.runtime.fitting import atomic_fit
from deepkernels.runtime.progress import each, showing
from deepkernels.runtime.threads import serial_blas

_MOST_PATCHES, _PATCHES_A_COMPONENT = 20_000, 30
_VALUES_IN_A_BLOCK = 2**24


class Design(NamedTuple):
    """An input stage, each layer's patch, pool, filters and sigma, and the usual output size."""

    stage: ImagePreprocessor
    layers: list[tuple[int, int, int, float]]
    components: int

    def architecture(self) -> Architecture:
        layers = [
            Layer(patch, "valid", Exponential(sigma**-2), GaussianPool(pool), filters)
            for patch, pool, filters, sigma in self.layers
        ]
        return Architecture(layers, "flatten")


_CHORD = 2 * math.sin(math.pi / 16)  # Between neighbours among 16 orientations.
DESIGNS = {
    "colour": Design(
        ImagePreprocessor("whiten_patches", keep_mean=0.25), [(3, 3, 64, 0.8), (2, 4, 128, 0.6)], 64
    ),
    "raw": Design(ImagePreprocessor("raw"), [(5, 5, 512, 0.3)], 1024),
    "white": Design(
        ImagePreprocessor("whiten_patches", ridge=0.1), [(3, 3, 128, 1.0), (2, 2, 512, 0.6)], 1024
    ),
    "grad": Design(ImagePreprocessor("gradient"), [(1, 3, 16, _CHORD), (4, 2, 1024, 0.8)], 1024),
}


class CKNDescriptor(TransformerMixin, BaseEstimator):
    """Describes patches by an unsupervised CKN and semi-whitened PCA, as in Paulin et al. (2016).

    | Kind | Input | Layers (patch, pool, filters) | Features of 51 x 51 |
    | --- | --- | --- | --- |
    | `"raw"` | RGB | (5, 5, 512) | 41,472 |
    | `"white"` | centred, whitened sub-patches | (3, 3, 128), (2, 2, 512) | 32,768 |
    | `"grad"` | grey gradients | (1, 3, 16), (4, 2, 1024) | 50,176 |
    | `"colour"` | as `"white"`, with the mean colour | (3, 3, 64), (2, 4, 128) | 2,048 |

    Args:
        kind: One of the above. `"colour"` is the fast one that `ImageIndex` uses by default.
        n_components: The length of a descriptor; None means 1024, or 64 for `"colour"`. With
            fewer than twice as many patches, a seeded random projection stands in for PCA.
        approximation: How the layers are fitted, as for `CKN`.
        device: `"cpu"` or `"cuda"`.
        random_state: The seed.
        progress: Show progress on standard error.

    Examples:
        >>> import numpy as np, deepkernels as dk
        >>> patches = np.random.default_rng(0).random((20, 51, 51, 3))
        >>> dk.CKNDescriptor("colour", n_components=8).fit_transform(patches).shape
        (20, 8)
    """

    def __init__(
        self,
        kind: str = "white",
        *,
        n_components: int | None = None,
        approximation: str = "nystrom",
        device: str = "cpu",
        random_state: Any = 0,
        progress: bool = False,
    ) -> None:
        self.kind = kind
        self.n_components = n_components
        self.approximation = approximation
        self.device = device
        self.random_state = random_state
        self.progress = progress

    @atomic_fit
    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from patches (n, height, width, channels), which need no labels."""
        check_choice("kind", self.kind, DESIGNS)
        if self.n_components is not None:
            check_integer("n_components", self.n_components, 1)
        design, patches = DESIGNS[self.kind], as_images(X)
        seed, device = seeded(self.random_state).initial_seed(), torch_device(self.device)
        order = np.random.default_rng(seed).permutation(len(patches))[:_MOST_PATCHES]
        patches = to_unit_range(patches[order])
        ckn = CKN(design.architecture(), preprocessing=design.stage, random_state=seed)
        ckn.set_params(approximation=self.approximation, device=self.device)
        with showing(self.progress), serial_blas():
            ckn.fit(patches)
            size = self.n_components or design.components
            affordable = max(2 * size, memory.budget() // (2 * ckn.transform(patches[:1]).nbytes))
            features = ckn.transform(patches[: min(affordable, _PATCHES_A_COMPONENT * size)])
            normalize(features, copy=False)
            self.ckn_, self.projection_ = ckn, fit_projection(features, size, seed, device)
        return self

    def transform(self, X: Any) -> Array:
        """Return float32 unit vectors (n, n_components), to compare by inner product."""
        check_is_fitted(self, "projection_")
        patches, ckn = as_images(X), self.ckn_.set_params(device=self.device)
        parts = blocks(len(patches), _VALUES_IN_A_BLOCK // math.prod(_cells(ckn)))
        with showing(self.progress), serial_blas():
            return np.concatenate(
                [
                    self.projection_(normalize(ckn.transform(to_unit_range(patches[part]))))
                    for part in each(parts, "Describing patches")
                ]
            )


def _cells(ckn: CKN) -> tuple[int, int, int]:
    """Return the height, width and filters of a patch's last map."""
    height, width, _ = ckn.preprocessor_.shape_
    rows, columns = ckn.architecture.map_sizes((height, width))[-1][1]
    return rows, columns, ckn.architecture.layers[-1].filters or 0


def describe_grid(descriptor: CKNDescriptor, image: Array, step: int) -> Array:
    """Describe patches about `step` pixels apart, as windows of one map that they all share."""
    ckn, device = descriptor.ckn_, torch_device(descriptor.device)
    pools = (layer.pool for layer in ckn.architecture.layers)
    cell = math.prod(pool.factor for pool in pools if isinstance(pool, GaussianPool))
    stride, (rows, columns, _) = max(1, int(step / cell)), _cells(ckn)
    with torch.no_grad():
        maps = input_maps(ckn, image[None], device)(np.arange(1))
        whole = ckn.filters_.network(device)(maps)[0].permute(1, 2, 0)
    windows = whole.unfold(0, rows, stride).unfold(1, columns, stride).permute(0, 1, 3, 4, 2)
    strips = windows.split(max(1, _VALUES_IN_A_BLOCK // windows[0].numel()))
    features = (strip.flatten(2).flatten(0, 1).cpu().numpy() for strip in strips)
    return np.concatenate([descriptor.projection_(normalize(part)) for part in features])
