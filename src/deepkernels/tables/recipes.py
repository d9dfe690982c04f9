"""The members that a search tries, in order of expected gain."""

from dataclasses import dataclass
from functools import partial

from deepkernels.architectures import Exponential
from deepkernels.estimators.machine import is_past_exact
from deepkernels.kernels.dense import DenseKernel
from deepkernels.tables import logistic
from deepkernels.tables.evidence import Prior
from deepkernels.tables.kernel_learners import fixed_kernel, gaussian_process, learned_metric
from deepkernels.tables.table import Learner, Table
from deepkernels.tables.text_kernel import text_kernel
from deepkernels.tables.tree_learners import boosted_trees, randomised_trees

_LEAST_ROWS_FOR_ALL = 40  # Fewer cannot tell so many members apart.

_NTK = DenseKernel(3, input_bias=1.0, normalize=True)
_SHALLOW_NTK = DenseKernel(1, input_bias=2.0, normalize=True)
_SMOOTH = DenseKernel(1, kind="nngp", activation=Exponential(3), input_bias=4.0, normalize=True)
_FREE = Prior(column=1.0, ramp=0.5, level=0.7, power=0.8, pairwise=True)
_CAUTIOUS = Prior(column=0.8, ramp=0.4, level=0.3, power=0.5)
_TRANSFORMED = Prior(column=0.8, ramp=0.3, level=0.5, power=0.5, transforms_target=True)
_SELECTIVE = Prior(column=1.6, ramp=0.3, level=0.5, power=1.0, transforms_target=True)


@dataclass(frozen=True)
class Recipe:
    """A learner, and the searches that use it unless a time limit asks for all.

    The searches are "fast", and the default one for "classes" (or labels) and for "values". Every
    search of a table past the exact solver is also "large".
    """

    name: str
    learn: Learner
    searches: str = ""
    family: str = "kernel"


_EVERY = "fast classes values"
RECIPES = (
    Recipe("NTK", partial(fixed_kernel, view="soft", kernel=_NTK), _EVERY),
    Recipe("text", text_kernel, _EVERY),
    Recipe("text with NTK", partial(text_kernel, others=_NTK), _EVERY),
    Recipe("logistic", partial(logistic.logistic, view="soft"), "classes", "linear"),
    Recipe("linear", partial(fixed_kernel, view="plain", kernel=DenseKernel(0)), "fast values"),
    Recipe(
        "NTK with learned directions",
        partial(learned_metric, view="soft", kernel=_NTK, rounds=2, full=True),
        _EVERY,
    ),
    Recipe(
        "Gaussian process on steps",
        partial(gaussian_process, prior=_CAUTIOUS, ramps_apart=True),
        "classes values",
    ),
    Recipe(
        "boosted trees",
        partial(boosted_trees, depth=6, cuts=8, rate=0.06),
        "classes values",
        "trees",
    ),
    Recipe(
        "Gaussian process with learned target",
        partial(gaussian_process, prior=_TRANSFORMED),
        "values",
    ),
    Recipe(
        "selective Gaussian process",
        partial(gaussian_process, prior=_SELECTIVE, thorough=True),
        "values",
    ),
    Recipe("Gaussian process on warps", partial(gaussian_process, prior=_FREE), "classes"),
    Recipe(
        "smooth NNGP with learned directions",
        partial(learned_metric, view="soft", kernel=_SMOOTH, rounds=1, full=True),
        "classes",
    ),
    Recipe("randomised trees", randomised_trees, "classes values", "trees"),
    Recipe("NTK on steps", partial(fixed_kernel, view="steps", kernel=_SHALLOW_NTK), _EVERY),
    Recipe("NTK on ranks", partial(fixed_kernel, view="ranks", kernel=_NTK), _EVERY),
    Recipe("additive logistic", partial(logistic.logistic, view="steps"), "classes", "linear"),
    Recipe(
        "NTK on learned steps", partial(learned_metric, view="steps", kernel=_NTK, rounds=1), "fast"
    ),
    Recipe(
        "NTK with learned scales",
        partial(learned_metric, view="soft", kernel=_NTK, rounds=2),
        "fast large",
    ),
    Recipe("smooth NNGP", partial(fixed_kernel, view="soft", kernel=_SMOOTH), "fast"),
    Recipe(
        "free Gaussian process on steps", partial(gaussian_process, prior=_FREE, ramps_apart=True)
    ),
    Recipe(
        "shallow boosted trees", partial(boosted_trees, depth=3, cuts=4, rate=0.1), family="trees"
    ),
)


def recipes_for(table: Table, *, fast: bool, trees: bool, everything: bool) -> list[Recipe]:
    """Return the recipes of a search. The first is quick, and suits every table."""
    search = "values" if table.problem.task == "values" else "classes"
    if fast or len(table) < _LEAST_ROWS_FOR_ALL:
        search, everything = "fast", False
    # A linear kernel stands in for logistic regression where that would be slow.
    stand_in = "linear" if search == "classes" and not logistic.suits(table, "soft") else None
    searches = {search, "large"} if is_past_exact(len(table)) else {search}
    return [
        recipe
        for recipe in RECIPES
        if everything or searches & set(recipe.searches.split()) or recipe.name == stand_in
        if trees or recipe.family != "trees"
    ]
