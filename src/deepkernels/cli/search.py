"""`deepkernels search`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from deepkernels.cli import options
from deepkernels.cli.console import show_rows


def search(
    index: Annotated[Path, Argument(metavar="INDEX", help="A file written by `index`.")],
    image: Annotated[Path, Argument(metavar="IMAGE", help="The query.")],
    k: Annotated[int, Option("-k", metavar="N", help="How many matches to list.")] = 5,
    sheet: Annotated[
        Path | None,
        Option("--sheet", metavar="FILE.png", help="Draw the query beside its matches."),
    ] = None,
    device: options.Device = "cpu",
) -> None:
    """List the indexed images most like a query: rank, score and path, between tabs."""
    import deepkernels as dk
    from deepkernels.cli.inputs import load_as
    from deepkernels.image_io.photos import format_of
    from deepkernels.retrieval.sheet import draw_sheet
    from deepkernels.runtime.files import check_writable

    model = load_as(index, dk.ImageIndex, "index").set_params(device=device)
    if sheet is not None:
        format_of(sheet)
        check_writable(sheet, index, image, *model.paths_)
    matches = model.search(image, k)
    show_rows([[str(n), f"{score:.4f}", str(path)] for n, (path, score) in enumerate(matches, 1)])
    if sheet is not None:
        draw_sheet(image, matches).write(sheet)
