"""Small made-up data that several tests share."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pandas as pd
from PIL import Image


def customers(count=60, seed=0):
    """Return a table with a column of each role, and the targets `plan` and `spend`."""
    rng = np.random.default_rng(seed)
    income = rng.lognormal(8, 0.6, count).round(2)
    region = rng.choice(["North", "Süd", "West"], count)
    frame = pd.DataFrame(
        {
            "customer id": np.arange(5001, 5001 + count),
            "income": income,
            "age": np.where(rng.random(count) < 0.1, np.nan, rng.integers(18, 80, count)),
            "region": region,
            "joined": pd.Timestamp("2021-01-01")
            + pd.to_timedelta(rng.integers(0, 900, count), "D"),
            "active": rng.random(count) < 0.5,
        }
    )
    signal = np.log(income) - 8 + (region == "Süd")
    frame["spend"] = (100 + 40 * signal + rng.normal(0, 5, count)).round(2)
    frame["plan"] = np.where(signal + rng.normal(0, 0.2, count) > 0.3, "Gold", "basic")
    return frame


def stripes(count=24, side=8, seed=0):
    """Return noisy uint8 colour images of horizontal (0) and vertical (1) stripes."""
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % 2
    waves = np.sin(np.arange(side) * 12 / side + rng.uniform(0, 6, (count, 1)))
    planes = np.where(labels[:, None, None], waves[:, None, :], waves[:, :, None])
    images = 128 + 70 * planes[..., None] + rng.normal(0, 5, (count, side, side, 3))
    return images.clip(0, 255).astype(np.uint8), labels


def write_folder(folder, images, labels, names=("across", "down")):
    paths = [folder / names[label] / f"{number:03}.png" for number, label in enumerate(labels)]
    for path, image in zip(paths, images, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    return paths


def narrow_image_networks():
    """Return a context in which the image estimators' CKNs have few filters."""
    from deepkernels.images.streams import DESIGNS

    return mock.patch.dict(DESIGNS, {k: replace(v, filters=(16, 16)) for k, v in DESIGNS.items()})


def tiny_backbone(folder, kind="resnet", seed=0):
    """Write a small network with random weights, and return its folder."""
    import torch
    import transformers

    torch.manual_seed(seed)
    if kind == "resnet":
        config = transformers.ResNetConfig(
            embedding_size=8, hidden_sizes=[8, 8, 16, 32], depths=[1] * 4
        )
    else:
        sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
        config = transformers.AutoConfig.for_model(kind, patch_size=28, **sizes)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    return str(folder)
