"""The directions in which p can move, sorted by how much the signals show of each."""

from typing import Any, NamedTuple

import numpy as np

from umaxent.core.batch import Array
from umaxent.core.family import Chart
from umaxent.core.linear import TINY
from umaxent.core.problem import Problem
from umaxent.core.rows import Dense, Rows
from umaxent.core.terms import Curvature
from umaxent.inference.calibration import Blurred
from umaxent.inference.likelihood import Chunk, Detected, lossy_spans
from umaxent.programs.statistics import deviance

# A direction shows between none and all of the information that the states themselves would give
# of it. Less than this part is rounding.
UNSEEN = 1e-12


class Directions(NamedTuple):
    """Stacks of steps in a chart, each of length 1 in the Fisher metric, or else zero."""

    p: Array  # where the chart is centred
    chart: Chart
    seen: Array  # they move the counted signals, and not the exact ones
    blind: Array  # they move p, and no signal
    idle: Array  # they move only states of probability zero; of length 1 in the chart


def directions(chunk: Chunk, p: Array, support: Array, tables: tuple[Array, ...]) -> Directions:
    """Sort the ways of moving from p that stay on `support`."""
    model = chunk.likelihood.model
    # With no features the same moves are open everywhere, even from a probability of zero.
    at = support * (1.0 if chunk.likelihood.free else p)
    at /= at.sum(axis=-1, keepdims=True)
    chart = model.family.chart(at)
    sizes, axes = np.linalg.eigh(chart.hessian(at, []))
    moves = (sizes > UNSEEN)[..., None]
    steps = axes.mT * moves / np.sqrt(np.maximum(sizes, UNSEEN))[..., None]
    nothing = np.zeros(p.shape)

    def split(steps: Array, rows: Rows, curvature: Any) -> tuple[Array, Array]:
        """Return the mixtures of `steps` that this data term sees, and those that it does not."""
        matrix = steps @ chart.hessian(nothing, [(rows, curvature)]) @ steps.mT
        # Steps that are zero must not be mixed with those that are only unseen.
        np.einsum("nii->ni", matrix)[...] -= ~steps.any(axis=-1)
        sizes, axes = np.linalg.eigh(matrix)
        real, shown = sizes > -0.5, sizes > UNSEEN * np.maximum(sizes[:, -1:], 1)
        steps = axes.mT @ steps
        return steps * shown[..., None], steps * (real & ~shown)[..., None]

    if model.exact:
        held = Curvature(np.ones((len(p), 1)) * model.exact.scale)
        steps = split(steps, model.exact.rows, held)[1]
    seen = 0 * steps
    if chunk.problem.sampled:
        rows = signal_rows(chunk, tables)
        seen, steps = split(steps, rows, fisher(chunk.problem, rows.apply(at), whole=False))
    return Directions(at, chart, seen, steps, axes.mT * ~moves)


def signal_rows(chunk: Chunk, tables: tuple[Array, ...]) -> Rows:
    """Return the likelihood's rows, but with no pooling of the signals that were never seen."""
    if chunk.likelihood.calibration:
        return Dense(chunk.likelihood.calibration.rows(tables))
    return deviance(chunk.problem, pool=False).rows


def precision(chunk: Chunk, p: Array) -> tuple[Rows, Any]:
    """Return the rows, and the information in their signals at p, net of calibration noise."""
    likelihood = chunk.likelihood
    tables = likelihood.tables()
    rows = signal_rows(chunk, tables)
    information = fisher(chunk.problem, rows.apply(p), whole=True)
    if not tables:
        return rows, information
    # A cell that was never seen is about as uncertain as one that was seen once.
    variances = [np.maximum(m, 1) / m.sum(axis=-2, keepdims=True) ** 2 for m in likelihood.counts]
    return rows, Blurred.of(information, likelihood.derivatives(tables, p), variances)


def expected_counts(problem: Problem, signals: Array) -> list[tuple[Array, Array]]:
    """Return each sample's expected counts, and its size over its chance of detection."""
    found, start = [], 0
    for _, counts, efficiency in problem.sampled:
        start += efficiency is not None
        q = signals[:, start : (start := start + counts.shape[-1])]
        rate = counts.sum(axis=-1, keepdims=True) / np.maximum(q.sum(axis=-1, keepdims=True), TINY)
        found.append((rate * q, rate))
    return found


def fisher(problem: Problem, signals: Array, *, whole: bool) -> Detected:
    """Return the Fisher information in the signals: of the `whole` samples, or of one draw each.

    In a whole sample, a signal expected less than once is as uncertain as one expected once.
    """
    parts = []
    for counts, rate in expected_counts(problem, signals):
        size = 1 if whole else counts.sum(axis=-1, keepdims=True)
        parts.append(rate**2 / (size * np.maximum(counts, 1 if whole else 1e-100)))
    parts = with_detection(problem, parts)
    spans = lossy_spans(problem, [part.shape[-1] for part in parts])
    return Detected(np.concatenate(parts, axis=-1), signals, spans)


def with_detection(problem: Problem, parts: list[Array]) -> list[Array]:
    """Put a zero before the numbers of each lossy sample, where its chance of detection goes."""
    pairs = zip(problem.sampled, parts, strict=True)
    return [x if s.efficiency is None else np.insert(x, 0, 0, axis=-1) for s, x in pairs]
