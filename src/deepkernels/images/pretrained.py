"""A CNTK head on a backbone's maps."""

from dataclasses import dataclass

from deepkernels.architectures import cntk
from deepkernels.estimators import machine
from deepkernels.estimators.machine import Machine
from deepkernels.images.backbone import Backbone, Identity
from deepkernels.images.from_scratch import Candidate
from deepkernels.kernels.conv import ConvKernel
from deepkernels.runtime.arrays import Array
from deepkernels.solvers.problem import Problem, merge_identical

RECOMMENDED = "facebook/dinov2-small"


@dataclass(frozen=True)
class PretrainedModel:
    identity: Identity
    layer: str
    grid: int
    machine: Machine

    def scores(self, maps: Array) -> Array:
        return self.machine.scores(maps)


def fit_head(
    backbone: Backbone, layer: str, maps: Array, problem: Problem, depth: int, solver: str
) -> Candidate:
    merged = merge_identical(maps, problem)
    maps, kernel = maps[merged.first], ConvKernel(cntk(depth), normalize=True)
    fit, _ = machine.solve(kernel, maps, merged.problem, solver)
    head = Machine(kernel, maps[fit.support], fit.solution)
    return Candidate(
        PretrainedModel(backbone.identity, layer, maps.shape[1], head), False, merged, fit
    )
