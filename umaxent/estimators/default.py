"""The default estimate from counts: an average of the tilts along the proximal path.

The path (see `umaxent.estimators.path`) begins at the prior, or at the answer for any exact
channels. Its penalty c falls from N. A stage with c >= 2 has weight

    (the range of log c that it covers) · exp(−(D + 4 γ) / 2),

where D is its deviance and γ its effective number of parameters. This is Akaike's weight, with 4
in place of 2.

Those weights alone would shrink whatever looks like the prior on the whole, and so bias sums and
flatten lone peaks. So two rules hold the shrinkage back.

1. A stage passes its weight on to the next, with any that it was passed, while the data ask for
   the whole tilt to be scaled up (z is positive and not rising), or while the path has only begun
   to fit a group of directions (the variance grows fast, or ever faster). Weight passes below
   c = 2 only if z > 3.
2. The average is used only if it has far less variance than the path's end. Otherwise the end is.

Each rule acts gradually, so the estimate moves smoothly with the counts.

With features, `across_maxima` may replace the average with another maximum, and ties are then
broken by entropy.
"""

from typing import NamedTuple

import numpy as np

from umaxent.core.batch import Array, join, put, take
from umaxent.core.descent import SAME_POINT, descend
from umaxent.core.likelihood import Statistic
from umaxent.core.linear import ROUNDING, TINY
from umaxent.core.optimiser import HELD, State
from umaxent.core.search import max_starts
from umaxent.estimators.exact import solve_exact
from umaxent.estimators.learned import across_tables
from umaxent.estimators.likelihood import best_of, break_ties, penalised, solve_ml
from umaxent.estimators.model import Model, Solution
from umaxent.estimators.path import LONG, SHORT, Stage, moved, step
from umaxent.estimators.posing import Posed, pose, pose_counts

# The deviance charged for a parameter, and the z at which a stage keeps half its weight. Both were
# tuned on separate seeds of `benchmarks.estimators`. Lower values shrink less, which suits a peaked
# p. Higher ones suit a channel that blurs.
PRICE, LIMIT = 4.0, 0.5
# The variance grows as a power of 1 / c. The power is 2 before a direction is fitted and 0 after,
# and through a blur it stays near 1. A stage keeps no weight once the power is past the first
# range, or its rise in a stage is past the second.
FAST, RISING = (1.3, 1.45), (0, 0.05)
# The average replaces the path's end as the ratio of their variances goes through this range. So
# shrinkage is used where it divides the noise by about 4 or more.
GAIN = (16, 32)
# The least c with a weight of its own: close to the Bayes estimate when log p varies by about 1.
LEAST_PENALTY = 2.0
# Weight goes on past it only where z is larger than this, which noise alone hardly ever gives.
SURE = 3.0
# A relative weight that is too small to matter.
NEGLIGIBLE = 1e-3


class Average(NamedTuple):
    """The average so far. Weights are logarithms."""

    value: Array  # the tilt, log c, and the log of the variance
    weight: Array  # the total that the stages have kept
    passed: Array  # the weight that is being passed to the next stage
    ratio: Array  # by which the next stage divides c


def solve_default(model: Model, seed: int) -> Solution:
    """Return the default estimate. Its `penalty` is the weighted geometric mean of c."""
    if model.calibration and model.calibration.recipe.layout.learned:
        # Near the prior a learned table would explain all the data, so fix it by `solve_ml` first.
        best = solve_ml(model, seed)
        found = solve_default(model.with_tables(best.cells), seed)
        kept = {name: getattr(best, name) for name in ("cells", "tied", "alternatives", "maxima")}
        return found._replace(converged=found.converged & best.converged, **kept)
    first, (posed, statistic) = solve_exact(model, seed), pose_counts(model, pose(model))
    problem = posed.problem
    origin = join([first.tilt, np.zeros((len(first.p), problem.n_cells))], axis=-1)
    with np.errstate(all="ignore"):
        start = Stage.first(moved(problem, origin), statistic, seed)
        mean, end, state, converged = follow(start)
        # An average of tilts leaves the exact constraints, and moves the best-measured signals.
        # One more step, a tenth of the way further in 1 / c, restores both.
        tilt, penalty = mean[:, :-2], np.exp(mean[:, -2])
        last = start.problem._replace(terms=(*problem.terms, start.problem.terms[-1]))
        last = moved(last, tilt)._replace(entropy=10 * penalty / statistic.size)
        x, _, _, signals = last.measure(0 * tilt)
        point = step(last, x, signals, state)[0]
    solution = Solution.of(
        point.x, origin + tilt + point.tilt, optimal=False, n_cells=problem.n_cells
    )._replace(penalty=penalty, converged=converged)
    if posed.basis is not None and len(rows := np.flatnonzero(first.feasible)):
        parts = take((posed, statistic, solution, origin + end), rows)
        put(solution, rows, across_maxima(*parts, seed))
        solution = break_ties(model.with_tables(solution.cells), posed, solution, seed)
    return solution.measured(model)


