"""`ImageClassifier`: from files, PIL images or arrays to classes, with no tuning."""

import os
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from deepkernels.architectures import supervised_ckn
from deepkernels.estimators.base import ScoringClassifier
from deepkernels.estimators.targets import sample_weights, weigh_classes
from deepkernels.image_io import sizing
from deepkernels.image_io.images import Source, as_sources
from deepkernels.image_io.sizing import Failures
from deepkernels.images import from_scratch, pretrained
from deepkernels.images.backbone import SHAPE, Backbone
from deepkernels.runtime.arrays import Array, blocks
from deepkernels.runtime.errors import InputError, check_choice, check_integer, listed, warn
from deepkernels.runtime.files import PathLike
from deepkernels.runtime.progress import each, format_duration, note, showing
from deepkernels.runtime.threads import thread_count
from deepkernels.solvers.problem import Problem

METHODS = ("auto", "exact", "ckn", "supervised")

_EXACT_SECONDS = 10  # Tiny images get the exact kernel when it costs no more than this.
_TINY_PIXELS = 16 * 16
_IMAGES_WORTH_SUPERVISION = 20_000
_FEW_IMAGES, _LARGE_SIDE = 5000, 100
_IMAGES_IN_A_BLOCK = 512
_LARGEST_SCALE_CHANGE = 30


