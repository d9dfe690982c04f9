"""`deepkernels upscale`."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from deepkernels.cli import options
from deepkernels.cli.console import show
from deepkernels.runtime.errors import InputError, check_choice, counted, warn


def upscale(
    images: Annotated[
        list[Path], Argument(metavar="IMAGE...", help="An image, several, or folders of them.")
    ],
    output: Annotated[
        Path,
        Option(
            "--output",
            "-o",
            metavar="PATH",
            help="A .png, .tif, .jpg, .webp, .gif or .bmp to write; for several images, a folder.",
        ),
    ],
    scale: Annotated[int, Option("--scale", metavar="N", help="2, 3 or 4.")] = 2,
    source: Annotated[
        str,
        Option(
            "--source",
            metavar="KIND",
            help="auto goes by a JPEG's own tables; or lossless, jpeg, or a quality from 1 to 100.",
        ),
    ] = "auto",
    model: Annotated[
        Path | None,
        Option(
            "--model", metavar="MODEL", help="From `train-upscaler`; the shipped ones by default."
        ),
    ] = None,
    file_format: Annotated[
        str | None,
        Option(
            "--format", metavar="SUFFIX", help="In a folder: png, jpg and so on; as each input's."
        ),
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="In a folder: do again what is done already.")
    ] = False,
    device: options.Device = "cpu",
    quiet: options.Quiet = False,
) -> None:
    """Enlarge images two, three or four times. Run it again to finish a folder."""
    import deepkernels as dk
    from deepkernels.cli.inputs import load_as
    from deepkernels.image_io.photos import FORMATS, read_photo
    from deepkernels.runtime.files import check_writable
    from deepkernels.runtime.progress import showing
    from deepkernels.super_resolution import batch, enlarging
    from deepkernels.super_resolution.jpeg import nearest_quality

    if model is None:
        resolver = dk.SuperResolver.pretrained()
    else:
        resolver = load_as(model, dk.SuperResolver, "train-upscaler")
    kind = int(source) if source.isdecimal() else source
    enlarging.check_request(resolver.set_params(device=device, progress=False), scale, kind)
    inputs = images if model is None else [*images, model]

    def convert(image: Path, target: Path) -> dict[str, str]:
        check_writable(target, *inputs)
        photo = read_photo(image)
        photo.check_fits(target, scale)
        large, steps = enlarging.enlarge(resolver, photo, scale, kind)
        large.write(target)
        is_for_jpeg = steps is not None or resolver.jpeg
        return {
            "Size": "{1} x {0}".format(*large.frames[0].shape),
            "Frames": f"{len(large.frames):,}" if len(large.frames) > 1 else "",
            "Model": "JPEG" if is_for_jpeg else "lossless",
            "Quality": "" if steps is None else f"about {nearest_quality(steps)}",
        }

    with showing(not quiet):
        if len(images) == 1 and not (images[0].is_dir() or output.is_dir() or file_format):
            lines = convert(images[0], output)
        else:
            suffix = file_format and "." + file_format.lower().lstrip(".")
            check_choice("--format", suffix or ".png", FORMATS)
            if output.suffix.lower() in FORMATS and not output.is_dir():
                raise InputError(f"{output} names one image, where -o must name a folder.")
            targets = batch.targets_in(output, images, suffix)
            inputs = [*inputs, *(image for image in targets if image.is_symlink())]
            pending = [p for p in targets.items() if overwrite or not batch.is_done(*p, scale)]
            lines = _convert_all(convert, pending, len(targets) - len(pending))
    show(lines | {"Saved": str(output)})


def _convert_all(
    convert: Callable[[Path, Path], dict[str, str]], pending: list[tuple[Path, Path]], done: int
) -> dict[str, str]:
    """Convert each image that can be, and return the summary."""
    from deepkernels.runtime.progress import each

    models: Counter[str] = Counter()
    for image, target in each(pending, "Enlarging"):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            models[convert(image, target)["Model"]] += 1
        except InputError as error:
            warn(f"Skipped: {error}")
    if not (models or done):
        raise InputError("None of the images could be enlarged.")
    failed = len(pending) - models.total()
    return {
        "Enlarged": counted(models.total(), "image"),
        "Model": ", ".join(f"{name} for {count:,}" for name, count in models.most_common()),
        "Done before": counted(done, "image") if done else "",
        "Failed": counted(failed, "image") if failed else "",
    }
