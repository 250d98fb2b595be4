"""The terms of a problem. Each is a function of some signals q = rows @ p, in one of three roles.

    Penalty    adds  weight · f(q)  to the objective
    Equality   requires  q = 0
    Bound      requires  f(q) <= radius² / 2

Constraints enter by the augmented Lagrangian (Nocedal and Wright, chapter 17), with a penalty
parameter ρ and an `estimate` y of their multipliers. With d = √(2 f) they add

    y · q + ½ ρ ‖q‖²     and     ½ ρ (d − radius + y / ρ)₊² − y² / 2ρ.

A term's `multiplier` is its gradient in q as the last Newton step predicted it. The true gradient
magnifies a small second-order error by ρ, so Hessians are built on the predicted one: that makes
the method primal-dual, and keeps its convergence quadratic.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np

from umaxent.core.batch import Array
from umaxent.core.linear import ROUNDING, TINY
from umaxent.core.operator import Operator

# A bound aims this part of its radius inside its edge, so as to end within it.
EDGE = 2e-7


class Curvature(NamedTuple):
    """A Hessian in the signals: diag(diagonal) + Σ size · outer(v, v), for each (size, v)."""

    diagonal: Array
    outer: tuple[tuple[Array, Array], ...] = ()

    def times(self, stack: Array) -> Array:
        """Multiply each vector of `stack`, of shape (n, k, n_rows)."""
        product = stack * self.diagonal[:, None]
        for size, vector in self.outer:
            product += (np.matvec(stack, vector) * size)[..., None] * vector[:, None]
        return product

    def scaled(self, factor: Array) -> "Curvature":
        outer = tuple([(factor * size, vector) for size, vector in self.outer])
        return Curvature(factor * self.diagonal, outer)


class Function(Protocol):
    """A smooth function of signals of shape (n, n_rows)."""

    def value(self, q: Array) -> Array: ...

    def gradient(self, q: Array) -> Array: ...

    def curvature(self, q: Array, predicted: Array) -> Curvature:
        """Return the Hessian, given the gradient that the last step `predicted`."""


class Squares(NamedTuple):
    """½ Σ scale · (q − target)²."""

    target: Array
    scale: Array

    def value(self, q: Array) -> Array:
        return 0.5 * np.vecdot(self.gradient(q), q - self.target)

    def gradient(self, q: Array) -> Array:
        return self.scale * (q - self.target)

    def curvature(self, q: Array, predicted: Array) -> Curvature:
        return Curvature(self.scale)


class Penalty(NamedTuple):
    """A term of the objective, such as the likelihood. The penalty parameter ρ has no effect."""

    rows: Any
    function: Function
    weight: Array  # (n, 1)

    def value(self, q: Array, penalty: Array, estimate: Array) -> Array:
        return self.weight[:, 0] * self.function.value(q)

    def expand(
        self, q: Array, penalty: Array, estimate: Array, multiplier: Array
    ) -> tuple[Array, Curvature]:
        """Return the gradient and the Hessian in the signals."""
        curvature = self.function.curvature(q, multiplier / self.weight)
        return self.weight * self.function.gradient(q), curvature.scaled(self.weight)

    def estimate(self, q: Array, penalty: Array, multiplier: Array | None) -> Array:
        """Return the next estimate of the multipliers; with no prediction, the first."""
        return q[:, :0]

    def violation(self, q: Array, penalty: Array, estimate: Array) -> Array:
        """Return how far the constraint is from being met, in units of its tolerance."""
        return np.zeros(len(q))


class Equality(NamedTuple):
    """rows @ p = 0, which is met when each row is within its `tolerance`."""

    rows: Operator
    scale: Array  # (n, n_rows): each row's own factor of ρ
    tolerance: Array | float

    def value(self, q: Array, penalty: Array, estimate: Array) -> Array:
        return np.vecdot(estimate + 0.5 * penalty[:, None] * self.scale * q, q)

    def expand(
        self, q: Array, penalty: Array, estimate: Array, multiplier: Array
    ) -> tuple[Array, Curvature]:
        diagonal = penalty[:, None] * self.scale
        return estimate + diagonal * q, Curvature(diagonal)

    def estimate(self, q: Array, penalty: Array, multiplier: Array | None) -> Array:
        return np.zeros_like(q) if multiplier is None else multiplier

    def violation(self, q: Array, penalty: Array, estimate: Array) -> Array:
        return np.maximum.reduce(np.abs(q) / self.tolerance, axis=-1)


class Bound(NamedTuple):
    """f(q) − floor <= radius² / 2, where `floor` is about f's least value."""

    rows: Any
    function: Function
    radius: Array
    tolerance: Array | float  # as a part of the radius
    floor: Array | float = 0.0
    scale: Array | float = 1.0  # this term's own factor of ρ
    binds: bool = False  # whether to begin with `scale` as the multiplier of f

    @classmethod
    def inside(cls, rows: Any, function: Function, radius: Array) -> "Bound":
        return cls(rows, function, radius * (1 - EDGE), 5 * EDGE)

    def distance(self, q: Array) -> Array:
        return np.sqrt(2 * np.maximum(self.function.value(q) - self.floor, TINY))

    def value(self, q: Array, penalty: Array, estimate: Array) -> Array:
        penalty = penalty * self.scale
        shift = estimate[:, 0] / penalty
        excess = np.maximum(self.distance(q) - self.radius, -shift)
        return penalty * excess * (shift + excess / 2)

    def expand(
        self, q: Array, penalty: Array, estimate: Array, multiplier: Array
    ) -> tuple[Array, Curvature]:
        penalty, distance = penalty * self.scale, self.distance(q)
        gradient = self.function.gradient(q)
        predicted = along(multiplier, gradient)
        gap = np.maximum(self.radius - estimate[:, 0] / penalty, 0) - distance
        outside = np.maximum(-gap / distance, 0)
        # This is f's multiplier. From far outside, penalty · outside can be trusted instead.
        weight = np.clip(predicted, penalty * outside**3, penalty)
        # Inside the bound, the curvature across its edge is that of an interior-point method.
        normal = penalty / (1 + penalty * np.maximum(gap, 0) / (weight * distance + TINY))
        inner = self.function.curvature(q, multiplier / np.maximum(predicted, TINY)[:, None])
        diagonal, outer = inner.scaled(weight[:, None])
        across = (
            np.maximum(normal - weight, 0)[:, None],
            gradient / np.maximum(distance, ROUNDING)[:, None],
        )
        return (penalty * outside)[:, None] * gradient, Curvature(diagonal, (*outer, across))

    def first_multiplier(self, q: Array) -> Array:
        return self.function.gradient(q) * np.reshape(self.scale * self.binds, (-1, 1))

    def guarded(self, q: Array, old: Array, new: Array) -> Array:
        """Let f's multiplier fall only tenfold in a step: at zero the next step ignores f."""
        gradient = self.function.gradient(q)
        least = 0.1 * along(old, gradient)
        return np.where((along(new, gradient) < least)[:, None], least[:, None] * gradient, new)

    def estimate(self, q: Array, penalty: Array, multiplier: Array | None) -> Array:
        if multiplier is None:
            return (self.scale * self.radius * self.binds)[:, None]
        estimate = along(multiplier, self.function.gradient(q)) * self.distance(q)
        return np.clip(estimate, 0, penalty * self.scale * self.radius)[:, None]

    def violation(self, q: Array, penalty: Array, estimate: Array) -> Array:
        """A point inside is in violation too, while the estimate says that the bound binds."""
        shift = estimate[:, 0] / (penalty * self.scale)
        excess = np.maximum(self.distance(q) - self.radius, -shift)
        # The rounding in f shows in its root, the more so the smaller that is.
        return np.abs(excess) / (self.tolerance * self.radius + 3 * ROUNDING / self.radius)


def along(vector: Array, direction: Array) -> Array:
    """Return the multiple of `direction` that is nearest to `vector`."""
    return np.vecdot(vector, direction) / (np.vecdot(direction, direction) + TINY)
