"""A multistart search for a global optimum: local solves from random tilts, in rounds.

Each round ranges further from the prior, and is run only for the problems that still need it. All
the problems of a batch use the same random numbers. Unless a problem is convex or its solution is
unique, the rule for stopping (`agreed`) is a heuristic, and proves nothing.
"""

from typing import Any

import numpy as np

from umaxent.core.batch import Array, join, n_entries, put, take
from umaxent.core.descent import MAX_ENTRIES, SAME_POINT, Optima, central, descend, pieces
from umaxent.core.family import LEAST_MASS
from umaxent.core.optimiser import Problem
from umaxent.core.terms import Bound, Equality

# A first ρ and 1 / μ that draws a start back toward the prior, and one that neither does that nor
# holds it where it is.
SOFT, MODERATE = 1e2, 5e2
# Each round's number of random starts, the range of their tilts' root mean square, and the values
# that they take in turn as first ρ and 1 / μ (see `umaxent.core.optimiser`). With a low ρ a start
# moves back toward the prior; with a high one it finds a solution nearby.
ROUNDS = (
    (2, (0.8, 0.8), (SOFT,)),
    (18, (0.4, 2.5), (SOFT, MODERATE, 1e5)),
    (48, (0.3, 6), (1e3, 1e5, 1e7)),
    (128, (0.1, 12), (1e3, 1e5, 1e7)),
)
# A screened start is the best of so many random points, whose tilts range this far.
SCREENED, FAR = 100, (0.5, 30.0)
# A round after the first ends the search if QUORUM starts agree on the best optimum, and no more
# optima are known than that round's entry in FEW: where many were found, more are likely.
QUORUM, FEW = 3, (0, 2, 5, 0)
# A round has only as many starts as take this many multiplications a step: about a second's work.
MAX_WORK = 2**27
# So many optima of a problem are kept.
MAX_OPTIMA = 8


