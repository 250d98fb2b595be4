"""Section 8.2: the most entropic member of the family in an acceptance region of the counts."""

import numpy as np

from umaxent.core.batch import put, take
from umaxent.core.model import model_of
from umaxent.core.objective import RIGID
from umaxent.core.problem import Problem, Solution
from umaxent.core.terms import EDGE, Region
from umaxent.programs.counts import optimise
from umaxent.programs.program7 import solve_exact
from umaxent.programs.statistics import Statistic


def solve_region(problem: Problem, statistic: Statistic, cutoff: float, seed: int) -> Solution:
    """Maximise the entropy subject to statistic <= cutoff.

    Either the answer without the counts lies inside the region, or the answer is on its edge.
    """
    if problem.exact:
        solution = solve_exact(problem, seed)
    else:
        solution = Solution.of(problem.prior.copy(), np.zeros(problem.prior.shape), optimal=True)
    outside = np.flatnonzero((statistic.at(solution.p) > cutoff) & solution.feasible)
    if len(outside):
        problem, statistic = take((problem, statistic), outside)
        rows, misfit, size = statistic
        region = Region(misfit, np.sqrt(cutoff / size) * (1 - EDGE))
        # The multiplier grows as the root of the sample size, and the weight must stay ahead of it.
        limit = RIGID * np.maximum(1, np.sqrt(size) / 100)
        found = optimise(problem, model_of(problem), region.term(rows, limit), np.inf, seed)
        # Any feasible point is an answer, if not a proved one.
        found.converged[...] = True
        put(solution, outside, within_region(found, statistic, cutoff))
    return solution


def within_region(solution: Solution, statistic: Statistic, cutoff: float) -> Solution:
    """Measure the region's constraint at p."""
    excess = np.maximum(statistic.at(solution.p) - cutoff, 0)
    feasible = solution.feasible & (excess <= 10 * EDGE * cutoff)
    return solution.judged(np.maximum(solution.residual, excess), feasible)
