"""The default estimate from counts: a penalised likelihood whose penalty the data choose."""

import numpy as np

from umaxent.core.batch import Array, put, take
from umaxent.core.free import DENSE_STATES
from umaxent.core.linear import whitener
from umaxent.core.model import Model, model_of
from umaxent.core.objective import Entropic
from umaxent.core.problem import Problem, Solution
from umaxent.core.rows import Rows
from umaxent.core.terms import Curvature, Term
from umaxent.core.wide import FINELY, Wide, descend
from umaxent.programs.likelihood import likelihood_term, solve_penalised
from umaxent.programs.path import follow_path
from umaxent.programs.shrinkage import LEAST_PENALTY, RATIO, SPARED, choose


def solve_auto(problem: Problem, seed: int) -> Solution:
    """Fit at the least penalty, choose the penalty from the curvature there, and fit again."""
    if problem.features is None and not problem.exact:
        return follow_path(problem, seed)
    model = model_of(problem)
    solution = solve_penalised(problem, model, LEAST_PENALTY, seed)
    wide = isinstance(model.family, Wide) and model.exact is None
    if problem.features is None:
        choosing = SPARED < problem.prior.shape[-1] <= DENSE_STATES
    else:
        choosing = wide or (problem.features.shape[-2] > SPARED and not problem.leash)
    if not choosing:
        return solution
    slope, entropic, information = curvatures_at(problem, model, solution)
    penalty = choose_penalty(slope, entropic, information, solution.penalty)
    if wide:
        # These curvatures cost as much as the fit did, and they make the second fit a few steps.
        objective = Entropic(model.family, model.log_prior, (likelihood_term(problem, penalty)[0],))
        hessian = (entropic + information / penalty)[0]
        point, converged = descend(objective, solution.tilt, FINELY, hessian)
        return solution._replace(p=point.p, tilt=point.tilt, converged=converged, penalty=penalty)
    if len(raised := np.flatnonzero(penalty > solution.penalty)):
        put(solution, raised, solve_penalised(*take((problem, model, penalty), raised), seed))
    return solution


def curvatures_at(problem: Problem, model: Model, solution: Solution) -> tuple[Array, Array, Array]:
    """Return the divergence's gradient and Hessian in the family, and the Fisher information.

    Exact constraints count with the divergence, so that directions which they hold are not free.
    """
    p = solution.p

    def curvature(term: Term) -> tuple[Rows, Curvature]:
        return term.rows, term.curvature(term.rows.apply(p))

    held = [curvature(term) for term in model.exact_terms()]
    if isinstance(model.family, Wide) and not held:
        entropic = model.family.rough_covariance(p[0])[None]
    else:
        entropic = model.family.quadratic(p, solution.tilt, p, held)[1]
    data = curvature(likelihood_term(problem, solution.penalty)[0])
    slope, information = model.family.quadratic(p, solution.tilt, 0 * p, [data])
    return slope, entropic, information * solution.penalty[:, None, None]


def choose_penalty(slope: Array, entropic: Array, information: Array, least: Array) -> Array:
    """Choose c on the quadratic model of the log-likelihood around the fit at the `least` c."""
    # Find coordinates in which the divergence's Hessian is the identity, and the data's diagonal.
    whiten = whitener(entropic)
    ratios, axes = np.linalg.eigh(whiten.mT @ information @ whiten)
    info, weights = np.maximum(ratios, 0)[:, None], np.vecmat(slope, whiten @ axes)[:, None]

    n, low = len(least), least[:, None, None]
    penalties = low * RATIO ** np.arange(48)[:, None]
    moved = weights * (penalties - low) / (info + penalties)
    deviance = (moved * (2 * low * weights + info * moved)).sum(axis=-1)
    return penalties[np.arange(n), choose(deviance, (info / (info + penalties)).sum(axis=-1)), 0]