def follow(stage: Stage) -> tuple[Array, Array, State, Array]:
    """Follow each path. Return the average, and the end's tilt, multipliers and convergence."""
    (n, size), nothing = stage.tilt.shape, np.full(len(stage.tilt), -np.inf)
    average = Average(np.zeros((n, size + 2)), nothing, nothing, np.full(n, SHORT))
    active = np.arange(n)
    result = take((average.value, stage.tilt, stage.point.state, stage.converged), active)
    while len(active):
        stage, average, done = advance(stage, average)
        if done.any():
            found = average.value, stage.tilt, stage.point.state, stage.converged
            put(result, active[done], take(found, done))
            stage, average, active = take((stage, average, active), np.flatnonzero(~done))
    return result


def advance(last: Stage, average: Average) -> tuple[Stage, Average, Array]:
    """Take one stage and add it to the average. Also say where the path has ended."""
    # The path begins at c = N, and has a stage at the least penalty itself.
    penalty = np.minimum(last.penalty / average.ratio, last.size)
    above = last.penalty > LEAST_PENALTY
    stage = last.next(np.where(above, np.maximum(penalty, LEAST_PENALTY), penalty))
    penalty, z, power = stage.penalty, stage.z, stage.power

    # A path has `arrived` if z is small and, extrapolated from this stage in 1 / c, the deviance
    # would hardly change and no log p would rise by 1. `ahead` is the factor of extrapolation.
    ahead = 1 / np.minimum(penalty, LEAST_PENALTY) / (1 / penalty - 1 / last.penalty)
    arrived = (ahead * np.abs(last.deviance - stage.deviance) < 100 * NEGLIGIBLE) & (z < LIMIT)
    arrived &= ahead * stage.point.tilt.max(axis=-1) < 1
    # A stage stands for a range of log c, and one that has arrived for all that is left.
    width = np.log(np.minimum(last.penalty / penalty, average.ratio))
    covered = above * (width + arrived * np.log(penalty / LEAST_PENALTY))
    own = np.log(covered) - (stage.deviance + PRICE * stage.freedom) / 2
    passed = np.logaddexp(average.passed, own)

    kept = np.interp(power, FAST, (1, 0)) * np.interp(power - last.power, RISING, (1, 0))
    # On very many states, z rises again from the second-order effect of fitted noise.
    rise = above * (z - last.z) / (np.abs(z) + TINY)
    asked = np.maximum(z, 0) * np.interp(rise, (0, 0.2), (1, 0))
    onward = 1 - kept / (1 + (asked / LIMIT) ** 2)
    onward = np.where(penalty == LEAST_PENALTY, np.clip(z - SURE, 0, 1), onward)
    onward = np.where(arrived | ~stage.converged | (penalty < ROUNDING), 0, np.nan_to_num(onward))
    stays, passed = passed + np.log1p(-onward), passed + np.log(onward)
    weight = np.logaddexp(average.weight, stays)
    here = np.column_stack([stage.tilt, np.log(penalty), np.log(stage.variance)])
    value = average.value + np.nan_to_num(np.exp(stays - weight))[:, None] * (here - average.value)

    # Once what is left of the deviance is noise, each new parameter costs more than it gains.
    # `best` then estimates the largest log weight that a later stage could have.
    n_rows, freedom = (stage.likelihood.share > 0).sum(axis=-1), stage.freedom
    best = -(PRICE * freedom + np.clip(n_rows - 2 * freedom, 0, np.abs(stage.deviance))) / 2
    spent = np.maximum(best, passed) < weight + np.log(NEGLIGIBLE)
    spent &= stage.deviance < n_rows - freedom
    over = (penalty <= LEAST_PENALTY) & (passed < weight + np.log(NEGLIGIBLE))
    # The end's variance is at least what this stage's would be at half its c.
    gain = np.exp(here[:, -1] - value[:, -1])
    done = arrived | over | ~stage.converged | spent & (gain * 2**power > GAIN[1])

    # If the variance still grows at the path's end, take what it would be at a tenth of that c.
    gain *= 10**power
    value += (done * np.interp(gain, GAIN, (1, 0)))[:, None] * (here - value)
    ratio = np.exp(np.interp(power, (0.1, 0.6, 1.8, 2), np.log([LONG**2, SHORT, SHORT, LONG])))
    ratio = np.where(penalty > LEAST_PENALTY, np.where(spent, np.maximum(ratio, 2), ratio), SHORT)
    return stage, Average(value, weight, passed, ratio), done


def across_maxima(
    posed: Posed, statistic: Statistic, solution: Solution, end: Array, seed: int
) -> Solution:
    """Search for other maxima of loglik − 2 KL(p ‖ prior), since the path leads to only one.

    The best one replaces the average if it is a nat better than the maximum reached from the path's
    `end`, if it is another point and is tied, or if the path failed.
    """
    problem, size = penalised(posed.problem, statistic, LEAST_PENALTY), statistic.size
    if not max_starts(problem) and solution.converged.all():
        return solution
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
