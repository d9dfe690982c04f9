"""`ImagePreprocessor`: the input stages, as a transformer from images to images."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from deepkernels.preprocessing import patches
from deepkernels.runtime import memory
from deepkernels.runtime.arrays import Array, as_images, blocks
from deepkernels.runtime.errors import InputError, check_choice, check_integer, check_number
from deepkernels.runtime.fitting import atomic_fit

PATCH_METHODS = ("center_patches", "whiten_patches", "shape_patches")
METHODS = ("raw", "center", "whiten", "zca", "gradient", *PATCH_METHODS)

_PIXELS_TO_LEARN_FROM = 150_000
_PIXELS_IN_A_BLOCK = 2**17


class ImagePreprocessor(TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """An input stage for an exact kernel or a CKN: images in, float32 images out.

    | Method | Result |
    | --- | --- |
    | `"raw"` | the images as they are |
    | `"center"` | each patch without its mean in each channel, with overlaps averaged |
    | `"whiten"` | centred, then whitened by the image's own patches |
    | `"zca"` | each image centred and at unit length, then whitened as a whole |
    | `"gradient"` | the grey level's two slopes |
    | `"center_patches"` | each position's centred patch, as `patch^2 * channels` channels |
    | `"whiten_patches"` | those patches, whitened by one matrix from the training patches |
    | `"shape_patches"` | whitened grey patches x, as the upper triangle of `xx' / norm(x)` |

    The last sees shape alone: an edge and its negative are the same, and cosines are squared.
    The last three have already extracted patches, so the layer after them has `patch=1`.

    Args:
        method: One of the above.
        patch: The side of the patches.
        padding: For the last three methods: `"same"` mirrors the edges, `"valid"` does not pad.
        ridge: What a learned whitening adds to each eigenvalue, as a share of their mean. None
            means 0.01 for `"whiten_patches"`, and otherwise 0.1.
        keep_mean: For `"whiten_patches"`, put each patch's mean colour back, whitened, at this
            share of the patches' typical length.

    Examples:
        >>> import numpy as np, deepkernels as dk
        >>> images = np.random.default_rng(0).random((4, 8, 8, 3))
        >>> dk.ImagePreprocessor("whiten_patches").fit_transform(images).shape
        (4, 8, 8, 27)
    """

    def __init__(
        self,
        method: str = "raw",
        *,
        patch: int = 3,
        padding: str = "same",
        ridge: float | None = None,
        keep_mean: float = 0.0,
    ) -> None:
        self.method = method
        self.patch = patch
        self.padding = padding
        self.ridge = ridge
        self.keep_mean = keep_mean

    @atomic_fit
    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the whitening, if any, from images (n, height, width, channels)."""
        check_choice("method", self.method, METHODS)
        check_choice("padding", self.padding, ("same", "valid"))
        check_integer("patch", self.patch, 1)
        check_number("keep_mean", self.keep_mean)
        if self.ridge is not None:
            check_number("ridge", self.ridge, strict=True)
        if self.patch == 1 and self.method in ("center", "whiten", *PATCH_METHODS):
            raise InputError(
                f"{self.method!r} needs patches of 2 or more: a centred pixel is zero."
            )
        images = as_images(X)
        self.shape_, self.mean_, self.matrix_ = images.shape[1:], np.zeros(0), np.zeros((0, 0))
        self._check_shape(images)
        if self.method == "zca":
            size = images[0].size
            needed = 8 * size * (4 * size + 2 * len(images))
            memory.require(needed, f"ZCA of {size:,} values an image", "Use 'whiten_patches'.")
            rows = _unit_rows(images)
            self.mean_ = rows.mean(axis=0)
            self.matrix_ = patches.zca(rows - self.mean_, self.ridge or 0.1).astype(np.float32)
        elif self.method == "center_patches":
            self.matrix_ = patches.centring(self.patch, images.shape[-1]).astype(np.float32)
        elif self.method == "whiten_patches":
            self._fit_patch_whitening(_sample(images), self.ridge or 0.01, self.keep_mean)
        elif self.method == "shape_patches":
            self._fit_patch_whitening(_grey(_sample(images)), self.ridge or 0.1, 0)
        return self

    def _fit_patch_whitening(self, sample: Array, ridge: float, keep_mean: float) -> None:
        centring = patches.centring(self.patch, sample.shape[-1])
        # With their mirror images, so that the stage treats left and right alike.
        both = np.concatenate([sample, sample[:, :, ::-1]])
        rows = patches.extract(both, self.patch).reshape(-1, len(centring))
        matrix = centring @ patches.zca(rows @ centring, ridge)
        if keep_mean:
            averaging = np.eye(len(centring)) - centring
            self.mean_ = rows.mean(axis=0) @ averaging
            colour = averaging @ patches.zca(rows @ averaging - self.mean_, 0.1)
            sizes = [np.linalg.norm((rows - self.mean_) @ part) for part in (matrix, colour)]
            # Images of one flat colour have nothing else to be measured against.
            has_detail = np.linalg.norm(rows @ centring) > 1e-6 * np.linalg.norm(rows)
            factor = keep_mean * sizes[0] / (sizes[1] or 1.0)
            matrix = matrix + factor * colour if has_detail else colour
        self.matrix_ = matrix.astype(np.float32)

    def _check_shape(self, images: Array) -> None:
        shape = images.shape[1:]
        if shape[-1] != self.shape_[-1] or (self.method == "zca" and shape != self.shape_):
            raise InputError(f"The images have shape {shape}, but those of fit {self.shape_}.")
        if self.method not in ("raw", "zca", "gradient") and min(shape[:2]) < self.patch:
            raise InputError(f"Images of shape {shape} are smaller than a patch of {self.patch}.")

    def transform(self, X: Any) -> Array:
        """Return the processed images."""
        check_is_fitted(self)
        images = as_images(X)
        self._check_shape(images)
        parts = blocks(len(images), _PIXELS_IN_A_BLOCK // images[0, ..., 0].size)
        results = [self._apply(images[part]).astype(np.float32, copy=False) for part in parts]
        return results[0] if len(results) == 1 else np.concatenate(results)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Accept a pipeline's setting. Images stay arrays, since a frame has only two axes."""
        return self

    def _apply(self, images: Array) -> Array:
        match self.method:
            case "center":
                return patches.centre_locally(images.astype(float), self.patch)
            case "whiten":
                return patches.whiten_locally(images.astype(float), self.patch)
            case "zca":
                return ((_unit_rows(images) - self.mean_) @ self.matrix_).reshape(images.shape)
            case "gradient":
                return patches.gradients(images.astype(float))
            case "raw":
                return images.copy()
            case "shape_patches":
                return patches.unsigned(self._patches(_grey(images.astype(np.float32))))
        return self._patches(images.astype(np.float32))

    def _patches(self, images: Array) -> Array:
        if self.mean_.size:
            images -= self.mean_[: images.shape[-1]]
        extracted = patches.extract(images, self.patch, self.padding)
        return (extracted.reshape(-1, len(self.matrix_)) @ self.matrix_).reshape(extracted.shape)


def _sample(images: Array) -> Array:
    return images[:: max(1, images[..., 0].size // _PIXELS_TO_LEARN_FROM)].astype(float)


def _grey(images: Array) -> Array:
    return np.einsum("...c->...", images)[..., None] / images.shape[-1]


def _unit_rows(images: Array) -> Array:
    rows = images.reshape(len(images), -1).astype(float)
    rows -= rows.mean(axis=1, keepdims=True)
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(lengths > 0, lengths, 1)
