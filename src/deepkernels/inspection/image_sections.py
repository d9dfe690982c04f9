"""The sections of a report that are particular to images."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from deepkernels.image_io.images import as_sources
from deepkernels.inspection import page, suspects
from deepkernels.inspection.auditing import findings
from deepkernels.inspection.explanation import explain
from deepkernels.inspection.heat_maps import overlaid, picture_of
from deepkernels.inspection.page import Html, paragraph

_THUMBNAIL_SIDE = 160
_MOST_PICTURES = 10
_JPEG_QUALITY = 85


def sections(model: Any, X: Any) -> list[Html]:
    images, audited = as_sources(X), findings(model).dropna(subset="suspicion")
    introduction, found = suspects.worst(model, "image", _MOST_PICTURES)
    parts = [
        page.section(
            "Suspicious images: which deserve a second look?", introduction, _sheet(images, found)
        )
    ]
    is_mistake = audited["label"] != audited["prediction"]
    if len(mistakes := audited[is_mistake].drop(found.index, errors="ignore")):
        others = "other " * bool(len(found))
        parts.append(
            page.section(
                "Mistakes: what do they look like?",
                paragraph(f"These are the worst of the {others}held-out predictions."),
                _sheet(images, mistakes[:_MOST_PICTURES]),
            )
        )
    return [*parts, _heat_maps(model, images, audited)]


def _picture(picture: Image.Image, row: pd.Series, *caption: str) -> Html:
    picture.save(buffer := io.BytesIO(), "JPEG", quality=_JPEG_QUALITY)
    name = "/".join(Path(row["path"]).parts[-2:]) if "path" in row else f"image {row.name}"
    content = page.image(buffer.getvalue(), "jpeg", name)
    return page.figure(content, page.tag("small", page.name(name)), *caption)


def _sheet(images: Any, found: pd.DataFrame) -> Html:
    pictures = []
    for position, row in found.astype(object).iterrows():
        recorded, expected = suspects.recorded_and_expected(row)
        picture = picture_of(images[position], _THUMBNAIL_SIDE)
        pictures.append(_picture(picture, row, "Recorded: ", recorded, "\nExpected: ", expected))
    return page.grid(pictures, "pictures")


def _heat_maps(model: Any, images: Any, audited: pd.DataFrame) -> Html:
    """Show the best-predicted image of each class, or of each part of the targets' range."""
    record = model.held_out_
    kinds = audited["label"]
    if record.task == "values":
        kinds = np.ceil(_MOST_PICTURES * kinds.rank(pct=True))
    if "output" in audited:
        kinds = audited["output"]
    chosen = audited.groupby(kinds).tail(1).sort_values("label")[:_MOST_PICTURES]
    of = 0 if record.task == "values" else None
    why = explain(model, [images[position] for position in chosen.index], of=of, neighbours=0)
    pictures = (
        _picture(
            overlaid(picture_of(images[position], _THUMBNAIL_SIDE), shares),
            row,
            *([page.number(value)] if record.task == "values" else ["For ", page.quoted(name)]),
        )
        for (position, row), shares, name, value in zip(
            chosen.iterrows(), why.contributions, why.of, why.explained, strict=True
        )
    )
    return page.section(
        "Heat maps: what does it look at?",
        paragraph(
            "Red regions raise the prediction under each training image, and blue ones lower it. "
            "If the red lies on a ruler, a caption or the background, the model may have learned "
            "that and not the subject. For a texture, it is spread over the whole image."
        ),
        page.grid(pictures, "pictures"),
    )
