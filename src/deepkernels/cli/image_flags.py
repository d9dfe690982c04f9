"""The flags of `fit` that apply to images alone."""

from dataclasses import dataclass
from typing import Annotated

from typer import Option


@dataclass(frozen=True)
class ImageFitFlags:
    images: Annotated[
        str | None,
        Option("--images", metavar="COLUMN", help="Images: the table's column of paths."),
    ] = None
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
    size: Annotated[
        int | None,
        Option(
            "--size",
            metavar="PIXELS",
            help="Images: the side to resize to; by default, the scale is chosen from the data.",
        ),
    ] = None
    mirror: Annotated[
        bool | None,
        Option(
            "--mirror/--no-mirror",
            show_default=False,
            help="Images: use mirror images; by default, only if they help.",
        ),
    ] = None
    turn: Annotated[
        bool | None,
        Option(
            "--turn/--no-turn",
            show_default=False,
            help="Images: use quarter turns; by default, only if they help.",
        ),
    ] = None
    shift: Annotated[
        bool | None,
        Option(
            "--shift/--no-shift",
            show_default=False,
            help="Images: use small shifts; by default, only if they help.",
        ),
    ] = None