class ImageClassifier(ScoringClassifier):
    """A classifier for tens to thousands of images that needs no preparation and no tuning.

    X is an array (n, height, width, channels), or a list of paths, PIL images or arrays of any
    sizes. Unreadable files are skipped with a warning by `fit`, and are an error for `predict`.

    Args:
        method: Without a backbone: `"exact"` for a two-layer convolutional kernel, which needs no
            PyTorch; `"ckn"` for an unsupervised CKN; `"supervised"` for a trained 5-layer CKN.
            `"auto"` takes the first for a few tiny images or without PyTorch, the last for 20,000
            images or more on a GPU, and otherwise the CKN.
        backbone: A pretrained ResNet, DINOv2 or ViT, by its name on the Hugging Face hub or as a
            folder. Its features get a CNTK head. `"facebook/dinov2-small"` is recommended.
        layer: The backbone's layer: `"conv1"` to `"conv5"` of a ResNet; of a transformer,
            `"patches"`, or `"tokens"`, which sets the class token beside each patch. None is the
            last of these.
        grid: The side to which the backbone's maps are pooled.
        depth: The layers of the CNTK head; 0 is linear in the pooled, normalised features.
        equalize: Before the head, take the square root of a ResNet's maps, or put a transformer's
            tokens at unit length.
        solver: `"ridge"` or `"svm"`; the supervised method has its own.
        size: Without a backbone, images are resized to about `size` x `size` pixels, in their
            median proportions and with sides in multiples of 8. None keeps them to 32 at most.
        mirror: Whether an image and its mirror image count as the same. `"auto"` does so only if
            held-out error falls. It applies to the exact and CKN methods without a backbone.
        class_weight: None, `"balanced"`, or a dict from class to weight.
        device: `"cpu"` or `"cuda"`.
        random_state: The seed of the CKNs.
        progress: Show the method, the expected time and progress on standard error.

    Attributes:
        classes_: The classes, in the order of `predict_proba`'s columns.
        method_: The method used, or `"backbone"`.
        mirror_: Whether mirror images were used.
        shape_: The height, width and channels at which images are read.
        skipped_: For each image that `fit` could not read, its position and the reason.
        held_out_score_: The accuracy of held-out predictions; for labels, the mean over labels.

    Examples:
        >>> import deepkernels as dk
        >>> from sklearn.datasets import load_digits
        >>> digits = load_digits()
        >>> model = dk.ImageClassifier().fit(digits.images[:300], digits.target[:300])
        >>> model.method_, model.score(digits.images[300:600], digits.target[300:600]) > 0.85
        ('exact', True)
    """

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
        class_weight: Any = None,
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
        self.class_weight = class_weight
        self.device = device
        self.random_state = random_state
        self.progress = progress

    def _check_arguments(self) -> None:
        check_choice("method", self.method, METHODS)
        check_choice("solver", self.solver, ("ridge", "svm"))
        check_choice("mirror", self.mirror, ("auto", True, False))
        check_integer("grid", self.grid, 1)
        check_integer("depth", self.depth, 0)
        if self.size is not None:
            check_integer("size", self.size, 8)
        if self.backbone is None and self.layer is not None:
            raise InputError("layer belongs to a backbone, and none is given.")
        if self.backbone is not None and (self.method not in ("auto", "exact") or self.size):
            raise InputError("A backbone has an exact head and its own size: omit method and size.")
        if self.mirror is True and (self.backbone is not None or self.method == "supervised"):
            raise InputError("mirror=True needs method 'exact' or 'ckn', and no backbone.")

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit on images and classes (n,), or a 0/1 matrix of labels (n, labels)."""
        self._check_arguments()
        sources = as_sources(X)
        weights = sample_weights(sample_weight, len(sources))
        everything = self._problem(y, weights)
        with showing(self.progress):
            if self.backbone is None:
                shapes, _ = sizing.find_shapes(sources)
                self.shape_ = sizing.working_shape(shapes, self.size)
                samples, self.skipped_ = sizing.read_all(sources, self.shape_)
                if len(samples) <= _FEW_IMAGES and np.median(shapes[:, :2]) >= _LARGE_SIDE:
                    note(
                        "These are few, large images. If they are photographs, a pretrained "
                        f"backbone does far better: try --backbone {pretrained.RECOMMENDED}"
                    )
            else:
                backbone = Backbone(os.fspath(self.backbone), self.device)
                layer = self.layer or backbone.layers[-1]
                self.shape_ = SHAPE
                (samples,), self.skipped_ = backbone.maps(sources, [layer], self.grid)
            sizing.warn_of_skipped(self.skipped_)
            problem = self._without_skipped(everything)
            weighed = weigh_classes(problem, self.classes_, self.class_weight)
            if self.backbone is not None:
                self.method_ = "backbone"
                head = (self.depth, self.equalize, self.solver)
                found = pretrained.fit_head(
                    backbone.identity, layer, self.grid, samples, weighed, *head
                )
            else:
                self.peak_ = float(np.abs(samples).max())
                self.method_ = self._choose_method(samples)
                if self.method_ == "supervised":
                    return self._fit_supervised(samples, weighed)
                settings = (samples, weighed, self.mirror, self.solver, self.device)
                found = (
                    from_scratch.fit_exact(*settings)
                    if self.method_ == "exact"
                    else from_scratch.fit_ckn(*settings, self.random_state)
                )
        self.model_, self.mirror_ = found.model, found.mirror
        self._calibrate(
            problem, found.merged, np.arange(len(found.fit.held_out)), found.fit.held_out
        )
        return self

    def _without_skipped(self, problem: Problem) -> Problem:
        kept = problem.subset(np.setdiff1d(np.arange(len(problem.weights)), list(self.skipped_)))
        is_lost = problem.targets.any(axis=0) & ~kept.targets.any(axis=0)
        if is_lost.any():
            raise InputError(f"No image of {listed(self.classes_[is_lost])} can be read.")
        return kept

    def _choose_method(self, images: Array) -> str:
        count, shape, method = len(images), images.shape[1:], self.method
        is_cheap = (
            shape[0] * shape[1] <= _TINY_PIXELS
            and from_scratch.expected_work("exact", shape, count) <= _EXACT_SECONDS
        )
        if method == "auto" and (is_cheap or find_spec("torch") is None):
            method = "exact"
        elif method == "auto":
            is_large = count >= _IMAGES_WORTH_SUPERVISION and self.device != "cpu"
            method = "supervised" if is_large and self.mirror is not True else "ckn"
        seconds = from_scratch.expected_work(method, shape, count) / thread_count(None)
        time = f": roughly {format_duration(seconds)}" if self.device == "cpu" else ""
        note(f"Method {method}, for {count:,} images at {shape[0]} x {shape[1]}{time}.")
        if method == "exact" and self.method == "auto" and not is_cheap:
            note(
                "With the [vision] extra, a CKN would be more accurate, and faster on many images."
            )
        return method

    def _fit_supervised(self, images: Array, problem: Problem) -> Self:
        from deepkernels.networks.supervised import CKNClassifier

        model = CKNClassifier(
            supervised_ckn(5),
            max_epochs=from_scratch.SUPERVISED_EPOCHS,
            device=self.device,
            random_state=self.random_state,
        )
        y = problem.targets if problem.task == "labels" else problem.targets.argmax(axis=1)
        self.model_, self.mirror_ = model.fit(images, y, problem.weights), False
        self.calibration_, self.held_out_score_ = model.calibration_, model.held_out_score_
        return self

    def _read(self, X: Any) -> Sequence[Source]:
        return as_sources(X)

    def _scores(self, samples: Sequence[Source]) -> Array:
        scores, failures = self._readable_scores(samples)
        if failures:
            raise InputError(next(iter(failures.values())))
        return scores

    def _readable_scores(self, sources: Sequence[Source]) -> tuple[Array, Failures]:
        """Return the scores of the images that can be read, and why the others cannot."""
        check_is_fitted(self, "held_out_score_")
        model, scores, failures = self.model_, [np.empty((0, len(self.classes_)))], Failures()
        if self.method_ == "backbone":
            backbone = Backbone(os.fspath(self.backbone or ""), self.device, model.identity)
        for part in each(blocks(len(sources), _IMAGES_IN_A_BLOCK), "Predicting"):
            if self.method_ == "backbone":
                (samples,), failed = backbone.maps(sources[part], [model.layer], model.grid)
            else:
                samples, failed = sizing.read_all(sources[part], self.shape_)
                self._check_scale(samples)
            failures |= {part.start + index: reason for index, reason in failed.items()}
            if len(samples):
                scores.append(self._model_scores(samples))
        return np.concatenate(scores), failures

    def _model_scores(self, samples: Array) -> Array:
        """Score on this estimator's device, so that a model fitted on a GPU runs without one."""
        model = self.model_
        if self.method_ == "supervised":
            return model.set_params(device=self.device)._scores(samples)
        if self.method_ == "ckn":
            model.ckn.set_params(device=self.device)
        elif self.method_ == "exact":
            model.kernel.kernel.set_params(device=self.device)
        return model.scores(samples)

    def _check_scale(self, images: Array) -> None:
        ratio = float(np.abs(images).max(initial=0)) / (self.peak_ or 1.0)
        if ratio > _LARGEST_SCALE_CHANGE or (
            self.peak_ > 2 and 0 < ratio < 1 / _LARGEST_SCALE_CHANGE
        ):
            warn(
                f"These images peak at {ratio:.3g} times those of fit. Files, uint8 and uint16 are "
                "read as 0 to 1, and other arrays as they are: use one scale for both."
            )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        return tags
