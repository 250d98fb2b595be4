"""Optima at infinite weights: replace the last iterate with its limit."""

import numpy as np

from umaxent.core.batch import Array, take
from umaxent.core.family import centre
from umaxent.core.problem import Problem, Solution
from umaxent.core.reduce import span_of

# An iterate that runs off to infinity stops with about 1e-11 on the states that it is leaving.
VANISHING = 1e-9
# Below this, a singular value or a slope of well-scaled rows is zero.
FLAT = 1e-6


def take_limits(problem: Problem, solution: Solution, basis: Array | None) -> Solution:
    """Set p to zero on the states that it is leaving, where the family has such a limit.

    `basis` spans the tilts, or is None if any tilt is allowed. A state that is merely improbable
    keeps its probability, and so does one that is needed to explain a signal.
    """
    vanishing = (solution.p < VANISHING) & (problem.prior > 0)
    if not vanishing.any():
        return solution
    rows = np.flatnonzero(vanishing.any(axis=-1) & solution.feasible)
    part, p, vanishing = take((problem, solution.p, vanishing), rows)
    if basis is not None:
        vanishing &= receding(basis[rows], solution.tilt[rows], p >= VANISHING, part.prior > 0)
    limit = np.where(vanishing, 0, p)
    limit /= limit.sum(axis=-1, keepdims=True)
    residual = part.residual(limit)
    sound = vanishing.any(axis=-1)
    sound &= residual <= np.minimum(4 * part.residual(p) + 1e-13, problem.tolerance)
    for source in (*part.exact, *part.sampled):
        sound &= ((source.signals(limit) > 0) | (source.values == 0)).all(axis=-1)
    rows = rows[sound]
    solution.p[rows], solution.residual[rows] = limit[sound], residual[sound]
    solution.boundary[rows] = True
    return solution


def receding(basis: Array, tilt: Array, kept: Array, support: Array) -> Array:
    """Mark the states that fall without end if the tilt goes on in a way that `kept` cannot see."""
    whole = span_of(basis, support).leading(FLAT)
    visible = span_of(whole, kept)
    seen = visible.left * (visible.sizes > FLAT)[:, None]
    weights = np.matvec(whole, tilt)
    unseen = weights - np.matvec(seen, np.vecmat(weights, seen))
    slope = centre(np.vecmat(unseen, whole), kept / kept.sum(axis=-1, keepdims=True)) * support
    # If some state rises, the kept states are not a face of the family, and there is no such limit.
    return (slope < -FLAT) & (slope.max(axis=-1, keepdims=True) < FLAT)
