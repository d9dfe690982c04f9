"""`deepkernels upscale`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from deepkernels.cli import options
from deepkernels.cli.console import show


def upscale(
    image: Annotated[Path, Argument(metavar="IMAGE", help="The image to enlarge.")],
    output: Annotated[
        Path,
        Option(
            "--output", "-o", metavar="FILE", help="A .png, .tif, .jpg, .webp or .bmp to write."
        ),
    ],
    scale: Annotated[int, Option("--scale", metavar="N", help="2, 3 or 4.")] = 2,
    model: Annotated[
        Path | None,
        Option(
            "--model", metavar="MODEL", help="From `train-upscaler`; the shipped one by default."
        ),
    ] = None,
    device: options.Device = "cpu",
    quiet: options.Quiet = False,
) -> None:
    """Enlarge an image two, three or four times."""
    import deepkernels as dk
    from deepkernels.cli.inputs import load_as
    from deepkernels.image_io.photos import read_photo
    from deepkernels.runtime.files import check_writable

    check_writable(output, image, model or image)
    photo = read_photo(image)
    photo.check_fits(output, scale)
    if model is None:
        resolver = dk.SuperResolver.pretrained()
    else:
        resolver = load_as(model, dk.SuperResolver, "train-upscaler")
    resolver.set_params(device=device, progress=not quiet)
    large = photo.with_pixels(resolver.upscale(photo.pixels, scale))
    large.write(output)
    show({"Size": "{1} x {0}".format(*large.pixels.shape), "Saved": str(output)})
