"""Profile-likelihood intervals for linear functions of p.

Each end is the greatest `target @ p` in the confidence region. In a curved family that region can
be bent or in pieces, so every point found in it is offered to every end, and an end that is beaten
starts again from there.
"""

from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from umaxent import checks
from umaxent.core.batch import Array, take
from umaxent.core.newton import minimise
from umaxent.core.problem import Problem, log
from umaxent.fit import Fit
from umaxent.inference.likelihood import Likelihood, each_chunk
from umaxent.inference.profile import Profile
from umaxent.inference.summit import Points, best_of, join, smoothed, summits

# The most states that get an interval each in one call, without features and with them.
MAX_FREE, MAX_CURVED = 256, 1024
# Ends are found to this part of their distance from the likelihood's maximum.
ACCURACY = 1e-4
# With exact signals alone they are found to this part of the target's range.
EXACT_ACCURACY = 1e-7
# Runs go together in groups of about this many entries, which bounds the memory.
GROUP_ENTRIES = 2**20
S = dict(acc=3e-4,gap=0.3, regap=0.03, scouts=40, lo=1.0, hi=4.0, aim=1.0, first=30, last=100, rounds=3, beat=2e-3)
LOG = []


class Region(NamedTuple):
    """The confidence regions of a batch of problems, and the targets to maximise over each."""

    likelihood: Likelihood
    top: Points  # the likelihood's maximum
    cutoff: float
    targets: Array  # (n_targets, n_states)

    def reach(self, start: Points, which: Array, gap: float, max_steps: int) -> tuple[Points, Array]:
        """Maximise target `which` from each start. Also return what each run may have left.

        That is infinite if it did not converge. Outside the region, the deviance is infinite.
        """
        part, top = take((self.likelihood, self.top), start.owner)
        support, size = part.model.log_prior > -np.inf, part.statistic.size
        low, span = extent(self.targets[which], support)
        target = (self.targets[which] - low[:, None]) * support / span[:, None]
        p = np.exp(top.log_p)
        base = np.vecdot(target, p)
        # The distance to the end if the states themselves were seen. A channel only adds to it.
        least = np.sqrt((np.vecdot(target**2, p) - base**2 + 1 / size) * self.cutoff / size)
        counted = part.statistic.misfit.share.size > 0
        relative = S["acc"] if counted else 1e-6
        objective = Profile(part, target, top.deviance, self.cutoff, base, relative, 0.1 * relative / size)
        log_p = start.log_p
        if part.model.basis is None:
            share = np.minimum(size[:, None] ** -0.5, 0.3) * gap / S["gap"]
            log_p = log(np.exp(log_p) * (1 - share) + share * support / support.sum(axis=1, keepdims=True))
        tables = tuple((x + gap * smoothed(c, 1.0)) / (1 + gap) for x, c in zip(start.tables, part.counts))
        point = objective.start(log_p, tables, least / (2 * self.cutoff), gap * least)
        point, converged = minimise(objective, point, max_steps=max_steps)
        inside = (point.excess <= self.cutoff * 1.001) & (np.abs(point.residual).max(axis=1, initial=0) < 1e-6)
        deviance = np.where(inside, point.excess + top.deviance, np.inf)
        left = np.minimum(point.pace.weight * (self.cutoff - point.excess), objective.tolerance(point)) * counted
        left = span * np.where(1 - point.height < 3 * objective.tolerance(point), 1 - point.height, left)
        return Points(start.owner, point.log_p, point.tables, deviance), np.where(converged & inside, left, np.inf)


def extent(targets: Array, support: Array) -> tuple[Array, Array]:
    """Return each target's least value on the support, and its range there; 1 if it has none."""
    low = np.where(support, targets, np.inf).min(axis=-1)
    span = np.where(support, targets, -np.inf).max(axis=-1) - low
    return low, np.where(span > 0, span, 1)


