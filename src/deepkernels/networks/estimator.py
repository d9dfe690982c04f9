"""What the CKN estimators share: the input stage, the unsupervised start, and the filters' plot."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from sklearn.base import clone
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from deepkernels.architectures import Architecture
from deepkernels.architectures.layers import check_architecture
from deepkernels.networks.gaussian import fit_to_pairs
from deepkernels.networks.layer import CKNLayer, GaussianLayer
from deepkernels.networks.network import (
    Filters,
    Maps,
    Network,
    as_maps,
    build,
    learn_anchors,
    torch_device,
)
from deepkernels.preprocessing.patches import signed
from deepkernels.preprocessing.stages import METHODS, PATCH_METHODS, ImagePreprocessor
from deepkernels.runtime import memory
from deepkernels.runtime.arrays import Array, as_images, blocks, peaks
from deepkernels.runtime.errors import InputError, check_choice, needs_extra
from deepkernels.runtime.threads import run_tasks, thread_count

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COLOUR_PATCHES = ImagePreprocessor("whiten_patches", ridge=0.1, keep_mean=0.1)

_MOST_FILTERS_TO_PLOT = 256
_SHARE_FOR_MAPS = 0.25
_IMAGES_IN_A_TASK = 128


def seeded(random_state: Any) -> torch.Generator:
    return torch.Generator().manual_seed(int(check_random_state(random_state).randint(2**31 - 1)))


def new_stage(preprocessing: str | ImagePreprocessor) -> ImagePreprocessor:
    if isinstance(preprocessing, ImagePreprocessor):
        return clone(preprocessing)
    check_choice("preprocessing", preprocessing, METHODS)
    return ImagePreprocessor(preprocessing)


def input_maps(model: "CKNMixin", images: Array, device: torch.device) -> Maps:
    """Return what a model's fitted input stage makes of the images."""

    def maps(samples: Array) -> Tensor:
        staged = model.preprocessor_.transform(images[samples])
        return as_maps(staged, device).div_(model.input_scale_)

    return maps


class CKNMixin:
    device: str
    filters_: Filters

    def _prepare(
        self, images: Array, architecture: Architecture, preprocessing: str | ImagePreprocessor
    ) -> Architecture:
        """Fit the input stage, and return the layers that come after it."""
        check_architecture(architecture)
        stage = new_stage(preprocessing)
        architecture.map_sizes((images.shape[1], images.shape[2]))
        layers = list(architecture.layers)
        if stage.method in PATCH_METHODS and layers:
            stage.set_params(patch=layers[0].patch, padding=layers[0].padding)
            layers[0] = replace(layers[0], patch=1)
        self.preprocessor_ = stage.fit(images)
        # One factor for all images brings any data into the range of float32.
        self.input_scale_ = float(
            peaks(stage.transform(images[:: max(1, len(images) // 64)])).max()
        )
        return Architecture(layers, architecture.readout)

    def _maps(self, images: Array) -> Maps:
        return input_maps(self, images, torch_device(self.device))

    def _kept_maps(self, images: Array) -> Maps:
        """Like `_maps`, but computed once if they fit in a share of the device's memory."""
        maps, device = self._maps(images), torch_device(self.device)
        first = maps(np.arange(1)).permute(0, 2, 3, 1)
        room = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else memory.budget()
        if len(images) * first.nbytes > _SHARE_FOR_MAPS * room:
            return maps
        kept = first.new_empty(len(images), *first.shape[1:])

        def keep(part: slice) -> None:
            kept[part] = maps(np.arange(part.start, part.stop)).permute(0, 2, 3, 1)

        run_tasks(keep, blocks(len(images), _IMAGES_IN_A_TASK), thread_count(None))
        return lambda samples: kept[torch.from_numpy(samples)].permute(0, 3, 1, 2)

    def _start(
        self,
        layers: Architecture,
        maps: Maps,
        count: int,
        generator: torch.Generator,
        ridge: float,
        patches: int | None = None,
        learn_alpha: bool = False,
        is_gaussian: bool = False,
    ) -> Network:
        kind, refine = (GaussianLayer, fit_to_pairs) if is_gaussian else (CKNLayer, None)
        network = build(layers, maps(np.arange(1)).shape[1], ridge, learn_alpha, kind)
        network.to(torch_device(self.device))
        oriented = self.preprocessor_.method == "gradient"
        learn_anchors(network, maps, count, generator, patches, oriented, refine)
        return network

    def _read(self, X: Any) -> Array:
        images, fitted = as_images(X), self.preprocessor_.shape_
        if self.filters_.architecture.readout == "flatten" and images.shape[1:] != fitted:
            raise InputError(
                f"The images have shape {images.shape[1:]}, but those of fit {fitted}."
            )
        return images

    def plot_filters(self) -> "Figure":
        """Return a Matplotlib figure of the first layer's filters, each at full contrast."""
        check_is_fitted(self, "filters_")
        with needs_extra("plot", "plot_filters"):
            from matplotlib.figure import Figure

        filters = np.moveaxis(self.filters_.weights[0][:_MOST_FILTERS_TO_PLOT], 1, -1)
        if self.preprocessor_.method in PATCH_METHODS:
            side = self.preprocessor_.patch
            if self.preprocessor_.method == "shape_patches":
                filters = signed(filters.reshape(len(filters), -1), side * side)
            filters = filters.reshape(len(filters), side, side, -1)
        filters = 0.5 + 0.5 * filters / peaks(filters)[:, None, None, None]
        filters = filters[..., np.arange(3) % filters.shape[-1]]
        columns = math.ceil(math.sqrt(2 * len(filters)))
        padding = [(0, -len(filters) % columns), (0, 1), (0, 1), (0, 0)]
        tiles = np.pad(filters, padding, constant_values=1)
        sheet = np.vstack(
            [np.hstack(list(row)) for row in tiles.reshape(-1, columns, *tiles.shape[1:])]
        )
        figure = Figure(figsize=(8, 8 * sheet.shape[0] / sheet.shape[1]))
        axes = figure.add_axes((0, 0, 1, 1))
        axes.imshow(sheet[:-1, :-1], interpolation="nearest")
        axes.set_axis_off()
        return figure
