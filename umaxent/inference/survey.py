"""A survey of a curved family, for the maxima and the parts of a region that no climb would reach.

A region can be in pieces, and have arms that run out to infinite weights. To test a point costs a
hundredth of a Newton step, so thousands are tested, and the promising ones become starts. Each
function takes the likelihood of one problem.
"""

from collections.abc import Iterator

import numpy as np

from umaxent.core.batch import Array
from umaxent.core.family import normalise
from umaxent.core.linear import TINY
from umaxent.core.starts import scaled_into
from umaxent.inference.likelihood import Likelihood

Tables = tuple[Array, ...]

# Points are tested BLOCK at a time, or fewer if those would hold more than ENTRIES probabilities of
# states or of signals. A whole survey holds at most MAX_ENTRIES, which takes some hundredths of a
# second.
BLOCK, ENTRIES, MAX_ENTRIES = 3000, 2**19, 2**22
# A survey has at least so many points, times 2 for each feature. When a point inside the region
# moves a target by NEWS of its range, the survey goes on until it is PATIENCE times as long.
FIRST, NEWS, PATIENCE = 1500, 0.02, 4
# The range of the root mean square of the points' tilts. Far out, p lies on a few states.
SPREAD = (1.5, 60.0)
# Each target gets a start from the points inside the region, and one more as each of these parts
# of a block is added, the nearest first. A thin arm has no point inside, but some nearby.
TIERS = np.array([0, 0.005, 0.03, 0.2])
# With many features the points are sparse, so one more start is tilted this far toward each target.
AIMED = 2.0
# An exact constraint weighs about as much as a sample that is this many times larger.
EXACT = 200


def blocks(
    likelihood: Likelihood, tables: Tables, seed: int, n_targets: int = 1
) -> Iterator[tuple[Array, Array, Array]]:
    """Yield the tilts, p and deviances of random points, each block running from near to far."""
    model, rng = likelihood.model, np.random.default_rng(seed)
    assert model.basis is not None
    basis = model.basis[0, model.basis[0].any(axis=1)]
    rows = [likelihood.rows(tables), *([model.exact.rows] if model.exact else [])]
    width = max(basis.shape[1], *(part.apply(np.exp(model.log_prior)).size for part in rows))
    size = min(BLOCK, ENTRIES // max(width, n_targets) + 1)
    spreads = np.geomspace(*SPREAD, size)
    for _ in range(0, MAX_ENTRIES // width + 1, size):
        weights = rng.random((len(basis), size)) - 0.5
        weights *= spreads / np.sqrt(np.einsum("km,km->m", weights, weights) + TINY)
        # States vary slowest in memory, since NumPy reduces a short last axis slowly.
        tilts = (basis.T @ weights).T
        p = normalise(model.log_prior, tilts)[0]
        yield tilts, p, deviances(likelihood, tables, p)


def deviances(likelihood: Likelihood, tables: Tables, p: Array) -> Array:
    """Return the deviance at each row of p, with a penalty for any exact constraints."""
    signals = likelihood.rows(tables).apply_each(p[None])[0]
    with np.errstate(all="ignore"):
        misfit = np.fmin(likelihood.deviance(signals, tables), np.inf)
    if exact := likelihood.model.exact:
        residuals = exact.rows.apply_each(p[None])[0]
        misfit += EXACT * likelihood.statistic.size * np.vecdot(exact.scale * residuals, residuals)
    return misfit


def likeliest(likelihood: Likelihood, tables: Tables, count: int, seed: int) -> Array:
    """Return the best point in each of `count` bands of distance from the prior."""
    tilts, _, misfits = next(blocks(likelihood, tables, seed))
    bands = np.array_split(np.arange(max(len(tilts), count)) % len(tilts), count)
    return tilts[[band[misfits[band].argmin()] for band in bands]]


def outposts(
    likelihood: Likelihood,
    tables: Tables,
    targets: Array,
    base: Array,
    edge: float,
    most: int,
    seed: int,
) -> tuple[Array, Array]:
    """Return starts in or near the region where the deviance is below `edge`, and their targets.

    Of more than `most`, those are kept whose targets lie furthest above their `base`.
    """
    best = np.full((len(TIERS), len(targets)), -np.inf)
    leaders = np.zeros((*best.shape, targets.shape[1]))
    assert likelihood.model.basis is not None
    n_features, n_states = likelihood.model.basis.shape[1:]
    tested, wanted = 0, min(FIRST * 2**n_features, ENTRIES // n_states)
    news = NEWS * np.ptp(targets, axis=1)
    for tilts, p, misfits in blocks(likelihood, tables, seed, len(targets)):
        before = best[0].copy()
        counts = np.count_nonzero(misfits <= edge) + np.ceil(TIERS * len(p)).astype(int)
        order = np.argsort(misfits)[: counts[-1]]
        heights = targets @ p.T[:, order]
        for tier in np.flatnonzero(counts):
            highest = heights[:, : counts[tier]].argmax(axis=1)
            height = heights[np.arange(len(targets)), highest]
            higher = height > best[tier]
            best[tier, higher] = height[higher]
            leaders[tier, higher] = tilts[order[highest[higher]]]
        tested += len(p)
        if (best[0] > before + news).any():
            wanted = max(wanted, PATIENCE * tested)
        if tested >= wanted:
            break
    new = best > np.vstack([np.full(len(targets), -np.inf), best[:-1]])
    tier, which = np.argwhere(new)[np.argsort((base - best)[new])[:most]].T
    aims = np.arange(len(targets))[::-1][: most - len(which)]
    aimed = scaled_into(likelihood.model.family, targets[aims], np.full(len(aims), AIMED))
    return np.vstack([leaders[tier, which], aimed]), np.append(which, aims)
