"""`SuperResolver`: training, the shipped weights, and enlarging an image of any kind."""

from importlib import resources
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator

from deepkernels.architectures import Architecture, super_resolution
from deepkernels.architectures.layers import check_architecture
from deepkernels.image_io.decoding import Source
from deepkernels.image_io.images import as_sources
from deepkernels.image_io.photos import read_photo
from deepkernels.networks.estimator import seeded
from deepkernels.networks.fused import product_type
from deepkernels.networks.network import Filters, Network, build, learn_anchors, torch_device
from deepkernels.networks.rules import Adam
from deepkernels.networks.training import Checkpoint, Trainer
from deepkernels.runtime.errors import InputError, check_integer, check_number
from deepkernels.runtime.files import PathLike
from deepkernels.runtime.fitting import atomic_fit, fitted_attributes
from deepkernels.runtime.progress import showing
from deepkernels.runtime.threads import serial_blas
from deepkernels.storage.models import load
from deepkernels.super_resolution.detail import Preparation
from deepkernels.super_resolution.enlarging import enlarge
from deepkernels.super_resolution.jpeg import Deblocking
from deepkernels.super_resolution.task import Patches, Restoration, read_planes

_RIDGE = 1e-3
_SAMPLES_FOR_ANCHORS = 1000


def _shipped(name: str) -> Any:
    with resources.as_file(resources.files(__package__) / name) as path:
        return load(path)


