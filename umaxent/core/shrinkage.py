"""The default estimate from counts: shrink toward the prior by as much as the data call for.

It maximises loglik − c · KL(p ‖ prior). Let γ(c) be the effective number of parameters. Two rules
each propose a c of at least 2, and the smaller is used:

A. the largest c whose deviance exceeds that at c = 2 by no more than γ(2) − 3;
B. the c that minimises deviance + 4 γ.

A over-shrinks sparse distributions, and B smooth ones. With no features, c is the end of a path of
short proximal steps from the prior: that leaves well-measured directions almost unshrunk, which one
fixed penalty cannot do on an ill-conditioned channel.
"""

import numpy as np

from umaxent.core.batch import Array, put, take
from umaxent.core.counts import likelihood_term, solve_penalised
from umaxent.core.free import DENSE_STATES, Exponential, respond
from umaxent.core.model import Model, model_of
from umaxent.core.newton import minimise
from umaxent.core.objective import Entropic
from umaxent.core.problem import Problem, Solution
from umaxent.core.rows import Rows
from umaxent.core.terms import Curvature, Term
from umaxent.core.wide import Wide, descend

# Close to the Bayes estimate when log p varies by about 1 between states.
LEAST_PENALTY = 2.0
# Rule A spares this many parameters, as the James-Stein estimator spares two.
SPARED = 3.0
# Rule B's price of a parameter: twice Akaike's, since p is harder to estimate than its signals.
PRICE = 4.0
# Successive candidates for c differ by this factor.
RATIO = 2**0.5
STEPS_PER_STAGE = 1
# L-BFGS stops when a step promises less than this, in nats of divergence.
FINELY = 1e-7


def solve_auto(problem: Problem, seed: int) -> Solution:
    model = model_of(problem)
    if problem.features is None and not problem.exact:
        return follow_path(problem, model, seed)
    solution = solve_penalised(problem, model, LEAST_PENALTY, seed)
    n_parameters = (
        problem.prior.shape[-1] if problem.features is None else problem.features.shape[-2]
    )
    wide = isinstance(model.family, Wide) and model.exact is None
    if (n_parameters <= SPARED and not wide) or (
        problem.features is None and n_parameters > DENSE_STATES
    ):
        return solution
    slope, entropic, information = curvatures_at(problem, model, solution)
    penalty = choose_penalty(slope, entropic, information, solution.penalty)
    if wide:
        # These curvatures cost as much as the fit did, and they make the second fit a few steps.
        objective = Entropic(model.family, model.log_prior, (likelihood_term(problem, penalty)[0],))
        hessian = (entropic + information / penalty)[0]
        point, converged = descend(
            objective, solution.tilt, np.random.default_rng(seed), FINELY, hessian
        )
        return solution._replace(p=point.p, tilt=point.tilt, converged=converged, penalty=penalty)
    if len(raised := np.flatnonzero(penalty > solution.penalty)):
        put(solution, raised, solve_penalised(*take((problem, model, penalty), raised), seed))
    return solution


def choose(deviance: Array, freedom: Array) -> Array:
    """Apply the two rules to candidates, in order of rising c along the last axis."""
    allowed = deviance[:, :1] + np.maximum(freedom[:, :1] - SPARED, 0)
    rule_a = np.logical_and.accumulate(deviance <= allowed, axis=-1).sum(axis=-1) - 1
    return np.clip(np.argmin(deviance + PRICE * freedom, axis=-1), 0, np.maximum(rule_a, 0))


def curvatures_at(problem: Problem, model: Model, solution: Solution) -> tuple[Array, Array, Array]:
    """Return the divergence's gradient and Hessian in the family, and the Fisher information.

    Exact constraints count with the divergence, so that directions which they hold are not free.
    """
    p = solution.p

    def curvature(term: Term) -> tuple[Rows, Curvature]:
        q = term.rows.apply(p)
        return term.rows, term.misfit.expand(q, term.limit[:, None], np.zeros_like(q))[1]

    held = [curvature(term) for term in model.exact_terms()]
    slope, entropic = model.family.quadratic(p, solution.tilt, p, held)
    data = curvature(likelihood_term(problem, solution.penalty)[0])
    information = model.family.quadratic(p, solution.tilt, 0 * p, [data])[1]
    return slope, entropic, information * solution.penalty[:, None, None]


