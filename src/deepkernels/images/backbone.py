"""Spatial features from a pretrained network, which is named by its weights and never embedded."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from deepkernels.image_io.decoding import Source
from deepkernels.image_io.sizing import Shape
from deepkernels.images import feature_cache
from deepkernels.images.reading import Reading, picked
from deepkernels.images.regions import area_weights, pooled_by
from deepkernels.images.symmetry import posed
from deepkernels.runtime.arrays import Array, blocks
from deepkernels.runtime.errors import InputError, check_choice, needs_extra
from deepkernels.runtime.progress import each

SIDE = 224
_CONFIG, _WEIGHTS, _PREPROCESSING = "config.json", "model.safetensors", "preprocessor_config.json"
_FILES = [_CONFIG, _WEIGHTS, _PREPROCESSING]
_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
_VIT = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
_UNCHANGED = {"image_mean": [0.0] * 3, "image_std": [1.0] * 3}
_BOOKKEEPING = ("transformers_version", "_name_or_path")  # Saving the same network changes these.
_TRANSFORMER_LAYERS = ("early", "middle", "patches", "tokens")
_LAYERS = {
    "resnet": ("conv1", "conv2", "conv3", "conv4", "conv5"),
    "dinov2": _TRANSFORMER_LAYERS,
    "dinov2_with_registers": _TRANSFORMER_LAYERS,
    "vit": _TRANSFORMER_LAYERS,
}
_PIXELS_IN_A_BATCH = 8 * SIDE**2


@lru_cache
def _download(name: str, revision: str | None) -> Path:
    with needs_extra("vision", "A backbone"):
        import huggingface_hub

    try:
        return Path(
            huggingface_hub.snapshot_download(name, revision=revision, allow_patterns=_FILES)
        )
    except Exception as error:  # The hub's client raises those of its HTTP library too.
        raise InputError(
            f"The backbone {name!r} is not a folder, and could not be downloaded "
            f"({type(error).__name__}). With no network, copy its {_CONFIG}, {_WEIGHTS} and "
            f"{_PREPROCESSING} into a folder, and give that folder as the backbone."
        ) from error


@dataclass(frozen=True)
class Identity:
    """What a saved model knows of its backbone: the hub's revision, and a hash of its files."""

    revision: str | None
    digest: str


@dataclass(frozen=True)
class Request:
    """How to get maps from images.

    Attributes:
        grid: The most cells along a side of a map.
        shape: The shape at which images are read.
        first_channel: The first of the three channels that the backbone sees.
        poses: The poses of each image over which its maps are averaged.
        pooling: `"area"`, or PyTorch's `"adaptive"`, whose windows may overlap.
    """

    grid: int
    shape: Shape = (SIDE, SIDE, 3)
    first_channel: int = 0
    poses: tuple[int, ...] = (0,)
    pooling: str = "area"

    @property
    def key(self) -> str:
        numbers = (self.grid, *self.shape, self.first_channel, *self.poses)
        return "-".join(map(str, (self.pooling, *numbers)))


def load_backbone(name: str, expected: Identity | None = None) -> "Backbone":
    """Return a backbone by its name on the hub or its folder, the same one while its files last."""
    is_local = Path(name).is_dir()
    folder = Path(name).resolve() if is_local else _download(name, expected and expected.revision)
    states = [path.stat() for file in _FILES if (path := folder / file).exists()]
    stamps = tuple((state.st_size, state.st_mtime_ns) for state in states)
    backbone = _backbone(folder, is_local, stamps, False)
    if expected is not None and expected.digest != backbone.identity.digest:
        backbone = _backbone(folder, is_local, stamps, True)
        if expected.digest != backbone.identity.digest:
            raise InputError(
                f"The weights or settings of {name!r} are not those that the model was fitted "
                "with. Give a folder that holds the same files as the backbone, or fit again."
            )
    return backbone


@lru_cache(maxsize=2)
def _backbone(folder: Path, is_local: bool, stamps: object, as_version_1: bool) -> "Backbone":
    return Backbone(folder, None if is_local else folder.name, as_version_1)


def _statistics(kind: str, preprocessing: dict[str, Any]) -> dict[str, Any]:
    """Return the mean and deviation of pixels from 0 to 1 that the hub's own processor applies."""
    given = (_VIT if kind == "vit" else _IMAGENET) | preprocessing
    chosen = given if given.get("do_normalize", True) else _UNCHANGED
    peak = 255 * (given.get("rescale_factor", 1 / 255) if given.get("do_rescale", True) else 1)
    return {key: np.divide(chosen[key], peak) for key in _IMAGENET}


