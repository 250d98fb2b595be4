"""A survey of a curved family, for the parts of a confidence region that no climb would reach.

A region can be in pieces, and have arms that run out to infinite weights. To test a point costs a
hundredth of a Newton step, so thousands are tested, and the promising ones become starts.
"""

import numpy as np

from umaxent.core.batch import Array, take
from umaxent.core.family import normalise
from umaxent.core.linear import TINY
from umaxent.core.starts import scaled_into
from umaxent.inference.likelihood import Likelihood
from umaxent.inference.summit import Points

# Points are tested a block at a time, which stays in the processor's cache. The number of blocks
# doubles with each feature, until they hold ENTRIES probabilities.
BLOCK, ENTRIES = 3000, 2**19
# The range of the root mean square of the points' tilts. Far out, p lies on a few states.
SPREAD = (1.5, 60.0)
# Each target gets a start from the points inside the region, and one more as each of these parts
# of a block is added, the nearest first. A thin arm has no point inside, but some nearby.
TIERS = np.array([0, 0.005, 0.03, 0.2])
# An exact constraint weighs about as much as a sample that is this many times larger.
EXACT = 200
# With many features the points are sparse, so one more start is tilted this far toward each target.
AIMED = 2.0


def survey(
    likelihood: Likelihood, top: Points, targets: Array, cutoff: float, seed: int
) -> tuple[Points, Array]:
    """Return starts for the one problem whose maximum is `top`, and the target of each.

    Those that lie furthest beyond the maximum come first.
    """
    part, rng = take(likelihood, top.owner), np.random.default_rng(seed)
    assert part.model.basis is not None
    basis = part.model.basis[0, part.model.basis[0].any(axis=1)]
    size = min(BLOCK, ENTRIES // basis.shape[1])
    spreads = np.geomspace(*SPREAD, size)
    best = np.full((len(TIERS), len(targets)), -np.inf)
    leaders = np.zeros((*best.shape, len(basis)))
    for _ in range(min(2 ** len(basis), ENTRIES // (size * basis.shape[1]))):
        weights = rng.random((len(basis), size)) - 0.5
        weights *= spreads / np.sqrt(np.einsum("km,km->m", weights, weights) + TINY)
        # States vary slowest in memory, since NumPy reduces a short last axis slowly.
        p = normalise(part.model.log_prior, (basis.T @ weights).T)[0]
        excess = deviances(part, top.tables, p) - top.deviance
        counts = np.count_nonzero(excess <= cutoff) + np.ceil(TIERS * size).astype(int)
        order = np.argsort(excess)[: counts[-1]]
        heights = targets @ p.T[:, order]
        for tier in np.flatnonzero(counts):
            highest = heights[:, : counts[tier]].argmax(axis=1)
            height = heights[np.arange(len(targets)), highest]
            higher = height > best[tier]
            best[tier, higher] = height[higher]
            leaders[tier, higher] = weights.T[order[highest[higher]]]
    new = best > np.vstack([np.full(len(targets), -np.inf), best[:-1]])
    gains = (best - targets @ np.exp(top.log_p[0]))[new]
    tier, which = np.argwhere(new)[np.argsort(-gains)].T
    aimed = scaled_into(part.model.family, targets, np.full(len(targets), AIMED))
    tilts = np.vstack([leaders[tier, which] @ basis, aimed])
    which = np.append(which, np.arange(len(targets)))
    p, log_total = normalise(part.model.log_prior, tilts)
    # Only a climb can put a point on exact constraints.
    deviance = np.where(part.model.exact is None, deviances(part, top.tables, p), np.inf)
    log_p = part.model.log_prior + tilts - log_total
    return take(top, np.zeros_like(which))._replace(log_p=log_p, deviance=deviance), which


def deviances(likelihood: Likelihood, tables: tuple[Array, ...], p: Array) -> Array:
    """Return one problem's deviance at each row of p, with a penalty for any exact constraints."""
    signals = likelihood.rows(tables).apply_each(p[None])[0]
    with np.errstate(all="ignore"):
        misfit = np.fmin(likelihood.deviance(signals, tables), np.inf)
    if exact := likelihood.model.exact:
        residuals = exact.rows.apply_each(p[None])[0]
        misfit += EXACT * likelihood.statistic.size * np.vecdot(exact.scale * residuals, residuals)
    return misfit