def choose_penalty(slope: Array, entropic: Array, information: Array, least: Array) -> Array:
    """Choose c on the quadratic model of the log-likelihood around the fit at the `least` c."""
    # Find coordinates in which the divergence's Hessian is the identity, and the data's diagonal.
    variance = np.einsum("nii->ni", entropic)
    scale = 1 / np.sqrt(np.where(variance > 0, variance, np.inf))[..., None]
    sizes, axes = np.linalg.eigh(scale * entropic * scale.mT)
    whiten = scale * axes / np.sqrt(np.where(sizes > 1e-13, sizes, np.inf))[:, None]
    ratios, axes = np.linalg.eigh(whiten.mT @ information @ whiten)
    info, weights = np.maximum(ratios, 0)[:, None], np.vecmat(slope, whiten @ axes)[:, None]

    n, low = len(least), least[:, None, None]
    penalties = low * RATIO ** np.arange(48)[:, None]
    moved = weights * (penalties - low) / (info + penalties)
    deviance = (moved * (2 * low * weights + info * moved)).sum(axis=-1)
    return penalties[np.arange(n), choose(deviance, (info / (info + penalties)).sum(axis=-1)), 0]


def follow_path(problem: Problem, model: Model, seed: int) -> Solution:
    """Take proximal steps from the prior, lowering c to its least, and keep the chosen stage."""
    n, n_states = problem.prior.shape
    term, least = likelihood_term(problem, LEAST_PENALTY)
    size = term.limit * least
    # The path begins at c = 4 N, where the data have hardly moved p.
    n_stages = np.maximum(np.ceil(np.log(4 * term.limit) / np.log(RATIO)), 0).astype(int) + 1
    tilts = np.zeros((n, n_stages.max(initial=1), n_states))
    deviance, freedom = np.full((2, *tilts.shape[:2]), np.inf)
    # γ is the trace of a linear map: exact if it is small, else estimated from one random probe.
    if n_states <= DENSE_STATES:
        probes = np.eye(n_states)
    else:
        probes = np.random.default_rng(seed).choice([-1.0, 1.0], (1, n_states))
    unmoved = np.tile(probes, (n, 1, 1))
    tilt, spent = np.zeros((n, n_states)), np.zeros(n)
    for stage in reversed(range(tilts.shape[1])):
        rows = (
            slice(None)
            if stage < n_stages.min(initial=1 + stage)
            else np.flatnonzero(stage < n_stages)
        )
        weight = term.limit[rows] / RATIO**stage - spent[rows]
        spent[rows] += weight
        part = take(term, rows)._replace(limit=weight)
        objective = Entropic(Exponential(), model.log_prior[rows] + tilt[rows], (part,))
        start = objective.at(np.zeros_like(tilt[rows]), weight)
        point = minimise(objective, start, max_steps=STEPS_PER_STAGE)[0]
        tilt[rows] += point.tilt
        curvature = part.misfit.expand(point.signals[0], weight[:, None], 0 * point.signals[0])[1]
        root = np.sqrt(np.maximum(point.p, 1e-12))[:, None]
        unmoved[rows] = root * respond(
            point.p, np.ones_like(point.p), [(part.rows, curvature)], unmoved[rows] / root
        )
        tilts[rows, stage] = tilt[rows]
        deviance[rows, stage] = 2 * size[rows] * point.misfits[0]
        freedom[rows, stage] = n_states - 1 - np.vecdot(unmoved[rows], probes).sum(axis=-1)
    chosen = choose(deviance, freedom)
    tilt = tilts[np.arange(n), chosen]
    p = np.exp(model.log_prior + tilt)
    return Solution.of(p / p.sum(axis=-1, keepdims=True), tilt, optimal=True)._replace(
        penalty=least * RATIO**chosen
    )
