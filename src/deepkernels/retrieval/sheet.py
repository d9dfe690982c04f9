"""A picture of a query beside its matches."""

import math
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from deepkernels.image_io.photos import Photo
from deepkernels.retrieval.regions import Reading
from deepkernels.runtime.errors import InputError, warn
from deepkernels.runtime.text import printable

_CELL, _CAPTION, _GAP, _COLUMNS = 240, 22, 8, 5
_LONGEST_NAME = 24


def _thumbnail(path: Path) -> Image.Image:
    try:
        pixels = Reading(_CELL, 1, 8 * _CELL)(path)
    except InputError as error:
        warn(f"{error} Its place on the sheet is grey.")
        pixels = np.full((1, 1, 3), 0.8)
    image = Image.fromarray(np.rint(255 * pixels.clip(0, 1)).astype(np.uint8))
    return ImageOps.pad(image, (_CELL, _CELL), color="white")


def draw_sheet(query: Path, matches: list[tuple[Path, float]]) -> Photo:
    """Put the query in a column of its own, and the matches in rows of five."""
    rows, columns = math.ceil(len(matches) / _COLUMNS), 1 + min(len(matches), _COLUMNS)
    across, down = _CELL + _GAP, _CELL + _CAPTION + _GAP
    sheet = Image.new("RGB", (columns * across + _GAP, rows * down + _GAP), "white")
    cells = [(0, 0, query, "Query")] + [
        (rank // _COLUMNS, 1 + rank % _COLUMNS, path, f"{score:.3f}")
        for rank, (path, score) in enumerate(matches)
    ]
    for row, column, path, label in cells:
        left, top = _GAP + column * across, _GAP + row * down
        sheet.paste(_thumbnail(path), (left, top))
        name = printable(path.name)[-_LONGEST_NAME:]
        ImageDraw.Draw(sheet).text(
            (left, top + _CELL + 4), f"{label}  {name}", "black", font_size=13
        )
    return Photo([np.asarray(sheet)])
