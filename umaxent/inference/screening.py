"""Random screening of a curved family, for the parts of a region that no local solve would reach.

A region can be in pieces, and have arms that run out to infinite weights. So thousands of points
are tested, then thousands more around the promising ones, and the best for each end become starts.
"""

from collections.abc import Callable

import numpy as np

from umaxent.core.batch import Array, join, take
from umaxent.core.descent import MAX_ENTRIES
from umaxent.core.family import Basis
from umaxent.core.search import MAX_WORK, breadth_of, random_tilts, screen, step_cost
from umaxent.estimators.likelihood import penalised
from umaxent.inference.likelihood import Chunk, Points, size_of
from umaxent.inference.spread import orthonormal, spread

# So many generations of so many points are tested.
GENERATIONS, POINTS = 10, 4000
# The range of the root mean square of their tilts. Far out, p lies on a few states.
SPREAD = (1.5, 60.0)
# Each end gets a start from the points inside the region, and one more as each of these parts of
# all the points is added, the nearest first. A thin arm has no point inside, but some nearby.
TIERS = np.array([0, 0.005, 0.03, 0.2])
# A region is small if log p varies in it by less than this.
SMALL = 0.5
# Exact signals weigh as much as a sample that is this many times larger.
EXACT = 200


def is_simple(chunk: Chunk, cutoff: float) -> Array:
    """Say where no screening is needed: the region is convex, or small around the only maximum."""
    posed, maxima, top = chunk.posed, chunk.maxima, chunk.top
    if posed.convex.all() or not isinstance(posed.basis, Basis):
        return np.ones(len(top.x), dtype=bool)
    if chunk.statistic is None:
        return posed.unique
    tilts, idle = orthonormal(chunk, top.x[:, : posed.basis.n_states])
    left, right, unseen = spread(chunk, top.x, top.x, tilts)
    # The variance of log p, on average over the states.
    variance = np.einsum("nij,nij->n", left @ right.mT, tilts @ tilts.mT) / tilts.shape[-1]
    small = (variance * cutoff < SMALL**2) & ~unseen.any(axis=(1, 2)) & ~idle.any(axis=(1, 2))
    lone = np.bincount(maxima.owner, maxima.deviance < top.deviance[maxima.owner] + 3 * cutoff) == 1
    # With no more signals than weights, a second maximum is as good as the first, and not rare.
    surplus = sum(source.values.shape[-1] - 1 for source in chunk.model.sampled) > posed.basis.rank
    return posed.convex | (small & lone & surplus)


def screened_starts(
    chunk: Chunk, values: Callable[[Points], Array], cutoff: float
) -> list[tuple[Points, Array]]:
    most = MAX_WORK // step_cost(chunk.posed.problem, chunk.statistic)
    rows = np.flatnonzero(~is_simple(chunk, cutoff))
    return [screened(chunk, int(row), values, cutoff, most) for row in rows]


def screened(
    chunk: Chunk, row: int, heights: Callable[[Points], Array], cutoff: float, most: int
) -> tuple[Points, Array]:
    """Return at `most` so many starts in or near one problem's region, and the end of each."""
    problem, statistic, top = take((chunk.posed.problem, chunk.statistic, chunk.top), [row])
    problem = problem._replace(
        terms=tuple(t._replace(scale=EXACT * t.scale) for t in problem.terms)
    )
    problem = penalised(problem, statistic, 0.0) if statistic else problem
    rng, size = np.random.default_rng(chunk.fit.seed), size_of(statistic, 1)
    count = min(POINTS, MAX_ENTRIES // 4 // breadth_of(problem) + 1)
    leaders = take(chunk.maxima, chunk.maxima.owner == row)
    # The tables stay as they are at the maximum.
    cells = (
        top.tilt - problem.family.project(top.tilt[None])[0] if problem.n_cells else 0 * top.tilt
    )
    cells[:, : cells.shape[-1] - problem.n_cells] = 0
    problem = problem._replace(log_prior=problem.log_prior + cells)
    for generation in range(GENERATIONS):
        noise = rng.random((count, top.tilt.shape[-1])) - 0.5
        if generation < GENERATIONS / 2:
            tilts = random_tilts(problem, noise, np.geomspace(*SPREAD, count))[0]
        else:  # Stretch the leaders, and move them by up to their own size.
            parents = problem.family.project(leaders.tilt[None])[0][
                rng.integers(len(leaders.tilt), size=count)
            ]
            sizes = (parents.std(axis=-1) + SMALL) * np.geomspace(0.01, 1, count)
            tilts = (
                parents * np.exp(rng.normal(0, 0.3, (count, 1)))
                + random_tilts(problem, noise, sizes)[0]
            )
        x, merit = screen(problem, tilts[None])
        points = join(
            [leaders, Points(np.full(count, row), tilts + cells, x[0], 2 * size * merit[0])]
        )
        order = np.argsort(points.deviance)
        counts = np.count_nonzero(points.deviance <= top.deviance + cutoff) * (
            not chunk.model.exact
        )
        counts = np.maximum(counts + np.ceil(TIERS * count).astype(int), 1)
        values = np.fmax(heights(take(points, order[: counts[-1]])), -np.inf)
        best = order[np.array([values[:n].argmax(axis=0) for n in counts])]
        leaders = take(points, np.unique(best))
    new = np.diff(best, axis=0, prepend=-1) != 0
    tier, which = np.argwhere(new)[:most].T
    starts = take(points, best[tier, which])
    # Only a local solve can put a point on exact constraints.
    return starts._replace(deviance=starts.deviance + (np.inf if chunk.model.exact else 0)), which