def search(
    problem: Problem,
    seed: int,
    convex: Array,
    *,
    known: Optima | None = None,
    unique: Array | bool = False,
    isolated: Array | bool = False,
    screened: bool = False,
    rounds: int = len(ROUNDS),
) -> Optima:
    """Find the best optima of each problem. The first start is the prior, or a `known` optimum.

    The search ends at one converged start if the problem is `convex`, and at one solution if that
    is `unique`. With `isolated`, as where constraints outnumber the weights, two starts of the
    first round that agree are enough. With `screened`, each later start is the best of many random
    points, since a likelihood can have narrow maxima at large weights.
    """
    (n, size), rng = problem.log_prior.shape, np.random.default_rng(seed)
    optima, pending = no_optima(problem), np.arange(n)
    # In a log-linear family, a state whose prior is this low has no gradient to follow.
    log_prior = problem.log_prior[:, : problem.family.curved]
    sound = ~((log_prior > -np.inf) & (log_prior < np.log(LEAST_MASS) / 2)).any(axis=-1)
    convex, settles, breadth = convex & sound, (convex | unique) & sound, breadth_of(problem)
    exact = all(isinstance(term, Equality) for term in problem.terms)
    for number, (count, spreads, penalties) in enumerate(ROUNDS[:rounds]):
        count = min(count, max_starts(problem))
        if not len(pending) or (number and not count):
            break
        spread, penalty = np.geomspace(spreads[0], spreads[1], count), np.resize(penalties, count)
        n_tried = min(SCREENED, MAX_ENTRIES // (breadth * count) + 1) if screened and number else 1
        if n_tried > 1:
            spread, penalty = np.geomspace(*FAR, count).repeat(n_tried), 30 * penalty
        noise = opposite_pairs(rng, len(spread), size)
        for rows in pieces(pending, MAX_ENTRIES // (breadth * (len(spread) + 1))):
            part = take(problem, rows) if len(rows) < n else problem
            tilts, first = random_tilts(part, noise, spread, number > 0), penalty
            if n_tried > 1:
                best = screen(part, tilts)[1].reshape(len(rows), count, -1).argmin(axis=-1)
                tilts = tilts[np.arange(len(rows))[:, None], best + n_tried * np.arange(count)]
            wanted = np.ones((len(rows), count + (not number)), dtype=bool)
            if not number:
                tilts = np.concatenate([central(part)[:, None], tilts], axis=1)
                first = np.append(SOFT, penalty)
                wanted[settles[rows], 1:], wanted[:, 0] = False, known is None
            owner, place = np.nonzero(wanted)
            ends = Optima.empty(*wanted.shape, size)
            if len(owner):
                found = descend(part, owner, tilts[owner, place], first[place], 1 / first[place])
                put(ends, (owner, place), found)
            if known and not number:
                put(ends, (slice(None), 0), take(known, rows))
            ends = join([take(optima, rows), ends], axis=1) if number else ends
            put(optima, rows, distinct(ends, optima.x.shape[1]))
        done = (optima.valid[:, 0] & settles) | (optima.converged[:, 0] & convex)
        pending = pending[
            ~(done | agreed(optima, number, isolated, exact) & (sound | (number > 0)))[pending]
        ]
    return optima


def no_optima(problem: Problem) -> Optima:
    """Return empty places for as many optima of each problem as are kept."""
    n, size = problem.log_prior.shape
    return Optima.empty(n, min(MAX_OPTIMA, max(2, MAX_ENTRIES // size)), size)


def contenders(found: Optima) -> Array:
    """Mark the valid ends within a nat a count of the best. Worse ones have stalled where some
    signal has vanished."""
    return found.valid & (found.score < found.score[:, :1] + 1)


def agreed(found: Optima, number: int, isolated: Array | bool, exact: bool) -> Array:
    """Say where no round is needed after round `number`. `exact` says all terms are equalities.

    The first round is enough if its best optimum is mild (see `umaxent.core.descent.MILD`), or is
    `isolated`, was found twice and is the only one found. For later rounds see `QUORUM`.
    """
    valid, votes = found.valid, found.votes
    if not number:
        return valid[:, 0] & (found.mild[:, 0] | isolated & (votes[:, 0] >= 2) & ~valid[:, 1])
    with np.errstate(invalid="ignore"):
        level = np.abs(found.score - found.score[:, :1]) < SAME_POINT**2
        tied = (valid[:, 1:] & (np.diff(found.score, axis=1) < SAME_POINT**2)).any(axis=1)
    if not exact:
        others = contenders(found) & ~level
        return (np.vecdot(votes, level) >= QUORUM) & (others.sum(axis=1) < FEW[number])
    # Solutions of equal score suggest a symmetry, and then the best may have a very small basin.
    return valid[:, 0] & (votes[:, 0] >= QUORUM) & (valid.sum(axis=1) <= FEW[number]) & ~tied


def opposite_pairs(rng: "np.random.Generator", count: int, size: int) -> Array:
    """Return random vectors in opposite pairs, which cover the directions more evenly."""
    noise = rng.standard_normal(((count + 1) // 2, size)).repeat(2, axis=0)[:count]
    noise[::2] *= -1
    return noise


def random_tilts(problem: Problem, noise: Array, spread: Array, level: bool = False) -> Array:
    """Return tilts of each family, (n, k, size), along `noise` and with root mean square `spread`.

    With `level`, every other pair starts from the member nearest to uniform, or from beyond it,
    since a state whose prior is tiny has no gradient.
    """
    log_prior = problem.log_prior
    tilts = problem.family.project(np.broadcast_to(noise, (len(log_prior), *noise.shape)))
    # Groups whose covariates are outliers count for less, or they alone would set the spread.
    metric = getattr(getattr(problem.family, "inner", problem.family), "metric", 1.0)
    states = tilts[..., : tilts.shape[-1] - problem.n_cells]
    sizes = np.sqrt(np.vecdot(states * metric, states) / tilts.shape[-1])
    tilts = tilts * (spread / np.where(sizes > 0, sizes, np.inf))[..., None]
    tilts += central(problem)[:, None]
    if level and problem.family.curved:
        lift = problem.family.project(np.where(log_prior > -np.inf, -log_prior, 0)[:, None])
        tilts += lift * np.resize([0, 0, 1, 1, 0, 0, 2, 3], len(spread))[:, None]
    return tilts


def screen(problem: Problem, tilts: Array) -> tuple[Array, Array]:
    """Return x at each of `tilts` (n, k, size), and the sum of the terms there when ρ is 1.

    The divergence and any `Bound` are left out. This costs about a hundredth of a Newton step for
    each point. The tilts must not move the tables.
    """
    first, _, _, signals = problem.measure(np.zeros_like(problem.log_prior))
    x = problem.family.normalise(problem.log_prior[:, None], tilts)[0]
    merit, ones = np.zeros(tilts.shape[1::-1]), np.ones(len(x))
    with np.errstate(all="ignore"):
        for term, q in zip(problem.terms, signals, strict=True):
            moved = q + term.rows.at(first).apply(x - first[:, None]).swapaxes(0, 1)
            if not isinstance(term, Bound):
                merit += term.value(moved, ones, term.estimate(q, ones, None))
    return x, np.fmin(merit.T, np.inf)


def breadth_of(problem: Problem) -> int:
    """Return how many numbers it takes to test one point."""
    rows = [term.rows for term in problem.terms]
    return problem.log_prior.shape[-1] + sum(part.shape[0] for part in rows)


def max_starts(problem: Problem, more: Any = None) -> int:
    """Return how many starts take `MAX_WORK` multiplications for one Newton step each."""
    (n, size), cost = (
        problem.log_prior.shape,
        sum(term.rows.cost for term in (*problem.terms, more) if term),
    )
    n_weights = max(n_entries(problem.family) // max(n * size, 1), 1)
    return MAX_WORK // (n_weights * cost + 100 * (n_weights + 1) * size)


def distinct(ends: Optima, width: int) -> Optima:
    """Sort end points, join those that coincide, and drop failures unless nothing is better."""
    n, _, size = ends.x.shape
    merged, problem = Optima.empty(n, width, size), np.arange(n)
    # A start that did not converge must be clearly better to beat one that did.
    key = ends.score + ~ends.converged * SAME_POINT**2
    key = np.where(ends.met | ~ends.met.any(axis=1, keepdims=True), key, np.inf)
    for place in range(width):
        best = problem, key.argmin(axis=1)
        found = take(ends, best)
        same = (key < np.inf) & (np.abs(ends.x - found.x[:, None]).sum(axis=-1) < 2 * SAME_POINT)
        some = key[best] < np.inf
        found = found._replace(
            score=np.where(some, found.score, np.inf),
            met=found.met & some,
            converged=(same & ends.converged).any(axis=1),
            votes=np.vecdot(ends.votes, same),
        )
        put(merged, (slice(None), place), found)
        key = np.where(same | ~ends.valid, np.inf, key)
        if not (key < np.inf).any():
            break
    return merged
