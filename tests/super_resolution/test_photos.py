"""JPEGs, folders and animations, and the fast layer against the plain one."""

import io
import os

import numpy as np
import pytest
import torch
from PIL import Image, ImageSequence
from sklearn.datasets import load_sample_image

import deepkernels as dk
from deepkernels.metrics import psnr
from deepkernels.networks.network import build
from deepkernels.super_resolution import task, winograd

PHOTO = Image.fromarray(load_sample_image("flower.jpg")[120:280, 200:360]).convert("L")
SMALL = PHOTO.resize((16, 12))


@pytest.fixture(scope="module")
def shipped():
    return dk.SuperResolver.pretrained()


def compressed(image, quality):
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return Image.open(file)


@pytest.mark.parametrize("quality", [50, 75])
def test_a_jpeg_is_repaired_by_its_own_table(shipped, quality):
    small = compressed(PHOTO.resize((80, 80), Image.BICUBIC), quality)
    chosen, lossless, bicubic = (
        psnr(np.asarray(PHOTO, float), np.asarray(large, float))
        for large in (
            shipped.upscale(small),
            shipped.upscale(small, source="lossless"),
            small.resize(PHOTO.size, Image.BICUBIC),
        )
    )
    assert chosen > max(lossless, bicubic) + 0.6
    told = shipped.upscale(np.asarray(small), source=quality)
    np.testing.assert_array_equal(told, shipped.upscale(small))


def test_the_command_says_which_model_it_took(run):
    SMALL.save("rough.jpg", quality=60)
    SMALL.save("fine.jpg", quality=100)
    SMALL.save("plain.png")
    for arguments, words in [
        ("rough.jpg", "JPEG Quality about 60"),
        ("rough.jpg --source lossless", "lossless"),
        ("fine.jpg", "lossless"),
        ("plain.png", "lossless"),
        ("plain.png --source 40", "JPEG Quality about 40"),
    ]:
        assert f"Model {words}" in " ".join(
            run("upscale", *arguments.split(), "-o", "big.png").out.split()
        )
    assert (
        "source must be" in run("upscale", "plain.png", "-o", "a.png", "--source", 0, status=2).err
    )


def test_a_folder_goes_on_past_a_bad_file_and_skips_what_is_done(run, tmp_path):
    (tmp_path / "photos/trip").mkdir(parents=True)
    for name in "a.png", "trip/b.jpg":
        SMALL.save(f"photos/{name}")
    (tmp_path / "photos/broken.png").write_text("no")
    assert "broken.png" in run("upscale", "photos", "-o", "big").err
    results = [tmp_path / "big/a.png", tmp_path / "big/trip/b.jpg"]
    assert sorted(tmp_path.glob("big/**/*.*")) == results
    times = [path.stat().st_mtime_ns for path in results]
    os.utime("photos/a.png", ns=(times[0] + 10**9,) * 2)
    run("upscale", "photos", "-o", "big")
    assert [p.stat().st_mtime_ns > t for p, t in zip(results, times, strict=True)] == [True, False]
    assert "also holds the input" in run("upscale", "photos", "-o", "photos", status=2).err


@pytest.mark.parametrize("suffix", ["gif", "png", "webp"])
def test_an_animation_keeps_its_frames_and_their_timing(run, suffix):
    first, *others = (Image.new("L", (6, 4), level) for level in (0, 120, 240))
    first.save("film.gif", save_all=True, append_images=others, duration=[50, 100, 200], loop=0)
    run("upscale", "film.gif", "-o", f"big.{suffix}")
    with Image.open(f"big.{suffix}") as film:
        frames = [
            (np.array(f.convert("L")), f.info["duration"]) for f in ImageSequence.Iterator(film)
        ]
    assert [(pixels.shape, time) for pixels, time in frames] == [
        ((8, 12), t) for t in (50, 100, 200)
    ]
    np.testing.assert_allclose([pixels.mean() for pixels, _ in frames], [0, 120, 240], atol=2)
    assert "3 frames" in run("upscale", "film.gif", "-o", "big.jpg", status=2).err


@pytest.mark.parametrize("size", [(1, 1), (5, 9), (16, 103)])
def test_winograds_layers_equal_the_plain_ones(size):
    generator = torch.Generator().manual_seed(0)
    network = build(dk.architectures.ckn([5, 19], [3, 3], [1, 1], sigma=0.5), 4, 1e-3)
    network.assign(
        [torch.randn(p.shape, generator=generator) if p.ndim else p for p in network.parameters()]
    )
    maps, head = (torch.randn(shape, generator=generator) for shape in ((1, 4, *size), (19, 4)))
    gains, expected = torch.tensor([2.0, 3.0]), maps
    with torch.no_grad():
        for layer, gain in zip(network, gains, strict=True):
            expected = layer(expected) * gain
        found = winograd.WinogradNetwork(network, gains, head)(maps)
    torch.testing.assert_close(found, expected.permute(0, 2, 3, 1) @ head, rtol=1e-3, atol=1e-4)


def test_the_command_trains_a_model_of_jpegs(run, monkeypatch, tmp_path):
    monkeypatch.setattr(task, "STEPS_AN_EPOCH", 2)
    monkeypatch.setattr(task, "_BATCHES_FOR_HEAD", 4)
    (tmp_path / "photos").mkdir()
    PHOTO.save("photos/a.png")
    run("train-upscaler", "photos", "-o", "mine.dk", "--jpeg", "--epochs", 1, "--batch-size", 1)
    assert dk.load("mine.dk").history_[-1] > 0.2
    SMALL.save("rough.jpg", quality=60)
    assert "about 60" in run("upscale", "rough.jpg", "-o", "big.png", "--model", "mine.dk").out
