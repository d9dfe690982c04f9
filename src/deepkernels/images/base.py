"""What `ImageClassifier` and `ImageRegressor` share."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from deepkernels.estimators.base import Scorer
from deepkernels.image_io import sizing
from deepkernels.image_io.decoding import Source, is_path
from deepkernels.image_io.images import as_sources, shape_of
from deepkernels.images.fitting import Fitted, fit_members
from deepkernels.images.members import Placement
from deepkernels.images.model import ImageModel
from deepkernels.images.planning import Plan
from deepkernels.images.reading import Profile, Reading, picked, survey, warn_if_squeezed
from deepkernels.runtime import memory
from deepkernels.runtime.arrays import Array
from deepkernels.runtime.errors import InputError, check_choice, check_integer
from deepkernels.runtime.files import PathLike
from deepkernels.runtime.progress import each, showing
from deepkernels.solvers.merging import Merged, merge_identical
from deepkernels.solvers.problem import Problem

_MOST_PIXELS_IN_A_HEAT_MAP = 2**20


@dataclass(frozen=True)
class Training:
    """The readable images, with their places in X, their hashes, and their problem."""

    sources: Sequence[Source]
    positions: Array
    digests: Array
    problem: Problem
    plan: Plan


class ImageEstimator(Scorer):
    """Reads images, fits an `ImageModel` on them, and answers inspection's questions."""

    _methods: tuple[str, ...]

    method: str
    backbone: PathLike | None
    layer: str | None
    grid: int
    depth: int
    solver: str
    size: int | None
    mirror: bool | str
    turn: bool | str
    shift: bool | str
    device: str
    model_: ImageModel

    def _check_arguments(self) -> None:
        check_choice("method", self.method, self._methods)
        check_choice("solver", self.solver, ("ridge", "svm"))
        check_integer("grid", self.grid, 1)
        check_integer("depth", self.depth, 0)
        if self.size is not None:
            check_integer("size", self.size, 8 if self.backbone is None else 32)
        if self.backbone is None and self.layer is not None:
            raise InputError("layer belongs to a backbone, and none is given.")
        if self.backbone is not None and self.method not in ("auto", "exact"):
            raise InputError("A backbone has an exact head: omit method.")
        for name in "mirror", "turn", "shift":
            check_choice(name, getattr(self, name), ("auto", True, False))
        if self.turn is True and self.method == "supervised":
            raise InputError("turn=True does not apply to the supervised method.")

    @property
    def _placement(self) -> Placement:
        """The present device and backbone, so that a model fitted on a GPU runs without one."""
        return Placement(self.device, None if self.backbone is None else os.fspath(self.backbone))

    def _survey(self, sources: Sequence[Source], problem: Problem) -> Training:
        """Read every image once, skip the unreadable, and plan the fit."""
        channels = sizing.working_channels(sizing.find_shapes(sources)[0])
        is_picture = self.backbone is not None
        found = survey(sources, channels, is_picture)
        if not found.is_readable.any():
            raise sizing.none_readable(found.failures)
        self.skipped_ = found.failures
        sizing.warn_of_skipped(found.failures)
        kept = np.flatnonzero(found.is_readable)
        problem = problem.subset(kept)
        if not problem.weights.any():
            raise InputError("No image with a positive weight can be read.")
        problem = replace(problem, holdout=problem.holdout.joined(found.copies()[kept]))
        plan = Plan(self, found.sizes[kept], channels, problem.task != "values")
        self.method_, self.shape_ = plan.method, plan.shape
        self.profile_ = Profile.of(found, Reading(self.shape_, is_picture))
        self.paths_ = list(map(str, sources)) if all(map(is_path, sources)) else None
        warn_if_squeezed(plan.sizes, self.shape_)
        plan.announce()
        return Training(picked(sources, kept), kept, found.digests[kept], problem, plan)

    def _fit_members(self, training: Training, problem: Problem) -> tuple[Merged, Fitted]:
        merged, plan = merge_identical(training.digests[:, None], problem), training.plan
        sources = picked(training.sources, merged.first)
        proposers = plan.proposers(sources, self._placement)
        fitted = fit_members(
            proposers, sources, merged.problem, plan.symmetries, self.solver, self._placement
        )
        self.model_, is_posed = fitted.model, any(m.orders for m in fitted.model.members)
        self.mirror_ = self.mirror is True or (is_posed and fitted.symmetry.mirror)
        self.turn_ = self.turn is True or (is_posed and fitted.symmetry.turn)
        return merged, fitted

    @property
    def members_(self) -> dict[str, float]:
        """The weight of each set of features in the kernel, the heaviest first."""
        members = sorted(self.model_.members, key=lambda member: -member.weight)
        return {member.name: member.weight for member in members}

    def _read(self, X: Any) -> Sequence[Source]:
        sources = as_sources(X)
        self.profile_.check(sources)
        return sources

    def _rows(self, sources: Sequence[Source]) -> Iterator[Array]:
        return self.model_.rows(sources, self._placement)

    def _scores(self, samples: Sequence[Source]) -> Array:
        return np.concatenate([self.model_.machine.scores(rows) for rows in self._rows(samples)])

    def transform(self, X: Any) -> Array:
        """Return features (n, d) for clustering and plots.

        They are those that `fit` chose, weighted as in the model and averaged over its symmetries.
        Compare them by Euclidean distance.
        """
        sources = self.encode(X)
        with showing(self.progress):
            return np.concatenate([self.model_.vectors(rows) for rows in self._rows(sources)])

    def influence(self, sources: Sequence[Source]) -> Array | None:
        """Return the weight (n, images of fit) of each training image, if the model keeps them."""
        if self.model_.support is None:
            return None
        record = self.held_out_
        columns = pd.Index(self.model_.support).get_indexer(record.rows)
        weights = np.concatenate([self.model_.influence(rows) for rows in self._rows(sources)])
        found = np.full((len(sources), record.positions.max() + 1), -np.inf)
        found[:, record.positions[columns >= 0]] = weights[:, columns[columns >= 0]]
        return found

    def region_shares(self, sources: Sequence[Source], outputs: Array) -> tuple[Array, Array]:
        """Return a base (n,) and maps (n, height, width) that add up to one raw score of each.

        The maps have the images' size if they share one of up to a megapixel, or else `shape_`.
        """
        size, *others = {shape_of(source)[:2] for source in sources}
        if others or math.prod(size) > _MOST_PIXELS_IN_A_HEAT_MAP:
            size = self.shape_[:2]
        count, (height, width) = len(sources), size
        memory.require(8 * count * height * width, f"{count:,} heat maps", "Explain fewer at once.")
        bases, maps = np.empty(count), np.empty((count, height, width))
        rows = (row for block in self._rows(sources) for row in block)
        for i, row in zip(each(range(count), "Explaining"), rows, strict=True):
            bases[i], maps[i] = self.model_.shares(
                sources[i], row, outputs[i], (height, width), self._placement
            )
        return bases, maps

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        return tags
