"""PSNR of bicubic enlargement and of a `SuperResolver`, by the protocol of the published tables.

Luminance is rounded, cropped to a multiple of the scale, and reduced as MATLAB does. The result is
rounded and clipped, and scored without a border as wide as the scale. With `--jpeg`, the reduced
image is saved as a JPEG first.
"""

import io
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch
from harness import parser, show
from matplotlib import cbook
from PIL import Image, ImageDraw

import deepkernels as dk
from deepkernels.image_io.folders import image_files
from deepkernels.metrics import psnr
from deepkernels.super_resolution.bicubic import resize

QUALITIES = 95, 90, 75, 50, 30


def luminance(path):
    with Image.open(path) as image:
        if image.mode == "L":
            return np.asarray(image, float)
        return np.rint(16 + np.asarray(image.convert("RGB")) @ [65.481, 128.553, 24.966] / 255)


def bicubic(plane, factor):
    return resize(torch.from_numpy(plane), factor).numpy()


def mean_psnr(paths, enlarge, scale):
    scores = []
    for plane in map(luminance, paths):
        truth = plane[: len(plane) // scale * scale, : plane.shape[1] // scale * scale]
        found = np.rint(enlarge(bicubic(truth, 1 / scale), scale)).clip(0, 255)
        inside = np.s_[scale:-scale, scale:-scale]
        scores.append(psnr(truth[inside], found[inside]))
    return np.mean(scores)


def from_jpeg(enlarge, quality):
    """Return an enlargement that first stores the small plane as a JPEG."""

    def stored_and_enlarged(plane, scale):
        file = io.BytesIO()
        small = Image.fromarray(np.rint(plane).clip(0, 255).astype(np.uint8))
        small.save(file, "JPEG", quality=quality)
        return np.asarray(enlarge(Image.open(file), scale), float)

    return stored_and_enlarged


def jpeg_gains(paths, model):
    ways = {
        "bicubic": lambda image, scale: bicubic(np.asarray(image, float), scale),
        "the lossless model": partial(model.upscale, source="lossless"),
        "the JPEG model": partial(model.upscale, source="jpeg"),
        "`upscale`": model.upscale,
    }
    plain, *others = (
        np.array([mean_psnr(paths, from_jpeg(way, quality), 2) for quality in QUALITIES])
        for way in ways.values()
    )
    rows = [["bicubic", *(f"{value:.2f}" for value in plain)]]
    for name, found in zip(list(ways)[1:], others, strict=True):
        rows.append([name, *(f"{gain:+.2f}" for gain in found - plain)])
    show("Doubling a JPEG: PSNR of bicubic, and gains over it", ["quality", *QUALITIES], rows)


def seconds_to_double(size, model, source):
    """Return the seconds and peak megabytes of a fresh process, with the package in `source`."""
    arguments = {"source": "jpeg"} if model == "jpeg" else {}
    code = f"""
import numpy as np, deepkernels as dk, harness
photo = np.random.default_rng(0).integers(0, 256, (*{size}, 3), dtype=np.uint8)
model = dk.SuperResolver.pretrained()
model.upscale(photo[:32, :32], **{arguments})
print(harness.timed(model.upscale, photo, **{arguments})[1], harness.peak_megabytes())
"""
    path = os.pathsep.join(
        map(str, [source or Path(dk.__file__).parents[1], Path(__file__).parent])
    )
    environment = os.environ | {"PYTHONPATH": path}
    return map(
        float, subprocess.check_output([sys.executable, "-c", code], env=environment).split()
    )


def draw(path):
    """Reduce a public-domain portrait by three, and enlarge it again in both ways."""
    with cbook.get_sample_data("grace_hopper.jpg") as file:
        small = Image.open(file).crop((120, 30, 420, 330)).resize((100, 100), Image.BICUBIC)
    panels = {
        "Input, pixel by pixel": small.resize((300, 300), Image.NEAREST),
        "Bicubic, x3": small.resize((300, 300), Image.BICUBIC),
        "deepkernels, x3": dk.SuperResolver.pretrained().upscale(small, 3),
    }
    sheet = Image.new("RGB", (916, 326), "white")
    for index, (label, panel) in enumerate(panels.items()):
        sheet.paste(panel, (308 * index, 0))
        ImageDraw.Draw(sheet).text((308 * index + 2, 304), label, "black", font_size=15)
    sheet.save(path, optimize=True)


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("folders", type=Path, nargs="*", help="default: Set5 and Set14")
    arguments.add_argument("--model", type=Path, help="default: the shipped weights")
    arguments.add_argument("--speed", action="store_true", help="time 1 and 12 megapixels instead")
    arguments.add_argument("--baseline", type=Path, help="the src folder of a version to time too")
    arguments.add_argument("--jpeg", action="store_true", help="double the last folder from JPEG")
    arguments.add_argument("--picture", type=Path, help="draw the manual's picture instead")
    options = arguments.parse_args()
    model = dk.load(options.model) if options.model else dk.SuperResolver.pretrained()
    usual = [options.data / "super-resolution" / name for name in ("set5", "set14")]
    if options.picture:
        draw(options.picture)
    elif options.speed:
        sizes = [(100, 100)] if options.quick else [(1000, 1000), (3000, 4000)]
        runs = [(size, "lossless", None) for size in sizes] + [(sizes[0], "jpeg", None)]
        runs += [(sizes[0], "baseline", options.baseline)] * bool(options.baseline)
        rows = [[*run[:2], *(f"{v:.1f}" for v in seconds_to_double(*run))] for run in runs]
        show("Doubling a colour image", ["pixels", "model", "seconds", "peak MB"], rows)
    elif options.jpeg:
        paths = image_files((options.folders or usual)[-1])
        jpeg_gains(paths[: 1 if options.quick else None], model)
    else:
        cases = {
            f"{folder.name} x{scale}": (image_files(folder)[: 1 if options.quick else None], scale)
            for scale in (2, 3, 4)
            for folder in options.folders or usual
        }
        rows = [
            [name, *(f"{mean_psnr(paths, enlarge, scale):.2f}" for paths, scale in cases.values())]
            for name, enlarge in [("bicubic", bicubic), ("CKN", model.upscale)]
        ]
        show("PSNR in dB", ["", *cases], rows)
