"""Refitting kernel members on a table that is past the exact solver.

Designs are chosen on the first rows, and later rows score the refitted members. In time order, a
design may thus come from rows later than those it scores, though its ridge fit never does.
"""

import time
from dataclasses import replace

import numpy as np

from deepkernels.kernels.dense import DenseKernel
from deepkernels.runtime.arrays import Array
from deepkernels.solvers import nystrom
from deepkernels.solvers.ridge import HELD_OUT_ROWS
from deepkernels.solvers.solutions import Linear
from deepkernels.tables.kernel_learners import fit_design, transformed, untransformed
from deepkernels.tables.members import KernelMember
from deepkernels.tables.metric_learning import few_outputs, next_metric
from deepkernels.tables.table import Candidate, Table

_MOST_ROWS_TO_CHOOSE_ON = 4000
_SHARE_OF_TIME_TO_CHOOSE = 1 / 4
_REFITTED_MEMBERS = 2
_EXACT_PART_HELPS_UP_TO = 2  # Times the rows of that part.
_MOST_ROWS_FOR_LANDMARKS = 30_000
_LEAST_CHANCE = 0.1  # Of the mean, so that easy regions keep a few landmarks.


def head_to_choose_on(table: Table) -> Table:
    return _with_less_time(table.head(_head_size(table)))


def head_for_others(table: Table) -> Table:
    """Return the rows for the members that need no kernel matrix."""
    return _with_less_time(table.head(HELD_OUT_ROWS))


def rows_to_score(table: Table) -> Array:
    stop = min(len(table), HELD_OUT_ROWS)
    return np.arange(stop // 2, stop)


def _head_size(table: Table) -> int:
    return min(_MOST_ROWS_TO_CHOOSE_ON, nystrom.most_exact_rows(), len(table) // 2)


def _with_less_time(table: Table) -> Table:
    now = time.monotonic()
    return replace(table, deadline=now + _SHARE_OF_TIME_TO_CHOOSE * (table.deadline - now))


def refit(ranked: list[KernelMember], table: Table, scored: Array) -> tuple[Array, list[Candidate]]:
    """Return the support rows' numbers, and members on them with held-out scores of `scored`.

    The members given were fitted on the first rows, and the best come first.
    """
    best, landmarks = ranked[:_REFITTED_MEMBERS], _pick_landmarks(ranked[0], table)
    found = [_approximate(best[0], table, landmarks)]
    if not table.is_late:
        tangent = next(m for m in ranked if isinstance(m.design.kernel, DenseKernel))
        best.insert(1, _sharpened(tangent, table, landmarks, scored))
    found += [_approximate(m, table, landmarks) for m in best[1:] if not table.is_late]
    found = [replace(candidate, held_out=candidate.held_out[scored]) for candidate in found]
    # Landmarks smooth a rough kernel, so just past the budget an exact fit on a part beats them.
    # The other rows could share a group with that part, or come before it in time.
    part = table.head(nystrom.most_exact_rows())
    if len(table) <= _EXACT_PART_HELPS_UP_TO * len(part) and table.problem.holdout.units is None:
        found += [_on_a_part(m, table, part, scored) for m in best[:2] if not table.is_late]
    members = [
        candidate.member for candidate in found if isinstance(candidate.member, KernelMember)
    ]
    support = np.unique(np.concatenate([member.positions for member in members]))
    placed = [replace(m, positions=np.searchsorted(support, m.positions)) for m in members]
    return support, [replace(c, member=m) for c, m in zip(found, placed, strict=True)]


def _on_a_part(member: KernelMember, table: Table, part: Table, scored: Array) -> Candidate:
    """Fit exactly on the first rows. Scored rows among those are left out in turn."""
    name, beyond = f"{member.name}, on {len(part):,} rows", scored[scored >= len(part)]
    member, held_out = fit_design(name, member.design, part, scored[scored < len(part)])
    if len(beyond):
        held_out = np.r_[held_out, member.scores(member.support(part.rows), table.rows[beyond])]
    return Candidate(member, held_out)


def _pick_landmarks(member: KernelMember, table: Table) -> Array:
    """Draw rows in proportion to their squared error under a member fitted on the first ones.

    Like support vectors, these lie where the function has detail left to learn.
    """
    count, pool = nystrom.landmark_count(), table.head(_MOST_ROWS_FOR_LANDMARKS)
    unseen, errors = slice(len(member.positions), None), np.zeros(len(pool))
    if len(errors[unseen]) >= count:  # The fitted rows' own errors say nothing.
        scores = member.scores(member.support(pool.rows), pool.rows[unseen])
        squares = np.sum((scores - pool.problem.targets[unseen]) ** 2, axis=1)
        errors[unseen] = pool.problem.weights[unseen] * squares
    chances = errors + _LEAST_CHANCE * (errors.mean() or 1.0)
    size = min(count, len(pool))
    return np.random.default_rng(0).choice(len(pool), size, False, chances / chances.sum())


def _approximate(member: KernelMember, table: Table, landmarks: Array) -> Candidate:
    design = member.design
    points, problem = design.view(table.rows[landmarks]), transformed(table.problem, design)
    fit = nystrom.fit_nystrom(
        lambda rows: design.kernel(design.view(table.rows[rows]), points),
        design.kernel(points),
        problem,
        shrink=False,
    )
    assert isinstance(fit.solution, Linear)
    member = KernelMember(
        member.name, replace(design, alpha=fit.regularization), landmarks, fit.solution
    )
    return Candidate(*untransformed(member, problem, fit.held_out, 0))


def _sharpened(member: KernelMember, table: Table, landmarks: Array, scored: Array) -> KernelMember:
    """Return a member after one more round of learning its metric, from all but the scored rows.

    Its solution no longer applies, so it must be refitted.
    """
    design, rest = member.design, np.setdiff1d(np.arange(len(table)), scored)
    problem, points = table.problem.subset(rest), design.view(table.rows[landmarks])
    fit = nystrom.fit_nystrom(
        lambda rows: design.kernel(design.view(table.rows[rest[rows]]), points),
        design.kernel(points),
        replace(problem, task="values", targets=few_outputs(problem)),
    )
    ones = np.ones(points.shape[1])
    metric = next_metric(design.kernel, points, ones, fit.solution.coefficients, full=True)
    design = replace(design, view=design.view.with_metric(metric))
    return replace(member, name=f"{member.name}, sharpened", design=design)
