"""`ImageClassifier`: from files, PIL images or arrays to classes, with no tuning."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from deepkernels.estimators.classifier import ScoringClassifier
from deepkernels.estimators.targets import sample_weights, weigh_classes
from deepkernels.image_io.images import as_sources
from deepkernels.images import supervised
from deepkernels.images.base import ImageEstimator, Training
from deepkernels.images.model import ImageModel
from deepkernels.images.reading import Reading
from deepkernels.runtime.errors import InputError, listed
from deepkernels.runtime.files import PathLike
from deepkernels.runtime.fitting import atomic_fit
from deepkernels.runtime.progress import note, showing

_NEGLIGIBLE_ERROR = 0.02  # As a share of the error of always naming the commonest class.


class ImageClassifier(ImageEstimator, ScoringClassifier):
    """A classifier for tens to thousands of images that needs no preparation and no tuning.

    X is an array (n, height, width, channels), or a list of paths, PIL images or arrays of any
    sizes. Unreadable files are skipped with a warning by `fit`, and are an error for `predict`.
    Scale, pooling and symmetry are chosen by the held-out error of the training images.

    Args:
        method: Without a backbone: `"ckn"` for unsupervised CKNs at several scales; `"exact"` for a
            two-layer convolutional kernel, which needs no PyTorch; `"supervised"` for a trained
            CKN. `"auto"` takes the second for a few tiny images or without PyTorch, and otherwise
            the first. From 5,000 images on it also tries the last, and keeps it if it is clearly
            better. With a backbone, `"exact"` keeps to its last layer.
        backbone: A pretrained ResNet, DINOv2 or ViT, by its name on the Hugging Face hub or as a
            folder. Its features get a CNTK head. `"facebook/dinov2-small"` is recommended.
        layer: The backbone's layer: `"conv1"` to `"conv5"` of a ResNet; of a transformer,
            `"early"`, `"middle"`, `"patches"`, or `"tokens"`, which sets the class token beside
            each patch. None weighs the layers and the CKN's features against each other.
        grid: The side to which the backbone's maps are pooled.
        depth: The layers of the CNTK head; 0 is linear in the pooled, normalised features.
        equalize: Before the head, take the square root of a ResNet's maps, or put a transformer's
            tokens at unit length.
        solver: `"ridge"` or `"svm"`; the supervised method has its own.
        size: Images are resized to about `size` x `size` pixels, in their median proportions and
            with sides in multiples of 8; for a backbone, to that square. With None, the CKN looks
            at every scale up to the images' own, and the exact and supervised methods at 32 pixels.
        mirror: Whether an image and its mirror image count as the same. `"auto"` does so only if
            held-out error falls; for a backbone's features or `method="supervised"`, never.
        turn: Likewise, for its quarter turns.
        shift: Likewise, for small shifts of the CKN's maps. The supervised method trains on shifted
            images unless this is False.
        class_weight: None, `"balanced"`, or a dict from class to weight.
        device: `"cpu"` or `"cuda"`.
        random_state: The seed of the CKNs.
        progress: Show the method, the expected time and progress on standard error.

    Attributes:
        classes_: The classes, in the order of `predict_proba`'s columns.
        method_: The method used, or `"backbone"`.
        members_: The features used, such as `"texture 200 x 200"`, with their weights.
        mirror_: Whether mirror images count as the same.
        turn_: Whether quarter turns do.
        shape_: The height, width and channels at which whole images are read.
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

    _methods = ("auto", "exact", "ckn", "supervised")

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
        self.turn = turn
        self.shift = shift
        self.class_weight = class_weight
        self.device = device
        self.random_state = random_state
        self.progress = progress

    @atomic_fit
    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Fit on images and classes (n,), or a 0/1 matrix of labels (n, labels).

        Images with one value in `groups`, such as a slide or a patient, are held out together. So
        are an image and its mirrored or turned copies.
        """
        self._check_arguments()
        sources = as_sources(X)
        everything = self._problem(y, sample_weights(sample_weight, len(sources)), groups)
        with showing(self.progress):
            training = self._survey(sources, everything)
            problem = training.problem
            is_lost = everything.targets.any(axis=0) & ~problem.targets.any(axis=0)
            if is_lost.any():
                raise InputError(f"No image of {listed(self.classes_[is_lost])} can be read.")
            if self.method_ == "supervised":
                self._adopt(self._trained_network(training, self.mirror is True), training)
                return self
            weighed = weigh_classes(problem, self.classes_, self.class_weight)
            merged, fitted = self._fit_members(training, weighed)
            self._finish(
                problem, merged, fitted.rows, fitted.held_out, positions=training.positions
            )
            if training.plan.may_train and self._leaves_room_for_training():
                network = self._trained_network(training, self.mirror_)
                if network.held_out_.beats(self.held_out_):
                    self._adopt(network, training)
                note(f"Kept method {self.method_}, by held-out error.")
        return self

    def _leaves_room_for_training(self) -> bool:
        """A trained network knows no turns, and cannot clearly beat a model that hardly errs."""
        record = self.held_out_
        return not self.turn_ and 1 - record.score > _NEGLIGIBLE_ERROR * (1 - record.baseline)

    def _trained_network(self, training: Training, mirror: bool) -> Any:
        problem, shape = training.problem, training.plan.small_shape
        network = supervised.untrained(
            len(training.sources),
            shape,
            mirror=mirror,
            shift=bool(self.shift),
            class_weight=self.class_weight,
            device=self.device,
            random_state=self.random_state,
        )
        is_labels, units = problem.task == "labels", problem.holdout.units
        y = problem.targets if is_labels else self.classes_[problem.targets.argmax(axis=1)]
        groups = units if units is not None and np.ptp(units) else None
        network.fit(Reading(shape)(training.sources), y, problem.weights, groups=groups)
        record = network.held_out_
        network.held_out_ = replace(record, positions=training.positions[record.positions])
        return network

    def _adopt(self, network: Any, training: Training) -> None:
        self.method_, self.shape_ = "supervised", training.plan.small_shape
        method = supervised.Supervised(Reading(self.shape_), network)
        self.model_ = ImageModel([method], method.machine())
        self.mirror_, self.turn_ = network.mirror_, False
        self.calibration_, self.held_out_ = network.calibration_, network.held_out_
        self.held_out_score_ = network.held_out_score_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
