"""The likelihood of labels under p(class | row) ∝ exp(score), with scores linear in θ.

Let p be a row's distribution and q its posterior given the label: all mass on the label, if that is
clean. In the scores, the loss −log P(label) has gradient p − q and Hessian Cov(p) − Cov(q).
Classes are the first axis in this package, since NumPy reduces a short last axis slowly.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from umaxent.core.batch import Array
from umaxent.core.grouped import Basis

ALL = slice(None)
# In nats. It leaves weights within 1e-4 of a standard error, and is well above rounding.
NO_GAIN = 1e-9
# A row with a smaller share than this would ask for gains that are lost in rounding.
LIGHTEST = 1e-8
# This many numbers fit in the processor's cache.
CHUNK = 1 << 17
# The exponential of a score within this of 0 is far from overflow and from underflow.
MODERATE = 300


class Labels(NamedTuple):
    """What was seen of each row's class.

    `seen` holds the class itself, of shape (n,), or log P(label | class), of shape (classes, n).
    `share` is each row's weight, summing to 1, and `total` is the sum of the user's weights.
    """

    seen: Array
    share: Array
    total: float

    @property
    def noisy(self) -> bool:
        return self.seen.ndim == 2

    def mean_loss(self, nats: float) -> float:
        """Return the change in the mean loss when the lightest row gains this many nats."""
        return nats * max(self.share.min(), LIGHTEST)


class Point(NamedTuple):
    """The mean penalised loss at θ and its gradient, with what was computed on the way."""

    value: float
    gradient: Array
    theta: Array
    p: Array
    q: Array | None


def softmax(scores: Array, log_prior: Array | float = 0.0) -> tuple[Array, Array]:
    """Normalise along the first axis; return p and the log of the normaliser."""
    p = scores + log_prior
    top = np.maximum.reduce(p)
    shifted = np.abs(top).max(initial=0) > MODERATE
    if shifted:
        p -= top
    np.exp(p, out=p)
    total = np.add.reduce(p)
    p /= total
    return p, np.log(total) + top if shifted else np.log(total)


def label_loss(
    scores: Array, seen: Array, share: Array
) -> tuple[float, Array, Array, Array | None]:
    """Return the weighted loss, its gradient in the scores, p, and q if the labels are noisy."""
    p, loss = softmax(scores)
    if seen.ndim == 2:
        q, log_joint = softmax(scores, seen)
        return share @ (loss - log_joint), (p - q) * share, p, q
    where = seen * len(seen) + np.arange(len(seen))  # One flat index is far faster than a pair.
    residual = np.multiply(p, share, order="C")
    residual.ravel()[where] -= share
    return share @ (loss - scores.take(where)), residual, p, None


class Model(ABC):
    """Scores that are linear in a vector θ, and the labels that they should explain.

    The coordinates are such that the Hessian of clean labels is near the identity at θ = 0.
    """

    labels: Labels
    size: int

    @abstractmethod
    def penalty(self) -> Array:
        """Return the Hessian of the penalty."""

    @abstractmethod
    def scores(self, theta: Array, rows: slice = ALL) -> Array:
        """Return the scores, of shape (classes, rows)."""

    @abstractmethod
    def evaluate(self, theta: Array) -> Point:
        """Return the objective and its gradient."""

    @abstractmethod
    def basis_at(self, rows: slice) -> Basis:
        """Return the derivatives of these rows' scores."""

    def covariance(self, p: Array, rows: slice = ALL) -> Array:
        """Return the covariance under p of the scores' derivatives, summed over rows by share."""
        total = np.zeros((self.size, self.size))
        for part in self.parts(rows):
            some = p[None, :, part]
            total += self.basis_at(part).hessian(some, some * self.labels.share[part], [])[0]
        return total

    def parts(self, rows: slice) -> Iterator[slice]:
        """Split some rows into parts that fit in the cache, unless the Hessian itself is larger."""
        first, last, step = rows.indices(len(self.labels.share))
        length = step * max(CHUNK // (2 * self.size + 1), 4 * self.size)
        return (slice(start, start + length, step) for start in range(first, last, length))

    def hessians(self, point: Point, rows: slice = ALL) -> tuple[Array, Array]:
        """Return the Hessian, and what it would be if the labels were clean."""
        clean = self.covariance(point.p, rows) + self.penalty()
        return clean if point.q is None else clean - self.covariance(point.q, rows), clean
