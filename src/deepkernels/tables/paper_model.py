"""The fitted model of `search="paper"`."""

from dataclasses import dataclass
from typing import ClassVar

from deepkernels.estimators.machine import Machine
from deepkernels.runtime.arrays import Array
from deepkernels.tables.views import View


@dataclass(frozen=True)
class PaperModel:
    """The paper's SVM, on standardised rows."""

    rows: Array
    view: View
    machine: Machine
    row_numbers: ClassVar[None] = None  # Unlike an `Ensemble`, it always keeps all distinct rows.

    def scores(self, rows: Array) -> Array:
        return self.machine.scores(self.view(rows))

    def influence(self, rows: Array) -> Array:
        """Return how alike the kernel finds new rows and each of `self.rows`."""
        return self.machine.kernel(self.view(rows), self.view(self.rows))
