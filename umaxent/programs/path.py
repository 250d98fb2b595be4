"""The default estimate with no features: short proximal steps from the prior, stopped early.

Each stage maximises loglik − w · KL(p ‖ the last p), and the values of 1 / w add up to 1 / c. That
leaves well-measured directions almost unshrunk while it holds back the others, which one fixed
penalty cannot do on an ill-conditioned channel.
"""

import numpy as np

from umaxent.core.batch import Array, take
from umaxent.core.family import centre, normalise
from umaxent.core.free import DENSE_STATES, Exponential, respond
from umaxent.core.newton import minimise
from umaxent.core.objective import Entropic, Point
from umaxent.core.problem import Problem, Solution
from umaxent.core.terms import Term
from umaxent.programs.likelihood import likelihood_term
from umaxent.programs.shrinkage import LEAST_PENALTY, PRICE, RATIO, choose, ill_conditioned

# A stage ends with a step this short, which is nearly always its first.
SHORT, MAX_STEPS = 0.3, 20
# Of the parameters that a stage adds, this many count even if as many others die.
LEAST_GROWTH = 0.3
# With no features, to follow one unlucky direction can cost a hundred times the usual error. So a
# parameter must earn twice Akaike's price.
WARY = 4.0


def follow_path(problem: Problem, seed: int) -> Solution:
    """Lower c to its least, and keep the chosen stage. Stage s has c = least · RATIO**s."""
    (n, n_states), log_prior = problem.prior.shape, problem.log_prior
    term, least = likelihood_term(problem, LEAST_PENALTY)
    size, n_rows = term.limit * least, term.rows.apply(problem.prior).shape[-1]
    # The path begins at c = 4 N, where the data have hardly moved p.
    n_stages = np.maximum(np.ceil(np.log(4 * term.limit) / np.log(RATIO)), 0).astype(int) + 1
    deviance = np.full((n, n_stages.max(initial=1)), np.inf)
    freedom = np.zeros(deviance.shape)
    # γ is a trace: over each signal in turn if the problem is small, else over one random pattern.
    large = max(n_states, n_rows) > DENSE_STATES
    noise = np.random.default_rng(seed).choice([-1.0, 1.0], n_rows) if large else None
    echo = np.zeros((n, 1 if large else n_rows, n_states))
    tilt, spent, tilts = np.zeros((n, n_states)), np.zeros(n), {}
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
        echo[rows], old, new = follow_noise(part, point, noise, echo[rows])
        # γ stalls when states die as fast as new directions are fitted. But it was the noise that
        # killed them, so γ never falls, and a stage that fits something new is never free.
        new = np.maximum(new, freedom[rows, stage] + np.clip(new - old, 0, LEAST_GROWTH))
        # Until they are reached, later stages look like this one.
        freedom[rows, : stage + 1] = new[:, None]
        deviance[rows, : stage + 1] = 2 * (size[rows] * point.misfits[0])[:, None]
        if large:
            # The rest of the path is costly. Leave it once the data are fitted and it has blown up.
            fitted = deviance[:, stage] < n_rows - freedom[:, stage]
            rule_b = np.argmin(deviance + PRICE * freedom, axis=-1)
            n_stages[fitted & ill_conditioned(freedom, rule_b)] = 0
    chosen = choose(deviance, freedom, WARY)
    for stage in set(chosen):
        tilt[chosen == stage] = tilts[stage][chosen == stage]
    solution = Solution.of(normalise(log_prior, tilt)[0], tilt, optimal=True)
    return solution._replace(penalty=least * RATIO**chosen)


def follow_noise(
    term: Term, point: Point, noise: Array | None, echo: Array
) -> tuple[Array, Array, Array]:
    """Carry through one stage the `echo` in log p of a pattern of `noise` in the counts.

    With none given, there is a pattern for each signal. Also return γ before and after the stage:
    how far the fitted signals follow the patterns.
    """
    p, (q,), weight = point.p, point.signals, term.limit[:, None]
    fisher = term.misfit.expand(q, weight, np.zeros_like(q))[1]
    scale = np.sqrt(np.maximum(fisher.diagonal, 0) / weight)
    if noise is None:
        shove = scale[..., None] * term.rows.columns.mT
    else:
        shove = term.rows.transpose(scale * noise)[:, None]
    after = respond(p, np.ones_like(p), [(term.rows, fisher)], echo + weight[..., None] * shove)
    flow = shove * p[:, None]
    return after, np.vecdot(centre(echo, p[:, None]), flow).sum(-1), np.vecdot(after, flow).sum(-1)
