"""A CNTK head on a backbone's maps."""

from dataclasses import dataclass

import numpy as np

from deepkernels.architectures import cntk
from deepkernels.estimators import machine
from deepkernels.estimators.machine import Machine
from deepkernels.images.backbone import Identity
from deepkernels.images.from_scratch import Candidate
from deepkernels.kernels.conv import ConvKernel
from deepkernels.runtime.arrays import Array
from deepkernels.solvers.problem import Problem, merge_identical

RECOMMENDED = "facebook/dinov2-small"


def equalized(maps: Array, layer: str) -> Array:
    """Keep a few strong activations from deciding the kernel.

    A ResNet's sparse maps take their square root. A transformer's tokens are put at unit length,
    since its class token would otherwise outweigh the patches.
    """
    if layer.startswith("conv"):
        return np.copysign(np.sqrt(np.abs(maps)), maps)
    tokens = maps.reshape(*maps.shape[:3], 2 if layer == "tokens" else 1, -1)
    lengths = np.linalg.norm(tokens, axis=-1, keepdims=True)
    return (tokens / np.where(lengths > 0, lengths, 1)).reshape(maps.shape)


def head_kernel(depth: int) -> ConvKernel:
    return ConvKernel(cntk(depth), normalize=True)


@dataclass(frozen=True)
class PretrainedModel:
    identity: Identity
    layer: str
    grid: int
    equalize: bool
    machine: Machine

    def scores(self, maps: Array) -> Array:
        return self.machine.scores(equalized(maps, self.layer) if self.equalize else maps)


def fit_head(
    identity: Identity,
    layer: str,
    grid: int,
    maps: Array,
    problem: Problem,
    depth: int,
    equalize: bool,
    solver: str,
) -> Candidate:
    merged, kernel = merge_identical(maps, problem), head_kernel(depth)
    maps = equalized(maps[merged.first], layer) if equalize else maps[merged.first]
    fit, _ = machine.solve(kernel, maps, merged.problem, solver)
    head = Machine(kernel, maps[fit.support], fit.solution)
    return Candidate(PretrainedModel(identity, layer, grid, equalize, head), False, merged, fit)
