"""The default estimate from counts: a weighted mean of the tilts along the proximal path.

The path (see `umaxent.estimators.path`) begins at the prior, or at the answer for any exact
channels. Its penalty c falls from N to 2. A stage has the weight

    (the range of log c that it covers) · exp(−(D + 4 γ) / 2),

where D is its deviance and γ its effective number of parameters. This is Akaike's weight, with 4
in place of 2. Those weights alone would shrink whatever looks like the prior on the whole, and so
bias sums and flatten lone peaks. Two rules hold the shrinkage back.

1. A stage passes weight on to the next while it holds back something that the data measure well:
   see `part_kept`.
2. The mean is used only if it has far less variance than the path's end. Otherwise the end is.

Each rule acts gradually, so the estimate moves smoothly with the counts. With features,
`across_maxima` may replace it with another maximum, and ties are then broken by entropy.
"""

from typing import NamedTuple

import numpy as np

from umaxent.core.likelihood import Statistic
from umaxent.core.local import descend
from umaxent.core.optima import SAME_POINT
from umaxent.core.optimiser import WARM_RHO, State
from umaxent.core.starts import max_starts
from umaxent.estimators.exact import solve_exact
from umaxent.estimators.likelihood import best_of, break_ties, penalised, solve_ml
from umaxent.estimators.maxima import find_maxima
from umaxent.estimators.model import Model, Solution
from umaxent.estimators.path import RATIO, Stage, moved, proximal_step
from umaxent.estimators.posing import Posed, pose, pose_counts
from umaxent.numerics.batch import Array, join, put, take
from umaxent.numerics.linear import TINY

# The first five constants were tuned on other seeds of `benchmarks.estimators`.
# The deviance charged for a parameter. Less suits a peaked p, and more suits a channel that blurs.
PER_PARAMETER = 4.0
# The z at which a stage keeps half its weight.
HALF_Z = 0.5
# A stage loses all its weight as the variance's power goes through the first range, or as its rise
# since the last stage goes through the second.
POWER, POWER_RISE = (1.3, 1.45), (0, 0.05)
# The mean replaces the path's end as the ratio of their variances goes through this range. So
# shrinkage is used where it divides the noise by about 4 or more.
VARIANCE_RATIO = (16, 32)
# The least c with a weight of its own: close to the Bayes estimate when log p varies by about 1.
LEAST_PENALTY = 2.0
# Weight goes on past it only where z is larger than this, which noise alone hardly ever gives.
CERTAIN_Z = 3.0
# At these powers of the variance, a step is so many times its usual length in log c.
STEP_LENGTHS = (0.1, 0.6, 1.8, 2), (8, 1, 1, 4)
# A relative weight that is too small to matter.
NEGLIGIBLE = 1e-3


class Mean(NamedTuple):
    """The weighted mean over the stages so far. Weights are logarithms."""

    value: Array  # of `Stage.summary`
    weight: Array  # the total that the stages have kept
    passed: Array  # the weight that is being passed to the next stage

    def add(self, last: Stage, stage: Stage) -> "Mean":
        covered = np.log(np.where(last.penalty < np.inf, last.penalty / stage.penalty, RATIO))
        covered *= last.penalty > LEAST_PENALTY
        own = np.log(covered) - (stage.deviance + PER_PARAMETER * stage.n_parameters) / 2
        total, kept = np.logaddexp(self.passed, own), part_kept(last, stage)
        weight = np.logaddexp(self.weight, total + np.log(kept))
        share = np.fmax(np.exp(total + np.log(kept) - weight), 0)[:, None]
        return Mean(
            self.value + share * (stage.summary - self.value), weight, total + np.log1p(-kept)
        )

    def variance_ratio(self, stage: Stage, further: float) -> Array:
        """Return the variance at a c that is so many times `further` down, over the mean's."""
        return stage.variance * further**stage.power / np.exp(self.value[:, -1])


def solve_default(model: Model, seed: int) -> Solution:
    """Return the default estimate. Its `penalty` is the weighted geometric mean of c."""
    if model.calibration and model.calibration.structure.layout.learned:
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
        # A mean of tilts leaves the exact constraints, and moves the best-measured signals.
        # One more step, a tenth of the way further in 1 / c, restores both.
        tilt, penalty = mean[:, :-2], np.exp(mean[:, -2])
        last = moved(start.problem, tilt)._replace(kl_weight=10 * penalty / statistic.size)
        x, _, _, signals = last.evaluate(0 * tilt)
        point = proximal_step(last, x, signals, state)[0]
    solution = Solution.of(
        point.x, origin + tilt + point.tilt, optimal=False, n_cells=problem.n_cells
    )._replace(penalty=penalty, converged=converged)
    if posed.basis is not None and len(rows := np.flatnonzero(first.feasible)):
        parts = take((posed, statistic, solution, origin + end), rows)
        put(solution, rows, across_maxima(*parts, seed))
        solution = break_ties(model.with_tables(solution.cells), posed, solution, seed)
    return solution.measured(model)


