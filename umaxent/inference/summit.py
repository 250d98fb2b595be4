"""The unpenalised maximum of the likelihood, and the other local maxima."""

from typing import NamedTuple

import numpy as np

from umaxent.core.batch import Array, put, take
from umaxent.core.counts import likelihood_term, optimise
from umaxent.core.newton import minimise
from umaxent.core.problem import Problem, Solution, log
from umaxent.inference.likelihood import Likelihood
from umaxent.inference.profile import TINY, Point, Profile

MAX_STEPS = 150
# The deviance is found to within this.
ACCURACY = 1e-8


class Points(NamedTuple):
    """Distributions, with their tables: any number for each problem."""

    owner: Array  # which problem
    log_p: Array
    tables: tuple[Array, ...]
    deviance: Array


def join(*parts: Points) -> Points:
    owner, log_p, tables, deviance = zip(*parts, strict=True)
    joined = tuple(map(np.concatenate, zip(*tables, strict=True)))
    return Points(np.concatenate(owner), np.concatenate(log_p), joined, np.concatenate(deviance))


def best_of(owner: Array, score: Array) -> Array:
    """Return the position of the lowest score of each owner. Every owner must have one."""
    order = np.lexsort((score, owner))
    return order[np.diff(owner[order], prepend=-1) > 0]


def smoothed(counts: Array, added: Array | float) -> Array:
    """Return a table's frequencies, with so many counts shared among its empty cells."""
    empty = counts == 0
    filled = counts + empty * added / np.maximum(empty.sum(axis=(1, 2), keepdims=True), 1)
    return filled / filled.sum(axis=-2, keepdims=True)


def measured(likelihood: Likelihood, owner: Array, log_p: Array) -> Points:
    """Return these distributions, with the tables as they were observed."""
    part = take(likelihood, owner)
    tables = tuple(smoothed(counts, TINY**0.1) for counts in part.counts)
    with np.errstate(all="ignore"):
        deviance = part.deviance(part.rows(tables).apply(np.exp(log_p)), tables)
    return Points(owner, log_p, tables, np.fmin(deviance, np.inf))


def optima_of(problem: Problem, likelihood: Likelihood, solution: Solution) -> Points:
    """Return a solution's p and its alternatives."""
    owner = np.arange(len(solution.p))
    others = np.repeat(owner, [len(found) for found in solution.alternatives])
    log_p = [problem.log_prior + solution.tilt, log(np.concatenate(list(solution.alternatives)))]
    return measured(likelihood, np.concatenate([owner, others]), np.concatenate(log_p))


T = dict(acc=1e-6, n=12, lo=0.5, hi=4, first=20, gap=1.0, mix=0.3, fgap=1)


def climb(likelihood: Likelihood, start: Points, gap: Array | float, max_steps: int) -> tuple[Points, Array]:
    """Minimise the deviance from each start, behind a barrier that is first worth `gap` of it."""
    part, zeros = take(likelihood, start.owner), np.zeros(len(start.owner))
    weight = 1 / part.statistic.size
    objective = Profile(part, np.zeros(start.log_p.shape), zeros, None, zeros, 0.0, T["acc"] * weight + 1e-20)
    point = objective.start(start.log_p, start.tables, weight, gap * weight)
    point, converged = minimise(objective, point, max_steps=max_steps)
    met = np.abs(point.residual).max(axis=1, initial=0) < 1e-6
    return Points(start.owner, point.log_p, point.tables, np.where(met, np.fmin(point.excess, np.inf), np.inf)), converged


def scattered(likelihood, count, low, high, rng, aims=None):
    model = likelihood.model
    curved = np.flatnonzero(~model.landscape.convex)
    owner = np.repeat(curved, count)
    family = take(model.family, owner)

    def unit(tilts: Array) -> Array:
        tilts = family.project(np.tile(tilts, (len(curved), 1)))
        return tilts / np.maximum(tilts.std(axis=1, keepdims=True), 1e-300)

    tilt = unit(rng.standard_normal((count, model.log_prior.shape[-1])))
    spread = np.tile(np.geomspace(low, high, count), len(curved))[:, None]
    return owner, model.log_prior[owner] + spread * tilt


def summits(problem: Problem, likelihood: Likelihood, solution: Solution, seed: int) -> Points:
    """Return local maxima of each problem's likelihood, or with no counts its known solutions."""
    model = likelihood.model
    known = optima_of(problem, likelihood, solution)
    if not problem.sampled:
        return known
    owner, log_p, gap = known.owner, known.log_p, T["gap"]
    if model.basis is None:
        size = likelihood.statistic.size[owner, None]
        share = T["mix"] * size**-0.5
        log_p = log(np.exp(log_p) * (1 - share) + share * likelihood.bounded[0][owner])
        gap = T["fgap"] * log_p.shape[-1]
    else:
        more = scattered(likelihood, T["n"], T["lo"], T["hi"], np.random.default_rng(seed))
        owner, log_p = np.concatenate([owner, more[0]]), np.concatenate([log_p, more[1]])
    tables = tuple(smoothed(counts[owner], 0.5) for counts in likelihood.counts)
    start = Points(owner, log_p, tables, 0.0 * owner)
    ends, converged = climb(likelihood, start, gap, MAX_STEPS if model.basis is None else T["first"])
    best = best_of(ends.owner, ends.deviance)
    if len(again := best[~converged[best]]):
        ends = join(ends, climb(likelihood, take(ends, again), 1e-3, MAX_STEPS)[0])
    return join(known, ends)
