"""Program 2: the member of a family that has given feature means."""

import numpy as np

from umaxent.core.batch import Array
from umaxent.core.boundary import take_limits
from umaxent.core.dual import solve_dual
from umaxent.core.problem import Problem, Solution, Source
from umaxent.core.reduce import span_of, unit_range, well_scaled


def match_moments(problem: Problem, moments: Array) -> Solution:
    """Solve for `moments` of shape (n, n_features). Only the features and the prior are used."""
    support = problem.prior > 0
    scale = unit_range(problem.features, support)[1]
    gaps = problem.features - moments[..., None]
    # A constant feature has no range to measure its error by, so its size is used.
    gaps /= np.where(scale < np.inf, scale, 1 + np.abs(moments))[..., None]
    rows = well_scaled(span_of(gaps, support))[0]
    point = solve_dual(rows, problem.log_prior)[0]
    # As a problem for `solve`, this is one exact source that must come out zero.
    stated = Problem((Source(gaps, 0 * moments, None),), (), None, problem.prior, problem.tolerance)
    return take_limits(
        stated, Solution.of(point.p, point.tilt, optimal=True).measured(stated), rows
    )


def match_distribution(problem: Problem, p: Array) -> Solution:
    """Solve for the feature means under `p`. With no features, every state's mass is matched."""
    if problem.features is None:
        return Solution.of(p, problem.tilt_of(p), optimal=True)
    return match_moments(problem, np.matvec(problem.features, p))
