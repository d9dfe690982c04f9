"""Pairs of thumbnails of which one may be a turned, mirrored or cropped copy of the other.

A signature is the low frequencies of a thumbnail's cosine transform, at unit length. Each image is
filed under the signatures of its eight orientations, and asks with those of 49 windows in it. An
inverted file of about `sqrt(n)` cells keeps the search far below the cost of decoding.
"""

import math
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
from sklearn.preprocessing import normalize

from deepkernels.duplicates.files import THUMBNAIL
from deepkernels.runtime.arrays import Array, blocks

Window = tuple[float, float, float, float]  # Top, bottom, left and right, as shares of the sides.

_SPANS = ((0, 1), (0, 0.9), (0.05, 0.95), (0.1, 1), (0, 0.8), (0.1, 0.9), (0.2, 1))
_WINDOWS: list[Window] = [(*down, *across) for down, across in product(_SPANS, _SPANS)]
_ORIENTATIONS = 8
_FREQUENCIES = 10
_CELLS_A_SIGNATURE = 3
_LEAST_SIMILARITY = 0.65
_MOST_CANDIDATES = 4
_IMAGES_AT_ONCE = 2000
_VALUES_AT_ONCE = 2**22


class Candidate(NamedTuple):
    """Image `part`, once oriented, is like a window of image `whole`."""

    similarity: float
    whole: int
    part: int
    window: Window
    orientation: int


def oriented(pixels: Array, orientation: int) -> Array:
    """Return one of the eight turns and mirror images of pixels (height, width, ...)."""
    return np.rot90(pixels[::-1] if orientation >= 4 else pixels, orientation)


@cache
def _cosines(start: float, stop: float) -> Array:
    """Return each cosine over a span of a side, integrated over each pixel."""
    edges = np.clip((np.linspace(0, 1, THUMBNAIL + 1) - start) / (stop - start), 0, 1)
    integrals = edges * np.sinc(np.arange(_FREQUENCIES)[:, None] * edges)
    return np.diff(integrals).astype(np.float32)


def _signatures(thumbnails: Array, spans: tuple[tuple[float, float], ...]) -> Array:
    """Return signatures (images * spans^2, length) for each span down and each across."""
    basis = np.vstack([_cosines(*span) for span in spans])
    spectra = (basis @ thumbnails @ basis.T).reshape(-1, *(len(spans), _FREQUENCIES) * 2)
    radii = np.hypot(*np.indices((_FREQUENCIES,) * 2, np.float32))
    kept = (radii > 0) & (radii < _FREQUENCIES)
    # A photograph's amplitudes fall as 1 / frequency, which the weights undo.
    return normalize((spectra.swapaxes(2, 3)[..., kept] * radii[kept]).reshape(-1, kept.sum()))


class SignatureIndex:
    """The orientations of thumbnails (n, side, side), each filed in its nearest few cells."""

    def __init__(self, thumbnails: Array) -> None:
        self._thumbnails = thumbnails
        parts = blocks(len(thumbnails), _IMAGES_AT_ONCE // _ORIENTATIONS)
        ways = (
            [oriented(t, w) for t in thumbnails[p] for w in range(_ORIENTATIONS)] for p in parts
        )
        self._filed = np.concatenate([_signatures(np.array(way), _SPANS[:1]) for way in ways])
        count = math.ceil(math.sqrt(len(self._filed)))
        self._centres = np.random.default_rng(0).permutation(self._filed)[:count].copy()
        cells = self._nearest_cells(self._filed, min(_CELLS_A_SIGNATURE, count))
        self._members = [places // cells.shape[1] for places in _places_of(cells.ravel(), count)]

    def _nearest_cells(self, signatures: Array, count: int) -> Array:
        cells = np.empty((len(signatures), count), int)
        for rows in blocks(len(signatures), _VALUES_AT_ONCE // len(self._centres)):
            scores = signatures[rows] @ self._centres.T
            for rank in range(count):
                cells[rows, rank] = scores.argmax(axis=1)
                scores[np.arange(len(scores)), cells[rows, rank]] = -np.inf
        return cells

    def search(self, images: Array, groups: Array) -> list[Candidate]:
        """Return the best few candidates for parts of these images, outside their own groups."""
        found = []
        for part in blocks(len(images), _IMAGES_AT_ONCE):
            scores, entries = self._best_entries(images[part], groups)
            for whole, *windows in zip(images[part].tolist(), scores, entries, strict=True):
                found += _best_parts(whole, *windows)
        return sorted(found, reverse=True)

    def _best_entries(self, images: Array, groups: Array) -> tuple[Array, Array]:
        """Return, for each window of each image, the best score and the entry that has it."""
        queries = _signatures(self._thumbnails[images], _SPANS)
        own_groups = groups[images].repeat(len(_WINDOWS))
        scores, entries = np.zeros(len(queries)), np.zeros(len(queries), int)
        asking = _places_of(self._nearest_cells(queries, 1)[:, 0], len(self._centres))
        for members, rows in zip(self._members, asking, strict=True):
            if not len(members):
                continue
            filed, filed_groups = self._filed[members].T, groups[members // _ORIENTATIONS]
            for some in (rows[part] for part in blocks(len(rows), _VALUES_AT_ONCE // len(members))):
                similarities = queries[some] @ filed
                similarities[own_groups[some, None] == filed_groups] = 0
                scores[some] = similarities.max(axis=1)
                entries[some] = members[similarities.argmax(axis=1)]
        return scores.reshape(len(images), -1), entries.reshape(len(images), -1)


def _places_of(values: Array, count: int) -> list[Array]:
    """Return where each of the numbers below `count` stands among the values."""
    return np.split(np.argsort(values), np.bincount(values, minlength=count).cumsum()[:-1])


def _best_parts(whole: int, scores: Array, entries: Array) -> list[Candidate]:
    found: dict[int, Candidate] = {}
    for window in np.argsort(-scores):
        if scores[window] < _LEAST_SIMILARITY or len(found) == _MOST_CANDIDATES:
            break
        part, way = divmod(entry := int(entries[window]), _ORIENTATIONS)
        found.setdefault(entry, Candidate(scores[window], whole, part, _WINDOWS[window], way))
    return list(found.values())
