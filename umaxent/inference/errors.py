"""Standard errors and covariances, from the Fisher information at the estimate."""

from typing import Any, NamedTuple

import numpy as np

from umaxent import checks
from umaxent.core.batch import Array, take
from umaxent.core.counts import solve_penalised
from umaxent.fit import Fit, weights_of
from umaxent.inference.calibration import smoothed
from umaxent.inference.information import directions, precision
from umaxent.inference.likelihood import Chunk, each_chunk
from umaxent.inference.steps import TINY
from umaxent.inference.summit import best_of, summits

# The largest side of a square matrix over the states.
MAX_SIDE = 2048
# A blind direction moves a quantity if it makes up more than this part of the quantity's motion.
TOUCHED = 1e-5
# Maxima whose deviances are this close explain the data equally well.
TIED = 1e-3


class Spread(NamedTuple):
    """Two stacks of vectors. The covariance is finite.mT @ finite + ∞ · blind.mT @ blind."""

    finite: Array
    blind: Array


def spread_at(chunk: Chunk, p: Array, of: str) -> Spread:
    problem, likelihood = chunk.problem, chunk.likelihood
    tables = tuple(smoothed(counts, 0.0) for counts in likelihood.counts)
    support = problem.prior > 0 if problem.sampled and likelihood.free else p > 0
    chart, finite, blind, idle = directions(chunk, p, support, tables)
    if problem.sampled:
        finite = whitened(finite, chart.hessian(0 * p, [precision(chunk, p)]))

    def image(steps: Array) -> Array:
        return project(chunk, chart.tilts(steps[:, steps.any(axis=(0, 2))]), chart.p, of)

    if of == "weights":
        blind = np.concatenate([blind, idle], axis=1)
    unseen = image(blind)
    # A state's motion is at most the root of its probability; a weight's is found by trying all.
    motion = np.sqrt(chart.p) if of == "p" else lengths(image(np.eye(finite.shape[1]) + 0 * finite))
    return Spread(image(finite), unseen * (np.abs(unseen) > TOUCHED * motion[:, None]))


def whitened(steps: Array, information: Array) -> Array:
    """Mix steps into independent ones that are each one standard error long."""
    scale = np.sqrt(np.maximum(np.vecdot(steps @ information, steps), TINY))
    steps = steps / scale[..., None]
    sizes, axes = np.linalg.eigh(
        steps @ information @ steps.mT + (~steps.any(axis=-1))[..., None] * np.eye(steps.shape[1])
    )
    return axes.mT @ steps / np.sqrt(np.maximum(sizes, 1e-16))[..., None]


def project(chunk: Chunk, tilts: Array, p: Array, of: str) -> Array:
    """Map a stack of changes in log p to changes in p, or in the weights."""
    if of == "p":
        return np.multiply(tilts, p[:, None], out=tilts)
    n, k, n_states = tilts.shape
    problem = chunk.problem._replace(exact=chunk.problem.exact[:1], sampled=())
    weights = weights_of(
        take(problem, np.arange(n).repeat(max(k, 1))), np.resize(tilts, (n * max(k, 1), n_states))
    )
    return weights.reshape(n, max(k, 1), -1)[:, :k]


def lengths(stack: Array) -> Array:
    return np.sqrt(np.einsum("nki,nki->ni", stack, stack))


def spread(chunk: Chunk, of: str) -> Spread:
    problem, model = chunk.problem, chunk.likelihood.model
    solution = take(chunk.fit.solution, chunk.rows)
    p = solution.p
    # At infinite weights a curved family stops moving, and its information says nothing of p.
    if of == "p" and problem.sampled and not chunk.likelihood.free and solution.boundary.any():
        rows = np.flatnonzero(solution.boundary)
        p[rows] = solve_penalised(*take((problem, model), rows), 1.0, chunk.fit.seed).p
    finite, blind = spread_at(chunk, p, of)
    if model.landscape.convex.all():
        return Spread(finite, blind)
    errors = lengths(finite if of == "p" else spread_at(chunk, p, "p").finite)
    return Spread(
        finite, np.concatenate([blind, rivalry(chunk, errors, lengths(finite), of)], axis=1)
    )


def rivalry(chunk: Chunk, errors: Array, own_errors: Array, of: str) -> Array:
    """Return the move to any equally good maximum, such as a mirror image, that lies far off.

    Far is more than a standard error: of p, and then of each quantity that the move counts for.
    """
    peaks = summits(chunk)
    top = take(peaks, best_of(peaks)[peaks.owner])
    moves = np.exp(peaks.log_p) - np.exp(top.log_p)
    far = (np.abs(moves) > errors[peaks.owner] + TOUCHED).any(axis=-1)
    rivals = np.flatnonzero(far & (peaks.deviance < top.deviance + TIED))
    owner, moves = peaks.owner[rivals], moves[rivals]
    found = np.zeros(own_errors.shape)
    if len(rivals):
        if of == "weights":
            with np.errstate(invalid="ignore"):
                tilts = np.nan_to_num(
                    peaks.log_p[rivals] - top.log_p[rivals], posinf=700, neginf=-700
                )
            moves = weights_of(take(chunk.problem, owner), tilts)
        row, column = np.nonzero(
            np.abs(moves) > own_errors[owner] + TOUCHED * np.abs(moves).max(axis=1, keepdims=True)
        )
        found[owner[row], column] = moves[row, column]
    return found[:, None]


def each_spread(fit: Fit, of: str, calibration: bool, summarise: Any, square: bool) -> Array:
    checks.check_choice("of", of, ("p", "weights"))
    n_states, free = fit.inputs.prior.shape[-1], fit.inputs.features is None
    if of == "p" and n_states > MAX_SIDE and (free or square):
        raise ValueError(
            f"this needs a square matrix over {n_states:,} states, past the limit of {MAX_SIDE:,}. "
            "Use interval(of=vector)" + ("" if free else ', standard_errors() or of="weights"')
        )

    def run(chunk: Chunk) -> Array:
        if free and of == "weights":
            return summarise(*np.zeros((2, len(chunk.rows), 0, 0)))
        result = summarise(*spread(chunk, of))
        result[chunk.problem.residual(fit.solution.p[chunk.rows]) > chunk.problem.tolerance] = (
            np.nan
        )
        return result

    return fit.inputs.shaped(each_chunk(fit, calibration, run))


def standard_errors(fit: Fit, of: str, calibration: bool) -> Array:
    """See `Fit.standard_errors`."""

    def summarise(finite: Array, blind: Array) -> Array:
        return np.where(blind.any(axis=1), np.inf, lengths(finite))

    return each_spread(fit, of, calibration, summarise, square=False)


def covariance(fit: Fit, of: str, calibration: bool) -> Array:
    """See `Fit.covariance`."""

    def summarise(finite: Array, blind: Array) -> Array:
        blind = blind / np.maximum(lengths(blind), TINY)[:, None]
        shared = blind.mT @ blind
        return np.where(np.abs(shared) > TOUCHED, np.copysign(np.inf, shared), finite.mT @ finite)

    return each_spread(fit, of, calibration, summarise, square=True)
