"""Standard errors and degrees of freedom, from the Fisher information.

Both rest on the directions in which p can move, within its family and its exact constraints, and on
how far each moves the signals. A direction that moves no signal has infinite variance.
"""

from typing import NamedTuple

import numpy as np

from umaxent import checks
from umaxent.core.batch import Array, put, take
from umaxent.core.counts import solve_penalised
from umaxent.core.family import centre
from umaxent.core.problem import Problem
from umaxent.fit import Fit, weights_of
from umaxent.inference.likelihood import Likelihood, each_chunk
from umaxent.inference.summit import best_of, smoothed, summits

# With no features there is a direction for each state, and a covariance has a row for each.
MAX_STATES = 2048
# Between orthonormal coordinates, a smaller singular value or component is zero.
FLAT, UNTOUCHED = 1e-9, 1e-6
# A state with less probability than this at the maximum has left the support.
VANISHED = 1e-9
# A smaller deviance is a perfect fit.
PERFECT = 1e-6
# Optima whose signals are this close are one explanation of the data, told twice.
SAME_SIGNALS = 1e-6


class Directions(NamedTuple):
    """Ways to move, of shape (n, k, n_states). Those that a problem does not have are zero."""

    flows: Array  # the changes in p, which are orthonormal
    tilts: Array  # the changes in log p, in a curved family


def directions(likelihood: Likelihood, p: Array, support: Array) -> Directions:
    basis, exact = likelihood.model.basis, likelihood.model.exact
    if basis is None:
        even = support / support.sum(axis=-1, keepdims=True)
        tilts = flows = (np.eye(p.shape[-1]) - even[:, None]) * support[..., None]
    else:
        tilts = centre(basis, p[:, None])
        flows = tilts * (p * support)[:, None]
    right, sizes, left = np.linalg.svd(flows.mT, full_matrices=False)
    kept = (sizes > 1e-14 * np.maximum(sizes[:, :1], 1e-100))[..., None]
    flows, tilts = right.mT * kept, left @ tilts * kept / np.where(kept, sizes[..., None], 1)
    if exact is not None:
        axes, sizes = decompose(exact.rows.apply_each(flows))
        axes = axes * (sizes < UNTOUCHED * np.sqrt(p.shape[-1]))[..., None]
        flows, tilts = axes @ flows, axes @ tilts
    return Directions(flows, tilts)


def decompose(images: Array) -> tuple[Array, Array]:
    """Return k orthonormal mixtures of k directions, as rows, and the lengths of their images."""
    n, k, m = images.shape
    padded = np.concatenate([images, np.zeros((n, k, k - m))], axis=-1) if m < k else images
    _, sizes, axes = np.linalg.svd(padded.mT, full_matrices=False)
    return axes, sizes


def detected(problem: Problem, signals: Array, changes: Array) -> tuple[Array, Array, Array]:
    """Map the likelihood's rows, and a stack of changes in them, to signals given detection.

    Also return the sample size behind each signal.
    """
    parts, start = [(signals[:, :0], changes[..., :0], signals[:, :0])], 0
    for source in problem.sampled:
        start += source.efficiency is not None
        rows = slice(start, start := start + source.values.shape[-1])
        q, dq = signals[:, rows], changes[..., rows]
        chance = q.sum(axis=-1, keepdims=True)
        q = q / chance
        dq = (dq - q[:, None] * dq.sum(axis=-1, keepdims=True)) / chance[:, None]
        parts.append((q, dq, source.values.sum(axis=-1, keepdims=True) + 0 * q))
    return tuple(np.concatenate(part, axis=-1) for part in zip(*parts, strict=True))  # type: ignore[return-value]


class Spread(NamedTuple):
    """The covariance is finite.mT @ finite + ∞ · blind.mT @ blind."""

    finite: Array
    blind: Array


