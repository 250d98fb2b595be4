"""Programs 6 to 11: the most entropic distribution that gives exactly the known signals.

    minimise  KL(p ‖ prior)  subject to  channel @ p = probs,  and p in the family

With no features this is program 6, which is convex and is solved through its dual.

With features it is program 7. That is not convex, despite the paper's Theorem 1, since a mixture of
two members of a log-linear family is in general not a member. The steps are:

1. `pose` finds orthogonal bases of the features and of the constraints.
2. `umaxent.core.search` runs an augmented Lagrangian method in the weights, from many starts.
3. `restored` measures the best point in the user's own signals, and tries again if it misses them.
4. `take_limits` sets p to zero where the weights tend to infinity.

The answer is marked optimal only if the family is convex, the signals fix the features' means, or p
solves program 6 too. Infeasible means that no solution was found, not that there is none.
"""

from functools import partial

import numpy as np

from umaxent.core.dual import solve_dual, solve_large_dual
from umaxent.core.local import descend
from umaxent.core.optimiser import MAX_RHO, WARM_RHO
from umaxent.core.search import search
from umaxent.core.starts import central
from umaxent.core.terms import Penalty, Squares
from umaxent.estimators.boundary import take_limits
from umaxent.estimators.model import Model, Solution
from umaxent.estimators.posing import INSIDE, Posed, pose
from umaxent.numerics.batch import Array, put, take
from umaxent.numerics.linear import centre, even_on
from umaxent.numerics.quasi_newton import Preconditioner
from umaxent.numerics.spans import CHANNEL_RANK

# A signal rarer than this part of an even share is preconditioned as if it were not.
LEAST_SHARE = 1e-8


def solve_exact(model: Model, seed: int) -> Solution:
    """Solve with the exact sources of `model`, ignoring any others. With none, p is the prior."""
    model = model._replace(sampled=(), calibration=None)
    if not model.exact:
        return Solution.of(model.prior.copy(), np.zeros(model.prior.shape), optimal=True)
    posed = pose(model)
    if model.features is None:
        return solve_program_6(model, posed, seed)
    problem, span, convex, unique, isolated = posed
    optima = search(problem, seed, convex, unique=unique, isolated=isolated)
    solution = Solution.best_of(optima, unique)
    if span is not None:
        # If the tilt is a combination of the channel's rows, p solves program 6 too.
        support, directions = model.prior > 0, span.leading(CHANNEL_RANK)
        tilt = centre(solution.tilt, even_on(support)) * support
        beside = tilt - np.vecmat(np.matvec(directions, tilt), directions)
        solution.optimal[...] |= np.abs(beside).max(axis=-1) < INSIDE
    return take_limits(model, restored(model, posed, solution), posed.basis)


def solve_program_6(model: Model, posed: Posed, seed: int) -> Solution:
    """Solve the dual by Newton's method, or by L-BFGS if the channel is too large to decompose."""
    rows, _, _, target = posed.problem.terms[0]
    if posed.span is not None:
        # The answer lies in the family whose features are the channel's rows.
        point = solve_dual(rows.matrix, model.log_prior)[0]
        solution = Solution.of(point.p, point.tilt, optimal=True)
        return take_limits(model, restored(model, posed, solution), rows)
    probs = np.concatenate([source.values for source in model.exact], axis=-1)

    def refresh(step: int, p: Array) -> Preconditioner | None:
        # The dual's curvature along a signal is about that signal's probability.
        if step > 10 and step % 10:
            return None
        q = np.maximum(probs + rows.apply(p[None]) - target, probs)[0]
        return partial(np.multiply, 1 / (q + LEAST_SHARE / q.size))

    point, refuted = solve_large_dual(rows, target, model.log_prior, refresh)
    solution = Solution.of(point.p, point.tilt, optimal=True).measured(model)
    if solution.feasible or refuted:
        return solution
    # L-BFGS stalls on an ill-conditioned channel, where the interior-point method does not.
    solution = Solution.best_of(search(posed.problem, seed, posed.convex), posed.convex)
    residual = model.residual(solution.p)
    # Infeasibility is claimed only when the dual proves it.
    met = residual <= model.tolerance
    return solution._replace(residual=residual, converged=met, optimal=solution.optimal & met)


def restored(model: Model, posed: Posed, solution: Solution) -> Solution:
    """Judge each point by its residual in the user's own signals, after feasibility restoration.

    The solver scales up a channel's directions of small singular value, and with them any rounding
    in P(Y). So before a problem is called infeasible, minimise the unscaled squared error.
    """
    residual = model.residual(solution.p)
    if len(rows := np.flatnonzero(~(residual <= model.tolerance))):
        part, problem = take((model, posed.problem), rows)
        plain, ones = part.constraints(), np.ones(len(rows))
        squares = Squares(np.zeros((len(rows), 1)), np.ones((len(rows), plain.shape[0])))
        terms = Penalty(plain, squares, 100 * MAX_RHO * ones[:, None]), *problem.terms[1:]
        problem = problem._replace(
            kl_weight=0 * ones, terms=terms, absolute=1e-6, second_order=True
        )
        # With no features the interior-point method starts afresh, from the middle.
        free = model.features is None
        tilt = central(problem) if free else solution.tilt[rows]
        end = descend(problem, np.arange(len(rows)), tilt, WARM_RHO, free * MAX_RHO)
        found = end.x, end.tilt, part.residual(end.x)
        nearer = np.flatnonzero(~(residual[rows] <= found[-1]))
        put((solution.p, solution.tilt, residual), rows[nearer], take(found, nearer))
    # Any feasible point is an answer, if not a proved one.
    solution.converged[...] = True
    return solution.judged(residual, residual <= model.tolerance)
