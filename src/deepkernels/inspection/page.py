"""The pieces of an HTML page that loads nothing and runs nothing.

Every string is escaped unless it is `Html`, which only these functions make.
"""

import base64
import math
from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files

from deepkernels.runtime.arrays import Array
from deepkernels.runtime.files import PathLike, replacing
from deepkernels.runtime.text import printable

_LONGEST_NAME = 90


class Html(str):
    """Markup, as opposed to text."""

    __slots__ = ()


def join(*parts: str) -> Html:
    return Html("".join(p if isinstance(p, Html) else escape(printable(p)) for p in parts))


def tag(element: str, *children: str, kind: str = "", **attributes: str) -> Html:
    """Return an element, whose class is `kind`."""
    pairs = ({"class": kind} if kind else {}) | attributes
    opening = element + "".join(f' {key}="{join(value)}"' for key, value in pairs.items())
    closing = "" if element in ("img", "meta") else f"</{element}>"
    return Html(f"<{opening}>{join(*children)}{closing}")


def name(value: object) -> Html:
    """Return a user's text, shortened, and isolated so that its direction affects nothing else."""
    text = str(value)
    if len(text) <= _LONGEST_NAME:
        return tag("bdi", text)
    half = _LONGEST_NAME // 2
    return tag("bdi", f"{text[:half]}…{text[-half:]}", title=text)


def quoted(value: object) -> Html:
    return join("“", name(value), "”")


def format_for(largest: float) -> str:
    """Return a format that gives numbers up to this size the same decimals, and enough of them."""
    if not 1e-6 < largest < 1e12:
        return ".3g" if largest else ".3f"
    power = math.floor(math.log10(largest))
    return f",.{max(0, (2 if power < 0 else 3) - power)}f"


def number(value: float, digits: int = 3) -> str:
    """Return at least so many significant digits, with an exponent only for extremes."""
    if abs(value) >= 10 ** (digits - 1) and abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value:.{digits}g}"


def paragraph(*text: str) -> Html:
    return tag("p", *text)


def section(heading: str, *content: str) -> Html:
    return tag("section", tag("h2", heading), *content)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Html:
    """Return a table, whose first column names its rows. It scrolls where it is too wide."""
    head = tag("tr", *(tag("th", text, scope="col") for text in header))
    body = (
        tag("tr", tag("th", first, scope="row"), *(tag("td", cell) for cell in rest))
        for first, *rest in rows
    )
    return tag("div", tag("table", tag("thead", head), tag("tbody", *body)), kind="scrolls")


def bars(labels: Sequence[str], values: Array, margins: Array, texts: Sequence[str]) -> Html:
    """Return labelled bars from zero, with whiskers of ± `margins`."""
    spans = [
        [("bar", min(value, 0), max(value, 0)), ("whisker", value - margin, value + margin)]
        for value, margin in zip(values, margins, strict=True)
    ]
    limits = min(0, (values - margins).min()), max(0, (values + margins).max())
    return _chart(labels, spans, texts, limits)


def dots(
    labels: Sequence[str],
    values: Array,
    texts: Sequence[str],
    limits: tuple[float, float],
    margins: Array | float = 0.0,
) -> Html:
    """Return labelled dots on a scale between `limits`, with whiskers of ± `margins`."""
    spans = [
        [("dot", value, value), ("whisker", low, high)]
        for value, low, high in zip(values, values - margins, values + margins, strict=True)
    ]
    return _chart(labels, spans, texts, limits)


def _chart(
    labels: Sequence[str],
    spans: list[list[tuple[str, float, float]]],
    texts: Sequence[str],
    limits: tuple[float, float],
) -> Html:
    """Draw marks in HTML and not in a plot, so that long labels wrap on a narrow screen."""
    low, length = limits[0], (limits[1] - limits[0]) or 1.0

    def mark(kind: str, start: float, stop: float) -> Html:
        style = f"left:{(start - low) / length:.1%};width:{(stop - start) / length:.1%}"
        return tag("span", kind=kind, style=style)

    cells = []
    for label, marks, text in zip(labels, spans, texts, strict=True):
        track = tag("span", *(mark(*each) for each in marks), kind="track")
        cells += [tag("span", label), track, tag("span", text)]
    return tag("div", *cells, kind="chart")


def image(content: bytes, subtype: str, description: str) -> Html:
    source = f"data:image/{subtype};base64,{base64.b64encode(content).decode()}"
    return tag("img", alt=description, src=source)


def figure(content: Html, *caption: str) -> Html:
    return tag("figure", tag("figcaption", *caption), content)


def grid(figures: Iterable[Html], kind: str = "plots") -> Html:
    """Return `"plots"` or `"pictures"` side by side, as many as the screen has room for."""
    return tag("div", *figures, kind=kind)


def write_page(path: PathLike, title: str, *content: str) -> None:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        tag("style", Html((files(__package__) / "page.css").read_text(encoding="utf-8"))),
    )
    page = tag("html", head, tag("body", tag("h1", name(title)), *content), lang="en")
    with replacing(path) as draft:
        draft.write_text(f"<!doctype html>\n{page}\n", encoding="utf-8")