def leaders(pool: Points, targets: Array) -> tuple[Array, Array]:
    """Return, for each problem and target, the greatest value in the pool and which point has it."""
    order = np.argsort(pool.owner, kind="stable")
    owner = pool.owner[order]
    heights = np.where(pool.deviance[:, None] < np.inf, np.exp(pool.log_p) @ targets.T, -np.inf)[order]
    starts = np.flatnonzero(np.diff(owner, prepend=-1))
    best = np.maximum.reduceat(heights, starts)
    return best, np.maximum.reduceat(np.where(heights == best[owner], order[:, None], 0), starts)


def scouts(region: Region, seed: int) -> tuple[Points, Array]:
    """Return far-flung starts, and their targets, for the problems whose family is curved."""
    model, (n_targets, n_states) = region.likelihood.model, region.targets.shape
    count = S["scouts"]
    rng = np.random.default_rng(seed)
    which = np.resize(rng.permutation(n_targets), count)
    curved = np.flatnonzero(~model.landscape.convex)
    owner, which = np.repeat(curved, count), np.tile(which, len(curved))
    family = take(model.family, owner)

    def unit(tilts: Array) -> Array:
        tilts = family.project(tilts)
        return tilts / np.maximum(tilts.std(axis=1, keepdims=True), 1e-300)

    noise = np.tile(rng.standard_normal((count, n_states)), (len(curved), 1))
    spread = np.tile(np.geomspace(S["lo"], S["hi"], count), len(curved))[:, None]
    tilt = spread * unit(unit(noise) + S["aim"] * unit(region.targets[which]))
    return take(region.top, owner)._replace(log_p=model.log_prior[owner] + tilt), which


def greatest(problem: Problem, likelihood: Likelihood, peaks: Points, targets: Array, cutoff: float, seed: int) -> Array:
    """Return the greatest value of each target in each problem's region."""
    top = take(peaks, best_of(peaks.owner, peaks.deviance))
    region = Region(likelihood, top, cutoff, targets)
    pool = take(peaks, peaks.deviance <= top.deviance[peaks.owner] + cutoff)
    best, leader = leaders(pool, targets)
    start, which = take(pool, leader.ravel()), np.tile(np.arange(len(targets)), len(best))
    if not likelihood.model.landscape.convex.all():
        more, aims = scouts(region, seed)
        start, which = join(start, more), np.concatenate([which, aims])
    settled = np.full(best.shape, -np.inf)  # the greatest value at which a run converged
    base = np.exp(top.log_p) @ targets.T
    for k in range(S["rounds"]):
        ends, left = region.reach(start, which, S["regap"] if k else S["gap"], S["last"] if k or likelihood.model.landscape.convex.all() else S["first"])
        done = left < np.inf
        heights = np.vecdot(np.exp(ends.log_p), targets[which]) + left
        np.maximum.at(settled, (ends.owner[done], which[done]), heights[done])
        pool = join(pool, ends)
        before, (best, leader) = best, leaders(pool, targets)
        beaten = best > settled + S["beat"] * (best - base) + 1e-6
        LOG[:] = [(~beaten, None)]
        if k:
            beaten &= best > before + S["beat"] * (best - base) + 1e-6
        if not beaten.any():
            break
        start, which = take(pool, leader[beaten]), np.nonzero(beaten)[1]
    return np.maximum(best, settled)


def interval(fit: Fit, level: float, of: Any, calibration: bool) -> Array:
    cutoff = NormalDist().inv_cdf((1 + level) / 2) ** 2
    n_states = fit.solution.p.shape[-1]
    targets = np.eye(n_states) if of is None else np.atleast_2d(of := np.asarray(fit.inputs.by_state("of", of), float))
    both = np.concatenate([-targets, targets])

    def run(problem: Problem, likelihood: Likelihood, rows: Array) -> Array:
        solution = take(fit.solution, rows)
        peaks = summits(problem, likelihood, solution, fit.seed)
        ends = greatest(problem, likelihood, peaks, both, cutoff, fit.seed)
        most = np.where(problem.prior[:, None] > 0, both, -np.inf).max(axis=-1)
        ends = np.maximum(np.minimum(ends, most), solution.p @ both.T)
        return np.stack([0.0 - ends[:, : len(targets)], ends[:, len(targets) :]], axis=-1)

    ends = each_chunk(fit, calibration, run)
    return fit.inputs.shaped(ends[:, 0] if np.ndim(of) == 1 else ends)
