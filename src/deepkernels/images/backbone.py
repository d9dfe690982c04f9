"""Spatial features from a pretrained network, which is named by its weights and never embedded."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from deepkernels.image_io.images import Source
from deepkernels.image_io.sizing import Failures, read_all
from deepkernels.images import feature_cache
from deepkernels.runtime.arrays import Array, blocks
from deepkernels.runtime.errors import InputError, check_choice, needs_extra
from deepkernels.runtime.progress import each

SHAPE = (224, 224, 3)
_CONFIG, _WEIGHTS, _PREPROCESSING = "config.json", "model.safetensors", "preprocessor_config.json"
_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
_TRANSFORMER_LAYERS = ("patches", "tokens")
_LAYERS = {
    "resnet": ("conv1", "conv2", "conv3", "conv4", "conv5"),
    "dinov2": _TRANSFORMER_LAYERS,
    "dinov2_with_registers": _TRANSFORMER_LAYERS,
    "vit": _TRANSFORMER_LAYERS,
}
_BATCH = 8


def _download(name: str, revision: str | None) -> Path:
    with needs_extra("vision", "A backbone"):
        import huggingface_hub
        from huggingface_hub.errors import RemoteEntryNotFoundError

    try:
        folder = Path(huggingface_hub.hf_hub_download(name, _CONFIG, revision=revision)).parent
        for file in _WEIGHTS, _PREPROCESSING:
            try:
                huggingface_hub.hf_hub_download(name, file, revision=revision)
            except RemoteEntryNotFoundError:
                continue
    except Exception as error:  # The hub's client raises those of its HTTP library too.
        raise InputError(
            f"The backbone {name!r} is not a folder, and could not be downloaded "
            f"({type(error).__name__}). With no network, copy its {_CONFIG}, {_WEIGHTS} and "
            f"{_PREPROCESSING} into a folder, and give that folder as the backbone."
        ) from error
    return folder


@dataclass(frozen=True)
class Identity:
    """What a saved model knows of its backbone: the hub's revision, and a hash of its files."""

    revision: str | None
    digest: str


class Backbone:
    """A ResNet, DINOv2 or ViT from the hub or a folder, loaded only when it must run."""

    def __init__(self, name: str, device: str = "cpu", expected: Identity | None = None) -> None:
        is_local = Path(name).is_dir()
        revision = expected.revision if expected else None
        self.folder = Path(name) if is_local else _download(name, revision)
        self.device = device
        try:
            kind = json.loads((self.folder / _CONFIG).read_text())["model_type"]
            path = self.folder / _PREPROCESSING
            given = _IMAGENET | (json.loads(path.read_text()) if path.exists() else {})
            self._mean, self._deviation = (np.array(given[key], np.float32) for key in _IMAGENET)
            with (self.folder / _WEIGHTS).open("rb") as file:
                digest = hashlib.file_digest(file, "sha256")
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"The backbone {name!r} needs a {_CONFIG} and a {_WEIGHTS}: {error}"
            ) from error
        check_choice("The backbone's model type", kind, _LAYERS)
        self.layers = _LAYERS[kind]
        digest.update(self._mean.tobytes() + self._deviation.tobytes())
        self.identity = Identity(None if is_local else self.folder.name, digest.hexdigest())
        if expected is not None and expected.digest != self.identity.digest:
            raise InputError(
                f"The weights of {name!r} are not those that the model was fitted with. Give a "
                "folder that holds the same weights as the backbone, or fit again."
            )

    @cached_property
    def _model(self) -> Any:
        with needs_extra("vision", "A backbone"):
            import torch
            import transformers
            from transformers.utils import logging

        from deepkernels.networks.network import torch_device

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
        return model.eval().to(torch_device(self.device), memory_format=torch.channels_last)

    def maps(
        self, sources: Sequence[Source], layers: Sequence[str], grid: int
    ) -> tuple[list[Array], Failures]:
        """Return each layer's maps of the readable images, and why the others cannot be read.

        Maps are pooled to at most `grid` x `grid`, and have shape (n, height, width, channels).
        """
        for layer in layers:
            check_choice("layer", layer, self.layers)
        places = [feature_cache.folder(self.identity.digest, f"{layer}-{grid}") for layer in layers]
        keys = [feature_cache.key(source) for source in sources]
        found = {key: [feature_cache.read(place, key) for place in places] for key in keys}
        missing = [i for i, key in enumerate(keys) if any(maps is None for maps in found[key])]
        failures = Failures()
        for part in each(blocks(len(missing), _BATCH), "Running the backbone"):
            batch = missing[part]
            images, failed = read_all([sources[index] for index in batch], SHAPE)
            failures |= {batch[position]: reason for position, reason in failed.items()}
            computed = self._run(images, layers, grid) if len(images) else []
            for position, key in enumerate(keys[i] for i in batch if i not in failures):
                found[key] = [maps[position] for maps in computed]
                for place, maps in zip(places, computed, strict=True):
                    feature_cache.write(place, key, maps[position])
        readable = [found[key] for index, key in enumerate(keys) if index not in failures]
        return [
            np.array([maps[layer] for maps in readable]) for layer in range(len(layers))
        ], failures

    def _run(self, images: Array, layers: Sequence[str], grid: int) -> list[Array]:
        model = self._model
        import torch

        if images.max() > 2 or images.min() < -1:  # Resizing overshoots a little.
            raise InputError("A backbone takes images as uint8, uint16, or floats from 0 to 1.")
        pixels = torch.from_numpy((images - self._mean) / self._deviation).permute(0, 3, 1, 2)
        with torch.no_grad():
            pixels = pixels.to(model.device)
            if self.layers == _TRANSFORMER_LAYERS:
                options = (
                    {"interpolate_pos_encoding": True} if model.config.model_type == "vit" else {}
                )
                tokens = model(pixels, **options).last_hidden_state
                side = SHAPE[0] // model.config.patch_size
                patches = tokens[:, -side * side :].unflatten(1, (side, side)).permute(0, 3, 1, 2)
                summary = tokens[:, 0, :, None, None].expand_as(patches)
                stages = [patches, torch.cat([patches, summary], dim=1)]
            else:
                stages = [model.embedder(pixels)]
                for stage in model.encoder.stages[: max(map(self.layers.index, layers))]:
                    stages.append(stage(stages[-1]))
            chosen = [stages[self.layers.index(layer)] for layer in layers]
            pooled = [
                torch.nn.functional.adaptive_avg_pool2d(m, min(grid, m.shape[-1])) for m in chosen
            ]
        return [maps.permute(0, 2, 3, 1).cpu().numpy() for maps in pooled]
