"""The likelihood-ratio test of the family and the channels against the observed frequencies."""

from typing import Any, NamedTuple

import numpy as np

from umaxent.core.batch import Array, take
from umaxent.inference.fisher import directions, expected_counts, signal_rows
from umaxent.inference.likelihood import Chunk, each_chunk
from umaxent.inference.summit import accuracy, best_of, summits, vanished
from umaxent.solved import Solved

# A signal that was never seen, and is expected fewer times than this, is impossible at the maximum.
IMPOSSIBLE = 1e-3
# Past this many states and with no features, each state is taken to show in the signals.
MAX_RANKED = 512
# With more degrees of freedom than this, the small bias of each sparse cell adds up to matter.
MANY = 30


class Goodness(NamedTuple):
    """A test of fit: see the attributes of `Fit` that have these names."""

    deviance: Any
    df: Any
    p_value: Any


def goodness_of_fit(fit: Solved, calibration: bool) -> Goodness:
    """See `Fit.goodness_of_fit`."""
    return Goodness(*map(fit.inputs.shaped, each_chunk(fit, calibration, goodness)))


def goodness(chunk: Chunk) -> Goodness:
    """Test each problem at its maximum.

    The degrees of freedom are the free signals, less the directions in which p can follow them. A
    state that has vanished gives none, so counts that no p explains are seen to fit badly.
    """
    from scipy.special import chdtrc

    problem, n = chunk.problem, len(chunk.rows)
    if not problem.sampled:
        return Goodness(np.zeros(n), np.zeros(n, dtype=int), np.ones(n))
    peaks = summits(chunk)
    top = take(peaks, best_of(peaks))
    p, size = np.exp(top.log_p), chunk.likelihood.statistic.size[:, None]
    support = ~vanished(p, size)
    if chunk.likelihood.free and p.shape[-1] > MAX_RANKED:
        rank = support.sum(axis=-1) - 1
    else:
        rank = directions(chunk, p, support, top.tables).seen.any(axis=-1).sum(axis=-1)
    samples = expected_counts(problem, signal_rows(chunk, top.tables).apply(p))
    expected = np.concatenate([counts for counts, _ in samples], axis=-1)
    possible = (expected > IMPOSSIBLE) | np.concatenate([s.values > 0 for s in problem.sampled], -1)
    deviance = np.where(top.deviance > 5 * accuracy(p.shape[-1]), top.deviance, 0.0)
    df = np.maximum(possible.sum(axis=-1) - len(samples) - rank, deviance > 0)
    bias = np.mean(mean_deviance(expected), axis=-1, where=possible) if df.max() > MANY else 1.0
    scaled = deviance / np.where(df > MANY, np.maximum(bias, 1), 1)
    return Goodness(deviance, df, np.where(df > 0, chdtrc(np.maximum(df, 1), scaled), 1.0))


def mean_deviance(expected: Array) -> Array:
    """Return the mean deviance of a Poisson count: 1 for large counts, and 1.16 at its peak."""
    from scipy.special import gammaln, xlogy

    means, counts = np.geomspace(IMPOSSIBLE, 20, 60)[:, None], np.arange(70)
    chances = np.exp(xlogy(counts, means) - means - gammaln(counts + 1))
    table = 2 * np.vecdot(chances, xlogy(counts, counts / means))
    beyond = 1 + 1 / (6 * np.maximum(expected, 20))
    return np.where(expected < 20, np.interp(expected, means[:, 0], table), beyond)
