"""The search for a global optimum: restarts, spent only on the problems that need them."""

from itertools import product
from typing import NamedTuple

import numpy as np

from umaxent.core.batch import Array, join, n_entries, put, take
from umaxent.core.detours import leap, through_interior
from umaxent.core.free import STUBBORN_STATES, Free
from umaxent.core.newton import minimise
from umaxent.core.objective import RIGID, SOFT, Entropic
from umaxent.core.optima import UNFINISHED, Optima, distinct, judge, n_places
from umaxent.core.rows import Shared
from umaxent.core.starts import opposite_pairs, scaled_into


class Round(NamedTuple):
    """Starts, by the root mean square of their tilts and by their first stiffness."""

    spread: Array
    stiffness: Array


def later_round(count: int, low: float, high: float, stiffness: tuple[float, float]) -> Round:
    return Round(np.geomspace(low, high, count), np.resize([*stiffness, RIGID], count))


# The first start is the prior. A soft start is washed back to its path, so the others begin
# stiffer: they seek a nearby solution first and entropy second. Each round ranges wider.
ROUNDS = (
    Round(np.array([0, 0.8, 0.8]), np.array([SOFT, 1e2, 1e2])),
    later_round(18, 0.4, 2.5, (1e2, 5e2)),
    later_round(48, 0.3, 6, (1e3, 1e5)),
    later_round(128, 0.1, 12, (1e3, 1e5)),
)
# The warp of an optimum is the largest gap between the Lagrangian's gradient in p and its mean. It
# is 0 for program 6's answer, and below 1 the Lagrangian is convex there. On thousands of random
# problems, an optimum with a lower warp than this was never beaten, so the first round is enough.
MILD_WARP = 1.3
# Counts blur the landscape, so with them this much is enough.
SAMPLED_WARP = 2.5
# Otherwise a round ends the search if this many starts agree on the best optimum, and if no more
# optima are known than that round's entry in TAME: where many were found, more are likely.
QUORUM, TAME = 3, (0, 2, 5, 0)
# Most starts end within FIRST_STEPS. One that may still win goes on with careful steps: many more
# if it is in the lead.
FIRST_STEPS, MORE_STEPS, LAST_STEPS = 20, 25, 150
# A first stiffness at which a start can still slide along a surface of roots.
SLIDING = 1e3
# Random starts lift states whose prior is below exp of this, each start by a different amount.
LEAST_LOG_PRIOR = -20.0
# Starts run together while their matrices have at most this many entries, which bounds the memory.
MAX_ENTRIES = 2**21
# A later round is left out if its starts have more than this in all, which is several seconds of
# work; but not before LAST_RESORT if there is no solution yet.
MAX_WORK, LAST_RESORT = 2**26, 2**28


class Landscape(NamedTuple):
    """What is known of each problem before the search."""

    convex: Array  # any local optimum is global, and the failure of one start is final
    unique: Array  # any solution that is found is the global optimum
    surplus: Array  # independent exact constraints, less weights; from 0 up, roots are isolated
    sampled: bool = False  # there are counts
    weakness: Array | float = 1.0  # how much stiffer a start must be to feel the data as usual
    far: bool = False  # the objective is a likelihood, whose best optimum can be far from the prior

    @classmethod
    def unknown(cls, n: int) -> "Landscape":
        never = np.zeros(n, dtype=bool)
        return cls(never, never, np.full(n, -1))


