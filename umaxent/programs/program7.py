"""Programs 6 to 11: the most entropic member of the family that gives exactly the known signals."""

from collections.abc import Callable
from functools import partial

import numpy as np

from umaxent.core.batch import Array, put, take
from umaxent.core.dual import solve_dual, solve_large_dual
from umaxent.core.family import Family, centre, even_on
from umaxent.core.free import STUBBORN_STATES
from umaxent.core.model import Model, model_of, solution_of
from umaxent.core.newton import minimise
from umaxent.core.objective import RIGID, Entropic, Point
from umaxent.core.problem import Problem, Solution
from umaxent.core.quasi_newton import Preconditioner
from umaxent.core.reduce import CHANNEL_RANK
from umaxent.core.rows import Dense, stack_rows
from umaxent.core.search import leap, search
from umaxent.core.terms import Squares, Term
from umaxent.programs.boundary import take_limits

# The entropy lost is about the square of a tilt's distance from the channel's span.
IN_SPAN = 1e-6
# A point that misses the signals by less than this is mended from where it is.
NEAR_MISS = 1e-3
# A signal rarer than this part of an even share is preconditioned as if it were not.
LEAST_SHARE = 1e-8


def solve_exact(problem: Problem, seed: int) -> Solution:
    """Solve with the exact sources of `problem`, ignoring any others."""
    problem = problem._replace(sampled=())
    model = model_of(problem)
    family: Family | Array = model.family
    assert model.exact is not None
    if problem.features is None and isinstance(model.exact.rows, Dense):
        # Program 6's answer lies in the family whose features are the channel's rows.
        family = model.exact.rows.matrix
        point = solve_dual(family, model.log_prior)[0]
        solution = Solution.of(point.p, point.tilt, optimal=True)
    elif problem.features is None:
        return solve_large_program_6(problem, model, seed)
    else:
        objective = Entropic(model.family, model.log_prior, (*model.exact_terms(),))
        solution = solution_of(search(objective, model.landscape, seed), model.landscape.unique)
        if model.span is not None:
            solution.optimal[...] |= solves_program_6(model, solution, problem.prior > 0)
    return take_limits(problem, measure(problem, model, solution), family)


def solve_large_program_6(problem: Problem, model: Model, seed: int) -> Solution:
    """Solve through an operator by L-BFGS; if that stalls, write the channel out if it will fit."""
    assert model.exact is not None
    rows, probs = model.exact.rows, np.concatenate([s.values for s in problem.exact], axis=-1)

    def refresh(step: int, p: Array) -> Preconditioner | None:
        # The dual's curvature along a signal is about that signal's probability.
        if step > 10 and step % 10:
            return None
        q = np.maximum(probs + rows.apply(p[None]), probs)[0]
        return partial(np.multiply, 1 / (q + LEAST_SHARE / q.size))

    point, refuted = solve_large_dual(rows, np.zeros_like(probs), model.log_prior, refresh)
    solution = Solution.of(point.p, point.tilt, optimal=True).measured(problem)
    # Infeasibility is claimed only when the dual proves it.
    undecided = ~solution.feasible & ~refuted
    operators = not all(isinstance(source.channel, np.ndarray) for source in problem.exact)
    if undecided and operators and max(probs.size, point.p.size) <= STUBBORN_STATES:
        dense = (s._replace(channel=stack_rows([s.channel]).columns.mT) for s in problem.exact)
        return solve_exact(problem._replace(exact=tuple(dense)), seed)
    return solution._replace(feasible=solution.feasible | undecided, converged=~undecided)


def solves_program_6(model: Model, solution: Solution, support: Array) -> Array:
    """Say where the tilt is a combination of channel rows, so that no distribution does better."""
    assert model.span is not None
    directions = model.span.leading(CHANNEL_RANK)
    tilt = centre(solution.tilt, even_on(support)) * support
    beside = tilt - np.vecmat(np.matvec(directions, tilt), directions)
    return np.abs(beside).max(axis=-1) < IN_SPAN


def measure(problem: Problem, model: Model, solution: Solution) -> Solution:
    """Judge each point by its residual in the user's own signals, and mend near misses.

    The search weighs a channel's weak directions up, and so spreads any rounding in P(Y). Before
    calling a problem infeasible, find the nearest signals in plain least squares.
    """
    residual = problem.residual(solution.p)

    def mend(missed: Array, move: Callable[[Entropic, Array, Array], Point]) -> None:
        if len(rows := np.flatnonzero(missed)):
            part, family, log_prior = take((problem, model.family, model.log_prior), rows)
            plain = stack_rows([source.constraint(source.values) for source in part.exact])
            term = Term(plain, Squares(), np.full(len(rows), 100 * RIGID))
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
