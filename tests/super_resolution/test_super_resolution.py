import subprocess
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_image

import deepkernels as dk
from deepkernels.image_io.photos import read_photo
from deepkernels.metrics import psnr
from deepkernels.networks import training
from deepkernels.super_resolution import task, tiles
from deepkernels.super_resolution.bicubic import resize
from deepkernels.super_resolution.detail import Preparation

PHOTO = load_sample_image("china.jpg")
SMALL = PHOTO[180:204, 200:232]
TINY_NETWORK = dk.architectures.ckn([8, 8], [3, 3], [1, 1], sigma=0.5)


@pytest.fixture(scope="module")
def shipped():
    return dk.SuperResolver.pretrained()


@pytest.fixture
def short_epochs(monkeypatch):
    monkeypatch.setattr(task, "STEPS_AN_EPOCH", 10)
    monkeypatch.setattr(task, "_BATCHES_FOR_HEAD", 4)
    monkeypatch.setattr("deepkernels.networks.network._LEAST_PATCHES", 1000)


def bicubic(plane, factor):
    return resize(torch.tensor(plane, dtype=torch.float32), factor).numpy()


@pytest.mark.parametrize("factor", [1 / 3, 1 / 2, 3 / 4, 2, 3])
def test_resizing_is_pillows_with_mirrored_edges(rng, factor):
    plane = rng.random((12, 24), np.float32)
    padded = Image.fromarray(np.pad(plane, 12, "symmetric"))
    expected = np.asarray(padded.resize((round(48 * factor), round(36 * factor)), Image.BICUBIC))
    inside = slice(round(12 * factor), -round(12 * factor))
    np.testing.assert_allclose(bicubic(plane, factor), expected[inside, inside], atol=1e-5)


@pytest.mark.parametrize(("scale", "gain"), [(2, 2.5), (3, 1.4), (4, 0.6)])
def test_the_shipped_weights_beat_bicubic(shipped, scale, gain):
    truth = load_sample_image("flower.jpg")[120:240, 200:320].mean(axis=2)
    small = bicubic(truth, 1 / scale)
    assert psnr(truth, shipped.upscale(small, scale)) > psnr(truth, bicubic(small, scale)) + gain


@pytest.mark.slow
def test_the_benchmark_has_the_published_bicubic_and_beats_srcnn(real_data):
    script = Path(__file__).parents[2] / "benchmarks/super_resolution.py"
    printed = subprocess.check_output([sys.executable, script, "--data", real_data], text=True)
    plain, ours = (np.array(row.split("|")[2:6], float) for row in printed.splitlines()[-2:])
    assert plain.tolist() == [33.66, 30.23, 30.39, 27.54]
    assert np.all(ours >= [36.66, 32.45, 32.75, 29.29])


@pytest.mark.parametrize(("scale", "channels"), [(2, 3), (3, 1), (2, 2)])
def test_tiles_leave_no_seams(shipped, rng, monkeypatch, scale, channels):
    pixels = rng.random((50, 44, channels))
    pixels[..., -1] *= pixels[..., -1] > 0.3
    whole = shipped.upscale(pixels, scale)
    monkeypatch.setattr(tiles, "_TILE", 24)
    np.testing.assert_allclose(shipped.upscale(pixels, scale), whole, atol=2e-4)


@pytest.mark.parametrize("shape", [(1, 1), (5, 3, 1), (2, 7, 2), (6, 5, 3), (3, 4, 4)])
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_flat_arrays_keep_their_value_type_and_channels(shipped, shape, dtype):
    found = shipped.upscale(np.full(shape, 200, dtype), 3)
    assert (found.shape, found.dtype) == ((3 * shape[0], 3 * shape[1], *shape[2:]), dtype)
    np.testing.assert_allclose(found, 200, rtol=1e-4)


def test_a_hidden_colour_does_not_bleed(shipped):
    pixels = np.zeros((12, 12, 4), np.uint8)
    pixels[:, :6], pixels[:, 6:] = (200, 0, 0, 255), (0, 255, 0, 0)
    found = shipped.upscale(pixels)
    visible = found[found[..., 3] > 0]
    assert 0.4 < len(visible) / 24**2 < 0.7
    assert np.abs(visible[:, :3] - np.array([200, 0, 0])).max() <= 3


@pytest.mark.parametrize(
    ("mode", "expected"), [("RGB", "RGB"), ("L", "L"), ("P", "RGB"), ("1", "L"), ("LA", "LA")]
)
def test_pil_images_come_back_as_pil_images(shipped, mode, expected):
    found = shipped.upscale(Image.fromarray(SMALL).convert(mode))
    assert (found.mode, found.size) == (expected, (64, 48))


def test_the_command_turns_a_photo_upright_and_keeps_its_profile(run, shipped):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(SMALL).save("photo.jpg", exif=exif, icc_profile=b"a profile")
    assert "72 x 96" in run("upscale", "photo.jpg", "--scale", 3, "-o", "big.png").out
    with Image.open("photo.jpg") as photo, Image.open("big.png") as big:
        upright = np.asarray(ImageOps.exif_transpose(photo))
        np.testing.assert_array_equal(big, shipped.upscale(upright, 3, source=75))
        assert big.info["icc_profile"] == b"a profile"
        assert not big.getexif()


