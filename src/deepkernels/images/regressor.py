"""`ImageRegressor`: from images to numbers, with intervals."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from deepkernels.estimators.regressor import IntervalRegressor
from deepkernels.estimators.targets import sample_weights
from deepkernels.image_io.decoding import Source
from deepkernels.image_io.images import as_sources
from deepkernels.images.base import ImageEstimator
from deepkernels.runtime.arrays import Array
from deepkernels.runtime.files import PathLike
from deepkernels.runtime.fitting import atomic_fit
from deepkernels.runtime.progress import showing


class ImageRegressor(ImageEstimator, IntervalRegressor):
    """A number from each image, such as a count, an age or a grain size, with intervals.

    It reads images, and chooses their scale, pooling and symmetry, as `ImageClassifier` does.

    Args:
        method: `"auto"`, `"ckn"` or `"exact"`. This and the other arguments are those of
            `ImageClassifier`.
        backbone: A pretrained network, by its name on the Hugging Face hub or as a folder.
        layer: The backbone's layer. None weighs the layers and the CKN's features.
        grid: The side to which the backbone's maps are pooled.
        depth: The layers of the backbone's CNTK head.
        equalize: Whether to even out the backbone's maps before the head.
        solver: `"ridge"` or `"svm"`.
        size: The side to which images are resized. With None, the CKN looks at every scale.
        mirror: Whether an image and its mirror image count as the same, or `"auto"`.
        turn: Likewise, for its quarter turns.
        shift: Likewise, for small shifts of the CKN's maps.
        device: `"cpu"` or `"cuda"`.
        random_state: The seed of the CKNs.
        progress: Show the method, the expected time and progress on standard error.

    Attributes:
        method_: The method used, or `"backbone"`.
        members_: The features used, with their weights.
        mirror_: Whether mirror images count as the same.
        turn_: Whether quarter turns do.
        shape_: The height, width and channels at which whole images are read.
        skipped_: For each image that `fit` could not read, its position and the reason.
        held_out_score_: The R^2 of held-out predictions.

    Examples:
        >>> import deepkernels as dk
        >>> from sklearn.datasets import load_digits
        >>> images = load_digits().images[:150]
        >>> model = dk.ImageRegressor().fit(images[:100], (images[:100] > 8).sum(axis=(1, 2)))
        >>> model.predict_interval(images[100:], coverage=0.9).shape
        (50, 2)
    """

    _methods = ("auto", "exact", "ckn")

    def __init__(
        self,
        method: str = "auto",
        backbone: PathLike | None = None,
        *,
        layer: str | None = None,
        grid: int = 4,
        depth: int = 1,
        equalize: bool = True,
        solver: str = "ridge",
        size: int | None = None,
        mirror: bool | str = "auto",
        turn: bool | str = "auto",
        shift: bool | str = "auto",
        device: str = "cpu",
        random_state: Any = 0,
        progress: bool = False,
    ) -> None:
        self.method = method
        self.backbone = backbone
        self.layer = layer
        self.grid = grid
        self.depth = depth
        self.equalize = equalize
        self.solver = solver
        self.size = size
        self.mirror = mirror
        self.turn = turn
        self.shift = shift
        self.device = device
        self.random_state = random_state
        self.progress = progress

    @atomic_fit
    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Fit on images and targets (n,) or (n, outputs).

        Images with one value in `groups`, such as a slide or a patient, are held out together. So
        are an image and its mirrored or turned copies.
        """
        self._check_arguments()
        sources = as_sources(X)
        everything = self._problem(y, sample_weights(sample_weight, len(sources)), groups)
        with showing(self.progress):
            training = self._survey(sources, everything)
            merged, fitted = self._fit_members(training, training.problem)
        held_out = fitted.rows, fitted.held_out, fitted.deviations
        self._finish(training.problem, merged, *held_out, positions=training.positions)
        return self

    def _scores_and_deviations(self, samples: Sequence[Source]) -> tuple[Array, Array]:
        model = self.model_
        parts = [(model.machine.scores(r), model.deviations(r)) for r in self._rows(samples)]
        scores, deviations = map(np.concatenate, zip(*parts, strict=True))
        return scores, deviations
