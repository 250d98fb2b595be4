"""Optima at infinite weights: replace the last iterate with its limit."""

import numpy as np

from umaxent.core.batch import Array, take
from umaxent.core.family import Family, LogLinear, centre
from umaxent.core.problem import Problem, Solution
from umaxent.core.reduce import span_of
from umaxent.core.wide import Wide

# An iterate that runs off to infinity stops with about 1e-11 on the states that it is leaving.
VANISHING = 1e-9
# Below this, a singular value or a slope of well-scaled rows is zero.
FLAT = 1e-6


def take_limits(problem: Problem, solution: Solution, family: Family | Array) -> Solution:
    """Set p to zero on the states that it is leaving, where the family has such a limit.

    `family` may be given by rows that span its tilts. A state that is merely improbable
    keeps its probability, and so does one that is needed to explain a signal.
    """
    vanishing = (solution.p < VANISHING * min(1, 100 / solution.p.shape[-1])) & (problem.prior > 0)
    if not vanishing.any() or isinstance(family, Wide):
        return solution
    rows = np.flatnonzero(vanishing.any(axis=-1) & solution.feasible)
    part, p, vanishing = take((problem, solution.p, vanishing), rows)
    basis = family.basis if isinstance(family, LogLinear) else family
    if isinstance(basis, np.ndarray):
        vanishing &= receding(
            basis[rows], solution.tilt[rows], ~vanishing & (p > 0), part.prior > 0
        )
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
