"""The search with a term for counts, beside any exact constraints."""

import numpy as np

from umaxent.core.batch import Array, put, take
from umaxent.core.linear import TINY
from umaxent.core.model import Model, solution_of
from umaxent.core.newton import minimise
from umaxent.core.objective import RIGID, Entropic, Point
from umaxent.core.problem import Problem, Solution
from umaxent.core.search import Landscape, search
from umaxent.core.terms import EDGE, GIVE, Deviance, Region, Squares, Term
from umaxent.programs.program7 import solve_exact

# Beside exact channels the likelihood's weight stays below this, so that they prevail over it.
BESIDE_EXACT = 1e-4 * RIGID
# How much stiffer exact constraints become where the counts have prevailed over them.
HARDER = 1e3
# Each update of the multipliers shrinks what a constraint gives by a factor of 1,000 or more.
UPDATES = 3


def weakness(problem: Problem) -> Array | float:
    """Return about how many signals of a lone channel tell as much as one state seen directly."""
    channel = problem.sampled[0].channel
    if len(problem.sampled + problem.exact) > 1 or not isinstance(channel, np.ndarray):
        return 1.0
    mean = np.matvec(channel, problem.prior)
    spread = np.matvec((channel - mean[..., None]) ** 2, problem.prior) / np.maximum(mean, TINY)
    return np.clip(min(channel.shape[1:]) / (spread.sum(axis=-1) + TINY), 1, 1e6)


def optimise(
    problem: Problem, model: Model, term: Term, within: Array | float, seed: int
) -> Solution:
    """Search with `term` beside any exact constraints, and measure those at the result."""
    convex = model.landscape.convex & all(source.efficiency is None for source in problem.sampled)
    # The counts pull p off the exact constraints by about the ratio of their weights.
    give = 10 * np.minimum(term.limit, BESIDE_EXACT)[:, None] / RIGID
    objective = Entropic(model.family, model.log_prior, (*model.exact_terms(give), term))
    far = isinstance(term.misfit, Deviance)
    landscape = Landscape(convex, convex, np.full(len(convex), -1), True, weakness(problem), far)
    solution = solution_of(search(objective, landscape, seed), convex, within)
    if len(objective.terms) > 1:
        take_up_give(objective, solution, np.arange(len(convex)))
    elif isinstance(region := term.misfit, Region):
        over = region.distance(term.rows.apply(solution.p)) / region.radius - 1
        take_up_give(objective, solution, np.flatnonzero((over > EDGE) & (over < GIVE)))
    if problem.exact and len(rows := np.flatnonzero(~solution.measured(problem).ok)):
        put(solution, rows, hold_harder(*take((problem, objective), rows), seed))
    return solution.measured(problem)


def hold_harder(problem: Problem, objective: Entropic, seed: int) -> Solution:
    """The counts have torn p off the exact constraints, so start again from a point on them."""
    held, *others = objective.terms
    objective = objective._replace(terms=(held._replace(limit=held.limit * HARDER), *others))
    alone = solve_exact(problem, seed)
    point, converged = settle(objective, alone.tilt)
    found = Solution.of(point.p, point.tilt, optimal=False)._replace(converged=converged)
    take_up_give(objective, found, np.arange(len(converged)))
    # An empty region leaves no compromise worth having, and the exact channels are not to blame.
    lost = np.flatnonzero(~found.measured(problem).feasible)
    found.p[lost], found.tilt[lost], found.converged[lost] = alone.p[lost], alone.tilt[lost], False
    return found


def take_up_give(objective: Entropic, solution: Solution, rows: Array) -> None:
    """The method of multipliers: aim past each constraint by as much as it gave."""
    if not len(rows):
        return
    objective = take(objective, rows)
    goals = [term.misfit for term in objective.terms]
    point = objective.at(solution.tilt[rows], np.inf)
    for _ in range(UPDATES):
        terms = []
        for term, goal, q in zip(objective.terms, goals, point.signals, strict=True):
            aim = term.misfit
            if isinstance(aim, Squares):
                aim = aim._replace(target=aim.target - q)
            elif isinstance(aim, Region) and isinstance(goal, Region):
                over = np.clip(goal.distance(q) - goal.radius, 0, GIVE * goal.radius)
                aim = aim._replace(radius=aim.radius - over)
            terms.append(term._replace(misfit=aim))
        objective = objective._replace(terms=tuple(terms))
        slopes = tuple(term.slope(q) for term, q in zip(terms, point.signals, strict=True))
        point = settle(objective, point.tilt, slopes)[0]
    solution.p[rows], solution.tilt[rows] = point.p, point.tilt


def settle(
    objective: Entropic, tilt: Array, multipliers: tuple[Array, ...] | None = None
) -> tuple[Point, Array]:
    """Minimise from `tilt` at the final stiffness, where valleys are narrowest."""
    return minimise(objective._replace(careful=True), objective.at(tilt, np.inf, multipliers))