class SuperResolver(BaseEstimator):
    """Enlarges images with a supervised CKN that restores what bicubic doubling blurs.

    The network sees the luminance of the bicubic enlargement, less its 5 x 5 local mean, and a
    linear head predicts the error of each pixel. Colour and alpha stay bicubic. Training minimises
    the square loss by Adam on random 64 x 64 patches, from k-means filters.

    Args:
        architecture: Layers with `filters`, `padding="same"` and no pools. None means
            `architectures.super_resolution()`.
        fold: Fold each 2 x 2 block of the enlargement into four channels, which quarters the
            cost. Mairal's network does not.
        jpeg: Learn from compressed, slightly blurred and noisy copies. Such a model first repairs
            the blocks with the file's quantisation table, and is told how coarse that is.
        max_epochs: The length of training, in epochs of 100 batches.
        batch_size: The patches in a batch.
        learning_rate: Adam's first rate, which falls to zero by the last epoch.
        precision: That of the matrix products in `fit`: `"float32"`, `"bfloat16"`, or `"auto"` for
            the latter on a CPU that has instructions for it.
        warm_start: Let `fit` go on from the present filters, such as the shipped ones.
        checkpoint: A file that is written after each epoch, and from which `fit` resumes.
        device: `"cpu"` or `"cuda"`.
        random_state: The seed. Resuming needs a fixed one.
        progress: Show progress on standard error.

    Attributes:
        history_: The gain over bicubic on fixed training patches, in dB, from epoch 0 on.
        jpeg_model_: Only in the shipped model: the second one, which takes compressed images.

    Examples:
        >>> import numpy as np, deepkernels as dk
        >>> image = np.random.default_rng(0).integers(0, 256, (20, 30, 3), dtype=np.uint8)
        >>> dk.SuperResolver.pretrained().upscale(image, scale=3).shape
        (60, 90, 3)
    """

    jpeg_model_: "SuperResolver"

    def __init__(
        self,
        architecture: Architecture | None = None,
        *,
        fold: bool = True,
        jpeg: bool = False,
        max_epochs: int = 20,
        batch_size: int = 8,
        learning_rate: float = 6e-3,
        precision: str = "float32",
        warm_start: bool = False,
        checkpoint: PathLike | None = None,
        device: str = "cpu",
        random_state: Any = 0,
        progress: bool = False,
    ) -> None:
        self.architecture = architecture
        self.fold = fold
        self.jpeg = jpeg
        self.max_epochs = max_epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.precision = precision
        self.warm_start = warm_start
        self.checkpoint = checkpoint
        self.device = device
        self.random_state = random_state
        self.progress = progress

    @classmethod
    def pretrained(cls, *, device: str = "cpu", progress: bool = False) -> Self:
        """Return the model that ships with the package, trained on the T91 photographs.

        It hands compressed images to a second one, `jpeg_model_`.
        """
        model, shipped = cls(device=device, progress=progress), _shipped("t91.dk")
        model.jpeg_model_ = _shipped("t91-jpeg.dk")
        model.__dict__.update({name: getattr(shipped, name) for name in fitted_attributes(shipped)})
        return model

    @atomic_fit
    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from sharp images: a list of paths, PIL images or arrays, of any sizes."""
        check_integer("max_epochs", self.max_epochs, 0)
        check_integer("batch_size", self.batch_size, 1)
        check_number("learning_rate", self.learning_rate, strict=True)
        architecture, device = self._checked_architecture(), torch_device(self.device)
        generator, dtype = seeded(self.random_state), product_type(self.precision, device)
        seed, deblocking = generator.initial_seed(), Deblocking() if self.jpeg else None
        preparation = Preparation(2 if self.fold else 1, deblocking=deblocking)
        with showing(self.progress), serial_blas():
            planes = read_planes(as_sources(X))
            checkpoint = self._checkpoint(architecture, planes, seed)
            patches = Patches(planes, preparation, device)
            network = build(architecture, preparation.channels, _RIDGE, learn_alpha=True).to(device)
            if self._is_warm():
                self._copy_filters_to(network)
            else:
                learn_anchors(network, patches.inputs, _SAMPLES_FOR_ANCHORS, generator)
            task = Restoration(network, patches, self.batch_size, seed, dtype)
            trainer = Trainer(network, task, Adam(self.learning_rate), seed)
            start = [parameter.detach().clone() for parameter in network.parameters()]
            state = trainer.run(start, self.max_epochs, checkpoint)
        network.assign(state.parameters)
        self.filters_ = Filters.of(network, architecture.readout)
        self.preparation_ = preparation
        self.__dict__.pop("jpeg_model_", None)  # It did not learn from these images.
        self.head_, self.gains_ = (part.cpu().numpy() for part in state.head[:2])
        self.history_ = np.array(state.history)[:, 1]
        return self

    def _checked_architecture(self) -> Architecture:
        architecture = super_resolution() if self.architecture is None else self.architecture
        check_architecture(architecture)
        if any(layer.pool is not None or layer.padding != "same" for layer in architecture.layers):
            raise InputError("Super-resolution needs layers with padding='same' and no pools.")
        return architecture

    def _is_warm(self) -> bool:
        return self.warm_start and hasattr(self, "filters_")

    def _copy_filters_to(self, network: Network) -> None:
        present = [p.data for p in self.filters_.network(torch_device("cpu")).parameters()]
        # A model of lossless images starts one of JPEGs, with no weight on the hints at first.
        hints = network.layers[0].weight.shape[1] - present[0].shape[1]
        present[0] = torch.nn.functional.pad(present[0], (0, 0, 0, 0, 0, hints))
        shapes_differ = [p.shape for p in present] != [p.shape for p in network.parameters()]
        if shapes_differ or self.preparation_.fold != (2 if self.fold else 1):
            raise InputError("warm_start needs the architecture and fold of the last fit.")
        network.assign(present)

    def _checkpoint(
        self, architecture: Architecture, planes: list[torch.Tensor], seed: int
    ) -> Checkpoint | None:
        if self.checkpoint is None:
            return None
        settings = {
            "architecture": architecture,
            "fold": self.fold,
            "max_epochs": self.max_epochs,
            "batch_size": self.batch_size,
            "learning_rate": self.learning_rate,
            "seed": seed,
        } | ({"jpeg": True} if self.jpeg else {})
        arrays = [plane.numpy() for plane in planes]
        arrays += self.filters_.weights if self._is_warm() else []
        return Checkpoint.of(self.checkpoint, settings, arrays)

    def upscale(self, image: Source, scale: int = 2, *, source: str | int = "auto") -> Any:
        """Return an image with exactly `scale` (2, 3 or 4) times the height and width.

        An array (height, width[, channels]) of grey or RGB values, with or without alpha last,
        gives an array of its own type; floats are not clipped. A path or a PIL image is turned
        upright and gives a PIL image, with all the frames of a path. Pixels that PIL cannot hold,
        such as 16-bit colour, give an array.

        Args:
            image: A path, a PIL image or an array.
            scale: 2, 3 or 4.
            source: What the image has been through. `"auto"` goes by a JPEG's own quantisation
                table, and takes anything else as `"lossless"`. `"jpeg"` insists on the repair, at
                quality 75 if there is no table, and a number from 1 to 100 names the quality.
        """
        return enlarge(self, read_photo(image), scale, source)[0].like(image)
