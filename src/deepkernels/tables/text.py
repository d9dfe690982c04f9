"""Text as a bag of word and character n-grams, held in a fixed number of features.

An encoded table is a dense matrix, and a text's n-grams are few among very many. So each text keeps
the hash codes of its distinct n-grams, padded with zeros. The codes are names, not quantities:
only `tables.text_kernel` reads them.
"""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from zlib import crc32

import numpy as np

from deepkernels.runtime.arrays import Array

_MOST_CODES = 4096
_LEAST_CODES = 128
_MOST_CELLS = 2**24
_TEXTS_TO_SIZE_BY = 2000


@dataclass(frozen=True)
class TextFeatures:
    """Turns each text into `width` codes of n-grams.

    Words and pairs of words have positive codes, and runs of characters within a word have negative
    ones. A text with too many keeps its words, then its pairs, then the runs with the least codes,
    which are the same sample of runs in every text.
    """

    width: int
    token_pattern: str = r"\w+|[!?$%]"
    run_lengths: tuple[int, ...] = (3, 4)

    def __call__(self, texts: Iterable[object]) -> Array:
        """Return the codes (texts, width). Anything but a string is a missing text, with none."""
        strings = [text if isinstance(text, str) else "" for text in texts]
        positions = {text: position for position, text in enumerate(dict.fromkeys(strings))}
        codes, runs = np.zeros((len(positions), self.width)), {}  # type: ignore[var-annotated]
        for row, text in zip(codes, positions, strict=True):
            found = self._codes(text, runs)[: self.width]
            row[: len(found)] = found
        return codes[[positions[text] for text in strings]]

    def _codes(self, text: str, runs: dict[str, list[int]]) -> list[int]:
        """Return a text's codes. `runs` remembers those of each word's runs of characters."""
        words = re.findall(self.token_pattern, unicodedata.normalize("NFKC", text).casefold())
        for word in set(words).difference(runs):
            padded = f" {word} "
            runs[word] = [
                -_code(padded[start : start + length])
                for length in self.run_lengths
                for start in range(len(padded) - length + 1)
            ]
        phrases = dict.fromkeys(map(_code, [*words, *map(" ".join, pairwise(words))]))
        return [*phrases, *sorted({code for word in words for code in runs[word]}, reverse=True)]


def _code(ngram: str) -> int:
    return 1 + crc32(ngram.encode(errors="replace"))


def fit_text(texts: Iterable[object]) -> TextFeatures:
    """Return features wide enough for nearly all of a column's texts, as far as memory allows."""
    column = list(texts)
    most = int(np.clip(_MOST_CELLS // max(1, len(column)), _LEAST_CODES, _MOST_CODES))
    distinct = sorted({text for text in column if isinstance(text, str)} | {""})
    sample = distinct[:: 1 + len(distinct) // _TEXTS_TO_SIZE_BY]
    counts = np.count_nonzero(TextFeatures(most)(sample), axis=1)
    return TextFeatures(int(min(most, 8 + 1.25 * np.quantile(counts, 0.99))))
