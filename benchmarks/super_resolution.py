"""PSNR of bicubic enlargement and of a `SuperResolver`, by the protocol of the published tables.

Luminance is rounded, cropped to a multiple of the scale, and reduced as MATLAB does. The result is
rounded and clipped, and scored without a border as wide as the scale.
"""

from pathlib import Path

import numpy as np
import torch
from harness import in_new_process, parser, show, timed
from matplotlib import cbook
from PIL import Image, ImageDraw

import deepkernels as dk
from deepkernels.image_io.folders import image_files
from deepkernels.metrics import psnr
from deepkernels.super_resolution.bicubic import resize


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


def seconds_to_double(height, width):
    photo = np.random.default_rng(0).integers(0, 256, (height, width, 3), dtype=np.uint8)
    return timed(dk.SuperResolver.pretrained().upscale, photo)[1]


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
    arguments.add_argument("--picture", type=Path, help="draw the manual's picture instead")
    options = arguments.parse_args()
    if options.picture:
        draw(options.picture)
    elif options.speed:
        sizes = [(100, 100)] if options.quick else [(1000, 1000), (3000, 4000)]
        runs = {size: in_new_process(seconds_to_double, *size) for size in sizes}
        rows = [[f"{w} x {h}", f"{s:.1f}", f"{peak:.0f}"] for (h, w), (s, peak) in runs.items()]
        show("Doubling a colour image", ["pixels", "seconds", "peak MB"], rows)
    else:
        model = dk.load(options.model) if options.model else dk.SuperResolver.pretrained()
        usual = [options.data / "super-resolution" / name for name in ("set5", "set14")]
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
