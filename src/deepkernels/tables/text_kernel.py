"""Kernel members for tables with text: TF-IDF on word and character n-grams."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from deepkernels.kernels.dense import DenseKernel
from deepkernels.runtime.arrays import Array, blocks, reciprocal
from deepkernels.tables.kernel_learners import tune_alpha, with_tuned_alpha
from deepkernels.tables.table import Candidate, Table
from deepkernels.tables.views import View

_MOST_VOCABULARY_ROWS = 20_000
_MOST_ROWS_FOR_ALPHA = 1500
_MOST_COMMON_TERMS = 1000
_ROWS_IN_A_BLOCK = 512


@dataclass(frozen=True)
class Vocabulary:
    """The sorted `codes` of the n-grams in one text column's `features`, with their weights."""

    features: Array
    codes: Array
    weights: Array

    def __call__(self, rows: Array) -> Any:
        """Return sparse rows of length one, half of it in words and half in runs of characters."""
        block = rows[:, self.features]
        texts, slots = np.nonzero(block)
        codes = block[texts, slots]
        terms = np.minimum(np.searchsorted(self.codes, codes), len(self.codes) - 1)
        weights = self.weights[terms] * (self.codes[terms] == codes)
        halves = 2 * texts + (codes > 0)
        weights *= reciprocal(np.sqrt(2 * np.bincount(halves, weights**2)))[halves]
        matrix = sparse.csr_array((weights, (texts, terms)), (len(rows), len(self.codes)))
        matrix.eliminate_zeros()
        return matrix


@dataclass(frozen=True)
class TextPoints:
    """Rows as their sparse weights of n-grams, and their `others` features in a view."""

    terms: Any
    others: Array

    def __len__(self) -> int:
        return len(self.others)

    def __getitem__(self, rows: slice) -> "TextPoints":
        return TextPoints(self.terms[rows], self.others[rows])


@dataclass(frozen=True)
class TextView:
    vocabularies: list[Vocabulary]
    others: View | None

    def __call__(self, rows: Array) -> TextPoints:
        terms = sparse.hstack([vocabulary(rows) for vocabulary in self.vocabularies], format="csr")
        others = np.empty((len(rows), 0)) if self.others is None else self.others(rows)
        return TextPoints(terms / np.sqrt(len(self.vocabularies)), others)


@dataclass(frozen=True)
class TextKernel:
    """The mean cosine s of the text columns, or s + k + s k with a kernel k of the others."""

    others: DenseKernel | None

    def __call__(self, X: TextPoints, Y: TextPoints | None = None) -> Array:
        Y = X if Y is None else Y
        # The few common n-grams make most of the products, and go far faster as dense columns.
        pairs = np.prod(
            [np.bincount(p.terms.indices, minlength=p.terms.shape[1]) for p in (X, Y)], 0
        )
        order = np.argsort(-pairs)[: np.count_nonzero(pairs)]
        count = min(_MOST_COMMON_TERMS, int(np.sum(pairs > len(X) * len(Y) / 400)))
        common, rare = order[:count], order[count:]
        dense, rest = Y.terms[:, common].toarray().T, Y.terms[:, rare].T.tocsr()
        matrix = np.empty((len(X), len(Y)))
        for rows in blocks(len(X), _ROWS_IN_A_BLOCK):
            terms = X.terms[rows]
            matrix[rows] = terms[:, common].toarray() @ dense + (terms[:, rare] @ rest).toarray()
            if self.others is not None:
                matrix[rows] += (1 + matrix[rows]) * self.others(X.others[rows], Y.others)
        return matrix


def text_kernel(name: str, table: Table, others: DenseKernel | None = None) -> Candidate | None:
    """Fit ridge on the text columns, alone or with a kernel of the `others`."""
    vocabularies = table.shared("vocabularies", lambda: _vocabularies(table))
    if not vocabularies or (others is not None and not len(table.features)):
        return None
    view = TextView(vocabularies, None if others is None else table.view("soft"))
    kernel = TextKernel(others)
    fit = tune_alpha(view, kernel, table, _MOST_ROWS_FOR_ALPHA)
    return with_tuned_alpha(name, table, view, kernel, fit)


def _vocabularies(table: Table) -> list[Vocabulary]:
    """Return each text column's n-grams, weighted by their smoothed inverse document frequency."""
    layout, rows, found = table.layout, table.rows[:_MOST_VOCABULARY_ROWS], []
    for group in np.unique(layout.groups[layout.is_text]) if layout.is_text is not None else []:
        features = np.flatnonzero(layout.groups == group)
        codes, counts = np.unique(rows[:, features], return_counts=True)
        # An n-gram of a single text links it to no other.
        kept = (codes != 0) & (counts > 1)
        if kept.any():
            weights = 1 + np.log((1 + len(rows)) / (1 + counts[kept]))
            found.append(Vocabulary(features, codes[kept], weights))
    return found
