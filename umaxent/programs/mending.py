"""Measure exact signals at a solution, and mend near misses."""

from collections.abc import Callable

import numpy as np

from umaxent.core.batch import Array, put, take
from umaxent.core.detours import leap
from umaxent.core.model import Model
from umaxent.core.newton import minimise
from umaxent.core.objective import RIGID, Entropic, Point
from umaxent.core.problem import Problem, Solution
from umaxent.core.terms import Squares, Term

# A point that misses the signals by less than this is mended from where it is.
NEAR_MISS = 1e-3


def measure(problem: Problem, model: Model, solution: Solution) -> Solution:
    """Judge each point by its residual in the user's own signals, and mend near misses.

    The search weighs a channel's weak directions up, and so spreads any rounding in P(Y). Before
    calling a problem infeasible, find the nearest signals in plain least squares.
    """
    residual = problem.residual(solution.p)

    def mend(missed: Array, move: Callable[[Entropic, Array, Array], Point]) -> None:
        if len(rows := np.flatnonzero(missed)):
            part, family, log_prior = take((problem, model.family, model.log_prior), rows)
            term = Term(part.constraints(), Squares(), np.full(len(rows), 100 * RIGID))
            point = move(Entropic(family, log_prior, (term,)), solution.tilt[rows], residual[rows])
            mended = point.p, point.tilt, part.residual(point.p)
            nearer = np.flatnonzero(~(residual[rows] <= mended[-1]))
            put((solution.p, solution.tilt, residual), rows[nearer], take(mended, nearer))

    def descend(objective: Entropic, tilt: Array, miss: Array) -> Point:
        near = miss < NEAR_MISS
        return minimise(objective, objective.at(tilt * near[:, None], np.where(near, RIGID, 1)))[0]

    mend(~(residual <= problem.tolerance), descend)
    if model.basis is not None and model.span is not None and not problem.leash:
        # Toward a boundary the entropy can pull so hard that no finite stiffness is enough.
        strained = (residual > problem.tolerance / 20) & (residual < NEAR_MISS)
        mend(strained, lambda objective, tilt, _: leap(objective, tilt))
    # Any feasible point is an answer, if not a proved one.
    solution.converged[...] = True
    return solution.judged(residual, residual <= problem.tolerance)
