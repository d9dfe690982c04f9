"""The flags of `fit` that apply to images alone."""

from dataclasses import dataclass
from typing import Annotated

from typer import Option

from deepkernels.cli import options


@dataclass(frozen=True)
class ImageFitFlags:
    method: Annotated[
        str | None,
        Option("--method", metavar="NAME", help="Images: auto, exact, ckn or supervised."),
    ] = None
    backbone: Annotated[
        str | None,
        Option(
            "--backbone",
            metavar="NAME",
            help="Images: a pretrained network to download, "
            "such as facebook/dinov2-small, or its folder.",
        ),
    ] = None
    layer: Annotated[
        str | None,
        Option("--layer", metavar="NAME", help="Images: the backbone's layer, such as conv4."),
    ] = None
    size: options.Size = None
    mirror: Annotated[
        bool | None,
        Option(
            "--mirror/--no-mirror",
            show_default=False,
            help="Images: use mirror images; by default, only if they help.",
        ),
    ] = None
