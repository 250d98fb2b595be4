"""The unpenalised maximum of the likelihood, over p and any calibrated tables together."""

from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

import numpy as np

from umaxent.core.batch import Array, join, take
from umaxent.core.family import normalise
from umaxent.core.newton import minimise
from umaxent.core.problem import Problem, log
from umaxent.core.starts import opposite_pairs, scaled_into
from umaxent.inference import survey
from umaxent.inference.likelihood import Chunk, Likelihood
from umaxent.inference.profile import Profile

# Most runs end within this many steps, with features and without. Only the best of the rest go on.
FIRST_STEPS, MAX_STEPS = (18, 60), 120
# Random starts in a curved family, and the range of the root mean square of their tilts.
STARTS, SPREAD = 10, (0.5, 5.0)
# Runs go together in groups of about this many entries, which bounds the memory.
GROUP_ENTRIES = 2**20
# With features, the deviance that the barrier may hold back at first. More washes far starts in.
GAP = 1e-3
# A problem has only as many random starts as hold this many entries of its features.
START_ENTRIES = 2**19


class Points(NamedTuple):
    """Distributions with their tables: any number of them for each problem."""

    owner: Array  # which problem
    log_p: Array
    tables: tuple[Array, ...]
    deviance: Array  # infinite if the point is of no use


def in_groups(
    likelihood: Likelihood, function: Callable[..., Any], start: Points, *extras: Any
) -> Any:
    """Call `function(start, *extras)` on a few runs at a time, and join what it returns."""
    size = max(1, GROUP_ENTRIES // likelihood.entries)
    groups = [slice(first, first + size) for first in range(0, len(start.owner), size)]
    return join([function(*take((start, *extras), group)) for group in groups])


def best_of(points: Points) -> Array:
    """Return the position of each problem's point of least deviance."""
    order = np.lexsort((points.deviance, points.owner))
    return order[np.diff(points.owner[order], prepend=-1) > 0]


def accuracy(n_states: int) -> float:
    """Return how closely the deviance is found. With many states, the last digits cost the most."""
    return min(2e-6 * max(1, n_states / 256) ** 2, 3e-3)


def vanished(p: Array, size: Array) -> Array:
    """Mark the zeros of a maximum: far less than a count, or than a standard error."""
    tiny = np.maximum(0.01 / size, 1e-4 / np.sqrt(size) * min(1, 100 / p.shape[-1]))
    # With far more states than counts, even an equal share is far less than a count.
    return p < np.minimum(tiny, 0.5 / p.shape[-1])


def scattered(chunk: Chunk, count: int) -> Points:
    """Return starts for each curved family: `count` at random, and as many of a survey's best."""
    likelihood, seed = chunk.likelihood, chunk.fit.seed
    log_prior = likelihood.model.log_prior
    curved = np.flatnonzero(~likelihood.model.landscape.convex & (count > 0))
    tables, tilts = likelihood.tables(0.5), [log_prior[:0]]
    for row in curved:
        part, own_tables = take((likelihood, tables), [row])
        noise = opposite_pairs(np.random.default_rng(seed), count, log_prior.shape[-1])
        tilts.append(scaled_into(part.model.family, noise, np.geomspace(*SPREAD, count)))
        tilts.append(survey.likeliest(part, own_tables, count, seed))
    owner = curved.repeat(2 * count)
    log_p = log_prior[owner] + join(tilts)
    return Points(owner, log_p, take(tables, owner), np.full(len(owner), np.inf))


def n_starts(problem: Problem, wanted: int) -> int:
    """Return how many random starts a problem can afford."""
    if problem.features is None:
        return 0
    return min(wanted, START_ENTRIES // prod(problem.features.shape[-2:]))


def inward(likelihood: Likelihood, start: Points, share: float) -> Points:
    """Move points off the bounds, by `share` of a count in tables and of a standard error in p."""
    even, size, counts = take(
        (likelihood.bounded[0], likelihood.statistic.size, likelihood.counts), start.owner
    )
    tables = []
    for table, observed in zip(start.tables, counts, strict=True):
        # A count of the larger of the two samples, so as to cost little in either.
        largest = np.maximum(observed.sum(axis=1, keepdims=True), size[:, None, None])
        n_empty = np.maximum((observed == 0).sum(axis=(1, 2), keepdims=True), 1)
        table = table + share * (observed == 0) / (largest * n_empty)
        tables.append(table / table.sum(axis=1, keepdims=True))
    start = start._replace(tables=tuple(tables))
    if not likelihood.free:
        return start
    even = even / even.sum(axis=1, keepdims=True)
    return start._replace(log_p=log(np.exp(start.log_p) + share * even / np.sqrt(size[:, None])))


def estimates(chunk: Chunk) -> Points:
    """Return the fit's own p and its alternatives, with the tables as they were observed."""
    solution, likelihood = chunk.solution, chunk.likelihood
    owner = np.arange(len(chunk.rows))
    log_p = likelihood.model.log_prior + solution.tilt
    log_p -= normalise(likelihood.model.log_prior, solution.tilt)[1]
    others = np.concatenate(list(solution.alternatives))
    if len(others):
        owner = np.append(owner, np.repeat(owner, [len(found) for found in solution.alternatives]))
        log_p = np.concatenate([log_p, log(others)])
    part = take(likelihood, owner)
    tables = part.tables()
    with np.errstate(all="ignore"):
        deviance = part.deviance(part.rows(tables).apply(np.exp(log_p)), tables)
    return Points(owner, log_p, tables, np.fmin(deviance, np.inf))


def climb(
    likelihood: Likelihood, start: Points, gap: float, max_steps: int, slack: float = 0.0
) -> tuple[Points, Array]:
    """Minimise the deviance from each start, to within any `slack`.

    The barrier holds back `gap` of the deviance at first, and a third of the slack to the end.
    """

    def run(start: Points) -> tuple[Points, Array]:
        part, zeros = take(likelihood, start.owner), np.zeros(len(start.owner))
        weight = 1 / part.statistic.size
        objective = Profile(
            part,
            np.zeros(start.log_p.shape),
            zeros,
            None,
            zeros,
            0.0,
            max(slack, accuracy(start.log_p.shape[-1])) * weight,
        )
        point = objective.start(start.log_p, start.tables, weight, gap * weight)
        point, converged = minimise(objective, point, max_steps=max_steps)
        deviance = np.where(objective.feasible(point), point.excess, np.inf)
        return Points(start.owner, point.log_p, point.tables, deviance), converged

    return in_groups(likelihood, run, start)


def summits(chunk: Chunk) -> Points:
    """Return local maxima of each problem's likelihood, or with no counts its known solutions."""
    key = "summits", chunk.likelihood.calibration is None, chunk.rows[0]
    return chunk.fit.once(key, lambda: search(chunk))


def search(chunk: Chunk) -> Points:
    likelihood, known = chunk.likelihood, estimates(chunk)
    if not chunk.problem.sampled:
        return known
    start = join(
        [inward(likelihood, known, 0.3), scattered(chunk, n_starts(chunk.problem, STARTS))]
    )
    gap = known.log_p.shape[-1] if likelihood.free else GAP
    ends, converged = climb(likelihood, start, gap, FIRST_STEPS[likelihood.free])
    best = best_of(ends)
    if len(again := best[~converged[best]]):
        start = inward(likelihood, take(ends, again), 0.01)
        ends = join([ends, climb(likelihood.stubborn(), start, gap / 100, MAX_STEPS)[0]])
    return join([known, ends])
