"""The image classifier's models without pretrained weights: an exact kernel, and its CKN.

Both start from whitened 3 x 3 patches. Mirror augmentation is built into the kernel, as the mean
over an image and its mirror image. For ridge that equals training on both, but each image stays
one sample, so its copy cannot leak into its held-out score.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from deepkernels.architectures import Architecture, AveragePool, Exponential, GaussianPool, Layer
from deepkernels.estimators import machine
from deepkernels.estimators.machine import Machine
from deepkernels.kernels.conv import ConvKernel
from deepkernels.kernels.dense import DenseKernel
from deepkernels.preprocessing.stages import ImagePreprocessor
from deepkernels.runtime import memory
from deepkernels.runtime.arrays import Array, blocks, reciprocal
from deepkernels.runtime.progress import each
from deepkernels.runtime.threads import serial_blas
from deepkernels.solvers.problem import Fit, Merged, Problem, merge_identical

_FIRST, _SECOND = Exponential(1 / 0.6**2), Exponential(1 / 0.45**2)
_TOP = Exponential(1.0)
_FILTERS = (128, 512)
_SMALL_SIDE = 16  # Images up to this size skip the first pool.
_PIXELS_TO_LEARN_FILTERS = 1000 * 32 * 32
_PIXELS_IN_A_BLOCK = 128 * 32 * 32
_OPERATIONS_A_CORE_SECOND = 5e10
_SUPERVISED_SECONDS_A_PIXEL = 1.5e-5
SUPERVISED_EPOCHS = 50


@dataclass(frozen=True)
class Candidate:
    """A fitted model, with how its samples were merged."""

    model: Any
    mirror: bool
    merged: Merged
    fit: Fit


def fit_stage(images: Array) -> ImagePreprocessor:
    return ImagePreprocessor("whiten_patches", ridge=0.05, keep_mean=0.12).fit(images)


def _side(shape: tuple[int, ...]) -> float:
    return math.sqrt(shape[0] * shape[1])


def exact_kernel(shape: tuple[int, ...], device: str = "cpu") -> ConvKernel:
    # Average pools, since their windows do not overlap, need few displacements.
    pools = (
        (AveragePool(2), AveragePool(4)) if _side(shape) > _SMALL_SIDE else (None, AveragePool(2))
    )
    layers = [
        Layer(1, activation=_FIRST, pool=pools[0]),
        Layer(3, activation=_SECOND, pool=pools[1]),
    ]
    network = Architecture([*layers, Layer(1, activation=_TOP)], "flatten")
    return ConvKernel(network, kind="nngp", normalize=True, device=device)


def ckn_architecture(shape: tuple[int, ...], count: int) -> Architecture:
    first = 2 if _side(shape) > _SMALL_SIDE else 1
    grid = 5.3 if count <= 2500 else 4 if count <= 10_000 else 3  # The features stay in memory.
    pools = (
        GaussianPool(2) if first > 1 else None,
        GaussianPool(max(1.5, _side(shape) / first / grid)),
    )
    settings = zip((1, 3), (_FIRST, _SECOND), pools, _FILTERS, strict=True)
    return Architecture([Layer(side, "same", *rest) for side, *rest in settings], "flatten")  # type: ignore[arg-type]


def expected_work(method: str, shape: tuple[int, ...], count: int) -> float:
    """Return roughly how many seconds one core needs to fit, mirror images included."""
    if method == "exact":
        return 1.5 * count**2 * exact_kernel(shape)._seconds_a_pair((*shape[:2], 9 * shape[2]))
    if method == "supervised":
        return 2 * SUPERVISED_EPOCHS * count * shape[0] * shape[1] * _SUPERVISED_SECONDS_A_PIXEL
    positions = shape[0] * shape[1] / (4 if _side(shape) > _SMALL_SIDE else 1)
    operations = 2 * count * 2 * positions * 9 * math.prod(_FILTERS) + 1e5 * count * min(
        count, 5000
    )
    return 10 + 1.5 * operations / _OPERATIONS_A_CORE_SECOND


@dataclass(frozen=True)
class StagedKernel:
    """A kernel after an input stage; with `mirror`, averaged over one side's mirror images."""

    stage: ImagePreprocessor
    kernel: ConvKernel
    mirror: bool = False

    def __call__(self, X: Array, Y: Array | None = None) -> Array:
        plain = self.kernel(self.stage.transform(X), None if Y is None else self.stage.transform(Y))
        return (plain + self.crossed(X, X if Y is None else Y)) / 2 if self.mirror else plain

    def crossed(self, X: Array, Y: Array) -> Array:
        return self.kernel(self.stage.transform(X), self.stage.transform(Y[:, :, ::-1]))