@pytest.mark.parametrize(("name", "mode"), [("big.png", "RGBA"), ("big.jpg", "RGB")])
def test_an_opaque_alpha_is_kept_where_it_can_be(run, name, mode):
    Image.fromarray(SMALL).convert("RGBA").save("opaque.png")
    run("upscale", "opaque.png", "-o", name)
    with Image.open(name) as big:
        assert big.mode == mode


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_sixteen_bits_are_kept(run, shipped, rng, tmp_path, channels, suffix):
    pixels = rng.integers(30_000, 30_200, (8, 10, channels), np.uint16).squeeze()
    (tmp_path / "deep.png").write_bytes(imagecodecs.png_encode(pixels))
    run("upscale", "deep.png", "-o", f"big.{suffix}")
    np.testing.assert_array_equal(imagecodecs.imread(f"big.{suffix}"), shipped.upscale(pixels))
    np.testing.assert_array_equal(
        read_photo(f"big.{suffix}").frames[0].squeeze(), shipped.upscale(pixels)
    )


@pytest.mark.parametrize("orientation", range(1, 9))
def test_deep_colour_is_turned_like_any_other(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(SMALL).save(tmp_path / "turned.png", exif=exif)
    deep, tag = SMALL.astype(np.uint16) * 257, (0x0112, "H", 1, orientation)
    tifffile.imwrite(tmp_path / "turned.tif", deep, extratags=[tag])
    with Image.open(tmp_path / "turned.png") as image:
        expected = np.asarray(ImageOps.exif_transpose(image), np.uint16) * 257
    np.testing.assert_array_equal(read_photo(tmp_path / "turned.tif").frames, [expected])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("clear.png -o clear.png", "also an input"),
        ("clear.png -o big.jpg", "no transparency"),
        ("clear.png -o big.txt", "must end in"),
        ("clear.png -o big.png --scale 5", "one of 2, 3, 4"),
        ("absent.png -o big.png", "absent.png cannot be read"),
        ("clear.png -o big.png --model kernel.dk", "not one from `deepkernels train-upscaler`"),
    ],
)
def test_mistakes_are_named_and_nothing_is_written(run, tmp_path, arguments, message):
    Image.new("RGBA", (4, 4)).save("clear.png")
    dk.save(dk.DenseKernel(), "kernel.dk")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert message in run("upscale", *arguments.split(), status=2).err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_patches_are_squares_of_the_image_in_all_eight_ways(monkeypatch):
    monkeypatch.setattr(task, "_REDUCTIONS", [1.0])
    monkeypatch.setattr(task, "resize", lambda planes, factor: planes * (factor == 1))
    plane = torch.arange(64 * 65.0).view(64, 65)
    monkeypatch.setattr("deepkernels.super_resolution.detail.resize", task.resize)
    _, detail = task.Patches([plane], Preparation(1), "cpu").draw(
        200, torch.Generator().manual_seed(0)
    )
    squares = [plane[:, left : left + 64] for left in (0, 1)]
    ways = [way.rot90(turns) for s in squares for way in (s, s.T) for turns in range(4)]
    drawn = (detail.view(200, -1) * plane.max()).round()
    assert {tuple(p.tolist()) for p in drawn} == {tuple(w.flatten().tolist()) for w in ways}


@pytest.mark.parametrize("fold", [True, False])
def test_training_gains_on_an_unseen_image(short_epochs, fold):
    model = dk.SuperResolver(TINY_NETWORK, fold=fold, max_epochs=5, batch_size=4)
    model.set_params(learning_rate=0.03).fit([PHOTO[:200], PHOTO[200:230, :40, 0]])
    truth = PHOTO[240:340, 100:200].mean(axis=2)
    small = bicubic(truth, 1 / 2)
    assert model.history_[-1] > model.history_[0] + 0.2
    assert psnr(truth, model.upscale(small)) > psnr(truth, bicubic(small, 2)) + 0.3


def test_an_interrupted_training_resumes_to_the_same_model(short_epochs, monkeypatch, tmp_path):
    model = dk.SuperResolver(TINY_NETWORK, max_epochs=3, batch_size=2)
    expected = model.fit([PHOTO[:100]]).upscale(SMALL)
    save, epochs = training.Checkpoint.save, []

    def save_and_stop_once(checkpoint, *arguments):
        save(checkpoint, *arguments)
        epochs.append(1)
        if len(epochs) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(training.Checkpoint, "save", save_and_stop_once)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(checkpoint=tmp_path / "checkpoint").fit([PHOTO[:100]])
    np.testing.assert_array_equal(model.fit([PHOTO[:100]]).upscale(SMALL), expected)
    assert len(epochs) == 3
    with pytest.raises(dk.InputError, match="other data or settings"):
        model.fit([PHOTO[:101]])


def test_the_command_fine_tunes_a_model_for_upscale(run, short_epochs, tmp_path):
    (tmp_path / "photos").mkdir()
    Image.fromarray(PHOTO[100:200, :200]).save("photos/a.png")
    (tmp_path / "photos/broken.png").write_text("no")
    arguments = ["--fine-tune", "--epochs", 1, "--batch-size", 1]
    assert "broken.png" in run("train-upscaler", "photos", "-o", "mine.dk", *arguments).err
    assert dk.load("mine.dk").history_[0] > 1
    assert not (tmp_path / "mine.dk.checkpoint").exists()
    run("upscale", "photos/a.png", "-o", "big.jpg", "--model", "mine.dk")


def test_what_cannot_be_trained_is_refused():
    with pytest.raises(dk.InputError, match="no pools"):
        dk.SuperResolver(dk.architectures.ckn()).fit([PHOTO])
    with pytest.raises(dk.InputError, match="blank"):
        dk.SuperResolver().fit([np.ones((70, 70))])