def follow(stage: Stage) -> tuple[Array, Array, State, Array]:
    """Follow each path. Return the estimate's summary; and the end's tilt, state and success."""
    (n, size), nothing = stage.tilt.shape, np.full(len(stage.tilt), -np.inf)
    mean, active = Mean(np.zeros((n, size + 2)), nothing, nothing), np.arange(n)
    result = take((mean.value, stage.tilt, stage.point.state, stage.converged), active)
    noise = np.zeros(n, dtype=bool)
    while len(active):
        last, stage = stage, stage.next(next_penalty(stage, noise))
        mean = mean.add(last, stage)
        noise = only_noise(stage, mean)
        if (done := has_ended(stage, mean, noise)).any():
            # The variance may still be growing, so it is taken at a tenth of the last c.
            toward_end = np.interp(mean.variance_ratio(stage, 10), VARIANCE_RATIO, (1, 0))
            blend = mean.value + toward_end[:, None] * (stage.summary - mean.value)
            found = blend, stage.tilt, stage.point.state, stage.converged
            put(result, active[done], take(found, done))
            stage, mean, noise, active = take((stage, mean, noise, active), np.flatnonzero(~done))
    return result


def next_penalty(stage: Stage, noise: Array) -> Array:
    """Return the next c. The first is N, and one is the least penalty itself.

    Steps are longer where the variance's power is near 2 or 0: before anything is fitted, and
    after. They are at least doubled where only `noise` is left.
    """
    above = stage.penalty > LEAST_PENALTY
    length = np.where(above, np.maximum(np.interp(stage.power, *STEP_LENGTHS), 2 * noise), 1)
    penalty = np.minimum(stage.penalty / RATIO**length, stage.size)
    return np.where(above, np.maximum(penalty, LEAST_PENALTY), penalty)


def part_kept(last: Stage, stage: Stage) -> Array:
    """Return the part that a stage keeps, of its own weight and of any that it was passed.

    It keeps less the more the data ask for its whole tilt to be scaled up, which z measures. It
    keeps none while the variance grows fast or ever faster, since the path has then only begun to
    fit a group of directions.
    """
    # On very many states, z rises again from the second-order effect of fitted noise.
    rise = (last.penalty > LEAST_PENALTY) * (stage.z - last.z) / (np.abs(stage.z) + TINY)
    z = np.maximum(stage.z, 0) * np.interp(rise, (0, 0.2), (1, 0))
    kept = np.interp(stage.power, POWER, (1, 0)) / (1 + (z / HALF_Z) ** 2)
    kept *= np.interp(stage.power - last.power, POWER_RISE, (1, 0))
    kept = np.where(stage.penalty == LEAST_PENALTY, np.clip(CERTAIN_Z + 1 - stage.z, 0, 1), kept)
    return np.where(stage.is_last, 1, np.fmin(kept, 1))


def only_noise(stage: Stage, mean: Mean) -> Array:
    """Say where what is left of the deviance is noise, so that no later stage will have weight."""
    n_rows, n_parameters = (stage.likelihood.share > 0).sum(axis=-1), stage.n_parameters
    # Each new parameter then costs more than it gains. This estimates the least later total.
    best = PER_PARAMETER * n_parameters + np.clip(n_rows - 2 * n_parameters, 0, abs(stage.deviance))
    later = np.maximum(-best / 2, mean.passed)
    return (stage.deviance < n_rows - n_parameters) & (later < mean.weight + np.log(NEGLIGIBLE))


def has_ended(stage: Stage, mean: Mean, noise: Array) -> Array:
    """Say where no later stage would change the estimate."""
    complete = (stage.penalty <= LEAST_PENALTY) & (mean.passed < mean.weight + np.log(NEGLIGIBLE))
    # The path's end has at least the variance that this stage would have at half its c.
    return stage.is_last | complete | noise & (mean.variance_ratio(stage, 2) > VARIANCE_RATIO[1])


def across_maxima(
    posed: Posed, statistic: Statistic, solution: Solution, end: Array, seed: int
) -> Solution:
    """Search for other maxima of loglik − 2 KL(p ‖ prior), since the path leads to only one.

    The best one replaces the estimate if it is a nat better than the maximum reached from the
    path's `end`, if it is another point and is tied, or if the path failed.
    """
    problem, size = penalised(posed.problem, statistic, LEAST_PENALTY), statistic.size
    if not max_starts(problem) and solution.converged.all():
        return solution
    own = descend(problem, np.arange(len(size)), end, WARM_RHO, NEGLIGIBLE / size)
    optima = find_maxima(problem, seed, posed.convex, take(own, np.s_[:, None]))
    found = best_of(optima, np.False_, problem, size)
    found.penalty[...] = LEAST_PENALTY
    better = ~own.met | ~solution.converged | (optima.score[:, 0] < own.score - 1 / size)
    same = np.abs(found.p - own.x[:, : found.p.shape[-1]]).sum(axis=-1) < 10 * SAME_POINT
    solution.alternatives[same], solution.tied[same] = found.alternatives[same], found.tied[same]
    rows = np.flatnonzero(optima.valid[:, 0] & (better | found.tied & ~same))
    put(solution, rows, take(found, rows))
    return solution