class Backbone:
    """A ResNet, DINOv2 or ViT in a folder, loaded only when it must run.

    Models of format version 1 were fitted on pixels that were always normalised, by default as for
    ImageNet, and their digest leaves out the configuration. `as_version_1` keeps both so.
    """

    def __init__(self, folder: Path, revision: str | None, as_version_1: bool) -> None:
        self.folder = folder
        try:
            config = json.loads((folder / _CONFIG).read_text())
            kind, path = config["model_type"], folder / _PREPROCESSING
            given = json.loads(path.read_text()) if path.exists() else {}
            given = _IMAGENET | given if as_version_1 else _statistics(kind, given)
            self._mean, self._deviation = (np.array(given[key], np.float32) for key in _IMAGENET)
            with (folder / _WEIGHTS).open("rb") as file:
                digest = hashlib.file_digest(file, "sha256")
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"The backbone in {folder} needs a {_CONFIG} and a {_WEIGHTS}: {error}"
            ) from error
        check_choice("The backbone's model type", kind, _LAYERS)
        self.layers = _LAYERS[kind]
        digest.update(self._mean.tobytes() + self._deviation.tobytes())
        if not as_version_1:
            settings = {key: value for key, value in config.items() if key not in _BOOKKEEPING}
            digest.update(json.dumps(settings, sort_keys=True).encode())
        self.identity = Identity(revision, digest.hexdigest())

    @cached_property
    def _model(self) -> Any:
        with needs_extra("vision", "A backbone"):
            import torch
            import transformers
            from transformers.utils import logging

        # Its report of the unused classification head is no news, and the library prints nothing.
        verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        try:
            model, report = transformers.AutoModel.from_pretrained(
                self.folder, dtype=torch.float32, output_loading_info=True
            )
        except Exception as error:
            raise InputError(f"The backbone in {self.folder} cannot be loaded: {error}") from error
        finally:
            logging.set_verbosity(verbosity)
            if had_bars:
                logging.enable_progress_bar()
        if missing := [key for key in report["missing_keys"] if "pooler" not in key]:
            raise InputError(f"The backbone in {self.folder} lacks weights, such as {missing[0]}.")
        return model.eval().to(memory_format=torch.channels_last)

    def maps(
        self,
        sources: Sequence[Source],
        layers: Sequence[str],
        request: Request,
        device: str = "cpu",
    ) -> list[Array]:
        """Return each layer's pooled maps (n, height, width, channels), cached on disk."""
        places = [feature_cache.folder(self.identity.digest, f"{n}-{request.key}") for n in layers]
        keys = [feature_cache.key(source) for source in sources]
        found = {key: [feature_cache.read(place, key) for place in places] for key in keys}
        missing = [i for i, key in enumerate(keys) if any(maps is None for maps in found[key])]
        # A backbone takes pictures, so a file of signed values that fit 16 bits is taken for one.
        read = Reading(request.shape, guess_depth=True)
        channels = (request.first_channel + np.arange(3)) % request.shape[2]
        batches = blocks(len(missing), _PIXELS_IN_A_BATCH // request.shape[0] ** 2)
        for part in each(batches, "Running the backbone"):
            images = read(picked(sources, missing[part]))[..., channels]
            runs = [self._run(posed(images, p), layers, request, device) for p in request.poses]
            computed = [np.mean(maps, axis=0) for maps in zip(*runs, strict=True)]
            for position, key in enumerate(keys[i] for i in missing[part]):
                found[key] = [maps[position] for maps in computed]
                for place, maps in zip(places, computed, strict=True):
                    feature_cache.write(place, key, maps[position])
        return [np.array([found[key][index] for key in keys]) for index in range(len(layers))]

    def _run(
        self, images: Array, layers: Sequence[str], request: Request, device: str
    ) -> list[Array]:
        model = self._model
        import torch

        from deepkernels.networks.network import as_maps, torch_device

        if images.max() > 2 or images.min() < -1:  # Resizing overshoots a little.
            raise InputError("A backbone takes images as uint8, uint16, or floats from 0 to 1.")
        place = torch_device(device)
        model.to(place)
        pixels = as_maps((images - self._mean) / self._deviation, place)
        with torch.no_grad():
            if self.layers == _TRANSFORMER_LAYERS:
                stages = _transformer_maps(model, pixels)
            else:
                stages = [model.embedder(pixels)]
                for stage in model.encoder.stages[: max(map(self.layers.index, layers))]:
                    stages.append(stage(stages[-1]))
        return [_pooled(stages[self.layers.index(layer)], request) for layer in layers]


def _transformer_maps(model: Any, pixels: Any) -> list[Any]:
    """Return the patch tokens after a sixth and a half of the blocks, then the two last maps."""
    import torch

    options = {"interpolate_pos_encoding": True} if model.config.model_type == "vit" else {}
    outputs = model(pixels, output_hidden_states=True, **options)
    states, last = outputs.hidden_states, outputs.last_hidden_state
    side = pixels.shape[-1] // model.config.patch_size
    maps = [
        tokens[:, -side * side :].unflatten(1, (side, side)).permute(0, 3, 1, 2)
        for tokens in (states[len(states) // 6], states[len(states) // 2], last)
    ]
    summary = last[:, 0, :, None, None].expand_as(maps[-1])
    return [*maps, torch.cat([maps[-1], summary], dim=1)]


def _pooled(maps: Any, request: Request) -> Array:
    from torch.nn.functional import adaptive_avg_pool2d

    cells = min(request.grid, maps.shape[-1])
    if request.pooling == "adaptive":
        maps = adaptive_avg_pool2d(maps, cells)
    weights = area_weights(cells, maps.shape[-1])
    return pooled_by(weights, weights, maps.permute(0, 2, 3, 1).cpu().numpy())
