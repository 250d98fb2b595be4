"""Data terms: how far the signals q = rows @ p lie from what was observed.

A misfit is scaled so that it is about 1 when p is far from the data, whatever the sample size.
"""

from typing import NamedTuple, Protocol

import numpy as np

from umaxent.core.batch import Array
from umaxent.core.rows import Rows

# The relative thickness of a region's edge. Aim this far inside the true edge, to end within it.
EDGE = 1e-7
# A weak channel's multiplier can hold a point this far outside the edge, until that is taken up.
GIVE = 1e-3
# Steps are measured against a region's radius once it is smaller than this.
SMALL_RADIUS = 0.01
# Keeps the curvature finite for a signal whose probability is zero.
LEAST_SIGNAL = 1e-100


class Curvature(NamedTuple):
    """A Hessian in the signals: diag(diagonal) + Σ size · outer(v, v), for each (size, v)."""

    diagonal: Array
    spikes: tuple[tuple[Array, Array], ...] = ()

    def times(self, stack: Array) -> Array:
        """Multiply each vector of `stack`, of shape (n, k, n_rows)."""
        product = stack * self.diagonal[:, None]
        for weight, spike in self.spikes:
            product += (np.matvec(stack, spike) * weight)[..., None] * spike[:, None]
        return product


class Misfit(Protocol):
    def value(self, q: Array) -> Array:
        """Return the misfit of signals `q`, of shape (n, n_rows)."""

    def expand(self, q: Array, weight: Array, multiplier: Array) -> tuple[Array, Curvature]:
        """Return the gradient and Hessian of weight · misfit, where `weight` has shape (n, 1).

        `multiplier` is the last step's prediction of that gradient.
        """

    def met(self, q: Array) -> Array:
        """Say where the constraint is met. A misfit that is only a penalty is met everywhere."""


class Squares(NamedTuple):
    """½ Σ scale · (q − target)²: an exact constraint, or the paper's χ² statistic."""

    target: Array | float = 0.0
    scale: Array | float = 1.0
    tolerance: Array | float = np.inf

    def value(self, q: Array) -> Array:
        gap = q - self.target
        return 0.5 * np.vecdot(gap * self.scale, gap)

    def expand(self, q: Array, weight: Array, multiplier: Array) -> tuple[Array, Curvature]:
        stiffness = weight * self.scale
        return stiffness * (q - self.target), Curvature(stiffness)

    def met(self, q: Array) -> Array:
        return np.logical_and.reduce(np.abs(q - self.target) <= self.tolerance, axis=-1)


def shortfalls(observed: Array, expected: Array) -> Array:
    """Return how far each Poisson log-likelihood lies below its greatest value."""
    seen = observed > 0
    ratio = np.divide(expected, observed, out=np.ones_like(expected), where=seen)
    return np.where(seen, observed * (ratio - 1 - np.log(ratio)), expected)


class Deviance(NamedTuple):
    """Σ share · (q − frequency − frequency · log(q / frequency)): minus a log-likelihood.

    `share` is the part of all counts that a row's channel holds. Each row's summand is zero at a
    perfect fit, so that no digits cancel when the sample is large. To condition on detection,
    add a row for the chance of detection, with frequency 1 and a negative share.
    """

    frequency: Array
    share: Array

    def value(self, q: Array) -> Array:
        return np.vecdot(self.share, shortfalls(self.frequency, q))

    def expand(self, q: Array, weight: Array, multiplier: Array) -> tuple[Array, Curvature]:
        scale, q = weight * self.share, np.maximum(q, LEAST_SIGNAL)
        ratio = self.frequency / q
        # With the predicted ratio in the curvature, the first step is Fisher scoring, which is
        # good from afar, and the last steps are Newton's.
        predicted = np.clip(1 - multiplier / scale, np.minimum(ratio, 1), np.maximum(ratio, 1))
        return scale * (1 - ratio), Curvature(scale * predicted / q)

    def met(self, q: Array) -> Array:
        return np.ones(len(q), dtype=bool)


class Region(NamedTuple):
    """½ (√(2 · inner) − radius)₊²: the squared distance from an acceptance region."""

    inner: Misfit
    radius: Array

    def value(self, q: Array) -> Array:
        return 0.5 * np.maximum(self.distance(q) - self.radius, 0) ** 2

    def distance(self, q: Array) -> Array:
        return np.sqrt(2 * np.maximum(self.inner.value(q), np.finfo(float).tiny))

    def expand(self, q: Array, weight: Array, multiplier: Array) -> tuple[Array, Curvature]:
        distance = self.distance(q)[:, None]
        slope, curvature = self.inner.expand(q, np.ones_like(weight), np.zeros_like(q))
        outside = 1 - self.radius[:, None] / distance
        # The region's Lagrange multiplier is weight · outside, which is wild near the edge when
        # the weight is large. There the predicted one is used for the curvature.
        predicted = (np.vecdot(multiplier, slope) / (np.vecdot(slope, slope) + LEAST_SIGNAL))[
            :, None
        ]
        # From just inside, the step goes back to the edge if it was predicted to bind.
        weight = weight * ((outside > 0) | (predicted > 0))
        lagrange = np.clip(predicted, weight * np.maximum(outside, 0) ** 3, weight)
        spikes = [(lagrange * size, spike) for size, spike in curvature.spikes]
        spikes.append((weight - lagrange, slope / distance))
        return weight * outside * slope, Curvature(lagrange * curvature.diagonal, tuple(spikes))

    def term(self, rows: Rows, limit: Array) -> "Term":
        return Term(rows, self, limit, zoom=np.maximum(1, SMALL_RADIUS / self.radius))

    def met(self, q: Array) -> Array:
        return self.distance(q) <= self.radius * (1 + GIVE)


class Term(NamedTuple):
    """weight · misfit(rows @ p), where the weight rises to `limit` during the iteration."""

    rows: Rows
    misfit: Misfit
    limit: Array
    # A small region is strongly curved, so a step must count as this many times longer.
    zoom: Array | float = 1.0

    def slope(self, q: Array) -> Array:
        """Return the gradient in the signals, at the final weight."""
        return self.misfit.expand(q, self.limit[:, None], np.zeros_like(q))[0]

    def curvature_at(self, p: Array) -> tuple[Rows, Curvature]:
        """Return the rows, and the Hessian in their signals at the final weight."""
        q = self.rows.apply(p)
        return self.rows, self.misfit.expand(q, self.limit[:, None], self.slope(q))[1]
