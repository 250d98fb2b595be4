"""The default estimate from counts: a penalised likelihood whose penalty the data choose."""

import numpy as np

from umaxent.core.batch import Array, put, take
from umaxent.core.free import DENSE_STATES
from umaxent.core.linear import whitener
from umaxent.core.model import model_of
from umaxent.core.objective import Entropic
from umaxent.core.problem import Problem, Solution
from umaxent.core.wide import Wide
from umaxent.programs.large import FINELY, descend
from umaxent.programs.likelihood import likelihood_term, solve_penalised
from umaxent.programs.path import follow_path
from umaxent.programs.shrinkage import LEAST_PENALTY, RATIO, SPARED, choose


def solve_auto(problem: Problem, seed: int) -> Solution:
    """Fit at the least penalty, choose the penalty from the curvature there, and fit again."""
    if problem.features is None and not problem.exact:
        return follow_path(problem, seed)
    model = model_of(problem)
    solution = solve_penalised(problem, model, LEAST_PENALTY, seed)
    if isinstance(model.family, Wide) and model.exact is None:
        return refit_large(problem, model.family, solution)
    if problem.features is None:
        choosing = SPARED < problem.prior.shape[-1] <= DENSE_STATES
    else:
        choosing = problem.features.shape[-2] > SPARED and not problem.leash
    if not choosing:
        return solution
    p, chart = solution.p, model.family.chart(solution.p)
    # Exact constraints count with the divergence, so that directions which they hold are not free.
    entropic = chart.hessian(p, [term.curvature_at(p) for term in model.exact_terms()])
    data = chart.hessian(0 * p, [likelihood_term(problem, solution.penalty)[0].curvature_at(p)])
    penalty = choose_penalty(chart.slopes(solution.tilt[:, None]), entropic, data, solution.penalty)
    if len(raised := np.flatnonzero(penalty > solution.penalty)):
        put(solution, raised, solve_penalised(*take((problem, model, penalty), raised), seed))
    return solution


def refit_large(problem: Problem, family: Wide, solution: Solution) -> Solution:
    """Do the same with no chart. The curvatures cost as much as the fit, and shorten the second."""
    p, least = solution.p, solution.penalty
    entropic = family.rough_covariance(p[0])[None]
    data = family.hessian(p, 0 * p, [likelihood_term(problem, least)[0].curvature_at(p)])
    penalty = choose_penalty(family.slopes(p, solution.tilt[:, None]), entropic, data, least)
    objective = Entropic(family, problem.log_prior, (likelihood_term(problem, penalty)[0],))
    hessian = (entropic + data * least / penalty)[0]
    point, converged = descend(objective, solution.tilt, FINELY, hessian)
    return solution._replace(p=point.p, tilt=point.tilt, converged=converged, penalty=penalty)


def choose_penalty(slope: Array, entropic: Array, data: Array, least: Array) -> Array:
    """Choose c on the quadratic model of the log-likelihood around the fit at the `least` c.

    The arguments are the divergence's gradient and Hessian there, and the data term's Hessian.
    """
    # Find coordinates in which the divergence's Hessian is the identity, and the data's diagonal.
    whiten = whitener(entropic)
    ratios, axes = np.linalg.eigh(whiten.mT @ data @ whiten)
    n, low = len(least), least[:, None, None]
    info, weights = low * np.maximum(ratios, 0)[:, None], slope @ whiten @ axes
    penalties = low * RATIO ** np.arange(48)[:, None]
    moved = weights * (penalties - low) / (info + penalties)
    deviance = (moved * (2 * low * weights + info * moved)).sum(axis=-1)
    return penalties[np.arange(n), choose(deviance, (info / (info + penalties)).sum(axis=-1)), 0]
