"""`SuperResolver`: training, the shipped weights, and enlarging an image of any kind."""

from importlib import resources
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from deepkernels.architectures import Architecture, super_resolution
from deepkernels.architectures.layers import check_architecture
from deepkernels.image_io.images import Source, as_sources
from deepkernels.image_io.photos import read_photo
from deepkernels.networks.estimator import seeded
from deepkernels.networks.network import Filters, Network, build, learn_anchors, torch_device
from deepkernels.networks.rules import Adam
from deepkernels.networks.training import Checkpoint, Trainer
from deepkernels.runtime.errors import InputError, check_choice, check_integer, check_number
from deepkernels.runtime.files import PathLike
from deepkernels.runtime.progress import showing
from deepkernels.runtime.threads import serial_blas
from deepkernels.storage.models import load
from deepkernels.super_resolution.detail import DoublingNetwork
from deepkernels.super_resolution.task import Patches, Restoration, read_planes
from deepkernels.super_resolution.tiles import enlarge_in_tiles

_RIDGE = 1e-3
_SAMPLES_FOR_ANCHORS = 1000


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
        max_epochs: The length of training, in epochs of 100 batches.
        batch_size: The patches in a batch.
        learning_rate: Adam's first rate, which falls to zero by the last epoch.
        warm_start: Let `fit` go on from the present filters, such as the shipped ones.
        checkpoint: A file that is written after each epoch, and from which `fit` resumes.
        device: `"cpu"` or `"cuda"`.
        random_state: The seed. Resuming needs a fixed one.
        progress: Show progress on standard error.

    Attributes:
        history_: The gain over bicubic on fixed training patches, in dB, from epoch 0 on.

    Examples:
        >>> import numpy as np, deepkernels as dk
        >>> image = np.random.default_rng(0).integers(0, 256, (20, 30, 3), dtype=np.uint8)
        >>> dk.SuperResolver.pretrained().upscale(image, scale=3).shape
        (60, 90, 3)
    """

    def __init__(
        self,
        architecture: Architecture | None = None,
        *,
        fold: bool = True,
        max_epochs: int = 20,
        batch_size: int = 8,
        learning_rate: float = 6e-3,
        warm_start: bool = False,
        checkpoint: PathLike | None = None,
        device: str = "cpu",
        random_state: Any = 0,
        progress: bool = False,
    ) -> None:
        self.architecture = architecture
        self.fold = fold
        self.max_epochs = max_epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.warm_start = warm_start
        self.checkpoint = checkpoint
        self.device = device
        self.random_state = random_state
        self.progress = progress

    @classmethod
    def pretrained(cls, *, device: str = "cpu", progress: bool = False) -> Self:
        """Return the model that ships with the package, trained on the T91 photographs."""
        with resources.as_file(resources.files(__package__) / "t91.dk") as path:
            shipped = load(path)
        model = cls(device=device, progress=progress)
        for name in vars(shipped).keys() - shipped.get_params().keys():
            setattr(model, name, getattr(shipped, name))
        return model

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from sharp images: a list of paths, PIL images or arrays, of any sizes."""
        check_integer("max_epochs", self.max_epochs, 0)
        check_integer("batch_size", self.batch_size, 1)
        check_number("learning_rate", self.learning_rate, strict=True)
        architecture, device = self._checked_architecture(), torch_device(self.device)
        generator, fold = seeded(self.random_state), 2 if self.fold else 1
        with showing(self.progress), serial_blas():
            planes = read_planes(as_sources(X))
            checkpoint = self._checkpoint(architecture, planes, generator.initial_seed())
            patches = Patches(planes, fold, device)
            network = build(architecture, fold**2, _RIDGE, learn_alpha=True).to(device)
            if self._is_warm():
                self._copy_filters_to(network)
            else:
                learn_anchors(network, patches.inputs, _SAMPLES_FOR_ANCHORS, generator)
            task = Restoration(network, patches, self.batch_size, generator.initial_seed())
            trainer = Trainer(network, task, Adam(self.learning_rate), generator.initial_seed())
            start = [parameter.detach().clone() for parameter in network.parameters()]
            state = trainer.run(start, self.max_epochs, checkpoint)
        network.assign(state.parameters)
        self.filters_ = Filters.of(network, architecture.readout)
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
        present = list(self.filters_.network(torch_device("cpu")).parameters())
        if [p.shape for p in present] != [p.shape for p in network.parameters()]:
            raise InputError("warm_start needs the architecture and fold of the last fit.")
        network.assign([parameter.data for parameter in present])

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
        }
        arrays = [plane.numpy() for plane in planes]
        arrays += self.filters_.weights if self._is_warm() else []
        return Checkpoint.of(self.checkpoint, settings, arrays)

    def upscale(self, image: Source, scale: int = 2) -> Any:
        """Return an image with exactly `scale` (2, 3 or 4) times the height and width.

        An array (height, width[, channels]) of grey or RGB values, with or without alpha last,
        gives an array of its own type; floats are not clipped. A path or a PIL image is turned
        upright and gives a PIL image, except that 16-bit colour, which PIL cannot hold, gives an
        array.
        """
        photo = read_photo(image)
        return photo.with_pixels(self._enlarged(photo.pixels, scale)).like(image)

    def _enlarged(self, pixels: Any, scale: int) -> Any:
        check_is_fitted(self, "filters_")
        check_integer("scale", scale, 1)
        check_choice("scale", int(scale), (2, 3, 4))
        device = torch_device(self.device)
        gains, head = (torch.tensor(part, device=device) for part in (self.gains_, self.head_))
        doubler = DoublingNetwork(
            self.filters_.network(device), gains, head, 2 if head.shape[1] == 4 else 1
        )
        with showing(self.progress), serial_blas(), torch.no_grad():
            return enlarge_in_tiles(doubler, pixels, int(scale))
