"""The end points of a search: how they are scored, and when two are the same."""

from typing import NamedTuple

import numpy as np

from umaxent.core.batch import Array, put
from umaxent.core.newton import ROUNDING
from umaxent.core.objective import Entropic, Point

# Optima closer than this, in total variation, are one. At a double root p has only half its digits.
SAME_POINT = 1e-4
# So many optima of a problem are kept, unless they would have more than MAX_KEPT entries.
MAX_OPTIMA, MAX_KEPT = 8, 2**21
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
    warp: Array

    @classmethod
    def empty(cls, n: int, width: int, n_states: int) -> "Optima":
        tilt, p = np.zeros((2, n, width, n_states))
        flags = np.zeros((n, width), dtype=bool)
        return cls(
            np.full((n, width), np.inf), tilt, p, flags, flags.astype(int), np.zeros((n, width))
        )


def judge(objective: Entropic, point: Point, converged: Array) -> Optima:
    met = objective.meets_constraints(point)
    score = objective.total(point.divergence, point.misfits, objective.limit)
    score = score + UNMET * ~met + ~converged * (UNFINISHED + ROUNDING * np.abs(score))
    score = np.fmin(score, np.finfo(float).max)
    warp = np.abs(objective.bend(point) - 1).max(axis=-1, where=point.p > 0, initial=0)
    return Optima(score, point.tilt, point.p, met & converged, converged.astype(int), warp)


def n_places(n_states: int) -> int:
    """Return how many optima of a problem are kept."""
    return min(MAX_OPTIMA, max(2, MAX_KEPT // n_states))


def distinct(ends: Optima) -> Optima:
    """Sort end points, join those that coincide, and drop failures unless nothing is better."""
    n, _, n_states = ends.p.shape
    merged = Optima.empty(n, n_places(n_states), n_states)
    problem, score = np.arange(n), ends.score
    for place in range(n_places(n_states)):
        best = problem, score.argmin(axis=1)
        distance = np.abs(ends.p - ends.p[best][:, None]).sum(axis=-1) / 2
        same = (score < np.inf) & (distance < SAME_POINT)
        valid, votes = (same & ends.valid).any(axis=1), np.vecdot(ends.votes, same)
        found = Optima(score[best], ends.tilt[best], ends.p[best], valid, votes, ends.warp[best])
        put(merged, (slice(None), place), found)
        score = np.where(same | ~ends.valid, np.inf, score)
        if not (score < np.inf).any():
            break
    return merged
