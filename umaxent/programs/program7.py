"""Programs 7 to 11: the most entropic member of the family that gives exactly the known signals."""

import numpy as np

from umaxent.core.batch import Array
from umaxent.core.family import centre, even_on
from umaxent.core.model import Model, model_of, solution_of
from umaxent.core.objective import Entropic
from umaxent.core.problem import Problem, Solution
from umaxent.core.reduce import CHANNEL_RANK
from umaxent.core.search import search
from umaxent.programs.boundary import take_limits
from umaxent.programs.mending import measure
from umaxent.programs.program6 import solve_program_6

# The entropy lost is about the square of a tilt's distance from the channel's span.
IN_SPAN = 1e-6


def solve_exact(problem: Problem, seed: int) -> Solution:
    """Solve with the exact sources of `problem`, ignoring any others."""
    problem = problem._replace(sampled=())
    if problem.features is None:
        return solve_program_6(problem)
    model = model_of(problem)
    objective = Entropic(model.family, model.log_prior, (*model.exact_terms(),))
    solution = solution_of(search(objective, model.landscape, seed), model.landscape.unique)
    if model.span is not None:
        solution.optimal[...] |= solves_program_6(model, solution, problem.prior > 0)
    return take_limits(problem, measure(problem, model, solution), model.family)


def solves_program_6(model: Model, solution: Solution, support: Array) -> Array:
    """Say where the tilt is a combination of channel rows, so that no distribution does better."""
    assert model.span is not None
    directions = model.span.leading(CHANNEL_RANK)
    tilt = centre(solution.tilt, even_on(support)) * support
    beside = tilt - np.vecmat(np.matvec(directions, tilt), directions)
    return np.abs(beside).max(axis=-1) < IN_SPAN
