"""The search for a global optimum: restarts, spent only on the problems that need them."""

from typing import NamedTuple

import numpy as np

from umaxent.core.batch import Array, put, take
from umaxent.core.newton import ROUNDING, minimise
from umaxent.core.objective import SOFT, Entropic, Point

# Random starts in each round. The first round also starts from the prior. A problem goes on to the
# next round while it has no solution, or its starts disagree.
ROUNDS = (3, 16, 48, 128)
# The root mean square of a random start's tilt spans this range, in the first round and later.
FIRST_SPREAD, LATER_SPREAD = (0.5, 1.0), (0.3, 4.0)
# A soft start is washed back to the prior's path, so random ones begin stiff, and some very stiff:
# those seek a nearby solution first and entropy second.
STIFF = (1e2, 1e4)
# Most starts end within this many steps. The rest go on only if they may still win.
FIRST_STEPS, LAST_STEPS = 18, 200
# Optima closer than this, in total variation, are one. At a double root p has only half its digits.
SAME_POINT = 1e-4
MAX_OPTIMA = 8
# Ranks any point that misses a constraint below all that meet them.
UNMET = 1e6
# A start that did not converge must be better by this much to beat one that did.
UNFINISHED = 1e-6


class Optima(NamedTuple):
    """Distinct end points of each problem, best first: arrays of shape (n, n_found, ...)."""

    score: Array  # inf in an empty place
    tilt: Array
    p: Array
    valid: Array  # converged, and meets the constraints
    votes: Array  # how many starts converged here


def search(
    objective: Entropic, linear: Array, convex: Array, seed: int, rounds: int = len(ROUNDS)
) -> Optima:
    """Find the best optima of each problem. Where `convex`, a first solution ends the search.

    Every problem sees the same random numbers, so its answer does not depend on its batch.
    """
    n, n_states = objective.log_prior.shape
    width = min(MAX_OPTIMA, 1 + sum(ROUNDS[:rounds]))
    rng = np.random.default_rng(seed)
    optima = empty_optima(n, width, n_states)
    pending = np.arange(n)
    for stage, count in enumerate(ROUNDS[:rounds]):
        noise = rng.standard_normal((count, n_states))
        spread = np.geomspace(*(LATER_SPREAD if stage else FIRST_SPREAD), count)
        stiffness = np.resize(STIFF, count)
        wanted = np.ones((len(pending), count), dtype=bool)
        if stage == 0:
            noise = np.concatenate([np.zeros((1, n_states)), noise])
            spread, stiffness = np.append(0, spread), np.append(SOFT, stiffness)
            wanted = np.column_stack([np.ones(n, dtype=bool), wanted & ~convex[:, None]])
        ends = explore(take(objective, pending), wanted, noise, spread, stiffness)
        found = distinct(take(optima, pending), ends)
        put(optima, pending, found)
        pending = pending[~settled(found, linear[pending], convex[pending], stage)]
        if not len(pending):
            break
    return optima


def settled(found: Optima, linear: Array, convex: Array, stage: int) -> Array:
    """Say which problems need no further round."""
    solved = found.valid[:, 0]
    agreed = ~found.valid[:, 1:].any(axis=1)
    enough = agreed & (found.votes[:, 0] >= 3) if stage == 0 else found.votes[:, 0] >= 4
    return (solved & (convex | enough)) | (linear & (found.votes[:, 0] > 0))


def empty_optima(n: int, width: int, n_states: int) -> Optima:
    tilt, p = np.zeros((2, n, width, n_states))
    flags = np.zeros((n, width), dtype=bool)
    return Optima(np.full((n, width), np.inf), tilt, p, flags, flags.astype(int))


def explore(
    objective: Entropic, wanted: Array, noise: Array, spread: Array, stiffness: Array
) -> Optima:
    """Run the starts marked in `wanted`, of shape (n, n_starts), and return where each ends."""
    ends = empty_optima(len(wanted), *noise.shape)
    problems, starts = np.nonzero(wanted)
    with np.errstate(all="ignore"):
        part = take(objective, problems)
        tilt = part.family.project(noise[starts])
        size = np.sqrt(np.vecdot(tilt, tilt) / tilt.shape[-1])
        tilt *= np.where(size > 0, spread[starts] / size, 0)[:, None]
        point, converged = minimise(part, part.at(tilt, stiffness[starts]), max_steps=FIRST_STEPS)
        put(ends, (problems, starts), judge(part, point, converged))
        # A penalty's value only rises as it stiffens, so one above a solution's is unlikely to win.
        best = np.where(ends.valid, ends.score, np.inf).min(axis=1)
        hopeful = np.flatnonzero(~converged & (point.value < best[problems]))
        if len(hopeful):
            part, point = take((part, point), hopeful)
            point = part.at(point.tilt, np.minimum(point.stiffness, STIFF[-1]))
            point, converged = minimise(part, point, max_steps=LAST_STEPS)
            put(ends, (problems[hopeful], starts[hopeful]), judge(part, point, converged))
    return ends


def judge(objective: Entropic, point: Point, converged: Array) -> Optima:
    met = objective.meets_constraints(point)
    score = objective.total(point.divergence, point.misfits, objective.limit)
    score = score + UNMET * ~met + ~converged * (UNFINISHED + ROUNDING * np.abs(score))
    score = np.fmin(score, np.finfo(float).max)
    return Optima(score, point.tilt, point.p, met & converged, converged.astype(int))


def distinct(old: Optima, new: Optima) -> Optima:
    """Merge end points into as many places as `old` has, joining those that coincide."""
    both = Optima(*(np.concatenate(pair, axis=1) for pair in zip(old, new, strict=True)))
    merged = empty_optima(*old.p.shape)
    problems, score = np.arange(len(both.p)), both.score
    for place in range(old.p.shape[1]):
        best = take(both, (problems, score.argmin(axis=1)))
        left = score < np.inf
        same = left & (np.abs(both.p - best.p[:, None]).sum(axis=-1) < 2 * SAME_POINT)
        valid, votes = (same & both.valid).any(axis=1), np.vecdot(both.votes, same)
        put(merged, (problems, place), Optima(score.min(axis=1), best.tilt, best.p, valid, votes))
        # Only the best of the failures is of any use, and only if nothing is better.
        score = np.where(same | ~both.valid, np.inf, score)
        if not (score < np.inf).any():
            break
    return merged
