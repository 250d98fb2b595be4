"""Maximum likelihood, with a weight on the entropy."""

import numpy as np

from umaxent.core.batch import Array, put, take
from umaxent.core.model import Model, model_of, solution_of
from umaxent.core.objective import RIGID, Entropic
from umaxent.core.problem import Problem, Solution
from umaxent.core.terms import Term
from umaxent.core.wide import Wide
from umaxent.programs.boundary import take_limits
from umaxent.programs.counts import BESIDE_EXACT, optimise, settle
from umaxent.programs.large import search_wide
from umaxent.programs.statistics import deviance

# A local optimum is listed as an alternative if its log-likelihood is within this of the best:
# about what a 95% test on two parameters could not tell apart.
RIVAL = 3.0
# A fit has settled if a hundred more steps add less than this to its log-likelihood.
SETTLED = 0.01


def likelihood_term(problem: Problem, penalty: Array | float) -> tuple[Term, Array]:
    """Return the term for −loglik / penalty, and the penalty, raised to what floats can resolve."""
    rows, misfit, size = deviance(problem)
    penalty = np.maximum(
        penalty, size / (BESIDE_EXACT if problem.exact or problem.leash else RIGID)
    )
    return Term(rows, misfit, size / penalty), penalty


def solve_penalised(problem: Problem, model: Model, penalty: Array | float, seed: int) -> Solution:
    """Maximise loglik − penalty · KL(p ‖ prior)."""
    term, penalty = likelihood_term(problem, penalty)
    if isinstance(model.family, Wide) and model.exact is None:
        optima = search_wide(
            Entropic(model.family, model.log_prior, (term,)), term.limit * penalty, seed
        )
        return solution_of(optima, model.landscape.convex, RIVAL / penalty)._replace(
            penalty=penalty
        )
    solution = optimise(problem, model, term, RIVAL / penalty, seed)._replace(penalty=penalty)
    if not model.exact_terms() and len(rows := np.flatnonzero(~solution.converged)):
        # Weights that run off to infinity at several speeds may never settle, but the fit does.
        objective = take(Entropic(model.family, model.log_prior, (term,)), rows)
        point = settle(objective, solution.tilt[rows])[0]
        last, converged = settle(objective, point.tilt, point.multipliers)
        converged |= np.abs(point.value - last.value) * penalty[rows] < SETTLED
        put((solution.p, solution.tilt, solution.converged), rows, (last.p, last.tilt, converged))
    return solution


def solve_ml(problem: Problem, seed: int) -> Solution:
    """Maximise the likelihood. A vanishing weight on the entropy breaks its ties."""
    model = model_of(problem)
    solution = solve_penalised(problem, model, 0.0, seed)
    return take_limits(problem, solution._replace(penalty=0 * solution.penalty), model.family)
