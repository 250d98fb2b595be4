"""Widen intervals by the bias that many bounds at zero give the likelihood's maximum.

Noise can push an empty state up but not down. With many empty states, the maximum so takes mass
from the others, by more than the profile likelihood allows for: on 6 qubits in a GHZ state its
interval for the two peaks' total never holds the truth. The estimate that ignores the bounds has no
such bias. Where it lies well to one side, that end moves out to its one-sided limit.
"""

from statistics import NormalDist

import numpy as np

from umaxent.core.batch import Array, take
from umaxent.core.family import centre
from umaxent.core.free import respond
from umaxent.core.terms import Curvature
from umaxent.inference.fisher import expected_counts, precision, with_detection
from umaxent.inference.likelihood import Chunk
from umaxent.inference.summit import best_of, summits, vanished

# Gives what the signals cannot show a standard error of 10, which is as good as infinite.
RIDGE = 0.01
# The estimate that ignores the bounds may have this many times the error of a noiseless channel.
NOISIER = 4


def rectified(chunk: Chunk, targets: Array, ends: Array, level: float) -> Array:
    """Return the `ends`, of shape (n, n_targets, 2), of a family with no features, widened."""
    problem, likelihood, peaks = chunk.problem, chunk.likelihood, summits(chunk)
    p, size = np.exp(take(peaks, best_of(peaks)).log_p), likelihood.statistic.size[:, None]
    support = problem.prior > 0
    bounded = (vanished(p, size) & support).sum(axis=-1) > 1
    if not bounded.any():
        return ends
    rows, curvature = precision(chunk, p)
    samples = zip(problem.sampled, expected_counts(problem, rows.apply(p)), strict=True)
    misses = [(source.values - counts) / rate for source, (counts, rate) in samples]
    residual = np.concatenate(with_detection(problem, misses), axis=-1)
    curvatures = [(rows, curvature)]
    if exact := likelihood.model.exact:
        curvatures.append((exact.rows, Curvature(1e6 * size * exact.scale)))
    scale = (p + 1 / size) * support
    scale /= scale.sum(axis=-1, keepdims=True)
    forces = centre(targets, scale[:, None])
    flows = respond(scale, RIDGE * scale + ~support, curvatures, forces) * scale[:, None]
    errors = np.sqrt(np.maximum(np.vecdot(flows, forces), 0))
    shift = np.vecdot(rows.apply_each(flows), curvature.times(residual[:, None]))

    two_sided, one_sided = (NormalDist().inv_cdf(x) for x in ((1 + level) / 2, max(level, 0.5)))
    # On a weak channel it is the bounds that make the estimate, and this one is of no use. It must
    # be about as precise as the interval, or not far from what the states themselves would give.
    noiseless = np.ptp(targets, axis=1) / (2 * np.sqrt(size))
    fair = np.maximum((ends[..., 1] - ends[..., 0]) / two_sided, NOISIER * noiseless)
    useful = bounded[:, None] & (errors <= fair)
    aside = useful & (np.abs(shift) > (two_sided - one_sided) * errors)
    limit = p @ targets.T + shift + np.sign(shift) * one_sided * errors
    limit = np.where(aside, limit, ends[..., 0])
    return np.stack([np.minimum(ends[..., 0], limit), np.maximum(ends[..., 1], limit)], axis=-1)
