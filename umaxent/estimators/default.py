"""The default estimate from counts: an average of the tilts along the proximal path.

The path (see `umaxent.estimators.path`) begins at the prior, or at the answer for any exact
channels. Its penalty c falls from N by a factor of √2 at each stage. A stage with c >= 2 has weight

    (the range of log c that it covers) · exp(−(D + 4 γ) / 2),

where D is its deviance and γ its effective number of parameters. This is Akaike's weight, with 4
in place of 2.

Shrinking the whole tilt log(p / prior) biases sums of p toward the prior, though the data usually
measure the tilt's scale well. So each stage has a score statistic z for scaling the tilt up. If z
is positive, the stage keeps only the part

    1 / (1 + (4 z)²)

of its weight, with any that was passed to it, and passes the rest to the next. Weight passes below
c = 2 only if z > 3 there.

With features, `across_maxima` may replace the average with another maximum, and ties are then
broken by entropy.
"""

from typing import NamedTuple

import numpy as np

from umaxent.core.batch import Array, join, put, take
from umaxent.core.descent import SAME_POINT, descend
from umaxent.core.likelihood import Statistic
from umaxent.core.linear import ROUNDING
from umaxent.core.optimiser import HELD, Problem
from umaxent.estimators.exact import solve_exact
from umaxent.estimators.learned import across_tables
from umaxent.estimators.likelihood import best_of, break_ties, penalised, solve_ml
from umaxent.estimators.model import Model, Solution
from umaxent.estimators.path import Stage
from umaxent.estimators.posing import Posed, pose, pose_counts

# The deviance charged for a parameter, and the z at which a stage keeps half its weight. Both were
# tuned on separate seeds of `benchmarks.estimators`. Lower values shrink less, which suits a peaked
# p. Higher ones suit a channel that blurs.
PRICE, LIMIT = 4.0, 0.25
# The least c with a weight of its own: close to the Bayes estimate when log p varies by about 1.
LEAST_PENALTY = 2.0
# Weight goes on past it only where z is larger than this, which noise alone hardly ever gives.
SURE = 3.0
# Each stage divides c by this. With longer steps, an ill-conditioned channel's noise is fitted.
RATIO = 2**0.5
# A relative weight that is too small to matter.
NEGLIGIBLE = 1e-3


class Average(NamedTuple):
    """The average so far. Weights are logarithms."""

    value: Array  # the tilt, and then log c
    weight: Array  # the total that the stages have kept
    passed: Array  # the weight that is being passed to the next stage


def solve_default(model: Model, seed: int) -> Solution:
    """Return the default estimate. Its `penalty` is the weighted geometric mean of c."""
    if model.calibration and model.calibration.recipe.layout.learned:
        # Near the prior a learned table would explain all the data, so fix it by `solve_ml` first.
        best = solve_ml(model, seed)
        found = solve_default(model.with_tables(best.cells), seed)
        kept = {name: getattr(best, name) for name in ("cells", "tied", "alternatives", "maxima")}
        return found._replace(converged=found.converged & best.converged, **kept)
    first, alone = solve_exact(model, seed), pose(model)
    (posed, statistic), n_states = pose_counts(model, alone), model.prior.shape[-1]
    problem = posed.problem
    origin = join([first.tilt, np.zeros((len(first.p), problem.n_cells))], axis=-1)
    with np.errstate(all="ignore"):
        mean, end, converged = follow(Stage.first(moved(problem, origin), statistic, seed))
    tilt = origin + mean[:, :-1]
    if problem.terms:  # An average of tilts stays in the family, but not on the constraints.
        near, held = moved(alone.problem, tilt[:, :n_states]), np.full(len(tilt), HELD)
        near = near._replace(family=near.family.without_barrier())
        tilt[:, :n_states] += descend(near, np.arange(len(tilt)), 0 * first.p, held, 0 * held).tilt
    solution = Solution.of(*problem.measure(tilt)[:2], optimal=False, n_cells=problem.n_cells)
    solution = solution._replace(penalty=np.exp(mean[:, -1]), converged=converged)
    if posed.basis is not None and len(rows := np.flatnonzero(first.feasible)):
        parts = take((posed, statistic, solution, origin + end), rows)
        put(solution, rows, across_maxima(*parts, seed))
        solution = break_ties(model.with_tables(solution.cells), posed, solution, seed)
    return solution.measured(model)


def moved(problem: Problem, tilt: Array) -> Problem:
    """Return the problem whose prior is the member with this tilt."""
    return problem._replace(log_prior=problem.log_prior + tilt)