def search(
    objective: Entropic, landscape: Landscape, seed: int, rounds: int = len(ROUNDS)
) -> Optima:
    """Find the best optima of each problem."""
    n, n_states = objective.log_prior.shape
    rng = np.random.default_rng(seed)
    entries = n_states + n_entries(objective) // max(n, 1)
    shared = [term.rows for term in objective.terms if isinstance(term.rows, Shared)]
    work = entries + sum(rows.n_entries for rows in shared)
    optima, pending = Optima.empty(n, n_places(n_states), n_states), np.arange(n)
    lopsided = buried(objective.log_prior).any(axis=-1)
    landscape = landscape._replace(
        convex=landscape.convex & ~lopsided, unique=landscape.unique & ~lopsided
    )
    for stage, starts in enumerate(ROUNDS[:rounds]):
        count = len(starts.spread)
        last_round = starts is ROUNDS[-1]
        if stage and landscape.far:
            starts = Round(2 * starts.spread**1.5, 30 * starts.stiffness)
        if stage and count * work > MAX_WORK:
            pending = pending[~optima.valid[pending, 0] & (count * work <= LAST_RESORT)]
        if not len(pending):
            break
        noise = opposite_pairs(rng, count, n_states)
        wanted = np.ones((n, count), dtype=bool)
        wanted[landscape.unique & (stage == 0), 1:] = False
        at_once = max(MAX_ENTRIES // entries, 1)
        for rows, some in product(
            pieces(pending, at_once // count), pieces(np.arange(count), at_once)
        ):
            if not (mask := wanted[rows][:, some]).any():
                continue
            with np.errstate(all="ignore"):
                part = (
                    take((objective, landscape), rows) if len(rows) < n else (objective, landscape)
                )
                ends = explore(*part, mask, noise[some], take(starts, some), last_round)
            put(
                optima,
                rows,
                distinct(join([take(optima, rows), ends], axis=1) if stage or some[0] else ends),
            )
        done = settled(optima, landscape, stage) & ~(lopsided & (stage == 0))
        pending = pending[~done[pending]]
    return optima


def pieces(indices: Array, size: int) -> list[Array]:
    return [indices[first : first + max(size, 1)] for first in range(0, len(indices), max(size, 1))]


def settled(found: Optima, landscape: Landscape, stage: int) -> Array:
    """Say which problems need no further round."""
    valid, votes, warp = found.valid[:, 0], found.votes[:, 0], found.warp[:, 0]
    agreed = (votes >= QUORUM) & (found.valid.sum(axis=1) <= TAME[stage])
    refuted = landscape.convex & (votes > 0)
    if stage == 0:
        # With surplus constraints a second root needs a symmetry, and then the starts disagree.
        agreed = (votes >= 2) & (landscape.surplus > 0) & ~found.valid[:, 1:].any(axis=1)
        agreed |= (warp < MILD_WARP) | (landscape.sampled & (votes >= 2) & (warp < SAMPLED_WARP))
    elif landscape.sampled:
        # Unlike a root, a region is a wide target: starts that agree on missing it can be believed.
        refuted |= (votes >= QUORUM) & ~valid
    else:
        # Optima of equal score betray a symmetry, and then the best may have a very small basin.
        score = np.where(found.valid, found.score, np.nan)
        agreed &= ~(np.diff(score, axis=1) < UNFINISHED).any(axis=1)
    return (valid & (landscape.unique | agreed)) | refuted


def explore(
    objective: Entropic,
    landscape: Landscape,
    wanted: Array,
    noise: Array,
    starts: Round,
    last_round: bool,
) -> Optima:
    """Run the starts marked in `wanted`, a row for each problem; return where each ends."""
    ends = Optima.empty(len(wanted), *noise.shape)
    problem, start = np.nonzero(wanted)
    objective, landscape = take((objective, landscape), problem)
    spread, stiffness = take(starts, start)
    tilt = scaled_into(objective.family, noise[start], spread)
    if (lift := buried(objective.log_prior) * spread[:, None]).any():
        tilt += objective.family.project(lift)
    # The stiffest starts leap to a root, unless roots form a surface: they could not slide on it.
    leaping = (stiffness >= RIGID) & (landscape.surplus >= 0)
    stiffness = np.where((stiffness < RIGID) | leaping, stiffness, SLIDING) * landscape.weakness
    point, converged = objective.at(tilt, stiffness), np.zeros(len(tilt), dtype=bool)

    # A second attempt at a large problem costs more than patience with the first.
    steps = FIRST_STEPS if tilt.shape[-1] <= STUBBORN_STATES else LAST_STEPS // 2
    if len(rows := np.flatnonzero(leaping)):
        part = take(objective, rows)
        landed = leap(part, point.tilt[rows])
        put((point, converged), rows, (landed, part.meets_constraints(landed)))
        rows = np.flatnonzero(~converged)
        put((point, converged), rows, minimise(*take((objective, point), rows), max_steps=steps))
    else:
        point, converged = minimise(objective, point, max_steps=steps)
    put(ends, (problem, start), judge(objective, point, converged))

    # A penalty's value only rises as it stiffens, so a start above a solution is unlikely to win.
    best = np.where(ends.valid, ends.score, np.inf).min(axis=1)[problem]
    if len(rows := np.flatnonzero(~converged & (point.value < best - UNFINISHED))):
        part = take(objective, rows)
        if isinstance(part.family, Free):
            part = part._replace(family=Free(STUBBORN_STATES))
            again = through_interior(part, LAST_STEPS)
        else:
            part = part._replace(careful=True)
            again = part.at(point.tilt[rows], point.stiffness[rows])
        last = np.where(landscape.unique[rows] | last_round, LAST_STEPS, 2 * MORE_STEPS)
        leading = start == ends.score.argmin(axis=1)[problem]
        budget = np.where(leading[rows], last, MORE_STEPS)
        put((point, converged), rows, minimise(part, again, max_steps=budget))
        put(ends, (problem, start), judge(objective, point, converged))
    return ends


def buried(log_prior: Array) -> Array:
    """Return the depth of each state whose prior is too low for it to feel the data, else 0."""
    return np.where((log_prior > -np.inf) & (log_prior < LEAST_LOG_PRIOR), -log_prior, 0)
