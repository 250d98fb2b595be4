"""The default estimate from counts: shrink toward the prior by as much as the data call for.

It maximises loglik − c · KL(p ‖ prior). Let γ(c) be the effective number of parameters. Two rules
each propose a c of at least 2, and the smaller is used:

A. the largest c whose deviance exceeds that at c = 2 by no more than γ(2) − 3, but if
   γ(2) > 3, no less than the c that minimises deviance + 2 γ;
B. the c that minimises deviance + 6 γ.

A over-shrinks sparse distributions, and B smooth ones. With no features, c is the end of a path of
short proximal steps from the prior: that leaves well-measured directions almost unshrunk, which one
fixed penalty cannot do on an ill-conditioned channel.
"""

import numpy as np

from umaxent.core.batch import Array, put, take
from umaxent.core.counts import likelihood_term, solve_penalised
from umaxent.core.family import centre, normalise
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
# Rule B's price of a parameter. Akaike's is 2, but p is harder to estimate than its signals.
PRICE = 6.0
# Successive candidates for c differ by this factor.
RATIO = 2**0.5
# A stage ends with a step this short, which is nearly always its first.
SHORT, MAX_STEPS = 0.3, 20
# A large problem leaves the path so many stages after the best.
PATIENCE = 3
# Of the parameters that a stage adds, this many count even if as many others die.
LEAST_GROWTH = 0.3
# L-BFGS stops when a step promises less than this, in nats of divergence.
FINELY = 1e-7


def solve_auto(problem: Problem, seed: int) -> Solution:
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


def choose(deviance: Array, freedom: Array) -> Array:
    """Apply the two rules to candidates, in order of rising c along the last axis."""
    allowed = deviance[:, :1] + np.maximum(freedom[:, :1] - SPARED, 0)
    rule_a = np.logical_and.accumulate(deviance <= allowed, axis=-1).sum(axis=-1) - 1
    rule_b, akaike = (np.argmin(deviance + price * freedom, axis=-1) for price in (PRICE, 2))
    # An unlucky sample can drive rule A far down an ill-conditioned path. Akaike's rule stops it.
    return np.minimum(np.maximum(rule_a, akaike * (freedom[:, 0] > SPARED)), rule_b)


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


def transpose_each(rows: Rows, stack: Array) -> Array:
    if stack.shape[1] == 1:
        return rows.transpose(stack[:, 0])[:, None]
    return stack @ rows.columns.mT


def follow_path(problem: Problem, seed: int) -> Solution:
    """Take proximal steps from the prior, lowering c to its least, and keep the chosen stage."""
    (n, n_states), log_prior = problem.prior.shape, problem.log_prior
    term, least = likelihood_term(problem, LEAST_PENALTY)
    # The path begins at c = 4 N, where the data have hardly moved p.
    n_stages = np.maximum(np.ceil(np.log(4 * term.limit) / np.log(RATIO)), 0).astype(int) + 1
    deviance, freedom = np.full((2, n, n_stages.max(initial=1)), np.inf)
    # γ is how far the fitted signals follow noise in the data: a trace, over each signal in turn
    # if the problem is small, else estimated with one random pattern.
    n_rows = term.rows.apply(problem.prior).shape[-1]
    large = max(n_states, n_rows) > DENSE_STATES
    noise = (
        np.random.default_rng(seed).choice([-1.0, 1.0], (1, n_rows)) if large else np.eye(n_rows)
    )
    echo = np.zeros((n, len(noise), n_states))
    tilt, (spent, most), tilts = np.zeros((n, n_states)), np.zeros((2, n)), {}
    # Stage s has c = least · RATIO**s.
    for stage in reversed(range(deviance.shape[1])):
        if not len(rows := np.flatnonzero(stage < n_stages)):
            break
        weight = term.limit[rows] / RATIO**stage - spent[rows]
        spent[rows] += weight
        part = (term if len(rows) == n else take(term, rows))._replace(limit=weight)
        objective = Entropic(Exponential(), log_prior[rows] + tilt[rows], (part,))
        start = objective.at(np.zeros((len(rows), n_states)), weight)
        point = minimise(objective, start, max_steps=MAX_STEPS, shortest=SHORT)[0]
        tilt[rows] += point.tilt
        tilts[stage] = tilt.copy()

        p, (q,), weight = point.p, point.signals, weight[:, None]
        fisher = part.misfit.expand(q, weight, np.zeros_like(q))[1]
        shove = transpose_each(
            part.rows, np.sqrt(np.maximum(fisher.diagonal, 0) / weight)[:, None] * noise
        )
        before = echo[rows]
        forces = before + weight[..., None] * shove
        echo[rows] = after = respond(p, np.ones_like(p), [(part.rows, fisher)], forces)
        # γ stalls when states die as fast as new directions are fitted. But it was the noise that
        # killed them, so γ never falls, and a stage that fits something new is never free.
        old, new = (
            np.vecdot(centre(x, p[:, None]) * p[:, None], shove).sum(-1) for x in (before, after)
        )
        most[rows] = np.maximum(new, most[rows] + np.clip(new - old, 0, LEAST_GROWTH))
        # Until they are reached, later stages look like this one.
        freedom[rows, : stage + 1] = most[rows, None]
        deviance[rows, : stage + 1] = (2 * term.limit[rows] * least[rows] * point.misfits[0])[
            :, None
        ]
        if large:
            # The rest of the path is costly. Leave it once the data are fitted and rule B is past.
            fitted = deviance[:, stage] < n_rows - most
            past = np.argmin(deviance + PRICE * freedom, axis=-1) >= stage + PATIENCE
            n_stages[fitted & past] = 0
    chosen = choose(deviance, freedom)
    for stage in set(chosen):
        tilt[chosen == stage] = tilts[stage][chosen == stage]
    solution = Solution.of(normalise(log_prior, tilt)[0], tilt, optimal=True)
    return solution._replace(penalty=least * RATIO**chosen)
