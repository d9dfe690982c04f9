"""`deepkernels duplicates`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from deepkernels.cli import options
from deepkernels.cli.console import say, show_rows
from deepkernels.runtime.errors import counted


def duplicates(
    folder: Annotated[Path, Argument(metavar="FOLDER", help="Images, at any depth.")],
    other_folder: Annotated[
        Path | None,
        Argument(metavar="[OTHER_FOLDER]", help="List only the copies across the two folders."),
    ] = None,
    quiet: options.Quiet = False,
) -> None:
    """List groups of copies: the group's number, best or copy, and the path, between tabs.

    A copy may be resized, recompressed, cropped, mirrored, turned, grey or brightened. No file is
    deleted or moved.
    """
    from deepkernels.duplicates.groups import find_duplicates

    groups = find_duplicates(folder, across=other_folder, progress=not quiet)
    for number, group in enumerate(groups, 1):
        show_rows([[str(number), "copy" if n else "best", str(p)] for n, p in enumerate(group)])
    if not quiet:
        found = f"{counted(sum(map(len, groups)), 'image')} in {counted(len(groups), 'group')}"
        say(f"{found} of copies." if groups else "No copies were found.")