def spread_of(problem: Problem, likelihood: Likelihood, p: Array, of: str) -> Spread:
    """Return the spread of p or of the weights, by the information at p."""
    n = len(p)
    support = problem.prior > 0 if problem.sampled else p > 0
    flows, tilts = directions(likelihood, p, support)
    tables = tuple(smoothed(counts, 0.0) for counts in likelihood.counts)
    rows = likelihood.rows(tables)
    signals = rows.apply(p)
    q, images, size = detected(problem, signals, rows.apply_each(flows))
    axes, sizes = decompose(images)
    seen = (sizes > FLAT)[..., None]
    # A signal or a cell that was never seen is about as uncertain as one that was seen once.
    variance = np.maximum(q, 1 / size) / size
    scaled = (axes @ images) / np.where(seen, sizes[..., None], np.inf)
    if likelihood.calibration is None:
        scaled /= np.sqrt(variance)[:, None]
    else:
        links = likelihood.calibration.derivatives(tables, p)
        noise = sum(
            link.noise(np.maximum(m, 1) / m.sum(axis=-2, keepdims=True) ** 2)
            for link, m in zip(links, likelihood.counts, strict=True)
        )
        noise = detected(problem, signals, detected(problem, signals, np.asarray(noise))[1].mT)[1]
        np.einsum("nii->ni", noise)[...] += variance
        scaled = np.linalg.solve(np.linalg.cholesky(noise), scaled.mT).mT
    turn, precision = decompose(scaled)
    known = np.arange(seen.shape[1])[:, None] < seen.sum(axis=1, keepdims=True)
    root = turn / np.where(known, precision[..., None], np.inf)
    finite, blind = root @ (axes / np.where(seen, sizes[..., None], np.inf)), axes * ~seen
    if of == "p":
        return Spread(finite @ flows, blind @ flows)
    k = tilts.shape[1]
    slopes = np.stack([weights_of(problem, tilts[:, i]) for i in range(k)], axis=1)
    size = np.maximum(np.sqrt(np.vecdot(slopes.mT, slopes.mT)), 1e-300)
    return Spread(finite @ slopes, blind @ slopes / size[:, None])


def spread(fit: Fit, of: str, calibration: bool) -> Spread:
    checks.check_choice("of", of, ("p", "weights"))

    def run(problem: Problem, likelihood: Likelihood, rows: Array) -> Spread:
        return spread_of(problem, likelihood, fit.solution.p[rows], of)

    return each_chunk(fit, calibration, run)


def standard_errors(fit: Fit, of: str, calibration: bool) -> Array:
    finite, blind = spread(fit, of, calibration)
    errors = np.linalg.norm(finite, axis=1)
    return fit.inputs.shaped(np.where(np.linalg.norm(blind, axis=1) > UNTOUCHED, np.inf, errors))


def covariance(fit: Fit, of: str, calibration: bool) -> Array:
    finite, blind = spread(fit, of, calibration)
    unknown = blind.mT @ blind
    matrix = np.where(
        np.abs(unknown) > UNTOUCHED**2, np.copysign(np.inf, unknown), finite.mT @ finite
    )
    return fit.inputs.shaped(matrix)


class Goodness(NamedTuple):
    """The likelihood-ratio test of the family and the channels against the observed frequencies."""

    deviance: Array
    df: Array
    p_value: Array


def goodness_of_fit(fit: Fit, calibration: bool) -> Goodness:
    from scipy.special import chdtrc

    def run(problem: Problem, likelihood: Likelihood, rows: Array) -> Goodness:
        peaks = summits(problem, likelihood, take(fit.solution, rows), fit.seed)
        top = take(peaks, best_of(peaks.owner, peaks.deviance))
        p, signals = np.exp(top.log_p), likelihood.rows(top.tables)
        flows = directions(likelihood, p, p > 1e-7).flows
        q, images, size = detected(problem, signals.apply(p), signals.apply_each(flows))
        df = (
            (q * size > 1e-4).sum(axis=-1)
            - len(problem.sampled)
            - (decompose(images)[1] > FLAT).sum(axis=-1)
        )
        deviance = np.where(top.deviance > PERFECT, top.deviance, 0)
        df = np.maximum(df, deviance > 0)
        return Goodness(deviance, df, np.where(df > 0, chdtrc(np.maximum(df, 1), deviance), 1))

    return Goodness(*map(fit.inputs.shaped, each_chunk(fit, calibration, run)))
