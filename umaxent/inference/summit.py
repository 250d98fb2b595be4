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


def climb(
    likelihood: Likelihood,
    owner: Array,
    log_p: Array,
    gap: Array | float,
    accuracy: float = ACCURACY,
) -> tuple[Point, Array]:
    """Minimise the deviance from each start, behind a barrier that is first worth `gap` of it."""
    part, zeros = take(likelihood, owner), np.zeros(len(owner))
    weight = 1 / part.statistic.size
    tolerance = np.stack([zeros, accuracy * weight + 1e-20], axis=1)
    objective = Profile(part, np.zeros(log_p.shape), zeros, None, zeros, tolerance)
    tables = tuple(smoothed(counts, 0.5) for counts in part.counts)
    return minimise(
        objective, objective.start(log_p, tables, weight, gap * weight), max_steps=MAX_STEPS
    )


def summits(problem: Problem, likelihood: Likelihood, solution: Solution, seed: int) -> Points:
    """Return local maxima of each problem's likelihood, or with no counts its known solutions."""
    model = likelihood.model
    if not problem.sampled:
        return optima_of(problem, likelihood, solution)
    if model.basis is None:
        owner = np.arange(len(solution.p))
        start = log((solution.p + (problem.prior > 0) / solution.p.shape[-1]) / 2)
        point, ok = climb(likelihood, owner, start, 0.1 * likelihood.statistic.size)
        return Points(owner, point.log_p, point.tables, point.excess)
    found = optimise(problem, model, likelihood_term(problem, 0.0)[0], np.inf, seed)
    points = optima_of(problem, likelihood, found)
    if likelihood.calibration is None:
        return points
    point, ok = climb(likelihood, points.owner, points.log_p, 1.0)
    return join(points, Points(points.owner, point.log_p, point.tables, point.excess))