def follow(stage: Stage) -> tuple[Array, Array, Array]:
    """Follow each path to its end. Return the average, the last tilt, and whether it converged."""
    (n, size), nothing = stage.tilt.shape, np.full(len(stage.tilt), -np.inf)
    average = Average(np.zeros((n, size + 1)), nothing, nothing)
    active = np.arange(n)
    result = np.zeros((n, size + 1)), np.zeros((n, size)), np.ones(n, dtype=bool)
    while len(active):
        stage, average, done = advance(stage, average)
        if done.any():
            put(result, active[done], take((average.value, stage.tilt, stage.converged), done))
            stage, average, active = take((stage, average, active), np.flatnonzero(~done))
    return result


def advance(last: Stage, average: Average) -> tuple[Stage, Average, Array]:
    """Take one stage and add it to the average. Also say where the path has ended."""
    # The path begins at c = N, and has a stage at the least penalty itself.
    penalty = np.minimum(last.penalty / RATIO, last.size)
    above = last.penalty > LEAST_PENALTY
    stage = last.next(np.where(above, np.maximum(penalty, LEAST_PENALTY), penalty))
    penalty, z, step = stage.penalty, stage.z, stage.point.tilt

    # A path has `arrived` if z is small and, extrapolated from this stage in 1 / c, the deviance
    # would hardly change and no log p would rise by 1. `ahead` is the factor of extrapolation.
    ahead = 1 / np.minimum(penalty, LEAST_PENALTY) / (1 / penalty - 1 / last.penalty)
    arrived = (ahead * np.abs(last.deviance - stage.deviance) < 100 * NEGLIGIBLE) & (z < LIMIT)
    arrived &= ahead * step.max(axis=-1) < 1
    # A stage stands for a range of log c, and one that has arrived for all that is left.
    width = np.log(np.minimum(last.penalty / penalty, RATIO))
    covered = above * (width + arrived * np.log(penalty / LEAST_PENALTY))
    own = np.log(covered) - (stage.deviance + PRICE * stage.freedom) / 2
    passed = np.logaddexp(average.passed, own)

    onward = 1 - 1 / (1 + (np.maximum(z, 0) / LIMIT) ** 2)
    onward = np.where(penalty == LEAST_PENALTY, np.clip(z - SURE, 0, 1), onward)
    onward = np.where(arrived | ~stage.converged | (penalty < ROUNDING), 0, np.nan_to_num(onward))
    stays, passed = passed + np.log1p(-onward), passed + np.log(onward)
    weight = np.logaddexp(average.weight, stays)
    here = np.column_stack([stage.tilt, np.log(penalty)])
    value = average.value + np.nan_to_num(np.exp(stays - weight))[:, None] * (here - average.value)

    # Once what is left of the deviance is noise, each new parameter costs more than it gains.
    # `best` then estimates the largest log weight that a later stage could have.
    n_rows, freedom = (stage.likelihood.share > 0).sum(axis=-1), stage.freedom
    best = -(PRICE * freedom + np.clip(n_rows - 2 * freedom, 0, np.abs(stage.deviance))) / 2
    spent = np.maximum(best, passed) < weight + np.log(NEGLIGIBLE)
    spent &= stage.deviance < n_rows - freedom
    over = (penalty <= LEAST_PENALTY) & (passed < weight + np.log(NEGLIGIBLE))
    done = arrived | spent | ~stage.converged | over
    return stage, Average(value, weight, passed), done


def across_maxima(
    posed: Posed, statistic: Statistic, solution: Solution, end: Array, seed: int
) -> Solution:
    """Search for other maxima of loglik − 2 KL(p ‖ prior), since the path leads to only one.

    The best one replaces the average if it is a nat better than the maximum reached from the path's
    `end`, if it is another point and is tied, or if the path failed.
    """
    problem, size = penalised(posed.problem, statistic, LEAST_PENALTY), statistic.size
    own = descend(problem, np.arange(len(size)), end, np.full(len(size), HELD), NEGLIGIBLE / size)
    optima = across_tables(problem, seed, posed.convex, own)
    found = best_of(optima, np.False_, problem, size)
    found.penalty[...] = LEAST_PENALTY
    better = ~own.met | ~solution.converged | (optima.score[:, 0] < own.score - 1 / size)
    same = np.abs(found.p - own.x[:, : found.p.shape[-1]]).sum(axis=-1) < 10 * SAME_POINT
    solution.alternatives[same], solution.tied[same] = found.alternatives[same], found.tied[same]
    rows = np.flatnonzero(optima.valid[:, 0] & (better | found.tied & ~same))
    put(solution, rows, take(found, rows))
    return solution
