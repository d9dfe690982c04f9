"""The SVM search of Arora et al., Appendix A: 15 tangent kernels, each with 7 costs."""

from dataclasses import dataclass

from deepkernels.estimators.machine import Machine
from deepkernels.kernels.dense import DenseKernel
from deepkernels.runtime.arrays import Array
from deepkernels.runtime.progress import tracking
from deepkernels.runtime.threads import run_tasks, thread_count
from deepkernels.solvers.losses import hits
from deepkernels.solvers.problem import Problem
from deepkernels.solvers.svm import capped_iterations, solve_svm

_DEPTHS = range(5)  # The paper counts weight layers, one more.
_COSTS = [10.0**power for power in range(-2, 5)]


@dataclass(frozen=True)
class Setting:
    depth: int
    frozen: int
    paper_cost: float

    @property
    def kernel(self) -> DenseKernel:
        return DenseKernel(self.depth, frozen=self.frozen)

    @property
    def cost(self) -> float:
        """C for our kernel, which is 2^depth times the paper's."""
        return self.paper_cost / 2**self.depth

    def fit(self, rows: Array, problem: Problem) -> Machine:
        with capped_iterations():
            solution, support = solve_svm(self.kernel(rows), problem, self.cost)
        return Machine(self.kernel, rows[support], solution)

    def __str__(self) -> str:
        return f"NTK SVM of depth {self.depth}, {self.frozen} frozen, C = {self.paper_cost:g}"


def search(rows: Array, problem: Problem, train: Array, validation: Array) -> tuple[Setting, Array]:
    """Return the most accurate setting, and its scores on the validation rows.

    Ties go to the least depth, then the fewest frozen layers, then the least cost.
    """
    kernels = [(depth, frozen) for depth in _DEPTHS for frozen in range(depth + 1)]
    settings = [Setting(*kernel, cost) for kernel in kernels for cost in _COSTS]
    fitted, tested = problem.subset(train), problem.subset(validation)
    scores: dict[Setting, Array] = {}

    def try_costs(choice: tuple[int, int]) -> None:
        kernel = DenseKernel(choice[0], frozen=choice[1], n_jobs=1)
        gram, cross = kernel(rows[train]), kernel(rows[validation], rows[train])
        for setting in (Setting(*choice, cost) for cost in _COSTS):
            solution, support = solve_svm(gram, fitted, setting.cost, tuning=True)
            scores[setting] = solution.scores(cross[:, support])
            advance(1)

    def accuracy(setting: Setting) -> float:
        return round(float(tested.weights @ hits(scores[setting], tested)), 9)

    with capped_iterations(), tracking("Searching the paper's grid", len(settings)) as advance:
        run_tasks(try_costs, kernels, min(thread_count(None), 4))
    best = max(settings, key=accuracy)
    return best, scores[best]
