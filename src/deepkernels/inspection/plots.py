"""Plots for a page. A user's text never goes into one, where it could not wrap."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import numpy as np

from deepkernels.inspection import page
from deepkernels.inspection.page import Html
from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import needs_extra

_MOST_POINTS = 1500
_BLUE, _GREY = "#1f66b0", "#999999"
_SETTINGS: Any = {
    "figure.figsize": (3.8, 2.8),  # Its text is still legible at the width of a phone.
    "figure.constrained_layout.use": True,
    "svg.fonttype": "none",
    "svg.hashsalt": "deepkernels",  # The same data then gives the same file.
    "font.family": "sans-serif",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-5, 7),
    "date.converter": "concise",
}


def check_installed() -> None:
    """Say now, and not after a long fit, that a report cannot be drawn."""
    with needs_extra("plot", "A report"):
        import_module("matplotlib.figure")


@contextmanager
def _axes(x_label: str, y_label: str) -> Iterator[Any]:
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context(_SETTINGS):
        yield Figure().subplots(subplot_kw={"xlabel": x_label, "ylabel": y_label})


def _percent(share: float, _: object) -> str:
    return f"{100 * share:.4g}%"


def _embedded(axes: Any, description: str) -> Html:
    axes.figure.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None})
    return page.image(buffer.getvalue(), "svg+xml", description)


def scatter(x: Array, y: Array, x_label: str, y_label: str, *, slope: float) -> Html:
    """Plot points, and the line through the origin on which they should lie."""
    # Of many points, an even sample is drawn, beginning with the farthest from the line.
    by_distance = np.argsort(-np.abs(y - slope * x))
    shown = by_distance[:: 1 + len(x) // _MOST_POINTS]
    ends = np.array([x.min(), x.max()])
    with _axes(x_label, y_label) as axes:
        axes.plot(ends, slope * ends, color=_GREY, linewidth=1)
        axes.plot(x[shown], y[shown], ".", alpha=0.5, color=_BLUE, markeredgewidth=0)
        axes.locator_params(nbins=4)
        return _embedded(axes, f"{y_label} against {x_label}")


def reliability(stated: Array, found: Array, x_label: str, y_label: str) -> Html:
    """Plot observed shares against stated ones, which should lie on the diagonal."""
    ends = [min(stated.min(), found.min()), max(stated.max(), found.max())]
    with _axes(x_label, y_label) as axes:
        axes.plot(ends, ends, color=_GREY, linewidth=1)
        axes.plot(stated, found, "o-", color=_BLUE, markersize=4)
        axes.xaxis.set_major_formatter(_percent)
        axes.yaxis.set_major_formatter(_percent)
        axes.locator_params(nbins=5)
        return _embedded(axes, f"{y_label} against {x_label}")


def curve(
    x: Array, y: Array, x_label: str, y_label: str, limits: tuple[float, float], *, is_share: bool
) -> Html:
    """Plot a line over numbers or dates. Curves with the same `limits` can be compared."""
    with _axes(x_label, y_label) as axes:
        axes.update_datalim([(0, limit) for limit in limits], updatex=False)
        axes.plot(x, y, "o-", color=_BLUE, markersize=3)
        if is_share:
            axes.yaxis.set_major_formatter(_percent)
        if x.dtype.kind == "M":
            axes.xaxis.get_major_locator().minticks = 2  # The usual five crowd so small a plot.
        else:
            axes.locator_params("x", nbins=5, integer=bool(np.all(x % 1 == 0)))
        return _embedded(axes, f"{y_label} as the column changes")