@dataclass(frozen=True)
class CKNModel:
    """CKN features, normalised at each position, under a Gaussian kernel."""

    stage: ImagePreprocessor
    ckn: Any
    mirror: bool
    centre: Array
    machine: Machine

    def scores(self, images: Array) -> Array:
        features = _features(self.stage, self.ckn, images)
        if self.mirror:
            features = (features + _features(self.stage, self.ckn, images[:, :, ::-1])) / 2
        return self.machine.scores(features - self.centre)


def _features(stage: ImagePreprocessor, ckn: Any, images: Array) -> Array:
    """Return features as float16, which halves the model and is far finer than they are exact."""
    parts = []
    with serial_blas():
        for part in each(
            blocks(len(images), _PIXELS_IN_A_BLOCK // images[0, ..., 0].size), "Computing features"
        ):
            found = ckn.transform(stage.transform(images[part]))
            maps = found.reshape(len(found), -1, ckn.architecture.layers[-1].filters)
            # The root and the unit length keep strong textures from outvoting faint ones.
            maps = np.copysign(np.sqrt(np.abs(maps)), maps)
            maps -= maps.mean(axis=2, keepdims=True)
            maps *= reciprocal(np.linalg.norm(maps, axis=2, keepdims=True))
            parts.append(maps.reshape(found.shape).astype(np.float16))
            if len(parts) == 1:
                size = 5 * len(images) * parts[0][0].nbytes
                memory.require(size, f"Features for {len(images):,} images", "Use fewer images.")
    return np.concatenate(parts)


def fit_exact(
    images: Array, problem: Problem, mirror: bool | str, solver: str, device: str
) -> Candidate:
    merged = merge_identical(images, problem)
    images = images[merged.first]
    machine.check_fits_exactly(
        len(images), "svm"
    )  # Both Gram matrices are kept beside the solver's.
    kernel = StagedKernel(fit_stage(images), exact_kernel(images.shape[1:], device))
    plain = kernel(images)

    def fit(mirrored: bool, rows: Array, problem: Problem) -> tuple[Any, Fit]:
        gram = (plain + kernel.crossed(images, images)) / 2 if mirrored else plain
        found, _ = machine.solve(machine.looking_up(gram.__getitem__), rows, problem, solver)
        support = images[rows[found.support]]
        return Machine(replace(kernel, mirror=mirrored), support, found.solution), found

    return _choose(images, merged, mirror, fit)


def fit_ckn(
    images: Array, problem: Problem, mirror: bool | str, solver: str, device: str, random_state: Any
) -> Candidate:
    from deepkernels.networks.unsupervised import CKN

    merged = merge_identical(images, problem)
    images = images[merged.first]
    stage, architecture = fit_stage(images), ckn_architecture(images.shape[1:], len(images))
    sample = images[: max(1, _PIXELS_TO_LEARN_FILTERS // images[0, ..., 0].size)]
    ckn = CKN(architecture, device=device, random_state=random_state).fit(stage.transform(sample))
    plain = _features(stage, ckn, images)
    kernel = DenseKernel(1, kind="nngp", activation=_TOP, normalize=True)

    def fit(mirrored: bool, rows: Array, problem: Problem) -> tuple[Any, Fit]:
        features = plain[rows]
        if mirrored:
            features = (features + _features(stage, ckn, images[rows][:, :, ::-1])) / 2
        centre = features.mean(axis=0, dtype=np.float32).astype(np.float16)
        features -= centre
        found, _ = machine.solve(kernel, features, problem, solver)
        head = Machine(kernel, features[found.support], found.solution)
        return CKNModel(stage, ckn, mirrored, centre, head), found

    return _choose(images, merged, mirror, fit)


def _choose(
    images: Array,
    merged: Merged,
    mirror: bool | str,
    fit: Callable[[bool, Array, Problem], tuple[Any, Fit]],
) -> Candidate:
    """Fit with and without mirror images as asked, and keep the lower held-out error."""
    has_evidence = merged.problem.judged.any()
    options = ([False, True] if has_evidence else [False]) if mirror == "auto" else [bool(mirror)]
    candidates = []
    for mirrored in options:
        # A user's own mirrored copies are the same sample to a mirrored kernel.
        again = merge_identical(_facing_one_way(images) if mirrored else images, merged.problem)
        model, found = fit(mirrored, again.first, again.problem)
        is_held_out = again.group < len(found.held_out)
        judged = merged.problem.subset(np.flatnonzero(is_held_out))
        error = judged.errors(found.held_out[None, again.group[is_held_out]])[0]
        group = np.where(merged.group >= 0, again.group[merged.group], -1)
        overall = Merged(again.problem, merged.first[again.first], group)
        error /= judged.judged.sum() or 1.0
        candidates.append((error, Candidate(model, mirrored, overall, found)))
    return min(candidates, key=lambda candidate: candidate[0])[1]


def _facing_one_way(images: Array) -> Array:
    """Return each image or its mirror image, whichever comes first byte by byte."""
    return np.array([min(image, image[:, ::-1], key=lambda way: way.tobytes()) for image in images])
